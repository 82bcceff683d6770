// Tensor parallelism: writes a tower out for its shards. Not part of the public API.
#pragma once

#include <string>
#include <unordered_map>

#include "graphrun/graph/graph_def.h"

namespace gr {

// By a node's name, the `stage` that limits its fusion. It is the same in every layout.
using FusionMarks = std::unordered_map<std::string, int>;

// Each node that ChooseCuts() picks gets a copy for each of the placement's tensor shards, and the
// rest stay with the first shard, which also adds up the partial values. The result is a plain
// graph in which a node's `stage` is its device within the split. The tower must have its stages,
// and its late reads pinned. Returns the variables that were cut.
std::vector<ShardedVariable> CutIntoShards(GraphDef& tower, const Placement& placement,
                                           FusionMarks& marks);

}  // namespace gr
