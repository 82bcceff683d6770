// Picks elements by their values.
//
//   ArgSort{axis, descending = false, count = -1}(x)
//       int64: the places along the axis in the order of their numbers, or only the first `count`.
//       Ties keep their order, and NaN is the largest.
//   DataSize(size)
//       An int64 scalar that follows from the data, as a size. A session computes it in a run of
//       its own, and then plans for that value.
#pragma once

#include "graphrun/graph/size.h"

#pragma GCC visibility push(default)
namespace gr {

Value ArgSort(const Value& x, int64_t axis = -1, bool descending = false);

struct TopKResult {
  Value values;
  Value indices;
};
// The `k` largest along the axis, or smallest, in order.
TopKResult TopK(const Value& x, const Size& k, int64_t axis = -1, bool largest = true);

// All that leads to the scalar is computed twice in each call, and over the whole batch.
Size DataSize(const Value& scalar);

// int64: the row-major places at which the bools hold.
Value PlacesWhere(const Value& mask);
// x[mask]: the slices along the axis at which the vector of bools holds.
Value Compress(const Value& x, const Value& mask, int64_t axis = 0);

}  // namespace gr
#pragma GCC visibility pop
