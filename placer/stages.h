// Decides which of its tower's devices runs each node. Not part of the public API.
#pragma once

#include <vector>

#include "graphrun/graph/graph_def.h"

namespace gr {

// Brings every node's `split` into [0, stages). A graph without marks is cut into stages of even
// cost. Inputs go to their first user, and an update goes with its variables.
void AssignStages(GraphDef& tower, int stages);

// One test for each stage's values, so that no gradient travels just to be looked at.
void SplitFiniteTests(GraphDef& tower);

// For each node, the first of the variables that must lie in one memory with it, because it is one
// of them or writes one of them; -1 for other nodes.
std::vector<int> VariableFamilies(const GraphDef& tower);

}  // namespace gr
