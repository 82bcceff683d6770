// The gradients of control_flow.h, which are loops and branches again. Not part of the public API.
#pragma once

#include "graphrun/graph/autodiff.h"

namespace gr {

std::vector<Value> ScanGradient(const GradientContext& context);
std::vector<Value> WhileGradient(const GradientContext& context);
std::vector<Value> CondGradient(const GradientContext& context);

}  // namespace gr
