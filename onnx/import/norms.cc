// The normalisations.
#include <algorithm>

#include "graphrun/nn/batch_norm.h"
#include "graphrun/onnx/import/operator.h"
#include "graphrun/onnx/model_file.h"
#include "graphrun/ops/ops.h"

namespace gr::onnx_import {
namespace {

double Epsilon(const Call& call) { return call.Float("epsilon", 1e-5F); }

// The general form, for what the dedicated ops do not cover. It keeps the axes, with size 1.
struct Moments {
  Moments(const Array& x, const Ints& axes)
      : mean(MeanOver(x, axes)),
        centered(x - mean),
        variance(MeanOver(centered.With(Square(centered.stored())), axes)) {}

  Array Factor(double epsilon) const {
    return variance.With(1 / Sqrt(variance.stored() + epsilon));
  }
  Array Normalised(double epsilon) const { return centered * Factor(epsilon); }

  Array mean;
  Array centered;
  Array variance;
};

// Input `i`, which has a value for each of `count` channels or groups.
Array Vector(const Call& call, int i, const Size& count) {
  const Array& vector = call.input(i);
  if (vector.rank() != 1 || (count.known() && vector.size(0) != count)) {
    Fail("input {} must have the shape [{}], not {}", i, ToString(count), ToString(vector.sizes()));
  }
  return CastTo(vector, call.input().dtype());
}

// Scales and shifts the channels by inputs 1 and 2.
Array Affine(const Call& call, const Array& x) {
  const Array scaled = x * Along(Vector(call, 1, x.size(1)), 1, x.rank());
  return scaled + Along(Vector(call, 2, x.size(1)), 1, x.rank());
}

// Gives the outputs that only training has: the new running statistics, then the batch's own.
void GiveStatistics(Call& call, const Moments& moments) {
  const double momentum = call.Float("momentum", 0.9F);
  const Size channels = moments.mean.size(1);
  for (const int i : {0, 1}) {
    const Array batch = (i == 0 ? moments.mean : moments.variance).Reshaped({channels});
    const Value kept = Vector(call, 3 + i, channels).Plain() * momentum;
    const Array running(kept + batch.Plain() * (1 - momentum), {channels});
    call.Give(1 + i, CastTo(running, call.binding(3 + i).dtype()));
    call.Give(3 + i, batch);
  }
}

Binding ConvertBatchNorm(Call& call) {
  const Array& given = call.input();
  if (given.rank() == 0) Fail("a scalar has no batch axis");
  const Array x = given.rank() == 1 ? Unsqueezed(given, 1) : given;
  const bool has_state =
      call.binding(3).is_running_statistic && call.binding(4).is_running_statistic;
  const Ints extras = Span(1, call.output_count());
  const bool reads_extras = std::ranges::any_of(extras, [&](int i) { return call.is_read(i); });
  const bool needs_extras = std::ranges::any_of(extras, [&](int i) { return call.is_needed(i); });
  // Where the statistics are not the model's own state, the node means just what it says.
  const bool is_given = call.binding(3).settled || call.input(3).stored().node().Is("Input");
  const bool always_trains = needs_extras || (is_given && call.Flag("training_mode"));
  if (reads_extras || always_trains) {
    Ints axes = Span(0, x.rank());
    axes.erase(axes.begin() + 1);
    const Moments moments(x, axes);
    GiveStatistics(call, moments);
    if (always_trains)
      return Affine(call, moments.Normalised(Epsilon(call))).Reshaped(given.sizes());
  }

  const auto vector = [&](int i) { return Vector(call, i, x.size(1)).Plain(); };
  const nn::BatchNormOptions options{.rate = has_state ? 1 - call.Float("momentum", 0.9F) : 0,
                                     .epsilon = Epsilon(call),
                                     .frozen = !has_state};
  const Ints order = ChannelsLast(x.rank());
  const nn::BatchNormValues values = {vector(1), vector(2), vector(3), vector(4)};
  const Value y = nn::BatchNorm(x.InOrder(order), values, options);
  return WithPartsOf({y, x.sizes(), order}, x, 0).Reshaped(given.sizes());
}

Binding ConvertLayerNorm(Call& call) {
  const Array& x = call.input();
  const int axis = x.Axis(call.Int("axis", -1));
  const Sizes inner(x.sizes().begin() + axis, x.sizes().end());
  const Size width = ProductOf(inner);
  bool fits_op = width.known() && width != 0;
  for (int i = 1; i < 3 && call.has_input(i); ++i) {
    ExpectBroadcasts(call.input(i), x.sizes(), i == 1 ? "the scale" : "the bias");
    const Sizes sizes = call.input(i).WithRank(x.rank()).sizes();
    fits_op &= Sizes(sizes.begin() + axis, sizes.end()) == inner && ProductOf(sizes) == width;
  }
  if (!fits_op || call.is_read(1) || call.is_read(2)) {
    const Moments moments(x, Span(axis, x.rank()));
    const DType stash = DTypeFromOnnx(call.Int("stash_type", 1)).value_or(kFloat32);
    call.Give(1, CastTo(moments.mean, stash));
    call.Give(2, CastTo(moments.Factor(Epsilon(call)), stash));
    if (!fits_op) {
      const Array scaled = moments.Normalised(Epsilon(call)) * call.input(1);
      return call.has_input(2) ? scaled + call.input(2) : scaled;
    }
  }

  Sizes sizes(x.sizes().begin(), x.sizes().begin() + axis);
  sizes.push_back(width);
  const Frame frame({x.Reshaped(sizes)}, {axis}, Frame::Place::kLast);
  const auto vector = [&](int i) {
    return call.has_input(i) ? call.input(i).Reshaped({width}).Plain() : Value();
  };
  const Value bias = vector(2);
  const Value scale = vector(1);
  const Value y = LayerNorm(frame.value(), scale, bias, Epsilon(call));
  return frame.Result(y, {width}).Reshaped(x.sizes());
}

// Normalises along all axes but the first two, wherever their elements lie. PyTorch exports group
// norm as this on reshaped images, which so stay channels-last.
Array PerInstance(const Call& call, const Array& x) {
  return Moments(x, Span(x.Axis(1) + 1, x.rank())).Normalised(Epsilon(call));
}

Binding ConvertGroupNorm(Call& call) {
  const Array& x = call.input();
  const int64_t groups = call.Int("num_groups");
  const std::optional<Size> each = groups > 0 ? x.size(1).DividedExactly(groups) : std::nullopt;
  if (!each) Fail("cannot cut {} channels into {} groups", ToString(x.size(1)), groups);
  Sizes sizes = x.sizes();
  sizes[1] = *each;
  sizes.insert(sizes.begin() + 1, groups);
  const Array y = PerInstance(call, x.Reshaped(sizes));
  // Before opset 21 there is a scale and a bias for each group, not for each channel.
  const bool per_group = call.opset() < 21 && call.binding(1).sizes() == Sizes{groups};
  return per_group ? Affine(call, y).Reshaped(x.sizes()) : Affine(call, y.Reshaped(x.sizes()));
}

Binding ConvertRmsNorm(Call& call) {
  const Array& x = call.input();
  const Array mean =
      MeanOver(x.With(Square(x.stored())), Span(x.Axis(call.Int("axis", -1)), x.rank()));
  const Array y = x * mean.With(1 / Sqrt(mean.stored() + Epsilon(call)));
  ExpectBroadcasts(call.input(1), x.sizes(), "the scale");
  return CastTo(y, call.input(1).dtype()) * call.input(1);
}

Binding ConvertMeanVarianceNorm(Call& call) {
  const Moments moments(call.input(),
                        AxesOf(call.IntList("axes", Ints{0, 2, 3}), call.input().sizes()));
  return moments.centered / moments.variance.With(Sqrt(moments.variance.stored()) + 1e-9);
}

// Zeros stay zeros.
Binding ConvertLpNorm(Call& call) {
  const Array& x = call.input();
  const Ints axes = {x.Axis(call.Int("axis", -1))};
  const int64_t p = call.Int("p", 2);
  if (p != 1 && p != 2) Fail("p must be 1 or 2, not {}", p);
  const Array norm = p == 1 ? SumOver(x.With(Abs(x.stored())), axes) : NormOver(x, axes);
  return x / norm.With(Where(Equal(norm.stored(), 0), 1, norm.stored()));
}

Binding ConvertLocalResponseNorm(Call& call) {
  const Array& x = call.input();
  const int64_t size = call.Int("size");
  if (size < 1 || size > kLongestList)
    Fail("its size must be from 1 to {}, not {}", kLongestList, size);
  const Array squares = Padded(x.With(Square(x.stored())), x.Axis(1), (size - 1) / 2, size / 2);
  Array sum = Part(squares, 1, 0, x.size(1));
  for (int64_t i = 1; i < size; ++i) sum = sum + Part(squares, 1, i, x.size(1));
  const Value base = sum.stored() * (call.Float("alpha", 1e-4F) / static_cast<double>(size)) +
                     call.Float("bias", 1);
  return x / sum.With(Pow(base, call.Float("beta", 0.75F)));
}

}  // namespace

std::vector<Operator> NormOperators() {
  return {
      {"BatchNormalization", ConvertBatchNorm, 5, 5, 5, "epsilon momentum training_mode"},
      {"GroupNormalization", ConvertGroupNorm, 3, 3, 1, "epsilon num_groups stash_type"},
      {"InstanceNormalization",
       [](Call& call) { return Affine(call, PerInstance(call, call.input())); }, 3, 3, 1,
       "epsilon"},
      {"LayerNormalization", ConvertLayerNorm, 2, 3, 3, "axis epsilon stash_type"},
      {"LRN", ConvertLocalResponseNorm, 1, 1, 1, "alpha beta bias size"},
      {"LpNormalization", ConvertLpNorm, 1, 1, 1, "axis p"},
      {"MeanVarianceNormalization", ConvertMeanVarianceNorm, 1, 1, 1, "axes"},
      {"RMSNormalization", ConvertRmsNorm, 2, 2, 1, "axis epsilon stash_type"},
  };
}

}  // namespace gr::onnx_import
