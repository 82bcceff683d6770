#include "graphrun/ops/gpu_support.h"

namespace gr {

bool HasGpuKernel(const OpContext& /*context*/) { return false; }

}  // namespace gr
