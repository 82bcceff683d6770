// Ops that move elements, of any type, without computing. An input called `like` lends only its
// type. Axes may be negative.
//
// These five are always views, so a kernel for them is a plain copy:
//   Reshape{shape}(x)            kBatch keeps x's first size; one kAnyDim takes up the rest.
//   ReshapeLike(x, like)
//   ExpandDims{axes: ints}(x)    Inserts sizes of 1; the axes count in the result.
//   Squeeze{axes: ints}(x)       Removes sizes of 1.
//   StopGradient(x)
//
//   Transpose{order: ints}(x)    Axis i of the result is axis order[i] of x.
//   Concat{axis}(xs...)
//   ConcatGrad{axis, index}(gradient, likes...)
//                                The part of `gradient` that input `index` of a Concat filled.
//   Slice{axis, start, stop, step = 1}(x)
//                                Python's x[start:stop:step] along one axis, for a step > 0.
//   SliceGrad{axis, start, stop, step}(gradient, like)
//                                Zeros shaped as `like`, with `gradient` in that slice.
//   ZerosLike(like)
//   Zeros{type}([rows])          The int64 scalar `rows` is there if the first size is kBatch.
//   DimSize{axis}(like)          An int64 scalar; a constant in every plan.
#pragma once

#include <limits>

#include "graphrun/graph/builder.h"

#pragma GCC visibility push(default)
namespace gr {

Value Reshape(const Value& x, const Shape& shape);
Value ReshapeLike(const Value& x, const Value& like);
Value ExpandDims(const Value& x, const Ints& axes);
Value Squeeze(const Value& x, const Ints& axes);
Value StopGradient(const Value& x);

// With no order, reverses the axes.
Value Transpose(const Value& x, Ints order = {});
Value Concat(const std::vector<Value>& xs, int64_t axis);
// Joins along a new axis.
Value Stack(const std::vector<Value>& xs, int64_t axis = 0);

inline constexpr int64_t kToEnd = std::numeric_limits<int64_t>::max();
Value Slice(const Value& x, int64_t axis, int64_t start, int64_t stop = kToEnd, int64_t step = 1);
// Cuts an axis of known size into equal parts.
std::vector<Value> Split(const Value& x, int64_t axis, int64_t parts);

// The first size may be kBatch.
Value Zeros(Graph graph, const Shape& shape, DType dtype = kFloat32);
Value ZerosLike(const Value& like);
Value OnesLike(const Value& like);
Value DimSize(const Value& like, int64_t axis);
// Adds a last axis of size `depth`. An index out of range gives a row of zeros.
Value OneHot(const Value& indices, int64_t depth, DType dtype = kFloat32);

}  // namespace gr
#pragma GCC visibility pop
