// The plans that a session keeps, by the calls that they serve. Not part of the public API.
#pragma once

#include <list>
#include <unordered_map>

#include "graphrun/runtime/prepared_call.h"

namespace gr {

enum class CallKind : uint8_t { kTrain, kEvaluate, kRun, kRunTraining, kRunAlone };

// A call as the user made it.
struct Call {
  CallKind kind;
  std::span<const Feeds> batches;
  bool per_tower = false;
  std::span<const std::string> fetches;
  // Of the global batch, if only this worker's share is given.
  std::optional<int64_t> rows;
  // Those that its graph needs, once the session has computed them.
  DataSizes sizes;

  bool fetches_metrics() const { return kind == CallKind::kTrain || kind == CallKind::kEvaluate; }
};

// What all calls of one kind and with the same fetches share.
struct CachedCall {
  CallKind kind;
  std::vector<std::string> fetches;
  std::unique_ptr<SymbolicCall> symbolic;
};

struct CachedPlan {
  CachedCall* call;
  bool per_tower;
  std::optional<int64_t> rows;
  DataSizes sizes;
  std::vector<FeedTypes> batches;
  std::unique_ptr<PreparedCall> prepared;
  // Reused from step to step.
  std::vector<Tensor> metric_totals;
  // The cache's own.
  size_t hash = 0;
  size_t counted_bytes = 0;
};

// Drops what was used longest ago, and so never a plan in flight.
class PlanCache {
 public:
  // What the plans may hold together. None counts as more than a share of kFewestPlans, so that a
  // training loop's full and short batches stay planned however large the graph is.
  static constexpr size_t kMostBytes = 128 << 20;
  static constexpr size_t kFewestPlans = 16;
  // Their bytes are only estimated, as a kernel does not tell what it holds.
  static constexpr size_t kMostPlans = 2000;
  // Each size that the data decides takes a call of its own.
  static constexpr size_t kMostCalls = 48;

  using MakeCall = std::function<std::unique_ptr<SymbolicCall>(const CachedCall&)>;

  // `make_call` is used if the call is the first of its kind.
  CachedCall& CallFor(const Call& call, const MakeCall& make_call);
  // Null if none serves the call.
  CachedPlan* Find(const Call& call);
  // `prepare` gets the plan with all but its `prepared` and `metric_totals`, and fills those in.
  CachedPlan& Add(const Call& call, const MakeCall& make_call,
                  const std::function<void(CachedPlan&)>& prepare);
  // For a plan whose run has failed, as it then keeps all that it can be explained or retried with.
  void CountAsLargest(CachedPlan& plan);

 private:
  using Plans = std::list<CachedPlan>;

  CachedCall* FindCall(const Call& call);
  CachedCall& AddCall(const Call& call, const MakeCall& make_call);
  Plans::iterator Drop(Plans::iterator plan);
  void Count(CachedPlan& plan, size_t bytes);
  void MakeRoom(size_t bytes);

  // In both, the most recently used first.
  std::list<CachedCall> calls_;
  Plans plans_;
  std::unordered_multimap<size_t, Plans::iterator> by_hash_;
  size_t bytes_ = 0;
};

}  // namespace gr
