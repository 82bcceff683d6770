// General passes over a graph. Each takes linear time, and none recurses.
#pragma once

#include <functional>
#include <map>
#include <vector>

#include "graphrun/graph/op.h"

namespace gr {

// Puts each node after its inputs, and otherwise keeps the order. Throws, naming it, on a cycle.
// Returns each node's new index.
std::vector<int> Sort(GraphDef& graph);

// Keeps the nodes in `order` alone, in that order. Returns each node's new index, or -1.
std::vector<int> Rearrange(GraphDef& graph, const std::vector<int>& order);

// A quick look that is false only if the nodes' names all differ.
bool MayRepeatNames(const GraphDef& graph);

// Sorts, then checks names, nodes, metrics, outputs and updates, and infers all types afresh.
void Verify(GraphDef& graph, bool is_body = false);

// Sorts, and drops the nodes that no metric, output or update needs, except those that `keep`
// picks.
void Prune(GraphDef& graph, const std::function<bool(const Node&)>& keep = {});

// Makes the users of each key, metrics and outputs included, take its value. Follows chains.
void ReplaceUses(GraphDef& graph, const std::map<ValueId, ValueId>& replacements);

// For each node, the nodes that use it, once per use. A control dependency counts as a use, and a
// metric, output or update as a use by kOutside.
inline constexpr int kOutside = -1;
std::vector<std::vector<int>> Users(const GraphDef& graph);

// For each node of a sorted graph: whether it writes a variable or depends on a node that does.
// Such late nodes run in graph order, after all the others.
std::vector<bool> LateNodes(const GraphDef& graph);

// From this many classes on, a loss may be fused with the product that gives its logits.
inline constexpr int64_t kManyClasses = 1024;

// For each node of a sorted, unplaced graph: the node from which no layout may part it, or -1. That
// is the maker of its one activation, if its op `stays_with_producer` or if it works in place on
// the way to such an op.
std::vector<int> StaysWith(const GraphDef& tower);

// Where a node takes a variable and depends on a write, makes it take an Identity of the variable
// that waits for that write. Then no later pass can lose the dependency, and show it the old value.
// For a sorted graph, which stays sorted.
void PinLateReads(GraphDef& graph);

// Computes the outputs of a node from its inputs.
using Evaluator = std::function<std::vector<Tensor>(const OpContext&, std::vector<Tensor>&)>;

// Infers all types afresh. On the way it drops the nodes that change nothing, and turns those whose
// results are known, and not large, into constants. Prunes.
void FoldConstants(GraphDef& graph, const Evaluator& evaluate);

// Merges the nodes of one tower and device that compute the same value. Prunes.
void MergeCommonSubexpressions(GraphDef& graph);

}  // namespace gr
