// Runs a CPU kernel for float32 on float16 and bfloat16. Not part of the public API.
#pragma once

#include "graphrun/graph/kernel.h"

namespace gr {

// Whether the node takes or gives a float of 16 bits.
bool HasHalves(const OpContext& context);

// Widens those inputs, and rounds those results once, as PyTorch's CPU kernels do.
Kernel ThroughFloat32(const OpContext& context, const KernelFactory& factory);

}  // namespace gr
