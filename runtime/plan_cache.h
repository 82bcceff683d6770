// The plans that a session keeps, by the calls that they serve. Not part of the public API.
#pragma once

#include <list>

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

  bool fetches_metrics() const { return kind == CallKind::kTrain || kind == CallKind::kEvaluate; }
};

struct CachedPlan {
  CallKind kind;
  bool per_tower;
  std::vector<std::string> fetches;
  std::optional<int64_t> rows;
  std::vector<FeedTypes> batches;
  std::unique_ptr<PreparedCall> prepared;
  // Reused from step to step.
  std::vector<Tensor> metric_totals;
};

class PlanCache {
 public:
  // Null if none serves the call.
  CachedPlan* Find(const Call& call);
  // `prepare` gets the plan with all but its `prepared` and `metric_totals`, and fills those in.
  // Drops the plan that was used longest ago if there are too many, so never one in flight.
  CachedPlan& Add(const Call& call, const std::function<void(CachedPlan&)>& prepare);

 private:
  // The most recently used first.
  std::list<CachedPlan> plans_;
};

}  // namespace gr
