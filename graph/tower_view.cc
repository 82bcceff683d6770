#include "graphrun/graph/tower_view.h"

#include <algorithm>
#include <set>
#include <span>

#include "graphrun/graph/op.h"

namespace gr {
namespace {

// A batch norm reaches from its moments to its Rescale. One with no AllReduce there was asked for
// each tower's own statistics.
void MarkBatchNorm(std::span<Node> nodes, std::set<std::string>& local,
                   std::set<std::string>& built_in) {
  const bool spans_towers =
      std::ranges::any_of(nodes, [](const Node& node) { return node.Is("AllReduce"); });
  for (const Node& node : nodes) {
    if (node.op->collective != OpDef::Collective::kNo) built_in.insert(node.name);
    if (!spans_towers && !node.is_leaf()) local.insert(node.name);
  }
}

}  // namespace

bool UsesTowersByHand(const Node& node) {
  if (node.is_variable()) return node.per_tower;
  return node.op->sharing != Sharing::kFollowsInputs && !node.built_in;
}

bool HasTowerView(const GraphDef& graph) {
  return graph.tower_view || std::ranges::any_of(graph.nodes, UsesTowersByHand);
}

void KeepTowerView(GraphDef& graph) {
  graph.tower_view = true;
  if (graph.placement) return;
  std::set<std::string> local;
  std::set<std::string> built_in;
  auto start = graph.nodes.end();
  for (auto node = graph.nodes.begin(); node != graph.nodes.end(); ++node) {
    if (node->role != Role::kForward) continue;
    if (node->Is("ChannelMoments")) start = node;
    if (start == graph.nodes.end() || !node->Is("Rescale")) continue;
    MarkBatchNorm({start, node + 1}, local, built_in);
    start = graph.nodes.end();
  }
  for (Node& node : graph.nodes) {
    const std::string& served = node.role == Role::kBackward ? node.origin : node.name;
    node.local = local.contains(served);
    node.built_in = built_in.contains(served) && node.op->collective != OpDef::Collective::kNo;
  }
}

}  // namespace gr
