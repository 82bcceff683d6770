// What FoldConstants() decides for each node, for those who must know whether other sizes would
// make it decide otherwise. Not part of the public API.
#pragma once

#include "graphrun/graph/passes.h"

namespace gr {

// With neither, the node stays as it is.
struct Simplification {
  // The input that takes its place.
  std::optional<int> forwarded;
  // The constant that it becomes.
  std::optional<Tensor> value;
};

// For a node that has its types.
Simplification Simplify(const OpContext& context, const Evaluator& evaluate);

// Is told of each node in order, before the node changes, and of the evaluator that it got.
using FoldWatcher = std::function<void(int node, const Evaluator&, const Simplification&)>;

void FoldConstants(GraphDef& graph, const Evaluator& evaluate, const FoldWatcher& watch);

}  // namespace gr
