#include "graphrun/placer/size.h"

#include <set>

#include "graphrun/base/memory.h"
#include "graphrun/base/messages.h"
#include "graphrun/graph/footprint.h"

namespace gr {

// A pass that sorts or prunes the graph holds each Node twice, though not what it points to.
void GraphSize::AddNodes(double count, const Node& like) {
  nodes += count;
  edges += count * static_cast<double>(like.inputs.size() + like.after.size());
  bytes += count * (FootprintOf(like) + sizeof like);
}

void GraphSize::AddEdges(double count) {
  edges += count;
  bytes += count * sizeof(ValueId);
}

GraphSize ReplicatedSize(const GraphDef& tower, const std::vector<Traits>& traits,
                         const Topology& topology) {
  std::set<int> memories;
  for (const Topology::Split& split : topology.splits()) {
    memories.insert(topology.memory(split.first_device));
  }
  // Of an edge between two nodes, or of a node if it is given twice.
  const auto copies = [&](int a, int b) {
    const bool per_tower = tower.nodes[a].per_tower || tower.nodes[b].per_tower;
    const bool per_micro_batch = traits[a].per_micro_batch || traits[b].per_micro_batch;
    return (per_tower ? topology.placed_towers() : static_cast<double>(memories.size())) *
           (per_micro_batch ? topology.micro_batches() : 1);
  };

  GraphSize size;
  for (int n = 0; n < std::ssize(tower.nodes); ++n) {
    const Node& node = tower.nodes[n];
    size.AddNodes(copies(n, n), node);
    size.bytes += copies(n, n) * static_cast<double>(node.name.size());  // As each copy's source.
    ForEachPredecessor(node, [&](int before) { size.AddEdges(copies(before, n) - copies(n, n)); });
    if (node.Is("OwnRows")) size.AddEdges(copies(n, n) * topology.placed_towers());
    if (node.op->spans_batch) {
      size.AddNodes(topology.placed_towers() * (topology.micro_batches() - 1.0), node);
    }
  }
  for (const OutputDef& output : tower.outputs) {
    size.AddEdges(copies(output.value.node, output.value.node));
  }
  for (const int update : tower.updates) size.AddEdges(copies(update, update));
  return size;
}

void ExpectMemoryToGrow(const GraphDef& graph, const GraphSize& more) {
  const bool too_many = static_cast<double>(graph.nodes.size()) + more.nodes > kMaxNodes;
  if (!too_many && more.edges <= kMaxPlacedEdges && HasMemory(more.bytes)) return;
  const Placement& placement = *graph.placement;
  const std::string what =
      fmt::format("the graph on {} towers with {} micro-batches and {} devices", placement.towers,
                  placement.micro_batches, placement.devices.size());
  if (too_many) Fail("{} comes to more than {} nodes", what, kMaxNodes);
  if (more.edges > kMaxPlacedEdges) Fail("{} comes to more than {} edges", what, kMaxPlacedEdges);
  ExpectMemory(more.bytes, what);
}

}  // namespace gr
