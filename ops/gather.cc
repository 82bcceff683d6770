#include "graphrun/ops/gather.h"

#include <numeric>

#include "graphrun/graph/autodiff.h"
#include "graphrun/ops/elementwise.h"
#include "graphrun/ops/geometry.h"
#include "graphrun/ops/kernel_errors.h"
#include "graphrun/ops/shape.h"
#include "graphrun/ops/type_rules.h"

namespace gr {
namespace {

bool PicksElements(const OpContext& context) {
  return context.node().op->name.find("Elements") != std::string::npos;
}

const TensorType& SourceOf(const OpContext& context) {
  return context.input(context.node().op->shape_only_from == 2 ? 2 : 0);
}

TensorType GatheredType(const OpContext& context) {
  const auto& [dtype, source] = SourceOf(context);
  const TensorType& indices = context.input(1);
  if (IsFloat(indices.dtype) || indices.dtype == kBool) {
    Fail("the indices must be integers, but are {}", ToString(indices));
  }
  const int axis = source.Axis(context.attrs().GetInt("axis"));
  if (source[axis] == 0 && indices.shape.elements() > 0) {
    Fail("axis {} of {} is empty, so no index is in range", axis, ToString(source));
  }
  Shape shape = source;
  if (!PicksElements(context)) {
    shape.insert(shape.erase(shape.begin() + axis), indices.shape.begin(), indices.shape.end());
    return {dtype, shape};
  }
  shape[axis] = kAnyDim;
  if (!Compatible(shape, indices.shape)) {
    Fail("the indices {} must have the sizes of {}, except along axis {}", ToString(indices.shape),
         ToString(source), axis);
  }
  return {dtype, indices.shape};
}

// Sizes that are not known until the graph is fed often turn out to take a whole axis.
std::optional<int> ForwardIfInOrder(const OpContext& context) {
  const Tensor* indices = context.constant(1);
  if (indices == nullptr || indices->shape().rank() != 1) return std::nullopt;
  for (int64_t i = 0; i < indices->elements(); ++i) {
    if (indices->At(i) != static_cast<double>(i)) return std::nullopt;
  }
  return ForwardIfSameType(context);
}

// A gradient has the labels of its gather, and sums over those of the indices.
ShardingRule GatherRule(const OpContext& context) {
  const Labels source = rules::Count(SourceOf(context).shape.rank());
  const int axis = SourceOf(context).shape.Axis(context.attrs().GetInt("axis"));
  Labels indices = source;
  Labels picked = source;
  if (PicksElements(context)) {
    indices[axis] = picked[axis] = static_cast<int>(source.size());
  } else {
    indices.resize(context.input(1).shape.size());
    std::iota(indices.begin(), indices.end(), source.size());
    picked.insert(picked.erase(picked.begin() + axis), indices.begin(), indices.end());
  }
  const bool is_gradient = context.input_count() == 3;
  ShardingRule rule = is_gradient ? ShardingRule{{picked, indices, source}, {source}, Combine::kSum}
                                  : ShardingRule{{source, indices}, {picked}};
  if (!PicksElements(context)) rule.lookup = {.source = is_gradient ? 2 : 0, .axis = axis};
  return rule.Uncut(axis).LinearIn({{0}});
}

OpDef IndexOp(OpDef op) {
  op.sharding_rule = GatherRule;
  op.gpu = op.takes_halves ? OpDef::Gpu::kNarrowToo : OpDef::Gpu::kAnyDType;
  op.attrs = {{"axis", int64_t{0}, kRequired}, {"from_end", true}};
  op.flops = [](const OpContext& context) {
    return static_cast<double>(context.output().shape.elements());
  };
  return op;
}

OpDef GatherOp(const std::string& name, std::string summary) {
  return IndexOp({.name = name,
                  .summary = std::move(summary),
                  .min_inputs = 2,
                  .infer = [](const OpContext& context) { return Types{GatheredType(context)}; },
                  .gradient = [name](const GradientContext& c) -> std::vector<Value> {
                    const Value& x = c.input(0);
                    return {x.graph().Add(name + "Grad", {c.gradient(), c.input(1), x}, c.attrs)};
                  },
                  .forwards = ForwardIfInOrder,
                  .takes_halves = true});
}

OpDef GradientOp(const std::string& forward) {
  return IndexOp({.name = forward + "Grad",
                  .summary = "(gradient, indices, like) -> zeros, plus the gradient where " +
                             forward + " read",
                  .min_inputs = 3,
                  .infer = [](const OpContext& context) -> Types {
                    ExpectFloat(context.input(0), "the gradient");
                    ExpectType(context.input(0), GatheredType(context), "the gradient");
                    return {context.input(2)};
                  },
                  .gradient = [forward](const GradientContext& c) -> std::vector<Value> {
                    return {c.gradient().graph().Add(forward, {c.gradient(), c.input(1)}, c.attrs)};
                  },
                  .shape_only_from = 2});
}

const OpFamily kGatherOps({
    GatherOp("Gather", "(x, indices) -> the slices of x at those places of an axis"),
    GatherOp("GatherElements", "(x, indices) -> for each index, one element along an axis"),
    GradientOp("Gather"),
    GradientOp("GatherElements"),
});

Value Pick(const Value& x, const Value& places, int64_t axis) {
  return x.graph().Add("Gather", {x, places}, {{"axis", axis}, {"from_end", false}});
}

// Applies the amounts that are negative.
Value Crop(const Value& x, int64_t axis, const Size& before, const Size& after) {
  const Size start = Larger(0, 0 - before);
  const Size dropped = start + Larger(0, 0 - after);
  return dropped.Is(0) ? x : Strided(x, axis, start, SizeAlong(x, axis) - dropped);
}

Value Surround(const Value& x, int axis, const Size& before, const Size& after, const Value& fill) {
  std::vector<Value> parts = {x};
  Sizes sizes = SizesOf(x);
  const auto block = [&](const Size& length) {
    sizes[axis] = length;
    return fill ? BroadcastTo(fill, sizes) : SizedZeros(x.graph(), sizes, x.dtype());
  };
  if (!before.Is(0)) parts.insert(parts.begin(), block(before));
  if (!after.Is(0)) parts.push_back(block(after));
  return parts.size() == 1 ? x : Concat(parts, axis);
}

// Brings places that may lie beyond the ends of an axis within it.
Value Folded(const Value& places, const Size& size, PadMode mode) {
  Graph graph = places.graph();
  if (mode == PadMode::kEdge) return Clip(places, 0, (size - 1).In(graph));
  if (mode == PadMode::kWrap) {
    const Value period = size.In(graph);
    return Mod(Mod(places, period) + period, period);
  }
  const Value period = (2 * size - 2).In(graph);
  const Value phase = Mod(Abs(places), period);
  return Minimum(phase, period - phase);
}

}  // namespace

Value Gather(const Value& x, const Value& indices, int64_t axis) {
  return x.graph().Add("Gather", {x, indices}, {{"axis", axis}});
}

Value GatherElements(const Value& x, const Value& indices, int64_t axis) {
  Value source = x;
  for (int other = 0; other < x.rank() && x.rank() == indices.rank(); ++other) {
    const int64_t size = x.shape()[other];
    const int64_t wanted = indices.shape()[other];
    // A known size that is too large is left to the type rule.
    const bool settled = size >= 0 ? wanted >= size : size == kBatch && wanted == kBatch;
    if (other == x.shape().Axis(axis) || settled) continue;
    source = Strided(source, other, 0, SizeAlong(indices, other));
  }
  return x.graph().Add("GatherElements", {source, indices}, {{"axis", axis}});
}

Value Strided(const Value& x, int64_t axis, const Size& start, const Size& count,
              const Size& step) {
  const int64_t size = x.shape()[x.shape().Axis(axis)];
  if (size < 0 && start.Is(0) && count == SizeAlong(x, axis) && step.Is(1)) return x;
  const auto within = [&](const Size& number, int64_t low) {
    return number.known() && number.dim() >= low && number.dim() <= size;
  };
  if (within(start, 0) && within(count, 1) && within(step, 1) &&
      count.dim() <= (size - start.dim() + step.dim() - 1) / step.dim()) {
    return Slice(x, axis, start.dim(), start.dim() + count.dim() * step.dim(), step.dim());
  }
  Graph graph = x.graph();
  const Value distance = step.In(graph);
  const Value offsets = Iota(graph, count) * distance;
  return Pick(x, offsets + start.In(graph), axis);
}

Value Pad(const Value& x, int64_t axis, const Size& before, const Size& after, PadMode mode,
          const Value& fill) {
  const int index = x.shape().Axis(axis);
  if (fill) ExpectType(fill.type(), {x.dtype(), {}}, "the value to pad with");
  const Size front = Larger(before, 0);
  const Size back = Larger(after, 0);
  if (mode == PadMode::kConstant) {
    return Crop(Surround(x, index, front, back, fill), index, before, after);
  }
  Value kept = Crop(x, index, before, after);
  if (front.Is(0) && back.Is(0)) return kept;
  const Size size = SizeAlong(kept, index);
  const Value places = Iota(x.graph(), front + size + back);
  return Pick(kept, Folded(places - front.In(x.graph()), size, mode), index);
}

GatherGeometry GatherGeometryOf(const OpContext& context) {
  const Shape& source = SourceOf(context).shape;
  const Shape& indices = context.input(1).shape;
  const int axis = source.Axis(context.attrs().GetInt("axis"));
  const bool elements = PicksElements(context);
  return {.source = AroundAxis(source, axis),
          .count = elements ? indices[axis] : indices.elements(),
          .index_type = context.input(1).dtype,
          .elements = elements,
          .from_end = context.attrs().GetBool("from_end")};
}

void FailIndex(int64_t index, int64_t size) {
  Fail("index {} is out of range: there are {} places, counted from 0", index, size);
}

}  // namespace gr
