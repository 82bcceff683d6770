#include "graphrun/runtime/cpu/fusions.h"

#include "graphrun/runtime/cpu/fused_attention.h"
#include "graphrun/runtime/cpu/linear_cross_entropy.h"
#include "graphrun/runtime/cpu/narrow_layers.h"
#include "graphrun/runtime/cpu/row_loops.h"
#include "graphrun/runtime/cpu/sparse_updates.h"

namespace gr {
namespace {

void AllowWinograd(GraphDef& graph, const fusion::HasKernel& /*has_kernel*/) {
  for (Node& node : graph.nodes) {
    if (node.attrs.Find("winograd") != nullptr) node.attrs.Set("winograd", true);
  }
}

}  // namespace

std::vector<FusionPass> CpuFusions() {
  return {{"winograd", AllowWinograd}, AttentionPass(),    LinearCrossEntropyPass(),
          SparseUpdatePass(),          NarrowLayersPass(), RowLoopPass()};
}

}  // namespace gr
