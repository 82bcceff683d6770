#include "graphrun/placer/traits.h"

#include <algorithm>

#include "graphrun/graph/micro_batches.h"
#include "graphrun/graph/passes.h"

namespace gr {

std::vector<Traits> TraitsOf(const GraphDef& tower) {
  const std::vector<bool> late = LateNodes(tower);
  const std::vector<bool> per_micro_batch = PerMicroBatchNodes(tower);
  std::vector<Traits> traits(tower.nodes.size());
  for (int n = 0; n < std::ssize(tower.nodes); ++n) {
    const Node& node = tower.nodes[n];
    Traits& own = traits[n];
    own.per_micro_batch = per_micro_batch[n];
    own.follows_batch = own.per_micro_batch;
    own.follows_variable = node.is_variable();
    own.portable = !node.per_tower && !node.is_variable() && !CrossesTowers(node);
    own.late = late[n];
    ForEachPredecessor(node, [&](int before) {
      own.follows_batch |= traits[before].follows_batch;
      own.follows_variable |= traits[before].follows_variable;
      own.portable &= traits[before].portable;
      own.sums = std::max(own.sums, traits[before].sums);
    });
    if (node.op->spans_batch) ++own.sums;
  }
  return traits;
}

std::vector<int> WrittenVariables(const GraphDef& graph, const Node& node) {
  std::vector<int> variables = WrittenInputs({graph, node});
  for (int& entry : variables) entry = node.inputs[entry].node;
  return variables;
}

// Lazy Adam looks at whole rows.
bool WritesByElement(const Node& node) {
  const OpDef::Update update = node.op->update;
  if (update == OpDef::Update::kAssign || update == OpDef::Update::kAccumulate) return true;
  return node.Is("ApplySgd") || (node.Is("ApplyAdam") && !node.attrs.GetBool("lazy"));
}

}  // namespace gr
