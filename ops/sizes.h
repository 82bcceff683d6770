// Shapes whose sizes follow from those of the inputs, such as a free sequence length.
//
//   SizedZeros{type}(sizes...)   Zeros. It takes one int64 scalar for each symbolic size of `type`,
//                                in order. Each must follow from constants and DimSize alone, so
//                                that it is a constant in every plan. As a `like` it costs nothing.
//   Iota(like)                   int64 and shaped as `like`: 0, 1, 2 and so on, in row-major order.
#pragma once

#include <vector>

#include "graphrun/graph/size.h"

#pragma GCC visibility push(default)
namespace gr {

Value SizedZeros(Graph graph, const Sizes& sizes, DType dtype = kFloat32);
// One size may be -1, which takes up the rest.
Value ReshapeTo(const Value& x, const Sizes& sizes);
Value BroadcastTo(const Value& x, const Sizes& sizes);
// The int64 vector 0, 1, ..., count - 1.
Value Iota(Graph graph, const Size& count);

}  // namespace gr
#pragma GCC visibility pop
