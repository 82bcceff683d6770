// Which nodes have a GPU kernel. Needs neither CUDA nor a GPU. Not part of the public API.
#pragma once

#include "graphrun/graph/op.h"

namespace gr {

// The answer depends on the op, its attributes and its element types, but not on the sizes.
bool HasGpuKernel(const OpContext& context);

}  // namespace gr
