// Convolutions without groups as matrix products, with a row for each pixel of the result and a
// column for each element of its patch.
#pragma once

#include "graphrun/graph/kernel.h"

namespace gr::cpu {

// Of Conv, FusedConv, ConvGradInput or ConvGradKernel.
Kernel MakeGemmConv(const OpContext& context);

}  // namespace gr::cpu
