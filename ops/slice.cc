// The ops of shape.h that cut and join tensors along one axis.
#include <algorithm>

#include "graphrun/graph/autodiff.h"
#include "graphrun/ops/geometry.h"
#include "graphrun/ops/shape.h"
#include "graphrun/ops/type_rules.h"

namespace gr {
namespace {

int AxisOf(const OpContext& context) {
  return context.input(0).shape.Axis(context.attrs().GetInt("axis"));
}

// The type of inputs `first` and onwards, joined.
TensorType Joined(const OpContext& context, int first) {
  TensorType joined = context.input(first);
  const int axis = joined.shape.Axis(context.attrs().GetInt("axis"));
  for (int i = first + 1; i < context.input_count(); ++i) {
    const TensorType& part = context.input(i);
    ExpectSameDType(joined, part);
    bool fits = part.shape.rank() == joined.shape.rank();
    for (int a = 0; fits && a < part.shape.rank(); ++a) {
      int64_t& size = joined.shape[a];
      if (a == axis) {
        size = size < 0 || part.shape[a] < 0 ? kAnyDim : size + part.shape[a];
      } else {
        fits = Compatible(size, part.shape[a]);
        if (size == kAnyDim) size = part.shape[a];
      }
    }
    if (!fits) {
      Fail("cannot join {} and {} along axis {}", ToString(context.input(first).shape),
           ToString(part.shape), axis);
    }
    joined.shape.elements();  // Throws before the sum can overflow.
  }
  return joined;
}

std::vector<Value> ConcatGradient(const GradientContext& context) {
  const Value& gradient = context.gradient();
  const int64_t axis = context.input(0).shape().Axis(context.attrs.GetInt("axis"));
  std::vector<Value> inputs = {gradient};
  inputs.insert(inputs.end(), context.inputs.begin(), context.inputs.end());
  // Known sizes allow plain slices, which keep the graph linear in the number of parts.
  const bool known = context.output().shape()[axis] >= 0;
  std::vector<Value> parts(context.inputs.size());
  for (int64_t i = 0, start = 0; i < parts.size(); ++i) {
    const int64_t size = context.inputs[i].shape()[axis];
    if (context.wanted[i] && known) {
      parts[i] = Slice(gradient, axis, start, start + size);
    } else if (context.wanted[i]) {
      parts[i] = gradient.graph().Add("ConcatGrad", inputs, {{"axis", axis}, {"index", i}});
    }
    start += size;
  }
  return parts;
}

Types InferConcatGrad(const OpContext& context) {
  ExpectType(context.input(0), Joined(context, 1), "the gradient");
  const int64_t index = context.attrs().GetInt("index");
  if (index < 0 || index >= context.input_count() - 1) {
    Fail("the index {} is not one of its {} parts", index, context.input_count() - 1);
  }
  return {context.input(static_cast<int>(index) + 1)};
}

// The places that a Slice takes from an axis of known size. Leaves `whole` unset.
SliceGeometry Places(const Attrs& attrs, int64_t size) {
  const auto bounded = [&](int64_t place) {
    return std::clamp<int64_t>(place < 0 ? place + size : place, 0, size);
  };
  const int64_t start = bounded(attrs.GetInt("start"));
  const int64_t span = bounded(attrs.GetInt("stop")) - start;
  const int64_t step = attrs.GetInt("step");
  const int64_t count = span <= 0 ? 0 : (span - 1) / step + 1;
  return {.start = start, .step = count > 1 ? step : 1, .count = count};
}

TensorType Sliced(TensorType type, const Attrs& attrs) {
  if (attrs.GetInt("step") < 1) Fail("the step must be positive, but is {}", attrs.GetInt("step"));
  int64_t& size = type.shape[type.shape.Axis(attrs.GetInt("axis"))];
  size = size < 0 ? kAnyDim : Places(attrs, size).count;
  return type;
}

std::optional<size_t> SliceView(const OpContext& context) {
  const SliceGeometry slice = SliceGeometryOf(context);
  if (slice.step != 1 || (slice.whole.outer > 1 && slice.count != slice.whole.size)) {
    return std::nullopt;
  }
  if (context.output().shape.elements() == 0) return 0;
  return slice.start * slice.whole.inner * SizeOf(context.output().dtype);
}

// Linear in all that it reads. The result has the shape of the input `like`, if one is given.
ShardingRule SliceRule(const OpContext& context, std::optional<int> like = {}) {
  const int operands = std::min(context.input_count(), context.node().op->shape_only_from);
  return rules::Resize(context, AxisOf(context), like).LinearIn({rules::Count(operands)});
}

std::vector<AttrDef> SliceAttrs() {
  return {{"axis", int64_t{0}, kRequired},
          {"start", int64_t{0}},
          {"stop", kToEnd},
          {"step", int64_t{1}}};
}

const OpFamily kSliceOps({
    {.name = "Concat",
     .summary = "(xs...) -> the inputs joined along an axis",
     .max_inputs = kAnyCount,
     .attrs = {{"axis", int64_t{0}, kRequired}},
     .infer = [](const OpContext& context) { return Types{Joined(context, 0)}; },
     .gradient = ConcatGradient,
     .forwards = ForwardIfSameType,
     .sharding_rule = [](const OpContext& context) { return SliceRule(context); },
     .gpu = OpDef::Gpu::kNarrowToo},
    {.name = "ConcatGrad",
     .summary = "(gradient, likes...) -> the part that one input of a Concat filled",
     .min_inputs = 2,
     .max_inputs = kAnyCount,
     .attrs = {{"axis", int64_t{0}, kRequired}, {"index", int64_t{0}, kRequired}},
     .infer = InferConcatGrad,
     .gradient = [](const GradientContext& context) -> std::vector<Value> {
       std::vector<Value> parts;
       for (int i = 1; i < std::ssize(context.inputs); ++i) {
         const bool is_own = i == context.attrs.GetInt("index") + 1;
         parts.push_back(is_own ? context.gradient() : ZerosLike(context.input(i)));
       }
       return {Concat(parts, context.attrs.GetInt("axis"))};
     },
     .view = SliceView,
     .shape_only_from = 1,
     .sharding_rule =
         [](const OpContext& context) {
           return SliceRule(context, static_cast<int>(context.attrs().GetInt("index")) + 1);
         },
     .gpu = OpDef::Gpu::kNarrowToo},
    {.name = "Slice",
     .summary = "(x) -> x[start:stop:step] along an axis",
     .attrs = SliceAttrs(),
     .infer =
         [](const OpContext& context) { return Types{Sliced(context.input(0), context.attrs())}; },
     .gradient = [](const GradientContext& context) -> std::vector<Value> {
       const Value& x = context.input(0);
       return {x.graph().Add("SliceGrad", {context.gradient(), x}, context.attrs)};
     },
     .view = SliceView,
     .sharding_rule = [](const OpContext& context) { return SliceRule(context); },
     .gpu = OpDef::Gpu::kNarrowToo},
    {.name = "SliceGrad",
     .summary = "(gradient, like) -> zeros, with the gradient in a slice",
     .min_inputs = 2,
     .attrs = SliceAttrs(),
     .infer = [](const OpContext& context) -> Types {
       ExpectType(context.input(0), Sliced(context.input(1), context.attrs()), "the gradient");
       return {context.input(1)};
     },
     .gradient = [](const GradientContext& context) -> std::vector<Value> {
       const Value& g = context.gradient();
       return {g.graph().Add("Slice", {g}, context.attrs)};
     },
     .shape_only_from = 1,
     .sharding_rule = [](const OpContext& context) { return SliceRule(context, 1); },
     .gpu = OpDef::Gpu::kNarrowToo},
});

}  // namespace

Value Concat(const std::vector<Value>& xs, int64_t axis) {
  if (xs.empty()) Fail("there must be at least one value to join");
  return xs[0].graph().Add("Concat", xs, {{"axis", axis}});
}

Value Stack(const std::vector<Value>& xs, int64_t axis) {
  std::vector<Value> layers;
  layers.reserve(xs.size());
  for (const Value& x : xs) layers.push_back(ExpandDims(x, {axis}));
  return Concat(layers, axis);
}

Value Slice(const Value& x, int64_t axis, int64_t start, int64_t stop, int64_t step) {
  return x.graph().Add("Slice", {x},
                       {{"axis", axis}, {"start", start}, {"stop", stop}, {"step", step}});
}

std::vector<Value> Split(const Value& x, int64_t axis, int64_t parts) {
  const int64_t size = x.shape()[x.shape().Axis(axis)];
  if (size < 0 || parts < 1 || size % parts != 0) {
    Fail("cannot split axis {} of {} into {} equal parts", axis, ToString(x.shape()), parts);
  }
  std::vector<Value> pieces;  // Not reserved: an empty axis can be cut into any number.
  const int64_t each = size / parts;
  for (int64_t i = 0; i < parts; ++i) {
    const int64_t start = i * each;
    pieces.push_back(Slice(x, axis, start, start + each));
  }
  return pieces;
}

SliceGeometry SliceGeometryOf(const OpContext& context) {
  const int axis = AxisOf(context);
  const Shape& whole = context.input(context.node().Is("SliceGrad") ? 1 : 0).shape;
  SliceGeometry slice{.step = 1, .count = context.output().shape[axis]};
  if (context.node().Is("ConcatGrad")) {
    const int64_t index = context.attrs().GetInt("index");
    for (int i = 0; i < index; ++i) slice.start += context.input(i + 1).shape[axis];
  } else {
    slice = Places(context.attrs(), whole[axis]);
  }
  slice.whole = AroundAxis(whole, axis);
  return slice;
}

}  // namespace gr
