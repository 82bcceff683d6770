#include "graphrun/graph/micro_batches.h"

#include <algorithm>

#include "graphrun/graph/op.h"

namespace gr {

std::vector<bool> PerMicroBatchNodes(const GraphDef& tower) {
  std::vector<bool> differs(tower.nodes.size());
  for (size_t n = 0; n < differs.size(); ++n) {
    const Node& node = tower.nodes[n];
    if (node.Is("SumOverBatch")) continue;
    differs[n] = (node.Is("Input") && node.per_tower) ||
                 (node.op->sharing == Sharing::kPerTower && node.op->impure) ||
                 std::ranges::any_of(node.inputs, [&](ValueId in) { return differs[in.node]; });
  }
  return differs;
}

}  // namespace gr
