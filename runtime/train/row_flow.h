// Follows the rows of a batch through a graph. Not part of the public API.
#pragma once

#include <string>
#include <vector>

#include "graphrun/graph/graph_def.h"

#pragma GCC visibility push(default)
namespace gr {

// Whether, in evaluation mode, each of these outputs or nodes has one row for each row of the
// batch, which depends on no other row and not on their number. In doubt the answer is no, as it is
// for any op without a rule here. No fetches stands for all outputs.
bool KeepsRowsApart(const GraphDef& graph, const std::vector<std::string>& fetches);

}  // namespace gr
#pragma GCC visibility pop
