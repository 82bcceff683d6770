#include "graphrun/runtime/plan/calls.h"

#include <algorithm>
#include <set>

#include "graphrun/graph/core_ops.h"
#include "graphrun/graph/messages.h"
#include "graphrun/graph/op.h"

namespace gr {
namespace {

// The nodes that write a variable and that one of `values` needs.
std::vector<int> WritersBehind(const GraphDef& graph, const std::vector<OutputDef>& values) {
  std::vector<bool> needed(graph.nodes.size());
  for (const OutputDef& output : values) needed[output.value.node] = true;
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
  for (const int n : WritersBehind(call, call.outputs)) sources.insert(PublicName(call.nodes[n]));
  for (int n = 0; n < std::ssize(call.nodes) && !sources.empty(); ++n) {
    const Node& node = call.nodes[n];
    if (node.op->writes && sources.contains(PublicName(node))) call.updates.push_back(n);
  }
}

const OutputDef* OutputNamed(const GraphDef& graph, const std::string& name) {
  const auto found = std::find_if(graph.outputs.begin(), graph.outputs.end(),
                                  [&](const OutputDef& output) { return output.name == name; });
  return found == graph.outputs.end() ? nullptr : &*found;
}

std::optional<ValueId> Fetchable(const GraphDef& graph, const std::string& name) {
  if (const OutputDef* output = OutputNamed(graph, name)) return output->value;
  const std::optional<ValueId> value = graph.Find(name);
  if (value && graph.producer(*value).types.empty()) {
    Fail("cannot fetch {}: it gives no value", Describe(graph.producer(*value)));
  }
  return value;
}

[[noreturn]] void FailToFetch(const GraphDef& graph, const std::string& name) {
  std::vector<std::string> known;
  for (const OutputDef& output : graph.outputs) known.push_back(output.name);
  for (const Node& node : graph.nodes) known.push_back(PublicName(node));
  // A placed graph may have the node only under its towers' names.
  for (const Node& node : graph.nodes) {
    if (node.source == name) Fail("the graph is placed, so fetch '{}' as '{}'", name, node.name);
  }
  Fail("the graph has no output or node '{}'{}", name, Suggestion(name, known));
}

}  // namespace

GraphDef MetricsCall(GraphDef lowered, bool with_updates) {
  lowered.outputs.clear();
  for (const MetricDef& metric : lowered.metrics) {
    lowered.outputs.push_back({metric.name, metric.sum});
    if (metric.weight) lowered.outputs.push_back({metric.name, *metric.weight});
  }
  lowered.metrics.clear();
  if (!with_updates) lowered.updates.clear();
  UpdateEveryCopy(lowered);
  return lowered;
}

void ExposeFetches(GraphDef& tower, const std::vector<std::string>& names) {
  for (const std::string& name : names) {
    const std::optional<ValueId> value = Fetchable(tower, name);
    if (value && OutputNamed(tower, name) == nullptr) tower.outputs.push_back({name, *value});
  }
  for (const int writer : WritersBehind(tower, tower.outputs)) {
    if (std::count(tower.updates.begin(), tower.updates.end(), writer) == 0) {
      tower.updates.push_back(writer);
    }
  }
}

GraphDef FetchCall(GraphDef lowered, const std::vector<std::string>& names) {
  std::vector<OutputDef> fetches;
  for (const std::string& name : names) {
    const std::optional<ValueId> value = Fetchable(lowered, name);
    if (!value) FailToFetch(lowered, name);
    fetches.push_back({name, *value});
  }
  lowered.outputs = std::move(fetches);
  lowered.metrics.clear();
  lowered.updates.clear();
  UpdateEveryCopy(lowered);
  return lowered;
}

}  // namespace gr
