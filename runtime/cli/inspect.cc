// graphrun inspect
#include <set>

#include "graphrun/graph/files.h"
#include "graphrun/graph/graph_file.h"
#include "graphrun/graph/messages.h"
#include "graphrun/graph/op.h"
#include "graphrun/runtime/cli/commands.h"
#include "graphrun/runtime/cli/inspect_data.h"
#include "graphrun/runtime/cli/output.h"

namespace gr::cli {
namespace {

using Table = std::vector<std::vector<std::string>>;

void PrintSection(const std::string& title, const Table& rows) {
  if (rows.empty()) return;
  Print("\n{}", title);
  PrintTable(rows);
}

// One node for each name: a placed graph has several copies.
std::vector<const Node*> NamedNodes(const GraphDef& graph, std::string_view op) {
  std::vector<const Node*> nodes;
  std::set<std::string> seen;
  for (const Node& node : graph.nodes) {
    if (node.Is(op) && seen.insert(PublicName(node)).second) nodes.push_back(&node);
  }
  return nodes;
}

void PrintVariables(const GraphDef& graph) {
  Table rows;
  int64_t trainable = 0;
  int64_t internal = 0;
  for (const Node* node : NamedNodes(graph, "Variable")) {
    const VariableUse use = OptionsOf(*node).use;
    if (use == VariableUse::kInternal) {
      ++internal;
      continue;
    }
    if (use == VariableUse::kTrainable) trainable += node->types[0].shape.elements();
    rows.push_back({PublicName(*node), ToString(node->types[0]),
                    use == VariableUse::kState ? "not trained" : ""});
  }
  PrintSection("variables: " + Count(trainable, "trainable value"), rows);
  if (internal > 0) Print("  and {} for optimizers and metrics", Count(internal, "variable"));
}

void PrintOps(const GraphDef& graph) {
  constexpr size_t kPerLine = 4;
  std::map<std::string, int> counts;
  for (const Node& node : graph.nodes) ++counts[std::string(node.op->name)];
  Table rows;
  for (const auto& [op, count] : counts) {
    if (rows.empty() || rows.back().size() == kPerLine) rows.emplace_back();
    rows.back().push_back(fmt::format("{:3} {}", count, op));
  }
  PrintSection("ops", rows);
}

void InspectGraph(const std::string& path) {
  const Graph loaded = Load(path);
  const GraphDef& graph = loaded.def();
  std::string placed = "not placed";
  if (graph.placement) {
    placed = fmt::format("placed as {} on {}, {}", Count(graph.placement->towers, "tower"),
                         Count(std::ssize(graph.placement->devices), "device"),
                         Count(graph.placement->micro_batches, "micro-batch", "es"));
  }
  Print("{}: a graph of {}, {}, {}", path, Count(std::ssize(graph.nodes), "node"),
        graph.updates.empty() ? "without updates" : "trainable", placed);

  Table inputs;
  for (const Node* node : NamedNodes(graph, "Input")) {
    if (!IsReservedInput(*node)) inputs.push_back({PublicName(*node), ToString(node->types[0])});
  }
  PrintSection("inputs", inputs);
  Table outputs;
  for (const OutputDef& output : graph.outputs) {
    outputs.push_back({output.name, ToString(graph.type(output.value))});
  }
  PrintSection("outputs", outputs);
  Table metrics;
  for (const MetricDef& metric : graph.metrics) {
    metrics.push_back({metric.name, metric.weight ? "mean" : "sum"});
  }
  PrintSection("metrics", metrics);
  PrintVariables(graph);

  Table defaults;
  const auto& [epochs, batch, rate] = graph.defaults;
  if (epochs > 0) defaults.push_back({"epochs", std::to_string(epochs)});
  if (batch > 0) defaults.push_back({"batch", std::to_string(batch)});
  if (rate > 0) defaults.push_back({"rate", fmt::format("{}", rate)});
  PrintSection("defaults", defaults);
  PrintOps(graph);
}

}  // namespace

void DeclareInspect(Flags& flags, Options& options) {
  flags.Argument("FILE", options.file, "A graph, a .safetensors, .npy or IDX file, or a folder");
}

void InspectCommand(const Options& options) {
  const std::string& path = options.file;
  const std::string extension = Extension(path);
  if (extension == ".pbtxt" || extension == ".pb" || extension == ".onnx") {
    InspectGraph(path);
  } else {
    InspectData(path);
  }
}

}  // namespace gr::cli
