// The passes of passes.h that look only at edges.
#include <algorithm>

#include "graphrun/base/messages.h"
#include "graphrun/graph/passes.h"

namespace gr {
namespace {

// Inputs first, then control dependencies.
int DependencyCount(const Node& node) {
  return static_cast<int>(node.inputs.size() + node.after.size());
}

int Dependency(const Node& node, int i) {
  return i < std::ssize(node.inputs) ? node.inputs[i].node : node.after[i - node.inputs.size()];
}

// Calls `visit` on each value that a metric or an output refers to.
template <typename Graph, typename Visit>
void ForEachResult(Graph& graph, const Visit& visit) {
  for (auto& metric : graph.metrics) {
    visit(metric.sum);
    if (metric.weight) visit(*metric.weight);
  }
  for (auto& output : graph.outputs) visit(output.value);
}

struct Frame {
  int node;
  int next_dependency = 0;
};

[[noreturn]] void FailOnCycle(const GraphDef& graph, const std::vector<Frame>& path, int start) {
  constexpr size_t kMostNames = 12;
  std::vector<std::string> names = {graph.nodes[start].name};
  for (auto frame = path.rbegin(); names.size() <= kMostNames; ++frame) {
    names.push_back(graph.nodes[frame->node].name);
    if (frame->node == start) break;
  }
  if (names.back() != names.front()) names.emplace_back("...");
  throw NodeError(names[0], "the graph has a cycle: " + Join(names, " -> "));
}

}  // namespace

std::vector<int> Rearrange(GraphDef& graph, const std::vector<int>& order) {
  std::vector<int> moved_to(graph.nodes.size(), -1);
  for (int n = 0; n < std::ssize(order); ++n) moved_to[order[n]] = n;
  if (order.size() == graph.nodes.size() && std::is_sorted(order.begin(), order.end())) {
    return moved_to;
  }
  std::vector<Node> nodes;
  nodes.reserve(order.size());
  for (const int old : order) {
    Node& node = nodes.emplace_back(std::move(graph.nodes[old]));
    for (ValueId& input : node.inputs) input.node = moved_to[input.node];
    for (int& earlier : node.after) earlier = moved_to[earlier];
  }
  graph.nodes = std::move(nodes);
  ForEachResult(graph, [&](ValueId& value) { value.node = moved_to[value.node]; });
  for (int& update : graph.updates) update = moved_to[update];
  return moved_to;
}

std::vector<int> Sort(GraphDef& graph) {
  enum class Mark : uint8_t { kNew, kOnPath, kDone };
  std::vector<Mark> marks(graph.nodes.size(), Mark::kNew);
  std::vector<int> order;
  order.reserve(graph.nodes.size());
  std::vector<Frame> path;
  const auto enter = [&](int n) {
    if (marks[n] == Mark::kOnPath) FailOnCycle(graph, path, n);
    if (marks[n] == Mark::kDone) return;
    marks[n] = Mark::kOnPath;
    path.push_back({n});
  };
  for (int root = 0; root < std::ssize(graph.nodes); ++root) {
    enter(root);
    while (!path.empty()) {
      Frame& frame = path.back();
      const Node& node = graph.nodes[frame.node];
      if (frame.next_dependency < DependencyCount(node)) {
        enter(Dependency(node, frame.next_dependency++));
      } else {
        marks[frame.node] = Mark::kDone;
        order.push_back(frame.node);
        path.pop_back();
      }
    }
  }
  return Rearrange(graph, order);
}

void Prune(GraphDef& graph, const std::function<bool(const Node&)>& keep) {
  Sort(graph);
  std::vector<bool> needed(graph.nodes.size());
  ForEachResult(graph, [&](ValueId value) { needed[value.node] = true; });
  for (const int update : graph.updates) needed[update] = true;
  std::vector<int> order;
  for (int n = static_cast<int>(graph.nodes.size()) - 1; n >= 0; --n) {
    const Node& node = graph.nodes[n];
    if (!needed[n] && !(keep && keep(node))) continue;
    order.push_back(n);
    for (int i = 0; i < DependencyCount(node); ++i) needed[Dependency(node, i)] = true;
  }
  std::reverse(order.begin(), order.end());
  Rearrange(graph, order);
}

void ReplaceUses(GraphDef& graph, const std::map<ValueId, ValueId>& replacements) {
  std::map<ValueId, ValueId> shortened = replacements;
  std::vector<ValueId*> links;
  const auto replace = [&](ValueId& value) {
    for (auto found = shortened.find(value); found != shortened.end() && found->second != value;
         found = shortened.find(value)) {
      value = found->second;
      links.push_back(&found->second);
    }
    // So that no chain is followed twice.
    for (ValueId* link : links) *link = value;
    links.clear();
  };
  for (Node& node : graph.nodes) std::for_each(node.inputs.begin(), node.inputs.end(), replace);
  ForEachResult(graph, replace);
}

std::vector<std::vector<int>> Users(const GraphDef& graph) {
  std::vector<std::vector<int>> users(graph.nodes.size());
  for (int n = 0; n < std::ssize(graph.nodes); ++n) {
    const Node& node = graph.nodes[n];
    for (int i = 0; i < DependencyCount(node); ++i) users[Dependency(node, i)].push_back(n);
  }
  ForEachResult(graph, [&](ValueId value) { users[value.node].push_back(kOutside); });
  for (const int update : graph.updates) users[update].push_back(kOutside);
  return users;
}

std::vector<bool> LateNodes(const GraphDef& graph) {
  std::vector<bool> late(graph.nodes.size());
  for (int n = 0; n < std::ssize(graph.nodes); ++n) {
    const Node& node = graph.nodes[n];
    late[n] = static_cast<bool>(node.op->writes);
    for (int i = 0; i < DependencyCount(node) && !late[n]; ++i) late[n] = late[Dependency(node, i)];
  }
  return late;
}

namespace {

// Ties the elementwise nodes and dropouts that lead from an `op` to `n`, if a few of them do.
bool TieBackTo(const GraphDef& tower, int n, std::string_view op, int steps,
               std::vector<int>& stays_with) {
  for (const ValueId input : tower.nodes[n].inputs) {
    const Node& before = tower.producer(input);
    const bool passes = steps > 0 && (before.op->elementwise || before.Is("Dropout") ||
                                      (op == "MatMul" && before.op->rearranges));
    if (!before.Is(op) && !(passes && TieBackTo(tower, input.node, op, steps - 1, stays_with)))
      continue;
    stays_with[n] = input.node;
    return true;
  }
  return false;
}

// Attention is fused from its first product to its second, and a large head with its loss.
void TieFusedPatterns(const GraphDef& tower, std::vector<int>& stays_with) {
  constexpr int kMostSteps = 4;
  for (int n = 0; n < std::ssize(tower.nodes); ++n) {
    const Node& node = tower.nodes[n];
    if (node.role != Role::kForward) continue;
    if (node.Is("Softmax")) TieBackTo(tower, n, "BatchMatMul", kMostSteps, stays_with);
    if (node.Is("BatchMatMul")) TieBackTo(tower, n, "Softmax", kMostSteps, stays_with);
    if ((node.Is("SoftmaxCrossEntropy") || node.Is("ArgMax")) &&
        tower.type(node.inputs[0]).shape.back() >= kManyClasses) {
      TieBackTo(tower, n, "MatMul", kMostSteps, stays_with);
    }
  }
}

}  // namespace

std::vector<int> StaysWith(const GraphDef& tower) {
  std::vector<int> stays_with(tower.nodes.size(), -1);
  TieFusedPatterns(tower, stays_with);
  std::vector<bool> feeds_one(tower.nodes.size());
  for (int n = static_cast<int>(tower.nodes.size()) - 1; n >= 0; --n) {
    const Node& node = tower.nodes[n];
    if (!node.op->stays_with_producer && !(feeds_one[n] && node.op->in_place)) continue;
    std::vector<int> activations;
    for (const ValueId input : node.inputs) {
      if (tower.producer(input).per_tower && tower.type(input).shape.rank() > 1) {
        activations.push_back(input.node);
      }
    }
    if (activations.size() != 1) continue;
    stays_with[n] = activations[0];
    feeds_one[activations[0]] = true;
  }
  return stays_with;
}

void PinLateReads(GraphDef& graph) {
  // By node: the last write that it depends on.
  std::vector<int> last_write(graph.nodes.size(), -1);
  for (int n = 0; n < std::ssize(last_write); ++n) {
    for (int i = 0; i < DependencyCount(graph.nodes[n]); ++i) {
      const int before = Dependency(graph.nodes[n], i);
      last_write[n] =
          std::max(last_write[n], graph.nodes[before].op->writes ? before : last_write[before]);
    }
    if (last_write[n] < 0) continue;
    const Node user = graph.nodes[n];  // A copy, because the graph grows.
    std::vector<int> written = WrittenInputs({graph, user});
    std::ranges::sort(written);
    for (int i = 0; i < std::ssize(user.inputs) && i < user.op->shape_only_from; ++i) {
      if (!graph.producer(user.inputs[i]).is_variable() || std::ranges::binary_search(written, i)) {
        continue;
      }
      const ValueId read = graph.Add({.name = fmt::format("{}/read_{}", user.name, i),
                                      .op = &FindOp("Identity"),
                                      .inputs = {user.inputs[i]},
                                      .after = {last_write[n]},
                                      .role = user.role,
                                      .stage = user.stage});
      graph.nodes[n].inputs[i] = read;
    }
  }
  Sort(graph);
}

}  // namespace gr
