// What the convolution kernels share.
#pragma once

#include "graphrun/graph/kernel.h"
#include "graphrun/ops/geometry.h"

namespace gr::cpu {

inline int64_t PatchElements(const WindowGeometry& g) {
  return g.height.taps * g.width.taps * g.in_channels;
}

// Conv, FusedConv or ConvPool of any shape and float type.
Kernel MakeForwardConv(const OpContext& context);

}  // namespace gr::cpu
