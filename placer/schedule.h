// The order in which a tower's work is laid out. Not part of the public API.
#pragma once

#include <vector>

#include "graphrun/placer/placer.h"
#include "graphrun/placer/traits.h"

namespace gr {

struct Step {
  enum class Kind : uint8_t {
    kRun,         // Runs `node` for one micro-batch, or for all if it has no copy per micro-batch.
    kAccumulate,  // Adds one micro-batch to each tower's own part of the SumOverBatch `node`.
    kReduce,      // Adds up, over the towers, all the sums in `bucket`.
  };

  Kind kind = Kind::kRun;
  int node = -1;
  int micro_batch = 0;
  std::vector<int> bucket;
};

// Every step of every node that is not portable, each after those that it needs. On each stage the
// micro-batches take turns, one forward and one backward, and a bucket follows its last gradient.
std::vector<Step> Schedule(const GraphDef& tower, const std::vector<Traits>& traits,
                           const Placement& placement, const PlacerOptions& options);

}  // namespace gr
