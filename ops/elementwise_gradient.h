// The gradients of the elementwise ops. Not part of the public API.
#pragma once

#include "graphrun/graph/autodiff.h"
#include "graphrun/ops/scalar.h"

namespace gr {

std::vector<Value> ElementwiseGradient(ScalarOp op, const GradientContext& context);
// Of BroadcastLike.
std::vector<Value> BroadcastGradient(const GradientContext& context);

// For each factor of some products: 1 if none of the others is 0, and else 0. It is built from
// those zeros themselves, so that a product's derivatives are right there up to the third.
Value ProductOfZeros(const Value& x, const std::function<Value(const Value&)>& sum_of_others);

}  // namespace gr
