// Turns one tower into a graph for many devices. Graph in, graph out: it touches no hardware.
#pragma once

#include <string>
#include <vector>

#include "graphrun/graph/graph_def.h"

namespace gr {

// How the placer works, beyond the numbers in a Layout.
struct PlacerOptions {
  // Gives each CPU device a memory of its own, as a GPU has. For tests.
  bool separate_cpu_memories = false;
};

// The devices of one process, all of one kind.
struct DeviceList {
  bool gpu = false;
  // For GPUs, the driver's numbers. One may repeat, to let one GPU stand in for several.
  std::vector<int> ids = {0};
};

// Reads a list such as "cpu:0-3" or "gpu:0,2".
DeviceList ParseDeviceList(const std::string& text);

struct Layout {
  // 0 means one per split.
  int towers = 0;
  // The k-th of these is named ".../device:CPU:k" or ".../device:GPU:k" in the placed graph.
  DeviceList devices;
  int devices_per_split = 1;
  int micro_batches = 1;
  PlacerOptions options;
};

// The placed graph keeps every Input and Variable of `tower`, and what its metrics, outputs and
// updates need. Each copy has its `source`, `device`, `tower` and `micro_batch`. A per-tower input
// has a copy for each tower and micro-batch. The metric "num_samples_in_batch" is added.
GraphDef Place(const GraphDef& tower, const Layout& layout);

// Checks a verified, placed graph for everything that would hang or give a wrong answer.
void VerifyPlaced(const GraphDef& placed);

// Piece `index` of `total` cut into `pieces` near-even, consecutive ones, the larger first.
struct Range {
  int64_t first = 0;
  int64_t count = 0;
};
Range EvenPiece(int64_t total, int64_t pieces, int64_t index);

}  // namespace gr
