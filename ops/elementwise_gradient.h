// The gradients of the elementwise ops. Not part of the public API.
#pragma once

#include "graphrun/graph/autodiff.h"
#include "graphrun/ops/scalar.h"

namespace gr {

std::vector<Value> ElementwiseGradient(ScalarOp op, const GradientContext& context);
// Of BroadcastLike.
std::vector<Value> BroadcastGradient(const GradientContext& context);

}  // namespace gr
