// Estimates of work, for graphs whose batch size is still open. Not part of the public API.
#pragma once

#include "graphrun/graph/op.h"

namespace gr {

// The graph with the types that it has when fed a global batch of `batch` rows, and a size of 1
// wherever else an input leaves one open.
GraphDef WithBatch(GraphDef graph, int64_t batch);

// Zero where a shape is still open.
double KnownFlops(const GraphDef& graph, const Node& node);
double KnownBytes(const TensorType& type);

// The graph's own batch size, or else a typical one.
int64_t NominalBatch(const GraphDef& graph);

}  // namespace gr
