// What micro-batches mean for a tower's graph. Not part of the public API.
#pragma once

#include <vector>

#include "graphrun/graph/autodiff.h"

namespace gr {

// For each node of a sorted, unplaced graph: whether its value differs between micro-batches.
std::vector<bool> PerMicroBatchNodes(const GraphDef& tower);
// The same for a graph that has grown since `differs` was worked out.
void ExtendPerMicroBatchNodes(const GraphDef& tower, std::vector<bool>& differs);

// Differentiate(), for a caller that adds up the per-tower parts with SumOverBatch. A term that is
// computed once a step then counts once, however many micro-batches there are.
Backward DifferentiateOverBatch(const Value& y, const std::vector<Value>& xs);

}  // namespace gr
