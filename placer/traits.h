// What decides how often, and when, each node of a tower runs. Not part of the public API.
#pragma once

#include <vector>

#include "graphrun/graph/op.h"

namespace gr {

struct Traits {
  // Its value differs between micro-batches, so each has a copy.
  bool per_micro_batch = false;
  // It runs after some node that has a copy per micro-batch.
  bool follows_batch = false;
  bool follows_variable = false;
  // Shared, and made from constants and shared inputs alone. A memory that needs it computes it.
  bool portable = false;
  bool late = false;
  // The most SumOverBatch nodes on a path to it, itself included.
  int sums = 0;
};

// One per node of a sorted, unplaced graph.
std::vector<Traits> TraitsOf(const GraphDef& tower);

inline bool CrossesTowers(const Node& node) {
  return node.op->sharing == Sharing::kCrossToShared ||
         node.op->sharing == Sharing::kCrossToPerTower;
}

// The Variable nodes that the node overwrites.
std::vector<int> WrittenVariables(const GraphDef& graph, const Node& node);

// Whether each part of its variables could be written by itself.
bool WritesByElement(const Node& node);

// Calls `visit` with each node that must run before this one.
template <typename Visit>
void ForEachPredecessor(const Node& node, const Visit& visit) {
  for (const ValueId input : node.inputs) visit(input.node);
  for (const int before : node.after) visit(before);
}

}  // namespace gr
