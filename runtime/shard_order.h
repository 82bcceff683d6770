// A variable's elements in the order of its tensor shards: all of the first, then all of the next.
#pragma once

#include "graphrun/graph/graph_def.h"

namespace gr {

int64_t StartOfShard(const ShardedVariable& variable, int64_t elements, int shard);

// Each returns `value` itself if the variable is not sharded.
Tensor ToShardOrder(const Tensor& value, const std::optional<ShardedVariable>& variable);
Tensor FromShardOrder(const Tensor& value, const std::optional<ShardedVariable>& variable);

}  // namespace gr
