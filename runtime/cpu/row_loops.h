// Runs neighbouring ops that work row by row on a few rows at a time, so that what passes between
// them stays in cache. RMSNorm, or a layer norm with its residual, is then one pass over memory.
// Not part of the public API.
//
//   RowLoop{body: graph}(arguments...)
//       The body's results. The rows are all axes of the first argument but its last. Each
//       argument has those rows, or at most one axis. Each result has them.
#pragma once

#include <set>

#include "graphrun/runtime/compiler/fusion/rewriter.h"

namespace gr {

// Each row is computed by the same kernels as before, so no bit changes.
FusionPass RowLoopPass();

// The values that a loop of these nodes has to give.
std::vector<ValueId> LoopResults(const fusion::Rewriter& r, const std::set<int>& members);
// Puts them into the attribute "body" of one `op`. The arguments that have rows come first.
void BecomeLoop(fusion::Rewriter& r, const std::set<int>& members, std::string_view op, Attrs attrs,
                const std::function<bool(const TensorType&)>& has_rows);

}  // namespace gr
