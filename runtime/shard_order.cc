#include "graphrun/runtime/shard_order.h"

#include <cstring>

#include "graphrun/placer/placer.h"

namespace gr {
namespace {

Tensor Reordered(const Tensor& value, const std::optional<ShardedVariable>& variable,
                 bool to_shards) {
  if (!variable || variable->outer == 1 || value.bytes() == 0) return value;
  Tensor result(value.type());
  const auto* from = static_cast<const char*>(value.raw());
  auto* to = static_cast<char*>(result.raw());
  const size_t inner = value.bytes() / variable->outer / variable->factor;
  size_t in_shards = 0;
  for (int shard = 0; shard < std::ssize(variable->shards); ++shard) {
    const auto [first, count] = EvenPiece(variable->factor, std::ssize(variable->shards), shard);
    for (int64_t block = 0; block < variable->outer; ++block, in_shards += count * inner) {
      const size_t in_whole = (block * variable->factor + first) * inner;
      std::memcpy(to + (to_shards ? in_shards : in_whole),
                  from + (to_shards ? in_whole : in_shards), count * inner);
    }
  }
  return result;
}

}  // namespace

int64_t StartOfShard(const ShardedVariable& variable, int64_t elements, int shard) {
  return elements / variable.factor *
         EvenPiece(variable.factor, std::ssize(variable.shards), shard).first;
}

Tensor ToShardOrder(const Tensor& value, const std::optional<ShardedVariable>& variable) {
  return Reordered(value, variable, true);
}

Tensor FromShardOrder(const Tensor& value, const std::optional<ShardedVariable>& variable) {
  return Reordered(value, variable, false);
}

}  // namespace gr
