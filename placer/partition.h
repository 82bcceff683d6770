// From a graph of the global batch to the graph of one tower. Not part of the public API.
#pragma once

#include "graphrun/graph/graph_def.h"

namespace gr {

// Gives a sorted, unplaced graph the tower's view, with the collectives and slices that keep its
// meaning. If it has that view already, throws where the result would depend on how the batch is
// cut. Returns Placement::separate_rows.
std::vector<std::vector<std::string>> Partition(GraphDef& graph, int towers, int micro_batches);

// The axis along which the towers' copies of an output are joined; -1 if they are stacked.
int JoinedAxis(const Shape& shape);

}  // namespace gr
