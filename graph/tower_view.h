// Which graphs see only their tower's rows, and not the global batch. Not part of the public API.
#pragma once

#include "graphrun/graph/graph_def.h"

namespace gr {

// Whether it is a collective, TowerIndex or per-tower variable of the author's own.
bool UsesTowersByHand(const Node& node);
// Whether the graph has such a node, or the flag `tower_view`.
bool HasTowerView(const GraphDef& graph);

// Migrates a verified graph of the format versions 1 and 2, which all have the tower's view.
void KeepTowerView(GraphDef& graph);

}  // namespace gr
