// Derivatives of values that are not scalars, on top of Gradients(). Each result is an ordinary
// value, and can be differentiated again.
#pragma once

#include "graphrun/graph/builder.h"

#pragma GCC visibility push(default)
namespace gr {

// The vector-Jacobian product: the gradient of Σ y·cotangent for x, with the cotangent held fixed.
Value Vjp(const Value& y, const Value& x, const Value& cotangent);
// The Jacobian-vector product: how y moves as x moves along `tangent`. Both arguments broadcast.
Value Jvp(const Value& y, const Value& x, const Value& tangent);

// These two take x [batch, n], and a y whose rows each follow from their own row of x.

// Of y [batch, ...]: [batch, ..., n].
Value Jacobian(const Value& y, const Value& x);
// Shaped as y: the sum of its second derivatives along these columns of x, by default all.
Value Laplacian(const Value& y, const Value& x, const Ints& columns = {});

}  // namespace gr
#pragma GCC visibility pop
