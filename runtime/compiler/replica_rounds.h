// Fixes a call's rounds between replicas. Not part of the public API.
#pragma once

#include "graphrun/runtime/compiler/worker_map.h"

namespace gr {

// Turns the Across nodes of a lowered call into exchanges, which no later pass drops or reorders.
// It comes before the shapes are known, since a worker does not see what those do to the others'
// graphs: with no rows, say, most of a tower folds away. A graph of the whole job stays as it is.
GraphDef WithReplicaRounds(GraphDef call, const WorkerMap& worker_map, bool training);

}  // namespace gr
