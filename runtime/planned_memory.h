#pragma once

#include <vector>

#include "graphrun/graph/graph_def.h"

#pragma GCC visibility push(default)
namespace gr {

// For each device of a placed graph, the peak bytes of a training step on `batch` rows, or of a run
// if it only predicts: variables, inputs and intermediate values, without the kernels' workspace.
// Sizes that only the data would settle count as 1. Needs none of the devices.
std::vector<size_t> PlannedMemory(const GraphDef& placed, int64_t batch);

// The same, added up for the devices that share a memory.
std::vector<double> ByMemory(const Placement& placement, const std::vector<size_t>& by_device);

}  // namespace gr
#pragma GCC visibility pop
