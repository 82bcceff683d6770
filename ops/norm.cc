#include "graphrun/ops/norm.h"

#include <cmath>
#include <numeric>

#include "graphrun/graph/autodiff.h"
#include "graphrun/ops/elementwise.h"
#include "graphrun/ops/reduce.h"
#include "graphrun/ops/shape.h"
#include "graphrun/ops/sizes.h"
#include "graphrun/ops/type_rules.h"

namespace gr {
namespace {

// The types that go with the data, x.
struct Companions {
  explicit Companions(const TensorType& x) : data(x), per_row(x) {
    ExpectFloat(x, "the input");
    if (x.shape.empty()) Fail("the input needs an axis of channels, but is a scalar");
    per_row.shape.back() = 1;
    per_channel = {x.dtype, {x.shape.back()}};
    sums = {x.dtype, {2, x.shape.back()}};
  }

  TensorType data, per_row, per_channel, sums;
};

void ExpectEpsilon(double epsilon) {
  if (!std::isfinite(epsilon) || epsilon < 0) Fail("epsilon must be 0 or more, not {}", epsilon);
}

Types InferLayerNorm(const OpContext& context) {
  const Companions x(context.input(0));
  ExpectType(context.input(1), x.per_channel, "the scale");
  ExpectType(context.input(2), x.per_channel, "the bias");
  ExpectEpsilon(context.attrs().GetFloat("epsilon"));
  return {x.data, x.per_row, x.per_row};
}

// Of the ops that take (gradient, x, ...).
Companions ExpectGradient(const OpContext& context) {
  Companions x(context.input(1));
  ExpectType(context.input(0), x.data, "the gradient");
  return x;
}

// Of those that take (gradient, x, ..., mean, factor).
Companions ExpectLayerNormGradient(const OpContext& context) {
  Companions x = ExpectGradient(context);
  ExpectType(context.input(context.input_count() - 2), x.per_row, "the mean");
  ExpectType(context.input(context.input_count() - 1), x.per_row, "the factor");
  return x;
}

Value Row(const Value& sums, int64_t row) { return Squeeze(Slice(sums, 0, row, row + 1), {0}); }

Value Plus(const Value& total, const Value& term) { return total ? total + term : term; }

Value AsFloat(const Size& size, const Value& like) {
  return Cast(size.In(like.graph()), like.dtype());
}

std::vector<Value> LayerNormGradient(const GradientContext& context) {
  const Value& x = context.input(0);
  const Value& g = context.gradient();
  const Value& mean = context.outputs[1];
  const Value& factor = context.outputs[2];
  Graph graph = x.graph();
  std::vector<Value> gradients(3);
  if (g && (context.wanted[1] || context.wanted[2])) {
    const Value sums = graph.Add("LayerNormGradScale", {g, x, mean, factor});
    gradients[2] = Row(sums, 0);
    gradients[1] = Row(sums, 1);
  }
  if (!context.wanted[0]) return gradients;
  Value& dx = gradients[0];
  if (g) dx = graph.Add("LayerNormGrad", {g, x, context.input(1), mean, factor});
  if (const Value& of_mean = context.gradients[1]) {
    dx = Plus(dx, BroadcastLike(of_mean / AsFloat(SizeAlong(x, -1), x), x));
  }
  if (const Value& of_factor = context.gradients[2]) {
    const Value slope = of_factor * Pow(factor, 3);
    const Value share = slope / AsFloat(SizeAlong(x, -1), x);
    dx = Plus(dx, (mean - x) * share);
  }
  return gradients;
}

// The slope is g0 + 2 g1 x. Those terms cancel if the mean is large, so x is taken about its mean.
// Any center gives that slope, so each tower's own serves.
std::vector<Value> MomentsGradient(const GradientContext& context) {
  const Value& x = context.input(0);
  Graph graph = x.graph();
  const Value of_sum = Row(context.gradient(), 0);
  const Value scale = Row(context.gradient(), 1) * 2;
  const PerTower own(graph);
  const BuiltIn as_far_as_summed(graph);
  Value rows = graph.Scalar(1, kInt64);
  for (int axis = 0; axis + 1 < x.rank(); ++axis) rows = rows * DimSize(x, axis);
  const Value count = Cast(Maximum(rows, 1), kFloat64);
  const Value center = Cast(Row(Identity(context.output()), 0) / count, x.dtype());
  const Value at_center = scale * Cast(center, kFloat64);
  const Value bias = Cast(of_sum + at_center, x.dtype());
  return {x.graph().Add("Rescale", {x, center, Cast(scale, x.dtype()), bias})};
}

std::vector<Value> RescaleGradient(const GradientContext& context) {
  const Value& g = context.gradient();
  const Value& scale = context.input(2);
  std::vector<Value> gradients(4);
  if (context.wanted[1] || context.wanted[2] || context.wanted[3]) {
    const Value sums = g.graph().Add("RescaleGradScale", {g, context.input(0), context.input(1)});
    gradients[3] = Row(sums, 0);
    gradients[2] = Row(sums, 1);
    if (context.wanted[1]) gradients[1] = -gradients[3] * scale;
  }
  if (context.wanted[0]) gradients[0] = g * scale;
  return gradients;
}

// So that a batch norm can be differentiated twice.
std::vector<Value> RescaleGradScaleGradient(const GradientContext& context) {
  const Value& x = context.input(1);
  const Value& center = context.input(2);
  const Value of_sum = Row(context.gradient(), 0);
  const Value of_product = Row(context.gradient(), 1);
  const Value dx = context.input(0) * of_product;
  return {x.graph().Add("Rescale", {x, center, of_product, of_sum}), dx, -SumLike(dx, center)};
}

Value RowMeans(const Value& x) { return ReduceMean(x, {-1}, true); }

// [2, channels]: the sums over the rows of `gradient` and of `gradient * factor`.
Value SumsByChannel(const Value& gradient, const Value& factor) {
  Ints rows(gradient.rank() - 1);
  std::iota(rows.begin(), rows.end(), 0);
  const Value plain = ReduceSum(gradient, rows);
  return Stack({plain, ReduceSum(gradient * factor, rows)}, 0);
}

std::vector<Value> DecomposeLayerNorm(const std::vector<Value>& inputs, const Attrs& attrs) {
  const Value mean = RowMeans(inputs[0]);
  const Value centered = inputs[0] - mean;
  const Value factor = 1 / Sqrt(RowMeans(Square(centered)) + attrs.GetFloat("epsilon"));
  return {centered * factor * inputs[1] + inputs[2], mean, factor};
}

std::vector<Value> DecomposeLayerNormGrad(const std::vector<Value>& inputs, const Attrs&) {
  const Value& factor = inputs[4];
  const Value normal = (inputs[1] - inputs[3]) * factor;
  const Value scaled = inputs[0] * inputs[2];
  const Value centered = scaled - RowMeans(scaled);
  return {(centered - normal * RowMeans(scaled * normal)) * factor};
}

std::vector<Value> DecomposeLayerNormGradScale(const std::vector<Value>& inputs, const Attrs&) {
  return {SumsByChannel(inputs[0], (inputs[1] - inputs[2]) * inputs[3])};
}

std::vector<Value> DecomposeRescale(const std::vector<Value>& inputs, const Attrs&) {
  return {(inputs[0] - inputs[1]) * inputs[2] + inputs[3]};
}

std::vector<Value> DecomposeRescaleGradScale(const std::vector<Value>& inputs, const Attrs&) {
  return {SumsByChannel(inputs[0], inputs[1] - inputs[2])};
}

ShardingRule ByRow(const OpContext& context) { return rules::Along(context, -1); }

// The result is [2, channels].
ShardingRule SummedByChannel(const OpContext& context) {
  ShardingRule rule = rules::Elementwise(context);
  rule.outputs[0][0] = kNoLabel;
  rule.combine = Combine::kSum;
  rule.broadcasts = false;
  return rule;
}

OpDef NormOp(double flops_per_element, OpDef op) {
  op.flops = [flops_per_element](const OpContext& context) {
    return flops_per_element * static_cast<double>(context.input(0).shape.elements());
  };
  op.gpu = OpDef::Gpu::kAnyDType;
  return op;
}

const OpFamily kNormOps({
    NormOp(8, {.name = "LayerNorm",
               .summary = "(x, scale, bias) -> each row normalised, its mean, and its factor",
               .min_inputs = 3,
               .attrs = {{"epsilon", 0.0, kRequired}},
               .infer = InferLayerNorm,
               .gradient = LayerNormGradient,
               .decompose = DecomposeLayerNorm,
               .sharding_rule = ByRow}),
    NormOp(12, {.name = "LayerNormGrad",
                .summary = "(gradient, x, scale, mean, factor) -> LayerNorm's gradient for x",
                .min_inputs = 5,
                .infer = [](const OpContext& context) -> Types {
                  const Companions x = ExpectLayerNormGradient(context);
                  ExpectType(context.input(2), x.per_channel, "the scale");
                  return {x.data};
                },
                .decompose = DecomposeLayerNormGrad,
                .sharding_rule = [](const OpContext& c) { return ByRow(c).LinearIn({{0}}); }}),
    NormOp(5, {.name = "LayerNormGradScale",
               .summary = "(gradient, x, mean, factor) -> LayerNorm's gradients for bias and scale",
               .min_inputs = 4,
               .infer =
                   [](const OpContext& context) {
                     return Types{ExpectLayerNormGradient(context).sums};
                   },
               .decompose = DecomposeLayerNormGradScale,
               .sharding_rule =
                   [](const OpContext& c) { return SummedByChannel(c).LinearIn({{0}}); }}),
    NormOp(3, {.name = "ChannelMoments",
               .summary = "(x) -> each channel's sum and sum of squares, in float64",
               .infer = [](const OpContext& context) -> Types {
                 return {{kFloat64, Companions(context.input(0)).sums.shape}};
               },
               .gradient = MomentsGradient,
               .sharding_rule = SummedByChannel}),
    {.name = "Rescale",
     .summary = "(x, center, scale, bias) -> (x - center) * scale + bias, by channel",
     .min_inputs = 4,
     .infer = [](const OpContext& context) -> Types {
       const Companions x(context.input(0));
       ExpectType(context.input(1), x.per_channel, "the center");
       ExpectType(context.input(2), x.per_channel, "the scale");
       ExpectType(context.input(3), x.per_channel, "the bias");
       return {x.data};
     },
     .gradient = RescaleGradient,
     .in_place = true,
     .decompose = DecomposeRescale,
     .elementwise = true,
     .gpu = OpDef::Gpu::kAnyDType},
    NormOp(4, {.name = "RescaleGradScale",
               .summary = "(gradient, x, center) -> Rescale's gradients for bias and scale",
               .min_inputs = 3,
               .infer = [](const OpContext& context) -> Types {
                 const Companions x = ExpectGradient(context);
                 ExpectType(context.input(2), x.per_channel, "the center");
                 return {x.sums};
               },
               .gradient = RescaleGradScaleGradient,
               .decompose = DecomposeRescaleGradScale,
               .sharding_rule =
                   [](const OpContext& c) { return SummedByChannel(c).LinearIn({{0}}); }}),
});

// Gives each channel the mean of its group. Reducing the large axes first, and broadcasting by
// channel, keeps the passes over `x` in long runs.
Value GroupMeans(const Value& x, int64_t groups) {
  Ints between(x.rank() - 2);
  std::iota(between.begin(), between.end(), 1);
  const Value by_channel = between.empty() ? x : ReduceMean(x, between, true);
  const Size batch = SizeAlong(x, 0);
  const Value grouped = ReshapeTo(by_channel, {batch, groups, SizeAlong(x, -1) / groups});
  return ReshapeLike(BroadcastLike(ReduceMean(grouped, {2}, true), grouped), by_channel);
}

}  // namespace

Value LayerNorm(const Value& x, const Value& scale, const Value& bias, double epsilon) {
  Graph graph = x.graph();
  const auto zeros = [&] { return SizedZeros(graph, {SizeAlong(x, -1)}, x.dtype()); };
  return graph.Add("LayerNorm", {x, scale ? scale : zeros() + 1, bias ? bias : zeros()},
                   {{"epsilon", epsilon}});
}

Value GroupNorm(const Value& x, int64_t groups, const Value& scale, const Value& bias,
                double epsilon) {
  const Companions types(x.type());
  const int64_t channels = x.shape().back();
  if (x.rank() < 2 || groups < 1 || (channels >= 0 && channels % groups != 0)) {
    Fail("cannot cut the channels of {}, [batch, ..., channels], into {} equal groups",
         ToString(x.shape()), groups);
  }
  if (scale) ExpectType(scale.type(), types.per_channel, "the scale");
  if (bias) ExpectType(bias.type(), types.per_channel, "the bias");
  ExpectEpsilon(epsilon);
  const Value centered = x - GroupMeans(x, groups);
  const Value deviation = Sqrt(GroupMeans(Square(centered), groups) + epsilon);
  const Value y = centered * (scale ? scale / deviation : 1 / deviation);
  return bias ? y + bias : y;
}

}  // namespace gr
