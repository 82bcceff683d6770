// What the targets that deal with graphs share.
#pragma once

#include <vector>

#include "graphrun/graph/builder.h"

namespace gr::fuzz {

// A few graphs of one node for each op, from the table of op cases.
std::vector<Graph> GraphsOfOneOp();
// Trains layers of most kinds, and has every kind of state.
Graph SmallNetwork();

// Places and plans the graph, and runs it too if it is small. `layout` picks the towers, devices
// and options, unless the graph is placed.
void PlanAndRun(const Graph& graph, uint64_t layout);

}  // namespace gr::fuzz
