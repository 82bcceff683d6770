#include "graphrun/train/async/cut.h"

#include <algorithm>
#include <set>

#include "graphrun/base/messages.h"
#include "graphrun/graph/builder.h"
#include "graphrun/graph/passes.h"
#include "graphrun/ops/update.h"
#include "graphrun/placer/cluster.h"
#include "graphrun/placer/disjoint_sets.h"

namespace gr {
namespace {

// In place of a group: the node follows from no variable, or only by way of the towers; or it needs
// a worker, as it follows from several groups or from values of open sizes.
constexpr int kNoGroup = -1;
constexpr int kWorkerOnly = -2;

bool NeedsTowers(const Node& node) {
  return node.per_tower || node.op->sharing != Sharing::kFollowsInputs;
}

void ExpectCuttable(const GraphDef& graph, const std::vector<bool>& late) {
  for (size_t n = 0; n < graph.nodes.size(); ++n) {
    const Node& node = graph.nodes[n];
    if (node.is_variable() && node.per_tower) {
      Fail("async mode keeps each variable once, but each tower has its own '{}'", node.name);
    }
    if (!late[n]) continue;
    if (NeedsTowers(node)) {
      Fail(
          "async mode writes variables last, on the ps tasks, but {} needs both a write and the "
          "towers",
          Describe(node));
    }
    for (const ValueId input : node.inputs) {
      if (late[input.node] || graph.type(input).shape.is_static()) continue;
      Fail("async mode cannot send '{}' to a ps task: {} leaves a size open", graph.NameOf(input),
           ToString(graph.type(input)));
    }
  }
  for (const MetricDef& metric : graph.metrics) {
    if (metric.name == reserved::kAgain)
      Fail("async mode cannot run L-BFGS, whose line search needs all towers at once");
    if (late[metric.sum.node] || (metric.weight && late[metric.weight->node])) {
      Fail("async mode writes variables last, on the ps tasks, but the metric '{}' needs a write",
           metric.name);
    }
  }
}

// For each node, its group's first node. A group holds the variables that must lie together, the
// nodes that write them or follow those, and the nodes that need no other variable. A ps task
// computes these afresh, so that no worker's change to a running average overwrites another's.
std::vector<int> Groups(const GraphDef& graph, const std::vector<bool>& late) {
  DisjointSets together(graph.nodes.size());
  std::map<std::string_view, int> variables;
  for (int n = 0; n < std::ssize(graph.nodes); ++n) {
    const Node& node = graph.nodes[n];
    if (node.is_variable()) {
      if (const auto served = variables.find(node.origin); served != variables.end()) {
        together.Join(n, served->second);
      }
      variables.emplace(node.name, n);
    }
    if (!late[n]) continue;
    for (const ValueId input : node.inputs) {
      if (late[input.node] || graph.producer(input).is_variable()) together.Join(n, input.node);
    }
    for (const int earlier : node.after) {
      if (late[earlier]) together.Join(n, earlier);
    }
  }

  std::vector<int> groups(graph.nodes.size(), kNoGroup);
  for (int n = 0; n < std::ssize(graph.nodes); ++n) {
    const Node& node = graph.nodes[n];
    if (late[n] || node.is_variable()) groups[n] = together.First(n);
    if (groups[n] != kNoGroup || NeedsTowers(node)) continue;
    for (const ValueId input : node.inputs) {
      const int group = graph.type(input).shape.is_static() ? groups[input.node] : kWorkerOnly;
      if (group == kNoGroup) continue;
      groups[n] = groups[n] == kNoGroup || groups[n] == group ? group : kWorkerOnly;
    }
  }
  return groups;
}

// The ps task of each group.
std::map<int, int> PlaceGroups(const GraphDef& graph, const std::vector<int>& groups, int tasks) {
  std::map<int, int64_t> bytes;
  for (size_t n = 0; n < groups.size(); ++n) {
    const Node& node = graph.nodes[n];
    if (node.is_variable()) bytes[groups[n]] += static_cast<int64_t>(node.types[0].bytes());
  }
  const JobSpec ps = {.name = "/job:ps", .replicas = tasks};
  std::map<std::string, int> task_of_device;
  for (int task = 0; task < tasks; ++task)
    task_of_device[DeviceName(ps.name, task, false, 0)] = task;
  LeastLoadedPlacer placer(Cluster({.ps = ps}));
  std::map<int, int> homes;
  for (const auto& [group, size] : bytes) {
    homes[group] = task_of_device.at(placer.PlaceVariable({kUInt8, {size}}));
  }
  return homes;
}

class Cutter {
 public:
  Cutter(GraphDef graph, int tasks) : graph_(std::move(graph)), late_(LateNodes(graph_)) {
    ExpectCuttable(graph_, late_);
    groups_ = Groups(graph_, late_);
    assignment_ = PlaceGroups(graph_, groups_, tasks);
  }

