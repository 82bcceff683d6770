// Runs loops of a known length on GPUs, by writing each turn out. Not part of the public API.
#pragma once

#include "graphrun/runtime/compiler/fusion/fusion.h"

namespace gr {

// A CUDA graph would hold a launch for each turn anyway, and so the turns gain the other passes. It
// leaves a loop to the CPU that would come to very many nodes.
FusionPass UnrollScansPass();

// It asks only the scan itself, so the layout plays no part. An open length counts as 1.
bool IsShortEnoughToUnroll(const OpContext& scan);

}  // namespace gr
