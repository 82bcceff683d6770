// Runs a specialised graph node by node, with no plan and no shared memory. It is slow, and serves
// to explain a failed step and to check the executor.
#pragma once

#include <functional>
#include <vector>

#include "graphrun/graph/graph_def.h"

namespace gr {

// Gives the value of an Input or a Variable. Writes change that tensor.
using SourceValues = std::function<Tensor(const Node&)>;

// Returns the graph's outputs.
std::vector<Tensor> Interpret(const GraphDef& graph, const SourceValues& sources);

// Runs up to the first check that meets NaN or an infinity, and follows that value back. Returns
// words such as "node 'x' (Log) in tower 2 made NaN", or "" if no check fails.
std::string FindFirstNonFinite(const GraphDef& graph, const SourceValues& sources);

}  // namespace gr
