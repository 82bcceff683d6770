// Views, and the ops that read only a shape. Those that copy parts of a tensor are in slice.cc.
#include "graphrun/ops/shape.h"

#include <algorithm>
#include <numeric>

#include "graphrun/graph/autodiff.h"
#include "graphrun/ops/elementwise.h"
#include "graphrun/ops/geometry.h"
#include "graphrun/ops/type_rules.h"

namespace gr {
namespace {

Types InferReshape(const OpContext& context) {
  const TensorType& x = context.input(0);
  const Shape& asked = context.attrs().GetShape("shape");
  const auto refuse = [&](std::string_view why) {
    Fail("cannot reshape {} to {}: {}", ToString(x.shape), ToString(asked), why);
  };
  if (std::count(asked.begin(), asked.end(), kAnyDim) > 1) refuse("only one size may be left open");
  if (std::count(asked.begin(), asked.end(), kBatch) > 1) refuse("the batch appears twice");

  // Setting the rows aside lets the open size be worked out for a symbolic or empty batch.
  const bool keeps_rows = std::find(asked.begin(), asked.end(), kBatch) != asked.end();
  if (keeps_rows && x.shape.empty()) refuse("a scalar has no rows");
  const int64_t available = x.shape.elements(keeps_rows ? 1 : 0, x.shape.rank());
  Shape given;
  for (const int64_t size : asked) {
    if (size != kAnyDim && size != kBatch) given.push_back(size);
  }
  if (!given.is_static()) refuse("a size is negative");
  const int64_t taken = given.elements();

  Shape shape = asked;
  const auto open = std::find(shape.begin(), shape.end(), kAnyDim);
  if (open == shape.end()) {
    if (available >= 0 && available != taken) refuse("the numbers of elements differ");
  } else if (taken == 0) {
    refuse("the open size could be anything");
  } else if (available >= 0) {
    if (available % taken != 0) refuse("the sizes do not divide the elements");
    *open = available / taken;
  } else if (!keeps_rows && open == shape.begin() && x.shape.elements(1, x.shape.rank()) == taken) {
    *open = x.shape[0];
    return {{x.dtype, shape}};
  }
  if (keeps_rows) *std::find(shape.begin(), shape.end(), kBatch) = x.shape[0];
  return {{x.dtype, shape}};
}

Types InferReshapeLike(const OpContext& context) {
  const TensorType& x = context.input(0);
  const Shape& like = context.input(1).shape;
  if (!Compatible(x.shape.elements(), like.elements())) {
    Fail("cannot reshape {} to {}", ToString(x.shape), ToString(like));
  }
  return {{x.dtype, like}};
}

Types InferExpandDims(const OpContext& context) {
  const TensorType& x = context.input(0);
  const Ints& axes = context.attrs().GetInts("axes");
  Shape shape(Ints(x.shape.size() + axes.size(), 1));
  const std::vector<bool> inserted = AxisMask(shape, axes);
  for (int axis = 0, next = 0; axis < shape.rank(); ++axis) {
    if (!inserted[axis]) shape[axis] = x.shape[next++];
  }
  return {{x.dtype, shape}};
}

Types InferSqueeze(const OpContext& context) {
  const TensorType& x = context.input(0);
  const std::vector<bool> removed = AxisMask(x.shape, context.attrs().GetInts("axes"));
  Shape shape;
  for (int axis = 0; axis < x.shape.rank(); ++axis) {
    if (!removed[axis]) {
      shape.push_back(x.shape[axis]);
    } else if (!Compatible(x.shape[axis], 1)) {
      Fail("axis {} of {} does not have size 1", axis, ToString(x.shape));
    }
  }
  return {{x.dtype, shape}};
}

Types InferTranspose(const OpContext& context) {
  const TensorType& x = context.input(0);
  const Ints& order = context.attrs().GetInts("order");
  if (order.size() != x.shape.size()) {
    Fail("the order {} must name each axis of {}", Listed(order), ToString(x.shape));
  }
  AxisMask(x.shape, order);
  Shape shape;
  for (const int64_t axis : order) shape.push_back(x.shape[x.shape.Axis(axis)]);
  return {{x.dtype, shape}};
}

std::vector<Value> TransposeGradient(const GradientContext& context) {
  const Ints& order = context.attrs.GetInts("order");
  Ints inverse(order.size());
  for (size_t i = 0; i < order.size(); ++i) {
    inverse[context.input(0).shape().Axis(order[i])] = static_cast<int64_t>(i);
  }
  return {Transpose(context.gradient(), inverse)};
}

Types InferZeros(const OpContext& context) {
  TensorType type = context.attrs().GetType("type");
  const bool has_rows = !type.shape.empty() && type.shape[0] == kBatch;
  if (type.shape.elements(has_rows ? 1 : 0, type.shape.rank()) < 0) {
    Fail("all sizes of {} must be known, except that the first may be the batch", ToString(type));
  }
  if (has_rows != (context.input_count() == 1)) {
    Fail("it takes the number of rows if, and only if, its first size is the batch");
  }
  if (has_rows) {
    ExpectType(context.input(0), {kInt64, {}}, "the number of rows");
    if (const Tensor* rows = context.constant(0)) {
      type.shape[0] = rows->data<int64_t>()[0];
      if (type.shape[0] < 0) Fail("the number of rows, {}, is negative", type.shape[0]);
    }
  }
  return {type};
}

int64_t SizeAlongAxis(const OpContext& context) {
  const Shape& shape = context.input(0).shape;
  return shape[shape.Axis(context.attrs().GetInt("axis"))];
}

ShardingRule ReshapeRule(const OpContext& context) {
  ShardingRule rule = rules::Reshape(context);
  const Shape& asked = context.attrs().GetShape("shape");
  const auto batch = std::ranges::find(asked, kBatch);
  if (batch != asked.end()) rule.inputs[0][0] = static_cast<int>(batch - asked.begin());
  return rule;
}

ShardingRule ExpandDimsRule(const OpContext& context) {
  Labels order;
  int next = 0;
  for (const bool is_new : AxisMask(context.output().shape, context.attrs().GetInts("axes"))) {
    order.push_back(is_new ? kNoLabel : next++);
  }
  return rules::Permute(context, order);
}

ShardingRule SqueezeRule(const OpContext& context) {
  return rules::Reduce(context, context.attrs().GetInts("axes"), Combine::kNone).LinearIn({{0}});
}

ShardingRule TransposeRule(const OpContext& context) {
  Labels order;
  for (const int64_t axis : context.attrs().GetInts("order")) {
    order.push_back(context.input(0).shape.Axis(axis));
  }
  return rules::Permute(context, order);
}

double NoFlops(const OpContext& /*context*/) { return 0; }

OpDef ViewOp(OpDef op) {
  if (!op.gradient) {
    op.gradient = [](const GradientContext& context) -> std::vector<Value> {
      return {ReshapeLike(context.gradient(), context.input(0))};
    };
  }
  op.flops = NoFlops;
  op.forwards = ForwardIfSameType;
  op.view = WholeView;
  op.gpu = OpDef::Gpu::kNarrowToo;
  return op;
}

Types SameAsInput(const OpContext& context) { return {context.input(0)}; }

const OpFamily kShapeOps({
    ViewOp({.name = "Reshape",
            .summary = "(x) -> the same elements in another shape",
            .attrs = {{"shape", Shape{}, kRequired}},
            .infer = InferReshape,
            .rearranges = true,
            .sharding_rule = ReshapeRule}),
    ViewOp({.name = "ReshapeLike",
            .summary = "(x, like) -> the elements of x in the shape of like",
            .min_inputs = 2,
            .infer = InferReshapeLike,
            .shape_only_from = 1,
            .rearranges = true,
            .sharding_rule = rules::Reshape}),
    ViewOp({.name = "ExpandDims",
            .summary = "(x) -> x with new axes of size 1",
            .attrs = {{"axes", Ints{}, kRequired}},
            .infer = InferExpandDims,
            .rearranges = true,
            .sharding_rule = ExpandDimsRule,
            .valid_weights = OpDef::ValidWeights::kIfInputsAre}),
    ViewOp({.name = "Squeeze",
            .summary = "(x) -> x without some axes of size 1",
            .attrs = {{"axes", Ints{}, kRequired}},
            .infer = InferSqueeze,
            .rearranges = true,
            .sharding_rule = SqueezeRule}),
    ViewOp({.name = "StopGradient",
            .summary = "(x) -> x, through which no gradient flows",
            .infer = SameAsInput,
            .gradient = NoGradient,
            .elementwise = true,
            .sharding_rule = LinearElementwise}),
    {.name = "Transpose",
     .summary = "(x) -> x with its axes in another order",
     .attrs = {{"order", Ints{}, kRequired}},
     .infer = InferTranspose,
     .gradient = TransposeGradient,
     .view =
         [](const OpContext& context) {
           return TransposeGeometryOf(context).rank == 1 ? WholeView(context) : std::nullopt;
         },
     .rearranges = true,
     .sharding_rule = TransposeRule,
     .gpu = OpDef::Gpu::kNarrowToo},
    {.name = "ZerosLike",
     .summary = "(like) -> zeros of the same type",
     .infer = SameAsInput,
     .gradient = NoGradient,
     .shape_only_from = 0,
     .elementwise = true,
     .gpu = OpDef::Gpu::kNarrowToo},
    {.name = "Zeros",
     .summary = "([rows]) -> zeros of the given type",
     .min_inputs = 0,
     .max_inputs = 1,
     .attrs = {{"type", TensorType{}, kRequired}},
     .infer = InferZeros,
     .sharding_rule = FromSizesRule,
     .gpu = OpDef::Gpu::kNarrowToo},
    {.name = "DimSize",
     .summary = "(like) -> the size of one axis",
     .attrs = {{"axis", int64_t{0}, kRequired}},
     .infer = [](const OpContext& context) -> Types {
       SizeAlongAxis(context);
       return {{kInt64, {}}};
     },
     .flops = NoFlops,
     .folds = [](const OpContext& context) -> std::optional<Tensor> {
       const int64_t size = SizeAlongAxis(context);
       if (size < 0) return std::nullopt;
       return Tensor::Of<int64_t>({}, {size});
     },
     .shape_only_from = 0,
     .sharding_rule = [](const OpContext&) -> ShardingRule {
       return {.outputs = {{}}, .kind = ShardingRule::Kind::kSizeOf};
     },
     .valid_weights = OpDef::ValidWeights::kAlways},
});

}  // namespace

Value Reshape(const Value& x, const Shape& shape) {
  return x.graph().Add("Reshape", {x}, {{"shape", shape}});
}

Value ReshapeLike(const Value& x, const Value& like) {
  return x.graph().Add("ReshapeLike", {x, like});
}

Value ExpandDims(const Value& x, const Ints& axes) {
  return x.graph().Add("ExpandDims", {x}, {{"axes", axes}});
}

Value Squeeze(const Value& x, const Ints& axes) {
  return x.graph().Add("Squeeze", {x}, {{"axes", axes}});
}

Value StopGradient(const Value& x) { return x.graph().Add("StopGradient", {x}); }

Value Transpose(const Value& x, Ints order) {
  if (order.empty()) {
    order.resize(x.rank());
    std::iota(order.rbegin(), order.rend(), 0);
  }
  return x.graph().Add("Transpose", {x}, {{"order", std::move(order)}});
}

Value Zeros(Graph graph, const Shape& shape, DType dtype) {
  std::vector<Value> rows;
  if (!shape.empty() && shape[0] == kBatch) rows.push_back(graph.Reserved(reserved::kRows));
  return graph.Add("Zeros", rows, {{"type", TensorType{dtype, shape}}});
}

Value ZerosLike(const Value& like) { return like.graph().Add("ZerosLike", {like}); }

Value OnesLike(const Value& like) {
  return BroadcastLike(like.graph().Scalar(1, like.dtype()), like);
}

Value DimSize(const Value& like, int64_t axis) {
  return like.graph().Add("DimSize", {like}, {{"axis", axis}});
}

Value OneHot(const Value& indices, int64_t depth, DType dtype) {
  if (IsFloat(indices.dtype()) || depth < 0) {
    Fail("OneHot needs integer indices and a depth of at least 0, but got {} and {}",
         ToString(indices.type()), depth);
  }
  Tensor places(kInt64, {depth});
  std::iota(places.data<int64_t>(), places.data<int64_t>() + depth, 0);
  const Value column = ExpandDims(Cast(indices, kInt64), {-1});
  return Cast(Equal(column, indices.graph().Constant(places)), dtype);
}

TransposeGeometry TransposeGeometryOf(const OpContext& context) {
  const Shape& shape = context.input(0).shape;
  TransposeGeometry geometry{};
  for (const int64_t named : context.attrs().GetInts("order")) {
    const int axis = shape.Axis(named);
    if (shape[axis] == 1) continue;
    const int64_t stride = shape.elements(axis + 1, shape.rank());
    if (geometry.rank > 0 && geometry.strides[geometry.rank - 1] == stride * shape[axis]) {
      geometry.sizes[geometry.rank - 1] *= shape[axis];
    } else {
      geometry.sizes[geometry.rank++] = shape[axis];
    }
    geometry.strides[geometry.rank - 1] = stride;
  }
  if (geometry.rank == 0) return {1, {1}, {1}};
  return geometry;
}

AxisGeometry AroundAxis(const Shape& shape, int axis) {
  if (axis < 0) return {1, 1, shape.elements()};
  return {shape.elements(0, axis), shape[axis], shape.elements(axis + 1, shape.rank())};
}

}  // namespace gr
