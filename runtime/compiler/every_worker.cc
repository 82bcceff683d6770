// ForEveryWorker() of own_part.h.
#include <algorithm>

#include "graphrun/graph/core_ops.h"
#include "graphrun/graph/passes.h"
#include "graphrun/placer/placed_ops.h"
#include "graphrun/runtime/compiler/own_part.h"

namespace gr {
namespace {

// The placer keeps only the chief's copy of a shared value that is no more than a result. This
// makes the others' again, from their own variables and their own ends of the collectives.
class Twins {
 public:
  Twins(GraphDef& placed, const WorkerMap& worker_map, std::vector<int> wanted)
      : placed_(placed), worker_map_(worker_map), late_(LateNodes(placed)) {
    for (int n = 0; n < std::ssize(placed.nodes); ++n) {
      const std::string key = KeyOf(placed.nodes[n]);
      if (!key.empty()) roots_.try_emplace({key, worker_map.WorkerOf(placed.nodes[n].device)}, n);
    }
    while (!wanted.empty()) {
      const int n = wanted.back();
      wanted.pop_back();
      if (!twins_.try_emplace(n, -1).second || !IsRemade(n)) continue;
      for (const ValueId input : placed.nodes[n].inputs) wanted.push_back(input.node);
    }
  }

  void MakeFor(int worker) {
    for (auto& [n, twin] : twins_) twin = IsRemade(n) ? Remake(n, worker) : Root(n, worker);
  }

  // The value itself if the worker cannot have a twin.
  ValueId Of(ValueId value) const {
    const int twin = twins_.at(value.node);
    return twin < 0 ? value : ValueId{twin, value.output};
  }

 private:
  // The same for the nodes that the placer has already given to several workers; else empty.
  static std::string KeyOf(const Node& node) {
    if (node.tower >= 0 || IsShard(node) ||
        node.op->collective == OpDef::Collective::kReduceScatter)
      return "";
    if (node.is_variable()) return "variable " + PublicName(node);
    return IsCollectiveMember(node) ? std::to_string(node.attrs.GetInt("instance")) : "";
  }

  bool IsRemade(int n) const {
    const Node& node = placed_.nodes[n];
    return node.tower < 0 && !late_[n] && node.after.empty() && !node.is_variable() &&
           !IsCollectiveMember(node);
  }

  int Root(int n, int worker) const {
    const auto found = roots_.find({KeyOf(placed_.nodes[n]), worker});
    return found == roots_.end() ? -1 : found->second;
  }

  int Remake(int n, int worker) {
    Node node = placed_.nodes[n];
    for (ValueId& input : node.inputs) {
      input.node = twins_.at(input.node);
      if (input.node < 0) return -1;
    }
    if (node.is_input()) node.source = PublicName(node);
    node.name = "worker_" + std::to_string(worker) + "/" + node.name;
    node.device = worker_map_.Device(worker, worker_map_.IndexOf(node.device));
    placed_.nodes.push_back(std::move(node));
    return static_cast<int>(placed_.nodes.size()) - 1;
  }

  GraphDef& placed_;
  const WorkerMap& worker_map_;
  const std::vector<bool> late_;
  // By key and worker.
  std::map<std::pair<std::string, int>, int> roots_;
  // For each node that the results need, in graph order: its twin on the present worker, or -1.
  std::map<int, int> twins_;
};

void ChooseRoutings(GraphDef& placed, bool nccl_sums) {
  for (const auto& [instance, members] : Collectives(placed)) {
    if (nccl_sums &&
        members.size() * placed.placement->replicas == placed.placement->devices.size())
      continue;
    for (const int n : members) {
      Node& member = placed.nodes[n];
      if (member.op->collective == OpDef::Collective::kAllReduce &&
          ParseRouting(member.attrs.GetString("routing")) == Routing::kNccl) {
        member.attrs.Set("routing", ToString(Routing::kSliced));
      }
    }
  }
}

}  // namespace

GraphDef ForEveryWorker(GraphDef placed, const WorkerMap& worker_map, bool nccl_sums) {
  if (worker_map.alone()) return placed;
  ChooseRoutings(placed, nccl_sums);

  const std::vector<MetricDef> metrics = placed.metrics;
  const std::vector<OutputDef> outputs = placed.outputs;
  std::vector<int> wanted;
  for (const MetricDef& metric : metrics) {
    wanted.insert(wanted.end(), {metric.sum.node, metric.weight.value_or(metric.sum).node});
  }
  for (const OutputDef& output : outputs) wanted.push_back(output.value.node);

  Twins twins(placed, worker_map, std::move(wanted));
  const Range workers = worker_map.WorkersIn(placed);
  for (int i = 1; i < workers.count; ++i) {
    twins.MakeFor(static_cast<int>(workers.first) + i);
    for (MetricDef metric : metrics) {
      metric.sum = twins.Of(metric.sum);
      if (metric.weight) metric.weight = twins.Of(*metric.weight);
      placed.metrics.push_back(std::move(metric));
    }
    for (const OutputDef& output : outputs) {
      placed.outputs.push_back({output.name, twins.Of(output.value)});
    }
  }
  return placed;
}

}  // namespace gr
