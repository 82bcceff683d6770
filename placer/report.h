// What the placer did, for people to read. Each function takes a verified, placed graph. Control
// characters in its names come out as escapes.
#pragma once

#include <string>
#include <vector>

#include "graphrun/graph/graph_def.h"

#pragma GCC visibility push(default)
namespace gr {

// Such as "8 towers on 16 devices in splits of 2, batch 128".
std::string DescribePlacement(const Placement& placement, int64_t batch);

// That line, and tables of each device's towers, nodes and FLOPs for a global batch of `batch`
// rows, and of each collective's members and bytes; then why each is there. `peak_bytes` is empty,
// or has one per device.
std::string PlacementReport(const GraphDef& placed, int64_t batch,
                            const std::vector<size_t>& peak_bytes = {});

// A Graphviz picture with a box per layer, grouped by device and tower.
std::string ToDot(const GraphDef& placed);

}  // namespace gr
#pragma GCC visibility pop
