// Writes elements to the places that indices name. Elements that meet are taken in the order of the
// indices, so no bit depends on threads. An index out of range is an InputError.
//
//   ScatterElements{axis, reduction, from_end = true}(x, indices, updates)
//       x, with each update combined into the place from which GatherElements would read it. The
//       reduction is "replace", where the last update stays, "sum", "product", "max" or "min".
#pragma once

#include "graphrun/graph/size.h"

#pragma GCC visibility push(default)
namespace gr {

enum class ScatterMode : uint8_t { kReplace, kSum, kProduct, kMax, kMin };

// `indices` and `updates` have one shape, which off the axis is that of x.
Value ScatterElements(const Value& x, const Value& indices, const Value& updates, int64_t axis,
                      ScatterMode reduction = ScatterMode::kReplace);
// The inverse of Gather(x, indices): updates [indices..., ...] go to the rows of x [rows, ...].
Value Scatter(const Value& x, const Value& indices, const Value& updates,
              ScatterMode reduction = ScatterMode::kReplace);

// [count, ...]: row i is the sum of the float `values` [segments..., ...] whose segment is i.
Value SegmentSum(const Value& values, const Value& segments, const Size& count);

// The same within each example, such as a graph with its own nodes and edges. Towers share these
// out without talking to each other.

// x [batch, n, ...] at indices [batch, m] -> [batch, m, ...].
Value BatchGather(const Value& x, const Value& indices);
// values [batch, m, ...] by segments [batch, m] -> [batch, count, ...].
Value BatchSegmentSum(const Value& values, const Value& segments, const Size& count);

}  // namespace gr
#pragma GCC visibility pop
