#include "graphrun/runtime/cpu/fusions.h"

#include "graphrun/runtime/compiler/fusion/fused_attention.h"
#include "graphrun/runtime/compiler/fusion/fused_products.h"
#include "graphrun/runtime/cpu/linear_cross_entropy.h"
#include "graphrun/runtime/cpu/narrow_layers.h"
#include "graphrun/runtime/cpu/row_loops.h"
#include "graphrun/runtime/cpu/sparse_updates.h"

namespace gr {

std::vector<FusionPass> CpuFusions() {
  return {WinogradPass(),     AttentionPass(),    LinearCrossEntropyPass(),
          SparseUpdatePass(), NarrowLayersPass(), RowLoopPass()};
}

}  // namespace gr
