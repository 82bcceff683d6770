// Copies a prepared tower onto the devices. Not part of the public API.
#pragma once

#include <set>
#include <string>

#include "graphrun/placer/topology.h"

namespace gr {

// `tower` has its stages, and shared totals as its metrics. `sharded` names the updates to shard.
// The result may hold copies that nothing uses, and names that repeat, and is not sorted.
GraphDef Replicate(const GraphDef& tower, Topology topology, const PlacerOptions& options,
                   const std::set<std::string>& sharded);

}  // namespace gr
