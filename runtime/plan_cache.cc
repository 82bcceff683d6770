#include "graphrun/runtime/plan_cache.h"

#include <algorithm>

namespace gr {
namespace {

constexpr size_t kLargestShare = PlanCache::kMostBytes / PlanCache::kFewestPlans;

size_t HashOfShapes(const Call& call) {
  auto hash = static_cast<size_t>(call.rows.value_or(0));
  for (const Feeds& batch : call.batches) {
    for (const Feed& feed : batch) {
      for (const int64_t size : feed.value.shape()) hash = hash * 1000003 + size;
    }
  }
  for (const auto& [name, size] : call.sizes) hash = hash * 1000003 + size;
  return hash;
}

bool ServesFeeds(const CachedPlan& plan, const Call& call) {
  const auto same_feed = [](const auto& known, const Feed& feed) {
    return known.first == feed.name && known.second == feed.value.type();
  };
  const auto same_batch = [&](const FeedTypes& known, const Feeds& batch) {
    return std::equal(known.begin(), known.end(), batch.begin(), batch.end(), same_feed);
  };
  return plan.per_tower == call.per_tower && plan.rows == call.rows && plan.sizes == call.sizes &&
         std::equal(plan.batches.begin(), plan.batches.end(), call.batches.begin(),
                    call.batches.end(), same_batch);
}

}  // namespace

CachedCall& PlanCache::CallFor(const Call& call, const MakeCall& make_call) {
  CachedCall* const known = FindCall(call);
  return known != nullptr ? *known : AddCall(call, make_call);
}

CachedPlan* PlanCache::Find(const Call& call) {
  const CachedCall* const known = FindCall(call);
  for (auto [entry, end] = by_hash_.equal_range(HashOfShapes(call)); entry != end; ++entry) {
    const Plans::iterator plan = entry->second;
    if (plan->call != known || !ServesFeeds(*plan, call)) continue;
    plans_.splice(plans_.begin(), plans_, plan);
    return &*plan;
  }
  return nullptr;
}

CachedPlan& PlanCache::Add(const Call& call, const MakeCall& make_call,
                           const std::function<void(CachedPlan&)>& prepare) {
  CachedCall* const known = &CallFor(call, make_call);
  // First, as the new plan may need the memory.
  MakeRoom(kLargestShare);
  if (plans_.size() == kMostPlans) Drop(std::prev(plans_.end()));
  CachedPlan plan{known, call.per_tower, call.rows, call.sizes};
  plan.hash = HashOfShapes(call);
  for (const Feeds& batch : call.batches) {
    FeedTypes& types = plan.batches.emplace_back();
    for (const Feed& feed : batch) types.emplace_back(feed.name, feed.value.type());
  }
  prepare(plan);
  CachedPlan& added = plans_.emplace_front(std::move(plan));
  by_hash_.emplace(added.hash, plans_.begin());
  Count(added, added.prepared->bytes());
  return added;
}

void PlanCache::CountAsLargest(CachedPlan& plan) {
  Count(plan, kLargestShare);
  MakeRoom(0);
}

CachedCall* PlanCache::FindCall(const Call& call) {
  const auto found = std::ranges::find_if(calls_, [&](const CachedCall& known) {
    return known.kind == call.kind && std::ranges::equal(known.fetches, call.fetches);
  });
  if (found == calls_.end()) return nullptr;
  calls_.splice(calls_.begin(), calls_, found);
  return &calls_.front();
}

CachedCall& PlanCache::AddCall(const Call& call, const MakeCall& make_call) {
  if (calls_.size() == kMostCalls) {
    for (auto plan = plans_.begin(); plan != plans_.end();) {
      plan = plan->call == &calls_.back() ? Drop(plan) : std::next(plan);
    }
    calls_.pop_back();
  }
  CachedCall added{call.kind, {call.fetches.begin(), call.fetches.end()}};
  added.symbolic = make_call(added);
  return calls_.emplace_front(std::move(added));
}

PlanCache::Plans::iterator PlanCache::Drop(Plans::iterator plan) {
  const auto [first, end] = by_hash_.equal_range(plan->hash);
  const auto entry = std::find_if(first, end, [&](const auto& one) { return one.second == plan; });
  if (entry != end) by_hash_.erase(entry);
  bytes_ -= plan->counted_bytes;
  return plans_.erase(plan);
}

void PlanCache::Count(CachedPlan& plan, size_t bytes) {
  bytes_ -= plan.counted_bytes;
  plan.counted_bytes = std::min(bytes, kLargestShare);
  bytes_ += plan.counted_bytes;
}

void PlanCache::MakeRoom(size_t bytes) {
  while (bytes_ + bytes > kMostBytes) Drop(std::prev(plans_.end()));
}

}  // namespace gr
