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

// The outputs become the outputs or nodes with these names. Lowers the collectives.
GraphDef FetchCall(GraphDef placed, const std::vector<std::string>& names);

}  // namespace gr
