// Reductions.
//
//   ReduceSum ReduceMax ReduceMin {axes: ints, keep_dims: bool = false}(x)
//       Numbers. Axes may be negative and may not repeat; no axes reduce nothing. Integers wrap,
//       and NaN wins. Over no elements they give 0, the lowest value (-inf for floats) and the
//       highest. Tied extremes share the gradient equally.
//   ReduceProd{axes, keep_dims}(x)
//       The same for the product, which is 1 over no elements.
//   CumSum{axis, exclusive = false, reverse = false}(x)
//       Numbers. Running sums along the axis, from its end if `reverse`. An exclusive sum leaves
//       out the element in its own place.
//   SumLike(x, like)
//       Sums x down to the shape of `like`, which lends only its type: it undoes broadcasting.
//   ArgMax ArgMin {axis: int = -1}(x)
//       Numbers, to int64 without that axis, which may not be empty. The first NaN wins, or else
//       the first of the tied.
#pragma once

#include "graphrun/graph/builder.h"

#pragma GCC visibility push(default)
namespace gr {

// Over all axes.
Value ReduceSum(const Value& x);
Value ReduceMean(const Value& x);
Value ReduceMax(const Value& x);
Value ReduceMin(const Value& x);

Value ReduceSum(const Value& x, const Ints& axes, bool keep_dims = false);
// Of floats. NaN over no elements.
Value ReduceMean(const Value& x, const Ints& axes, bool keep_dims = false);
Value ReduceMax(const Value& x, const Ints& axes, bool keep_dims = false);
Value ReduceMin(const Value& x, const Ints& axes, bool keep_dims = false);
Value ReduceProd(const Value& x, const Ints& axes, bool keep_dims = false);

struct CumSumOptions {
  bool exclusive = false;
  bool reverse = false;
};
Value CumSum(const Value& x, int64_t axis, const CumSumOptions& options = {});

Value SumLike(const Value& x, const Value& like);
Value ArgMax(const Value& x, int64_t axis = -1);
Value ArgMin(const Value& x, int64_t axis = -1);

}  // namespace gr
#pragma GCC visibility pop
