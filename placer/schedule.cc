#include "graphrun/placer/schedule.h"

#include <algorithm>
#include <limits>
#include <tuple>

#include "graphrun/placer/buckets.h"

namespace gr {
namespace {

constexpr int kLast = std::numeric_limits<int>::max();

// When a step would like to run: a time slot, and a place in the tower within that.
using Time = std::pair<int, int>;

// How often a micro-batch has changed stage by the time it reaches each node. Work for the backward
// pass is put off until it is needed.
std::vector<int> Hops(const GraphDef& tower, const std::vector<Traits>& traits,
                      int devices_per_stage) {
  const int size = static_cast<int>(tower.nodes.size());
  const auto distance = [&](int a, int b) {
    return tower.nodes[a].stage / devices_per_stage != tower.nodes[b].stage / devices_per_stage;
  };
  std::vector<int> hops(size);
  for (int n = 0; n < size; ++n) {
    ForEachPredecessor(tower.nodes[n], [&](int before) {
      if (!traits[before].per_micro_batch || tower.nodes[before].is_input()) return;
      hops[n] = std::max(hops[n], hops[before] + distance(before, n));
    });
  }
  std::vector<int> latest(size, kLast);
  for (int n = size - 1; n >= 0; --n) {
    if (!traits[n].per_micro_batch) continue;
    if (tower.nodes[n].role != Role::kForward && latest[n] != kLast) hops[n] = latest[n];
    ForEachPredecessor(tower.nodes[n], [&](int before) {
      latest[before] = std::min(latest[before], hops[n] - distance(before, n));
    });
  }
  return hops;
}

class Scheduler {
 public:
  Scheduler(const GraphDef& tower, const std::vector<Traits>& traits, const Placement& placement)
      : tower_(tower),
        traits_(traits),
        micro_batches_(placement.micro_batches),
        hops_(Hops(tower, traits, placement.devices_per_stage)),
        first_step_(tower.nodes.size(), -1),
        reduce_step_(tower.nodes.size(), -1) {}

  std::vector<Step> Run(std::vector<std::vector<int>> buckets) {
    for (int n = 0; n < std::ssize(tower_.nodes); ++n) AddSteps(n);
    for (std::vector<int>& bucket : buckets) AddReduce(std::move(bucket));

    std::vector<int> wished(steps_.size());
    for (int i = 0; i < std::ssize(wished); ++i) wished[i] = i;
    std::ranges::stable_sort(wished, {}, [&](int i) { return times_[i]; });
    return InDependencyOrder(wished);
  }

 private:
  // A micro-batch starts every second slot and changes stage once a slot, so that each stage takes
  // turns between a forward and a backward pass.
  Time TimeOf(int n, int micro_batch) const {
    if (micro_batches_ == 1) return {0, n};
    if (traits_[n].late) return {kLast, n};
    if (!traits_[n].per_micro_batch) return {traits_[n].follows_batch ? kLast : -1, n};
    return {2 * micro_batch + hops_[n], n};
  }

  void AddSteps(int n) {
    if (traits_[n].portable) return;
    const Node& node = tower_.nodes[n];
    const bool is_sum = node.op->spans_batch;
    first_step_[n] = static_cast<int>(steps_.size());
    for (int m = 0; m < (is_sum || traits_[n].per_micro_batch ? micro_batches_ : 1); ++m) {
      steps_.push_back({is_sum ? Step::Kind::kAccumulate : Step::Kind::kRun, n, m});
      // A term is added at once, so that its memory is free again.
      const bool follows_term = is_sum && !traits_[n].late && node.after.empty();
      times_.push_back(TimeOf(follows_term ? node.inputs[0].node : n, m));
    }
  }

  void AddReduce(std::vector<int> bucket) {
    Time time = times_[first_step_[bucket[0]]];
    for (const int n : bucket) {
      reduce_step_[n] = static_cast<int>(steps_.size());
      time = std::max(time, times_[first_step_[n] + micro_batches_ - 1]);
    }
    times_.push_back(time);
    steps_.push_back({.kind = Step::Kind::kReduce, .bucket = std::move(bucket)});
  }

  void AddNeeds(int i, std::vector<int>& needs) const {
    const Step& step = steps_[i];
    for (const int n : step.bucket) needs.push_back(first_step_[n] + micro_batches_ - 1);
    if (step.kind == Step::Kind::kReduce) return;

    const bool accumulates = step.kind == Step::Kind::kAccumulate;
    if (accumulates && step.micro_batch > 0) needs.push_back(i - 1);
    ForEachPredecessor(tower_.nodes[step.node], [&](int n) {
      if (traits_[n].portable) return;
      if (reduce_step_[n] >= 0) {
        needs.push_back(reduce_step_[n]);
      } else if (!traits_[n].per_micro_batch) {
        needs.push_back(first_step_[n]);
      } else if (accumulates || traits_[step.node].per_micro_batch) {
        needs.push_back(first_step_[n] + step.micro_batch);
      } else {
        for (int m = 0; m < micro_batches_; ++m) needs.push_back(first_step_[n] + m);
      }
    });
  }

  // Keeps the wished order, except that a step pulls what it needs ahead of itself.
  std::vector<Step> InDependencyOrder(const std::vector<int>& wished) {
    enum class State : uint8_t { kNew, kOpen, kDone };
    std::vector<State> states(steps_.size(), State::kNew);
    std::vector<Step> order;
    order.reserve(steps_.size());
    std::vector<int> stack(wished.rbegin(), wished.rend());
    while (!stack.empty()) {
      const int i = stack.back();
      if (states[i] == State::kNew) {
        states[i] = State::kOpen;
        const auto size = std::ssize(stack);
        AddNeeds(i, stack);
        std::reverse(stack.begin() + size, stack.end());
        continue;
      }
      if (states[i] == State::kOpen) order.push_back(std::move(steps_[i]));
      states[i] = State::kDone;
      stack.pop_back();
    }
    return order;
  }

  const GraphDef& tower_;
  const std::vector<Traits>& traits_;
  int micro_batches_;
  std::vector<int> hops_;
  std::vector<Step> steps_;
  std::vector<Time> times_;
  // Per node. Its steps for later micro-batches follow the first.
  std::vector<int> first_step_;
  std::vector<int> reduce_step_;
};

}  // namespace

std::vector<Step> Schedule(const GraphDef& tower, const std::vector<Traits>& traits,
                           const Placement& placement, const PlacerOptions& options) {
  return Scheduler(tower, traits, placement).Run(Buckets(tower, traits, options));
}

}  // namespace gr
