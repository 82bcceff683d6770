#include "graphrun/runtime/plan_cache.h"

#include <algorithm>

namespace gr {
namespace {

// Enough for a training loop's full and short batches, several times over.
constexpr size_t kMostPlans = 16;

bool Serves(const CachedPlan& plan, const Call& call) {
  const auto same_feed = [](const auto& known, const Feed& feed) {
    return known.first == feed.name && known.second == feed.value.type();
  };
  const auto same_batch = [&](const FeedTypes& known, const Feeds& batch) {
    return std::equal(known.begin(), known.end(), batch.begin(), batch.end(), same_feed);
  };
  return plan.kind == call.kind && plan.per_tower == call.per_tower && plan.rows == call.rows &&
         std::equal(plan.fetches.begin(), plan.fetches.end(), call.fetches.begin(),
                    call.fetches.end()) &&
         std::equal(plan.batches.begin(), plan.batches.end(), call.batches.begin(),
                    call.batches.end(), same_batch);
}

}  // namespace

CachedPlan* PlanCache::Find(const Call& call) {
  const auto found =
      std::ranges::find_if(plans_, [&](const CachedPlan& plan) { return Serves(plan, call); });
  if (found == plans_.end()) return nullptr;
  plans_.splice(plans_.begin(), plans_, found);
  return &plans_.front();
}

CachedPlan& PlanCache::Add(const Call& call, const std::function<void(CachedPlan&)>& prepare) {
  if (plans_.size() == kMostPlans) plans_.pop_back();
  CachedPlan plan{call.kind, call.per_tower, {call.fetches.begin(), call.fetches.end()}, call.rows};
  for (const Feeds& batch : call.batches) {
    FeedTypes& types = plan.batches.emplace_back();
    for (const Feed& feed : batch) types.emplace_back(feed.name, feed.value.type());
  }
  prepare(plan);
  return plans_.emplace_front(std::move(plan));
}

}  // namespace gr
