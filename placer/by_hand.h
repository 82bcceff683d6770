// What a graph that has the tower's view may do with its rows. Not part of the public API.
#pragma once

#include "graphrun/graph/sharding.h"

namespace gr {

// Whether a value of which each tower has its own, and which has no rows, is used outside its
// scope.
bool LeavesPerTowerScope(const Sharding& sharding);

// For a batch that is cut. Throws, naming it, if an op outside a PerTower scope mixes a piece's
// rows and its result goes elsewhere than into collectives.
void ExpectOneAnswer(const Sharding& sharding, bool has_micro_batches);

}  // namespace gr
