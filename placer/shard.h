// Divides the optimizer's state among the memories. Not part of the public API.
#pragma once

#include <set>
#include <string>
#include <vector>

#include "graphrun/placer/copies.h"

namespace gr {

// The names of the nodes that update one shared weight, element by element, with state that no
// other node uses.
std::set<std::string> ShardableUpdates(const GraphDef& tower);

// Takes the copies of such a node, one per memory. Each then keeps and updates only its piece of
// the state and of the weight, and gathers the weight's other pieces. Leaves the graph unsorted.
void ShardUpdate(GraphDef& placed, PlacedWriter& writer, const std::vector<int>& copies,
                 const std::vector<MemoryRun>& runs);

}  // namespace gr
