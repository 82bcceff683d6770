#include <algorithm>
#include <cmath>
#include <unordered_set>

#include "graphrun/base/messages.h"
#include "graphrun/graph/names.h"
#include "graphrun/graph/passes.h"

namespace gr {
namespace {

void CheckPlacement(const GraphDef& graph, const Node& node) {
  const auto refuse = [&](const std::string& cause) {
    throw NodeError(node.name, fmt::format("{}: {}", Describe(node), cause));
  };
  if (node.op->belongs_in == OpDef::BelongsIn::kPlans) refuse("this op belongs in plans only");
  if (!graph.placement) {
    if (node.device >= 0 || node.tower >= 0 || node.micro_batch != 0 || !node.source.empty()) {
      refuse("it has a device, tower, micro-batch or source, but the graph has no placement");
    }
    return;
  }
  const Placement& placement = *graph.placement;
  if (node.device < 0 || node.device >= std::ssize(placement.devices)) {
    refuse("in a placed graph each node needs a device");
  }
  if (node.tower < -1 || node.tower >= placement.towers) {
    refuse(fmt::format("it is in tower {}, but the graph has {}", node.tower, placement.towers));
  }
  if (node.micro_batch < 0 || node.micro_batch >= placement.micro_batches) {
    refuse(fmt::format("it is in micro-batch {}, but the graph has {}", node.micro_batch,
                       placement.micro_batches));
  }
}

void CheckSettings(const GraphDef& graph) {
  if (std::ssize(graph.nodes) > kMaxNodes) {
    Fail("the graph has {} nodes, but the limit is {}", graph.nodes.size(), kMaxNodes);
  }
  const Defaults& defaults = graph.defaults;
  if (defaults.epochs < 0 || defaults.batch < 0 || defaults.rate < 0 ||
      !std::isfinite(defaults.rate)) {
    Fail("the defaults cannot be negative: epochs {}, batch {}, rate {}", defaults.epochs,
         defaults.batch, defaults.rate);
  }
  if (!graph.placement) return;
  const Placement& placement = *graph.placement;
  if (placement.towers < 1 || placement.micro_batches < 1 || placement.devices_per_split < 1 ||
      placement.devices.empty()) {
    Fail(
        "a placement needs towers, micro_batches and devices_per_split of at least 1, and a "
        "device");
  }
  if (int64_t{placement.towers} * placement.micro_batches > kMaxBatchPieces) {
    Fail("{} towers with {} micro-batches cut the batch into more than {} pieces", placement.towers,
         placement.micro_batches, kMaxBatchPieces);
  }
  if (std::ssize(placement.devices) > kMaxPlacedDevices) {
    Fail("the placement has {} devices, but the limit is {}", placement.devices.size(),
         kMaxPlacedDevices);
  }
  for (const PlacedDevice& device : placement.devices) {
    CheckName("device", device.name);
    if (device.memory < 0 || device.memory >= std::ssize(placement.devices)) {
      Fail("device '{}' has memory {}, but memories count from 0 and there are {} devices",
           device.name, device.memory, placement.devices.size());
    }
  }
}

void CheckNames(const GraphDef& graph) {
  const bool may_repeat = MayRepeatNames(graph);
  std::unordered_set<std::string_view> names;
  for (const Node& node : graph.nodes) {
    if (node.name.empty()) Fail("a node of op {} has no name", node.op->name);
    CheckName("node", node.name);
    // Only a name with a colon can be mistaken for that of an output.
    if (!may_repeat && node.name.find(':') == std::string::npos) continue;
    if (!names.insert(node.name).second) {
      throw NodeError(node.name, fmt::format("two nodes are named '{}'", node.name));
    }
  }
  for (int n = 0; n < std::ssize(graph.nodes) && !names.empty(); ++n) {
    for (int output = 1; output < std::ssize(graph.nodes[n].types); ++output) {
      if (const std::string name = graph.NameOf({n, output}); names.contains(name)) {
        throw NodeError(name, fmt::format("'{}' names both a node and another's output", name));
      }
    }
  }
}

void CheckResults(const GraphDef& graph) {
  std::unordered_set<std::string> seen;
  const auto check_name = [&](std::string_view kind, const std::string& name) {
    CheckName(kind, name);
    std::string label = fmt::format("{} '{}'", kind, name);
    if (!seen.insert(label).second) Fail("the {} is defined twice", label);
    return label;
  };
  const auto check_value = [&](const std::string& user, ValueId value, bool scalar) {
    const Node& node = graph.producer(value);
    if (value.output >= std::ssize(node.types)) {
      Fail("{}: {} has no output {}", user, Describe(node), value.output);
    }
    if (scalar && !graph.type(value).shape.empty()) {
      throw NodeError(node.name, fmt::format("{} needs scalars, but '{}' is {}", user,
                                             graph.NameOf(value), ToString(graph.type(value))));
    }
  };
  for (const MetricDef& metric : graph.metrics) {
    const std::string user = check_name("metric", metric.name);
    check_value(user, metric.sum, true);
    if (metric.weight) check_value(user, *metric.weight, true);
  }
  for (const OutputDef& output : graph.outputs) {
    check_value(check_name("output", output.name), output.value, false);
  }
}

}  // namespace

// Repeats are rare, and a set of millions of names would miss the cache on every one.
bool MayRepeatNames(const GraphDef& graph) {
  std::vector<size_t> hashes(graph.nodes.size());
  std::ranges::transform(graph.nodes, hashes.begin(), std::hash<std::string>(), &Node::name);
  std::ranges::sort(hashes);
  return std::ranges::adjacent_find(hashes) != hashes.end();
}

void Verify(GraphDef& graph, bool is_body) {
  CheckSettings(graph);
  Sort(graph);
  for (Node& node : graph.nodes) {
    if (!is_body || !node.is_blank()) CheckPlacement(graph, node);
    InferNode(graph, node);
  }
  CheckNames(graph);
  CheckResults(graph);
}

}  // namespace gr
