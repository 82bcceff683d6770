// Runs neighbouring ops that work row by row on a few rows at a time, so that what passes between
// them stays in cache. RMSNorm, or a layer norm with its residual, is then one pass over memory.
// Not part of the public API.
//
//   RowLoop{body: graph}(arguments...)
//       The body's results. The rows are all axes of the first argument but its last. Each
//       argument has those rows, or at most one axis. Each result has them.
#pragma once

#include "graphrun/runtime/compiler/fusion/fusion.h"

namespace gr {

// Each row is computed by the same kernels as before, so no bit changes.
FusionPass RowLoopPass();

}  // namespace gr
