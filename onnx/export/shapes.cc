// Ops that move or pick elements, and those that read or make shapes.
#include <algorithm>
#include <numeric>
#include <utility>

#include "graphrun/onnx/export/rules.h"

namespace gr::onnx_export {
namespace {

// Without `allowzero`, a size of 0 would stand for the input's.
Ref ReshapeTo(Draft& draft, Ref x, Ref sizes) {
  return draft.Add("Reshape", {x, sizes}, {{"allowzero", int64_t{1}}});
}

Ref Reshape(const Call& call) {
  Draft& draft = call.draft;
  Shape sizes = call.output().shape;
  const Shape& asked = call.attrs().GetShape("shape");
  for (int axis = 0; axis < sizes.rank(); ++axis) {
    if (sizes[axis] < 0) sizes[axis] = asked[axis];
  }
  const auto rows = std::ranges::find(sizes, kBatch);
  if (rows == sizes.end()) return ReshapeTo(draft, call.in[0], draft.List(sizes));
  if (rows == sizes.begin() && std::ranges::count(sizes, 0) == 0) {
    *rows = 0;
    return draft.Add("Reshape", {call.in[0], draft.List(sizes)});
  }
  Refs scalars;
  for (const int64_t size : sizes) {
    scalars.push_back(size == kBatch ? draft.SizeOf(call.in[0], call.shape(), 0)
                                     : draft.Scalar(static_cast<double>(size), kInt64));
  }
  return ReshapeTo(draft, call.in[0], draft.Stack(scalars));
}

// To ONNX, no axes may mean all.
Rule OnAxes(const char* op) {
  return [op](const Call& call) {
    const Ints& axes = call.attrs().GetInts("axes");
    return axes.empty() ? call.in[0] : call.draft.Add(op, {call.in[0], call.draft.List(axes)});
  };
}

Ref Transpose(const Call& call) {
  Ints order = call.attrs().GetInts("order");
  for (int64_t& axis : order) axis = call.shape().Axis(axis);
  return call.draft.Transpose(call.in[0], order);
}

Ref Slice(const Call& call) {
  Refs inputs = {call.in[0]};
  for (const char* setting : {"start", "stop", "axis", "step"}) {
    inputs.push_back(call.draft.List({call.attrs().GetInt(setting)}));
  }
  return call.draft.Add("Slice", inputs);
}

// Each symbolic size is the next input.
Ref Zeros(const Call& call) {
  Draft& draft = call.draft;
  const TensorType& type = call.output();
  if (type.shape.is_static()) return draft.Zeros(draft.List(type.shape), type.dtype);
  Refs sizes;
  int next = 0;
  for (const int64_t size : call.attrs().GetType("type").shape) {
    sizes.push_back(size < 0 ? call.in[next++] : draft.Scalar(static_cast<double>(size), kInt64));
  }
  return draft.Zeros(draft.Stack(sizes), type.dtype);
}

// 0, 1, ..., count - 1.
Ref Range(Draft& draft, Ref count) {
  return draft.Add("Range", {draft.Scalar(0, kInt64), count, draft.Scalar(1, kInt64)});
}

// Of input `i`, as a scalar.
Ref Elements(const Call& call, int i) {
  Draft& draft = call.draft;
  const Shape& shape = call.shape(i);
  if (shape.is_static()) return draft.Scalar(static_cast<double>(shape.elements()), kInt64);
  Ref count = draft.SizeOf(call.in[i], shape, 0);
  for (int axis = 1; axis < shape.rank(); ++axis) {
    count = draft.Add("Mul", {count, draft.SizeOf(call.in[i], shape, axis)});
  }
  return count;
}

Ref Iota(const Call& call) {
  const Ref range = Range(call.draft, Elements(call, 0));
  return call.shape().rank() == 1 ? range : ReshapeTo(call.draft, range, call.ShapeOf(0));
}

// A transposed convolution over three axes adds up its slices with this. As a product with a
// matrix of zeros and ones it needs no scatter, which not every reader of ONNX can add with.
Ref GatherGrad(const Call& call) {
  Draft& draft = call.draft;
  const Shape& like = call.shape(2);
  const int axis = like.Axis(call.attrs().GetInt("axis"));
  Refs sizes;
  for (int i = 0; i < like.rank(); ++i) sizes.push_back(draft.SizeOf(call.in[2], like, i));
  const Ref places = std::exchange(sizes[axis], Elements(call, 1));

  const Ref indices = draft.Cast(call.in[1], call.dtype(1), kInt64);
  const Ref column = ReshapeTo(draft, indices, draft.Stack({sizes[axis], draft.Scalar(1, kInt64)}));
  // The remainder makes a negative index count from the end.
  const Ref hits = draft.Add("Equal", {draft.Add("Mod", {column, places}), Range(draft, places)});

  Ints swap(like.rank());
  std::iota(swap.begin(), swap.end(), 0);
  std::swap(swap[axis], swap.back());
  const Ref parts = draft.Transpose(ReshapeTo(draft, call.in[0], draft.Stack(sizes)), swap);
  return draft.Transpose(draft.Add("MatMul", {parts, draft.Cast(hits, kBool, call.dtype())}), swap);
}

Ref ScatterElements(const Call& call) {
  const std::map<std::string, std::string> words = {
      {"replace", "none"}, {"sum", "add"}, {"product", "mul"}, {"max", "max"}, {"min", "min"}};
  return call.draft.Add(
      "ScatterElements", {call.in[0], call.Wide(1), call.in[2]},
      {{"axis", call.axis()}, {"reduction", words.at(call.attrs().GetString("reduction"))}});
}

Ref GatherElementsGrad(const Call& call) {
  const Ref zeros = call.draft.Zeros(call.ShapeOf(2), call.dtype());
  return call.draft.Add("ScatterElements", {zeros, call.Wide(1), call.in[0]},
                        {{"axis", call.axis()}, {"reduction", std::string("add")}});
}

Ref ArgSort(const Call& call) {
  Draft& draft = call.draft;
  const int64_t count = call.attrs().GetInt("count");
  const Ref k =
      count >= 0
          ? draft.List({count})
          : draft.Stack({draft.SizeOf(call.in[0], call.shape(), static_cast<int>(call.axis()))});
  return draft.AddWithOutputs(
      "TopK", {call.Wide(), k},
      {{"axis", call.axis()}, {"largest", int64_t{call.attrs().GetBool("descending")}}}, 2)[1];
}

Rule Picks(const char* op) {
  return [op](const Call& call) {
    return call.draft.Add(op, {call.in[0], call.Wide(1)}, {{"axis", call.axis()}});
  };
}

}  // namespace

Rules ShapeRules() {
  return {
      {"Reshape", Reshape},
      {"ReshapeLike",
       [](const Call& call) { return ReshapeTo(call.draft, call.in[0], call.ShapeOf(1)); }},
      {"BroadcastLike",
       [](const Call& call) {
         return call.draft.Add("Expand", {call.in[0], call.ShapeOf(1)});
       }},
      {"ExpandDims", OnAxes("Unsqueeze")},
      {"Squeeze", OnAxes("Squeeze")},
      {"Transpose", Transpose},
      {"Concat",
       [](const Call& call) {
         return call.draft.Add("Concat", call.in, {{"axis", call.axis()}});
       }},
      {"Slice", Slice},
      {"Zeros", Zeros},
      {"SizedZeros", Zeros},
      {"ZerosLike",
       [](const Call& call) { return call.draft.Zeros(call.ShapeOf(0), call.dtype()); }},
      {"DimSize",
       [](const Call& call) {
         return call.draft.SizeOf(call.in[0], call.shape(), static_cast<int>(call.axis()));
       }},
      {"Iota", Iota},
      {"Gather", Picks("Gather")},
      {"GatherGrad", GatherGrad},
      {"GatherElements", Picks("GatherElements")},
      {"GatherElementsGrad", GatherElementsGrad},
      {"ScatterElements", ScatterElements},
      {"ArgSort", ArgSort},
  };
}

}  // namespace gr::onnx_export
