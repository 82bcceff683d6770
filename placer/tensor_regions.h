// Chooses what tensor parallelism cuts. Not part of the public API.
#pragma once

#include <map>

#include "graphrun/placer/tensor_cuts.h"

namespace gr {

// The nodes that run on each shard, by number.
using TowerCuts = std::map<int, NodeCuts>;

// To cut one axis of a weight decides a region: all that shares the axis, in the forward pass, the
// backward pass and the optimizer. An MLP's hidden units are one, and so are attention's heads and
// a vocabulary. This takes those of the marked weights or, if there are none, those that do the
// most work for each byte that crosses their border. The graph's outputs play no part, since a
// session must find each variable as it was when it is asked for other ones.
TowerCuts ChooseCuts(const GraphDef& tower, int shards);

}  // namespace gr
