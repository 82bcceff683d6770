// graphrun inspect
#include <sys/stat.h>

#include <algorithm>
#include <cmath>
#include <set>

#include "graphrun/graph/files.h"
#include "graphrun/graph/graph_file.h"
#include "graphrun/graph/messages.h"
#include "graphrun/graph/op.h"
#include "graphrun/runtime/cli/commands.h"
#include "graphrun/runtime/cli/output.h"
#include "graphrun/runtime/data/dataset.h"
#include "graphrun/runtime/data/tensor_files.h"

namespace gr::cli {
namespace {

using Table = std::vector<std::vector<std::string>>;

void PrintSection(const std::string& title, const Table& rows) {
  if (rows.empty()) return;
  Print("\n{}", title);
  PrintTable(rows);
}

std::string Statistics(const Tensor& array) {
  double least = INFINITY;
  double most = -INFINITY;
  double sum = 0;
  int64_t finite = 0;
  VisitDType(array.dtype(), [&](auto zero) {
    for (const double value : array.values<decltype(zero)>()) {
      if (!std::isfinite(value)) continue;
      least = std::min(least, value);
      most = std::max(most, value);
      sum += value;
      ++finite;
    }
  });
  std::vector<std::string> parts;
  if (finite > 0) {
    parts.push_back(fmt::format("from {:.6g} to {:.6g}, mean {:.6g}", least, most,
                                sum / static_cast<double>(finite)));
  }
  if (finite < array.elements()) {
    parts.push_back(Count(array.elements() - finite, "value") + " not finite");
  }
  return Join(parts);
}

void InspectArrays(const std::string& title, const TensorMap& arrays) {
  Table rows;
  int64_t elements = 0;
  double bytes = 0;
  for (const auto& [name, array] : arrays) {
    rows.push_back({name, ToString(array.type()), Statistics(array)});
    elements += array.elements();
    bytes += static_cast<double>(array.bytes());
  }
  Print("{}: {}, {}, {}", title, Count(std::ssize(arrays), "array"), Count(elements, "value"),
        HumanBytes(bytes));
  PrintTable(rows);
}

void InspectFolder(const std::string& folder, DataSplit split) {
  const Dataset data = LoadData({folder}, split);
  TensorMap arrays;
  for (const auto& [name, array] : data.arrays()) arrays[name] = array.values;
  InspectArrays(split == DataSplit::kTrain ? "training set" : "test set", arrays);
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
  if (struct stat status{}; stat(path.c_str(), &status) == 0 && S_ISDIR(status.st_mode)) {
    InspectFolder(path, DataSplit::kTrain);
    if (HasTestSet(path)) InspectFolder(path, DataSplit::kTest);
  } else if (extension == ".pbtxt" || extension == ".pb" || extension == ".onnx") {
    InspectGraph(path);
  } else if (extension == ".safetensors") {
    InspectArrays(path, ReadSafetensors(path));
  } else {
    const Tensor array = ReadArray(path);
    Print("{}: {}  {}", path, ToString(array.type()), Statistics(array));
  }
}

}  // namespace gr::cli
