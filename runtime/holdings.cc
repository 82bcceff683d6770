#include "graphrun/runtime/holdings.h"

#include <algorithm>
#include <bit>
#include <map>

namespace gr {

std::vector<Holding> HoldingsInJob(const std::vector<Holder>& holders, const Placement& placement,
                                   int workers) {
  std::vector<Holding> all;
  all.reserve(holders.size() * placement.replicas);
  for (int replica = 0; replica < placement.replicas; ++replica) {
    const Range towers = EvenPiece(placement.towers, placement.replicas, replica);
    const int further = replica - placement.own_replica;
    for (const auto& [own, whole, pieces, per_tower] : holders) {
      Holding& holding = all.emplace_back(own);
      holding.worker += further * (workers / placement.replicas);
      if (per_tower) holding.part.first += further * towers.count * own.part.count;
      if (own.is_shard && placement.replicas > 1) {
        holding.part =
            EvenPieces(whole.count, pieces, EvenPiece(pieces, placement.replicas, replica));
        holding.part.first += whole.first;
      }
    }
  }
  return all;
}

std::vector<Holding> Sources(const std::vector<Holding>& holdings, int reader) {
  std::map<int64_t, Holding> by_start;
  for (const Holding& holding : holdings) {
    if (holding.is_shard) continue;
    Holding& best = by_start.try_emplace(holding.part.first, holding).first->second;
    if (best.worker != reader && holding.worker == reader) best = holding;
  }
  // The piece that a sharded optimizer keeps beside a weight is only its scratch space.
  for (const Holding& holding : holdings) {
    const auto next = by_start.upper_bound(holding.part.first);
    const Range before = next == by_start.begin() ? Range() : std::prev(next)->second.part;
    if (holding.part.count > 0 && holding.part.first >= before.first + before.count)
      by_start[holding.part.first] = holding;
  }
  std::vector<Holding> sources;
  sources.reserve(by_start.size());
  for (const auto& [first, holding] : by_start) sources.push_back(holding);
  return sources;
}

std::vector<Range> PartsByWorker(const std::vector<Holding>& holdings, int workers) {
  std::vector<Range> parts(workers);
  for (const auto& [worker, part, is_shard] : holdings) {
    Range& known = parts[worker];
    if (part.count == 0) continue;
    if (known.count == 0) known = part;
    const int64_t end = std::max(known.first + known.count, part.first + part.count);
    known.first = std::min(known.first, part.first);
    known.count = end - known.first;
  }
  return parts;
}

Relay RelayOf(const std::vector<Range>& parts, int worker) {
  std::map<std::pair<int64_t, int64_t>, std::vector<int>> by_part;
  for (int w = 0; w < std::ssize(parts); ++w)
    by_part[{parts[w].first, parts[w].count}].push_back(w);
  const std::vector<int>& alike = by_part[{parts[worker].first, parts[worker].count}];
  const auto place = static_cast<size_t>(std::ranges::find(alike, worker) - alike.begin());

  Relay relay;
  if (worker != 0) relay.from = place == 0 ? 0 : alike[place - std::bit_floor(place)];
  for (size_t step = std::bit_ceil(place + 1); place + step < alike.size(); step *= 2)
    relay.to.push_back(alike[place + step]);
  for (const auto& [part, workers] : by_part) {
    if (worker == 0 && workers[0] != 0) relay.to.push_back(workers[0]);
  }
  return relay;
}

}  // namespace gr