  // Also notes what the worker must do for it.
  PsPart PsGraph(int task) {
    Graph builder(graph_);
    PsPart part;
    std::map<ValueId, ValueId> fed;
    const auto feed = [&](ValueId value) {
      if (const auto known = fed.find(value); known != fed.end()) return known->second;
      const NamedType& input = part.pushed.emplace_back(NamedType{Push(value), graph_.type(value)});
      return fed[value] = builder.Input(input.name, input.type.dtype, input.type.shape).id();
    };

    std::vector<bool> needed(graph_.nodes.size());
    std::map<int, Node> rewired;
    for (int n = static_cast<int>(needed.size()); n-- > 0;) {
      if (!needed[n] && !(late_[n] && HomeOf(n) == task)) continue;
      Node& node = rewired[n] = graph_.nodes[n];
      for (ValueId& input : node.inputs) {
        if (groups_[input.node] == groups_[n]) {
          needed[input.node] = true;
        } else if (graph_.constant(input) == nullptr) {
          input = feed(input);
        }
      }
      // The whole of a worker's step comes before its push.
      std::erase_if(node.after, [&](int earlier) {
        if (!late_[earlier]) worker_runs_.insert(earlier);
        return !late_[earlier];
      });
    }

    part.graph = builder.def();
    for (auto& [n, node] : rewired) part.graph.nodes[n] = std::move(node);
    part.graph.metrics.clear();
    std::erase_if(part.graph.updates, [&](int n) { return !late_[n] || HomeOf(n) != task; });
    std::set<std::string> held;
    for (int n = 0; n < std::ssize(graph_.nodes); ++n) {
      const Node& node = graph_.nodes[n];
      if (!node.is_variable() || HomeOf(n) != task) continue;
      part.variables.push_back({node.name, node.types[0]});
      held.insert(node.name);
    }
    Prune(part.graph, [&](const Node& node) { return held.contains(node.name); });
    Verify(part.graph);
    return part;
  }

  // After all calls of PsGraph().
  GraphDef WorkerGraph() const {
    Graph builder(graph_);
    for (const Value& update : builder.TakeUpdates()) {
      if (!late_[update.id().node]) builder.Update(update);
    }
    for (const int n : worker_runs_) builder.Update(Value(builder, {n}));
    for (const auto& [id, name] : pushed_) {
      const Value value(builder, id);
      const OnSplitDevice beside(builder, value.node().stage);
      const Value outbox =
          builder.Variable(name, value.shape(), {}, {value.dtype(), VariableUse::kInternal});
      builder.Update(Assign(outbox, value));
    }
    // Only a graph with an update can take a step.
    if (builder.def().updates.empty()) builder.Update(builder.Scalar(0));
    GraphDef worker = builder.def();
    Prune(worker, [](const Node& node) { return node.is_input(); });
    return worker;
  }

 private:
  int HomeOf(int node) const { return assignment_.at(groups_[node]); }

  const std::string& Push(ValueId value) {
    return pushed_.try_emplace(value, fmt::format("async/pushed/{}", pushed_.size())).first->second;
  }

  const GraphDef graph_;
  const std::vector<bool> late_;
  std::vector<int> groups_;
  std::map<int, int> assignment_;
  std::map<ValueId, std::string> pushed_;
  std::set<int> worker_runs_;
};

void ListPulled(const GraphDef& worker, PsPart& part) {
  std::set<std::string_view> read;
  for (const Node& node : worker.nodes) {
    if (node.is_variable()) read.insert(node.name);
  }
  std::set<std::string_view> written;
  for (const Node& node : part.graph.nodes) {
    for (const int input : WrittenInputs(OpContext(part.graph, node))) {
      written.insert(part.graph.producer(node.inputs[input]).name);
    }
  }
  for (const NamedType& variable : part.variables) {
    if (!read.contains(variable.name)) continue;
    (written.contains(variable.name) ? part.changing : part.fixed).push_back(variable);
  }
}

}  // namespace

CutGraph CutForAsync(const GraphDef& graph, int ps_tasks) {
  if (graph.placement) Fail("async mode needs a graph that is not yet placed");
  GraphDef training = graph;
  training.outputs.clear();
  Prune(training, [](const Node& node) { return node.is_input() || node.is_variable(); });

  Cutter cutter(std::move(training), ps_tasks);
  CutGraph cut;
  for (int task = 0; task < ps_tasks; ++task) cut.ps.push_back(cutter.PsGraph(task));
  cut.worker = cutter.WorkerGraph();
  for (PsPart& part : cut.ps) ListPulled(cut.worker, part);
  return cut;
}

}  // namespace gr
