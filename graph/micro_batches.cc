#include "graphrun/graph/micro_batches.h"

#include <algorithm>

#include "graphrun/graph/op.h"

namespace gr {

std::vector<bool> PerMicroBatchNodes(const GraphDef& tower) {
  std::vector<bool> differs;
  ExtendPerMicroBatchNodes(tower, differs);
  return differs;
}

void ExtendPerMicroBatchNodes(const GraphDef& tower, std::vector<bool>& differs) {
  const size_t known = differs.size();
  differs.resize(tower.nodes.size());
  for (size_t n = known; n < differs.size(); ++n) {
    const Node& node = tower.nodes[n];
    if (node.op->spans_batch || node.Is("FirstCopy")) continue;
    differs[n] = (node.is_input() && node.per_tower) ||
                 (node.op->sharing == Sharing::kPerTower && node.op->impure) ||
                 std::ranges::any_of(node.inputs, [&](ValueId in) { return differs[in.node]; });
  }
}

}  // namespace gr
