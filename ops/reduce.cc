#include "graphrun/ops/reduce.h"

#include <numeric>

#include "graphrun/graph/autodiff.h"
#include "graphrun/graph/size.h"
#include "graphrun/ops/elementwise.h"
#include "graphrun/ops/elementwise_gradient.h"
#include "graphrun/ops/geometry.h"
#include "graphrun/ops/shape.h"
#include "graphrun/ops/type_rules.h"

namespace gr {
namespace {

Types InferReduce(const OpContext& context) {
  const TensorType& x = context.input(0);
  ExpectNumber(x, "the input");
  const std::vector<bool> reduced = AxisMask(x.shape, context.attrs().GetInts("axes"));
  Shape shape;
  for (int axis = 0; axis < x.shape.rank(); ++axis) {
    if (!reduced[axis]) {
      shape.push_back(x.shape[axis]);
    } else if (context.attrs().GetBool("keep_dims")) {
      shape.push_back(1);
    }
  }
  return {{x.dtype, shape}};
}

Types InferArg(const OpContext& context) {
  ExpectNumber(context.input(0), "the input");
  Shape shape = context.input(0).shape;
  const int axis = shape.Axis(context.attrs().GetInt("axis"));
  if (shape[axis] == 0) Fail("axis {} of {} is empty", axis, ToString(shape));
  shape.erase(shape.begin() + axis);
  return {{kInt64, shape}};
}

// A value shaped as the reduction's result, made to broadcast against its input.
Value WithReducedAxes(const Value& value, const Attrs& attrs) {
  if (attrs.GetBool("keep_dims") || value.rank() == 0) return value;
  return ExpandDims(value, attrs.GetInts("axes"));
}

std::vector<Value> SumGradient(const GradientContext& context) {
  return {BroadcastLike(WithReducedAxes(context.gradient(), context.attrs), context.input(0))};
}

std::vector<Value> ExtremeGradient(const GradientContext& context) {
  const Value& x = context.input(0);
  const Value wins = Cast(Equal(x, WithReducedAxes(context.output(), context.attrs)), x.dtype());
  const Value winners = ReduceSum(wins, context.attrs.GetInts("axes"), true);
  return {wins * (WithReducedAxes(context.gradient(), context.attrs) / winners)};
}

// The product of the others, without dividing by 0.
std::vector<Value> ProductGradient(const GradientContext& context) {
  const Value& x = context.input(0);
  const Ints& axes = context.attrs.GetInts("axes");
  const Value is_zero = Equal(x, 0);
  const Value factors = Where(is_zero, 1, x);
  const Value own_zeros = Cast(is_zero, kInt64);
  const Value per_product = ReduceSum(own_zeros, axes, true);
  const auto of_others = [&](const Value& terms) { return SumLike(terms, per_product) - terms; };
  const Value nonzero = ReduceProd(factors, axes, true) / factors;
  const Value slope = nonzero * ProductOfZeros(x, of_others);
  return {WithReducedAxes(context.gradient(), context.attrs) * slope};
}

OpDef ReduceOp(std::string name, std::string summary,
               std::vector<Value> (*gradient)(const GradientContext&), Combine combine,
               OpDef::ValidWeights valid_weights = {}) {
  return {.name = std::move(name),
          .summary = std::move(summary),
          .attrs = {{"axes", Ints{}, kRequired}, {"keep_dims", false}},
          .infer = InferReduce,
          .gradient = gradient,
          .forwards = ForwardIfSameType,
          .sharding_rule =
              [combine](const OpContext& context) {
                return rules::Reduce(context, context.attrs().GetInts("axes"), combine);
              },
          .valid_weights = valid_weights,
          .gpu = OpDef::Gpu::kAnyDType};
}

OpDef ArgOp(std::string name, std::string summary) {
  return {.name = std::move(name),
          .summary = std::move(summary),
          .attrs = {{"axis", int64_t{-1}}},
          .infer = InferArg,
          .sharding_rule =
              [](const OpContext& context) {
                return rules::Reduce(context, {context.attrs().GetInt("axis")}, Combine::kNone);
              },
          .gpu = OpDef::Gpu::kAnyDType};
}

const OpFamily kReduceOps({
    ReduceOp("ReduceSum", "(x) -> the sum over some axes", SumGradient, Combine::kSum,
             OpDef::ValidWeights::kIfInputsAre),
    ReduceOp("ReduceMax", "(x) -> the maximum over some axes", ExtremeGradient, Combine::kMax),
    ReduceOp("ReduceMin", "(x) -> the minimum over some axes", ExtremeGradient, Combine::kMin),
    ReduceOp("ReduceProd", "(x) -> the product over some axes", ProductGradient, Combine::kNone),
    {.name = "CumSum",
     .summary = "(x) -> running sums along an axis",
     .attrs = {{"axis", int64_t{0}, kRequired}, {"exclusive", false}, {"reverse", false}},
     .infer = [](const OpContext& context) -> Types {
       ExpectNumber(context.input(0), "the input");
       context.input(0).shape.Axis(context.attrs().GetInt("axis"));
       return {context.input(0)};
     },
     .gradient = [](const GradientContext& context) -> std::vector<Value> {
       const Attrs& attrs = context.attrs;
       return {CumSum(context.gradient(), attrs.GetInt("axis"),
                      {attrs.GetBool("exclusive"), !attrs.GetBool("reverse")})};
     },
     .sharding_rule =
         [](const OpContext& context) {
           return rules::Along(context, context.attrs().GetInt("axis")).LinearIn({{0}});
         },
     .gpu = OpDef::Gpu::kAnyDType},
    ArgOp("ArgMax", "(x) -> the place of the first maximum along an axis"),
    ArgOp("ArgMin", "(x) -> the place of the first minimum along an axis"),
    {.name = "SumLike",
     .summary = "(x, like) -> x summed down to the shape of like",
     .min_inputs = 2,
     .infer = [](const OpContext& context) -> Types {
       ExpectNumber(context.input(0), "the input");
       ExpectBroadcastsTo(context.input(1).shape, context.input(0).shape);
       return {{context.input(0).dtype, context.input(1).shape}};
     },
     .gradient = [](const GradientContext& context) -> std::vector<Value> {
       return {BroadcastLike(context.gradient(), context.input(0))};
     },
     .forwards = ForwardIfSameType,
     .shape_only_from = 1,
     .sharding_rule =
         [](const OpContext& context) {
           ShardingRule rule = LinearElementwise(context);
           rule.combine = Combine::kSum;
           return rule;
         },
     .gpu = OpDef::Gpu::kAnyDType},
});

Ints AllAxes(const Value& x) {
  Ints axes(x.rank());
  std::iota(axes.begin(), axes.end(), 0);
  return axes;
}

Value Reduce(std::string_view op, const Value& x, const Ints& axes, bool keep_dims) {
  return x.graph().Add(op, {x}, {{"axes", axes}, {"keep_dims", keep_dims}});
}

}  // namespace

Value ReduceSum(const Value& x) { return ReduceSum(x, AllAxes(x)); }
Value ReduceMean(const Value& x) { return ReduceMean(x, AllAxes(x)); }
Value ReduceMax(const Value& x) { return ReduceMax(x, AllAxes(x)); }
Value ReduceMin(const Value& x) { return ReduceMin(x, AllAxes(x)); }

Value ReduceSum(const Value& x, const Ints& axes, bool keep_dims) {
  return Reduce("ReduceSum", x, axes, keep_dims);
}

Value ReduceMax(const Value& x, const Ints& axes, bool keep_dims) {
  return Reduce("ReduceMax", x, axes, keep_dims);
}

Value ReduceMin(const Value& x, const Ints& axes, bool keep_dims) {
  return Reduce("ReduceMin", x, axes, keep_dims);
}

Value ReduceProd(const Value& x, const Ints& axes, bool keep_dims) {
  return Reduce("ReduceProd", x, axes, keep_dims);
}

Value CumSum(const Value& x, int64_t axis, const CumSumOptions& options) {
  return x.graph().Add(
      "CumSum", {x},
      {{"axis", axis}, {"exclusive", options.exclusive}, {"reverse", options.reverse}});
}

Value ReduceMean(const Value& x, const Ints& axes, bool keep_dims) {
  ExpectFloat(x.type(), "the input of ReduceMean");
  const Value sum = ReduceSum(x, axes, keep_dims);
  Size count = 1;
  for (const int64_t axis : axes) count = count * SizeAlong(x, axis);
  if (count.known()) return sum / static_cast<double>(count.number());
  return sum / Cast(count.In(x.graph()), x.dtype());
}

Value SumLike(const Value& x, const Value& like) {
  if (SurelyEqual(x.shape(), like.shape())) return x;
  return x.graph().Add("SumLike", {x, like});
}

Value ArgMax(const Value& x, int64_t axis) {
  return x.graph().Add("ArgMax", {x}, {{"axis", axis}});
}

Value ArgMin(const Value& x, int64_t axis) {
  return x.graph().Add("ArgMin", {x}, {{"axis", axis}});
}

ReduceGeometry ReduceGeometryOf(const OpContext& context) {
  const Shape& shape = context.input(0).shape;
  std::vector<bool> reduced(shape.size(), true);
  if (context.attrs().Find("axes") == nullptr) {
    const Shape& like = context.output().shape;
    for (int axis = 0; axis < like.rank(); ++axis) {
      reduced[shape.rank() - like.rank() + axis] = like[axis] == 1;
    }
  } else {
    reduced = AxisMask(shape, context.attrs().GetInts("axes"));
  }
  ReduceGeometry geometry{};
  for (int axis = 0; axis < shape.rank(); ++axis) {
    if (shape[axis] == 1) continue;
    if (geometry.rank > 0 && geometry.reduced[geometry.rank - 1] == reduced[axis]) {
      geometry.sizes[geometry.rank - 1] *= shape[axis];
    } else {
      geometry.reduced[geometry.rank] = reduced[axis];
      geometry.sizes[geometry.rank++] = shape[axis];
    }
  }
  return geometry;
}

}  // namespace gr
