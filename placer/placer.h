// Turns one tower into a graph for many devices. Graph in, graph out: it touches no hardware.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "graphrun/graph/graph_def.h"
#include "graphrun/placer/cluster.h"

#pragma GCC visibility push(default)
namespace gr {

// How sums travel between memories. The bits are the same for the first three.
enum class Routing : uint8_t {
  kSliced,        // Each device adds one slice, and hands it to the others.
  kHierarchical,  // Two leaders each add a half of the towers, and pass the total back to it.
  kOneDevice,     // The first device adds everything.
  kNccl,          // NCCL's own all-reduce, whose rounding depends on the layout.
};

// "sliced", "hierarchical", "one-device" or "nccl".
std::string ToString(Routing routing);
Routing ParseRouting(std::string_view text);

// Where the variables that all towers share are kept and updated.
enum class VariableHome : uint8_t {
  kMirrored,  // In each memory that runs their layer.
  kSpread,    // Once per worker, dealt out over its devices in the order of their names.
  kPs,        // Once, each on the least-loaded device of the cluster's ps job.
};

// How the placer works, beyond the numbers in a Layout. Only Routing::kNccl, and a cluster by way
// of the default number of towers, can change a result's bits.
struct PlacerOptions {
  // Places for these machines, not for Layout::devices.
  std::optional<ClusterSpec> cluster;
  VariableHome variables = VariableHome::kMirrored;
  Routing routing = Routing::kSliced;
  // Gradients are summed in buckets, in backward order. One closes when it reaches this size.
  int64_t bucket_bytes = int64_t{4} << 20;
  // If not 0, the number of near-even buckets per stage, whatever their size.
  int packs = 0;
  // Each memory keeps and updates only its part of the optimizer's state.
  bool shard_optimizer = false;
  // The backward pass computes most activations again, so that they need not be kept.
  bool recompute = false;
  // Gives each CPU device a memory of its own, as a GPU has. For tests.
  bool separate_cpu_memories = false;
  // Each memory keeps only its part of the weights, their gradients and the optimizer's state.
  bool shard_weights = false;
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
  // The pipeline stages of one tower. If the graph marks none with OnSplitDevice, the placer cuts
  // it.
  int devices_per_split = 1;
  int micro_batches = 1;
  PlacerOptions options;
  // Processes that each have `devices`. Worker w is ".../task:w/..." in the placed graph.
  int workers = 1;
  // The shards that large layers are cut into. Each stage gets as many devices for them as it can.
  int tensor_parallel = 1;
  // Asks for this worker's replica alone, which takes no longer in a larger job. The whole job is
  // placed all the same unless its replicas are alike, and share nothing but sums of fixed shapes.
  std::optional<int> for_worker;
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
// Several such pieces together.
Range EvenPieces(int64_t total, int64_t pieces, Range which);

// Those that the graph has nodes for.
inline Range PlacedTowers(const Placement& placement) {
  return EvenPiece(placement.towers, placement.replicas, placement.own_replica);
}

}  // namespace gr
#pragma GCC visibility pop
