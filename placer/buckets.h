// Groups the sums over the batch into few collectives. Not part of the public API.
#pragma once

#include <vector>

#include "graphrun/placer/placer.h"
#include "graphrun/placer/traits.h"

namespace gr {

// Every SumOverBatch node is in one bucket. Those of a bucket have one stage and element type, do
// not depend on each other, and are in the order in which their terms are computed.
std::vector<std::vector<int>> Buckets(const GraphDef& tower, const std::vector<Traits>& traits,
                                      const PlacerOptions& options);

}  // namespace gr
