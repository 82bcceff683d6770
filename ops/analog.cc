#include "graphrun/graph/autodiff.h"
#include "graphrun/ops/analog_rules.h"
#include "graphrun/ops/elementwise.h"
#include "graphrun/ops/matmul.h"
#include "graphrun/ops/random_source.h"
#include "graphrun/ops/shape.h"
#include "graphrun/ops/type_rules.h"

namespace gr {
namespace {

// Products and quotients of a few settings then stay well within float32.
constexpr double kSmallest = 1e-9;
constexpr double kLargest = 1e9;
// Gradients, clips and modifiers add nodes for each tile.
constexpr int64_t kMostTiles = 1 << 16;

enum class Allowed : uint8_t { kPositive, kPositiveOrZero, kAny };

// Calls visit(name, member, allowed) for each setting.
template <typename Settings, typename Visit>
void ForEachSetting(Settings& settings, const Visit& visit) {
  using enum Allowed;
  auto& [io, mapping, pcm] = settings;
  visit("inp_bound", io.inp_bound, kPositiveOrZero);
  visit("inp_res", io.inp_res, kAny);
  visit("out_bound", io.out_bound, kPositiveOrZero);
  visit("out_res", io.out_res, kAny);
  visit("inp_noise", io.inp_noise, kPositiveOrZero);
  visit("out_noise", io.out_noise, kPositiveOrZero);
  visit("out_scale", io.out_scale, kPositive);
  visit("noise_management", io.noise_management, kAny);
  visit("nm_thres", io.nm_thres, kPositiveOrZero);
  visit("bound_management", io.bound_management, kAny);
  visit("max_bm_factor", io.max_bm_factor, kPositiveOrZero);
  visit("max_bm_res", io.max_bm_res, kPositive);
  visit("is_perfect", io.is_perfect, kAny);
  visit("max_input_size", mapping.max_input_size, kPositiveOrZero);
  visit("max_output_size", mapping.max_output_size, kPositiveOrZero);
  visit("weight_scaling_omega", mapping.weight_scaling_omega, kPositiveOrZero);
  visit("weight_scaling_columnwise", mapping.weight_scaling_columnwise, kAny);
  visit("t_0", pcm.t_0, kPositive);
  visit("t_read", pcm.t_read, kPositive);
  visit("prog_noise_scale", pcm.prog_noise_scale, kPositiveOrZero);
  visit("read_noise_scale", pcm.read_noise_scale, kPositiveOrZero);
  visit("drift_scale", pcm.drift_scale, kPositiveOrZero);
  visit("drift_compensation", pcm.drift_compensation, kAny);
}

void CheckSetting(const char* name, double value, Allowed allowed) {
  if (value >= kSmallest && value <= kLargest) return;
  if (value == 0 && allowed != Allowed::kPositive) return;
  if (value < 0 && std::isfinite(value) && allowed == Allowed::kAny) return;
  Fail("{} must be {}from 1e-9 to 1e9, not {}", name, allowed == Allowed::kPositive ? "" : "0 or ",
       value);
}

Types InferAnalogMatMul(const OpContext& context) {
  const TensorType& x = context.input(0);
  const TensorType& kernel = context.input(1);
  ExpectFloat(x, "the input");
  ExpectSameDType(x, kernel);
  ExpectRank(kernel, 2, "the kernel");
  if (!kernel.shape.is_static() || kernel.shape.elements() == 0) {
    Fail("the kernel needs known sizes of at least 1, but is {}", ToString(kernel.shape));
  }
  if (x.shape.rank() < 2 || x.shape.rank() >= kMaxRank || x.shape.back() != kernel.shape[0]) {
    Fail("the input must be [rows, ..., {}] with fewer than {} axes, but is {}", kernel.shape[0],
         kMaxRank, ToString(x.shape));
  }
  const AnalogSettings settings = AnalogSettingsOf(context.attrs());
  CheckAnalogSettings(settings, kernel.shape);
  const int64_t columns = kernel.shape[1];
  const TileCut in(kernel.shape[0], settings.mapping.max_input_size);
  ExpectType(context.input(2), {x.dtype, {in.parts, columns}}, "the scale");

  Shape lines = x.shape;
  lines.pop_back();
  ExpectRandomSource(context, 3, lines);
  Types types = {{x.dtype, lines}, {kBool, lines}};
  types[0].shape.push_back(columns);
  types[1].shape.insert(types[1].shape.end(), {in.parts, columns});
  return types;
}

Value InputGradient(const GradientContext& context) {
  const Value& kernel = context.input(1);
  const AnalogSettings settings = AnalogSettingsOf(context.attrs);
  if (settings.forward.out_bound == 0) {
    return MatMul(context.gradient(), kernel, {.transpose_b = true});
  }
  const TileCut in(kernel.shape()[0], settings.mapping.max_input_size);
  std::vector<Value> parts;
  for (int64_t p = 0; p < in.parts; ++p) {
    const auto cut = [&](const Value& whole, int64_t axis, int64_t start, int64_t stop) {
      return in.parts == 1 ? whole : Slice(whole, axis, start, stop);
    };
    const Value clipped = Squeeze(cut(context.outputs[1], -2, p, p + 1), {-2});
    const Value passed = Where(clipped, 0, context.gradient());
    const Value rows = cut(kernel, 0, in.first(p), in.first(p + 1));
    parts.push_back(MatMul(passed, rows, {.transpose_b = true}));
  }
  return in.parts == 1 ? parts[0] : Concat(parts, -1);
}

Value KernelGradient(const GradientContext& context) {
  const auto as_matrix = [](const Value& x) {
    return x.rank() == 2 ? x : Reshape(x, {kAnyDim, x.shape().back()});
  };
  const Value x = as_matrix(context.input(0));
  return MatMul(x, as_matrix(context.gradient()), {.transpose_a = true});
}

std::vector<Value> AnalogMatMulGradient(const GradientContext& context) {
  std::vector<Value> gradients(2);
  if (context.wanted[0]) gradients[0] = InputGradient(context);
  if (context.wanted[1]) gradients[1] = KernelGradient(context);
  return gradients;
}

double AnalogMatMulFlops(const OpContext& context) {
  constexpr double kPerConversion = 32;
  const auto results = static_cast<double>(context.output(1).shape.elements());
  const auto depth = static_cast<double>(context.input(1).shape[0]);
  return 2 * depth * static_cast<double>(context.output().shape.elements()) +
         kPerConversion * results;
}

ShardingRule AnalogMatMulRule(const OpContext& context) {
  Labels lines = rules::Count(context.input(0).shape.rank());
  lines.back() = kNoLabel;
  ShardingRule rule{{lines}, {lines, lines}};
  rule.outputs[1].push_back(kNoLabel);
  return ByRandomRows(context, rule, 3);
}

std::vector<AttrDef> AnalogAttrDefs() {
  std::vector<AttrDef> defs = {{"layer", std::string()}};
  const AnalogSettings defaults;
  ForEachSetting(defaults, [&](const char* name, auto value, Allowed) {
    defs.push_back({name, value});
  });
  for (AttrDef& def : RandomSourceAttrDefs()) defs.push_back(std::move(def));
  return defs;
}

const OpFamily kAnalogOps({
    {.name = "AnalogMatMul",
     .summary = "(x, kernel, scale, random, first_row) -> x kernel as analog tiles compute it, and "
                "where they clipped",
     .min_inputs = 5,
     .attrs = AnalogAttrDefs(),
     .infer = InferAnalogMatMul,
     .gradient = AnalogMatMulGradient,
     .flops = AnalogMatMulFlops,
     .sharding_rule = AnalogMatMulRule,
     .random = true,
     .gpu = OpDef::Gpu::kAnyDType},
});

}  // namespace

Attrs AnalogAttrs(const AnalogSettings& settings) {
  Attrs attrs;
  ForEachSetting(settings, [&](const char* name, auto value, Allowed) { attrs.Set(name, value); });
  return attrs;
}

AnalogSettings AnalogSettingsOf(const Attrs& attrs) {
  AnalogSettings settings;
  ForEachSetting(settings, [&]<typename T>(const char* name, T& member, Allowed) {
    member = std::get<T>(*attrs.Find(name));
  });
  return settings;
}

void CheckAnalogSettings(const AnalogSettings& settings, const Shape& kernel) {
  ForEachSetting(settings, [](const char* name, auto value, Allowed allowed) {
    CheckSetting(name, static_cast<double>(value), allowed);
  });
  const TileCut in(kernel[0], settings.mapping.max_input_size);
  const TileCut out(kernel[1], settings.mapping.max_output_size);
  if (in.parts > kMostTiles / out.parts) {
    Fail("max_input_size and max_output_size cut {} into more than {} tiles", ToString(kernel),
         kMostTiles);
  }
  // Else the logarithm in the read noise is negative.
  if (settings.pcm.t_read > settings.pcm.t_0) {
    Fail("t_read, {}, must not exceed t_0, {}", settings.pcm.t_read, settings.pcm.t_0);
  }
  const AnalogIo& io = settings.forward;
  if (io.noise_management && !io.is_perfect && io.inp_bound != 1) {
    Fail("with noise_management inp_bound must be 1, not {}", io.inp_bound);
  }
}

AnalogGeometry AnalogGeometryOf(const OpContext& context) {
  const AnalogMapping mapping = AnalogSettingsOf(context.attrs()).mapping;
  const Shape& kernel = context.input(1).shape;
  Shape lines = context.input(0).shape;
  lines.pop_back();
  return {{kernel[0], mapping.max_input_size},
          {kernel[1], mapping.max_output_size},
          AroundAxis(lines, static_cast<int>(context.attrs().GetInt("batch_axis")))};
}

}  // namespace gr
