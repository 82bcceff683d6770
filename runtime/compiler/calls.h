// Picks from a graph what one kind of call computes.
#pragma once

#include <string>
#include <vector>

#include "graphrun/graph/graph_def.h"

namespace gr {

// For training or evaluation. The outputs become each metric's sum and, if it has one, its weight.
GraphDef MetricsCall(GraphDef lowered, bool with_updates);

// Makes a tower graph's nodes with these names outputs, so that the placer joins and keeps them.
void ExposeFetches(GraphDef& tower, const std::vector<std::string>& names);

// Leaves the outputs or nodes with these names as the only results. It comes before lowering, which
// leaves only a marker under the name of a collective.
GraphDef WithFetches(GraphDef placed, const std::vector<std::string>& names);

// For such a graph, once it is lowered. Unless `with_writes`, they give their variables as they
// are.
GraphDef FetchCall(GraphDef lowered, bool with_writes);

// Makes each node that decides a size the reserved input of its name. One that is the call's only
// fetch is computed.
GraphDef WithSizesAsInputs(GraphDef call, const std::vector<std::string>& fetches = {});

}  // namespace gr
