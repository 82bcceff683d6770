#include "graphrun/runtime/compiler/calls.h"

#include <algorithm>
#include <set>

#include <unordered_map>
#include "graphrun/base/messages.h"
#include "graphrun/graph/core_ops.h"
#include "graphrun/graph/op.h"
#include "graphrun/graph/passes.h"

namespace gr {
namespace {

// The nodes that write a variable and that an output or an update needs.
std::vector<int> NeededWriters(const GraphDef& graph) {
  std::vector<bool> needed(graph.nodes.size());
  for (const OutputDef& output : graph.outputs) needed[output.value.node] = true;
  for (const int update : graph.updates) needed[update] = true;
  std::vector<int> writers;
  for (int n = static_cast<int>(graph.nodes.size()) - 1; n >= 0; --n) {
    if (!needed[n]) continue;
    const Node& node = graph.nodes[n];
    if (node.op->writes) writers.push_back(n);
    for (const ValueId input : node.inputs) needed[input.node] = true;
    for (const int earlier : node.after) needed[earlier] = true;
  }
  return writers;
}

// A write that runs in one memory must run in all, or the copies of its variable would part.
void UpdateEveryCopy(GraphDef& call) {
  std::set<std::string> sources;
  for (const int n : NeededWriters(call)) sources.insert(PublicName(call.nodes[n]));
  for (int n = 0; n < std::ssize(call.nodes) && !sources.empty(); ++n) {
    const Node& node = call.nodes[n];
    if (node.op->writes && sources.contains(PublicName(node))) call.updates.push_back(n);
  }
}

// Makes each write give its variables as they are, so that evaluation data never trains the model.
void SkipWrites(GraphDef& call) {
  std::map<ValueId, ValueId> unchanged;
  for (int n = 0; n < std::ssize(call.nodes); ++n) {
    Node& node = call.nodes[n];
    if (!node.op->writes) continue;
    const std::vector<int> written = WrittenInputs({call, node});
    if (written.size() != node.types.size()) continue;
    for (int k = 0; k < std::ssize(written); ++k) unchanged[{n, k}] = node.inputs[written[k]];
    // It stays for the nodes that wait for it.
    node.op = &FindOp("Constant");
    node.inputs.clear();
    node.after.clear();
    node.attrs = {{"value", Tensor(kBool, {})}};
    InferNode(call, node);
  }
  ReplaceUses(call, unchanged);
}

using NamedValues = std::unordered_map<std::string, ValueId>;

NamedValues OutputsByName(const GraphDef& graph) {
  NamedValues outputs;
  for (const OutputDef& output : graph.outputs) outputs.emplace(output.name, output.value);
  return outputs;
}

// The values of nodes that have one of these names, in one pass however many are asked for.
NamedValues NodesByName(const GraphDef& graph, const std::vector<std::string>& names) {
  const std::set<std::string_view> wanted(names.begin(), names.end());
  NamedValues values;
  for (int n = 0; n < std::ssize(graph.nodes); ++n) {
    const Node& node = graph.nodes[n];
    if (wanted.contains(node.name)) values.emplace(node.name, ValueId{n, 0});
    for (int output = 1; output < std::ssize(node.types); ++output) {
      const std::string name = graph.NameOf({n, output});
      if (wanted.contains(name)) values.emplace(name, ValueId{n, output});
    }
  }
  return values;
}

ValueId Fetchable(const GraphDef& graph, ValueId value) {
  const Node& node = graph.producer(value);
  if (node.types.empty()) Fail("cannot fetch {}: it gives no value", Describe(node));
  return value;
}

[[noreturn]] void FailToFetch(const GraphDef& graph, const std::string& name) {
  std::vector<std::string> known;
  for (const OutputDef& output : graph.outputs) known.push_back(output.name);
  for (const Node& node : graph.nodes) known.push_back(PublicName(node));
  // A placed graph may have the node only under its towers' names.
  for (const Node& node : graph.nodes) {
    if (node.source != name) continue;
    Fail("the graph is placed, so it has only copies of '{}' to fetch, such as '{}'", name,
         node.name);
  }
  if (std::ranges::count(graph.metrics, name, &MetricDef::name) > 0) {
    Fail("'{}' is a metric, not an output or a node; evaluate the graph to get it", name);
  }
  Fail("the graph has no output or node '{}'{}", name, Suggestion(name, known));
}

}  // namespace

GraphDef MetricsCall(GraphDef lowered, bool with_updates) {
  lowered.outputs.clear();
  for (const MetricDef& metric : lowered.metrics) {
    if (metric.name == reserved::kAgain && !with_updates) continue;
    lowered.outputs.push_back({metric.name, metric.sum});
    if (metric.weight) lowered.outputs.push_back({metric.name, *metric.weight});
  }
  lowered.metrics.clear();
  if (!with_updates) lowered.updates.clear();
  return FetchCall(std::move(lowered), with_updates);
}

void ExposeFetches(GraphDef& tower, const std::vector<std::string>& names) {
  NamedValues outputs = OutputsByName(tower);
  const NamedValues nodes = NodesByName(tower, names);
  for (const std::string& name : names) {
    const auto node = nodes.find(name);
    if (node == nodes.end() || !outputs.insert(*node).second) continue;
    tower.outputs.push_back({name, Fetchable(tower, node->second)});
  }
}

GraphDef WithFetches(GraphDef placed, const std::vector<std::string>& names) {
  NamedValues values = OutputsByName(placed);
  values.merge(NodesByName(placed, names));
  std::vector<OutputDef> fetches;
  for (const std::string& name : names) {
    const auto value = values.find(name);
    if (value == values.end()) FailToFetch(placed, name);
    fetches.push_back({name, Fetchable(placed, value->second)});
  }
  placed.outputs = std::move(fetches);
  placed.metrics.clear();
  placed.updates.clear();
  return placed;
}

GraphDef WithSizesAsInputs(GraphDef call, const std::vector<std::string>& fetches) {
  std::string fetched = fetches.size() == 1 ? fetches[0] : "";
  const auto copy = std::ranges::find(call.nodes, fetched, &Node::name);
  if (copy != call.nodes.end()) fetched = PublicName(*copy);
  for (Node& node : call.nodes) {
    if (!node.op->decides_size) continue;
    if (PublicName(node) == fetched) {
      node.op = &FindOp("Identity");
      continue;
    }
    node.source = reserved::NameFor(reserved::kSize, PublicName(node));
    node.op = &FindOp("Input");
    node.inputs.clear();
    node.attrs = {{"type", node.types[0]}};
    InferNode(call, node);
  }
  return call;
}

GraphDef FetchCall(GraphDef lowered, bool with_writes) {
  if (!with_writes) SkipWrites(lowered);
  UpdateEveryCopy(lowered);
  return lowered;
}

}  // namespace gr
