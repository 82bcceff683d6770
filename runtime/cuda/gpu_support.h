// Which nodes have a GPU kernel. Needs neither CUDA nor a GPU. Not part of the public API.
#pragma once

#include "graphrun/base/module_api.h"
#include "graphrun/graph/op.h"

namespace gr {

// Whether the op's record names one, and the node is within the kernels' limits. A symbolic size is
// taken to be small enough.
GRAPHRUN_MODULE_API bool HasGpuKernel(const OpContext& context);

// cuBLAS and cuDNN are told that their operands are aligned to so many bytes.
inline constexpr size_t kLibraryAlignment = 16;
// What the node's kernel needs of its inputs' addresses, beyond their elements' size.
GRAPHRUN_MODULE_API size_t GpuInputAlignment(const OpContext& context);

}  // namespace gr
