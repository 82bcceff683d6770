// Ops that cross towers. The placer replaces each with the nodes that do the work.
#pragma once

#include "graphrun/graph/builder.h"

namespace gr {

enum class Reduction : uint8_t { kSum, kMean, kMax, kMin };

// The towers' values combined, as a shared value. Under micro-batching, once per micro-batch.
Value AllReduce(const Value& x, Reduction reduction = Reduction::kSum);

// The sum over all towers and all micro-batches, as a shared value: the marker that every gradient
// passes through. A shared `x` is added once for each of them.
Value SumOverBatch(const Value& x);

// int64 scalars.
Value TowerIndex(Graph graph);
Value TowerCount(Graph graph);

}  // namespace gr
