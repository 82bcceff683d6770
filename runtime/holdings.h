// Which worker holds which elements of a variable. Not part of the public API.
#pragma once

#include <vector>

#include "graphrun/placer/placer.h"

namespace gr {

// Elements of a variable's stored form, once that is in the order of its tensor shards.
struct Holding {
  int worker = 0;
  Range part;
  // Whether it is a memory's share under sharded weights or a sharded optimizer.
  bool is_shard = false;
};

// What one Variable node holds, and how its twins in the other replicas follow from that.
struct Holder {
  Holding own;
  // The elements that a shard is a part of, and the pieces that they are cut into.
  Range whole;
  int64_t pieces = 0;
  bool per_tower = false;
};

// Those of the whole job. In the graph of one replica, shards come joined for each worker.
std::vector<Holding> HoldingsInJob(const std::vector<Holder>& holders, const Placement& placement,
                                   int workers);

// Those that make up the stored form, as far as possible the `reader`'s own.
std::vector<Holding> Sources(const std::vector<Holding>& holdings, int reader);

// By worker: from the first of its elements to the last.
std::vector<Range> PartsByWorker(const std::vector<Holding>& holdings, int workers);

// A worker's place on the way of the `parts` from the chief. Workers with the same part pass it on
// along a binomial tree, so that the chief does not send a mirrored variable to each.
struct Relay {
  // -1 for the chief.
  int from = -1;
  std::vector<int> to;
};
Relay RelayOf(const std::vector<Range>& parts, int worker);

}  // namespace gr
