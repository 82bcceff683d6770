// The bias and activation of the fused products and convolutions. Not part of the public API.
#pragma once

#include "graphrun/graph/op.h"

namespace gr {

AttrDef ActivationAttr();
// Whether a fused op can end in the op of this name.
bool IsActivation(std::string_view op);
// Checks the attribute, and input 2, if there is one, as a bias for the last axis of `result`.
void ExpectBiasAndActivation(const OpContext& context, const TensorType& result);

}  // namespace gr
