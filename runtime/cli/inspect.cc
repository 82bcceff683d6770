// graphrun inspect
#include <set>

#include "graphrun/graph/files.h"
#include "graphrun/graph/graph_file.h"
#include "graphrun/graph/messages.h"
#include "graphrun/graph/op.h"
#include "graphrun/ops/onnx/summary.h"
#include "graphrun/runtime/checkpoint/checkpoint.h"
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

void PrintCounts(const std::string& title, const std::map<std::string, int>& counts) {
  constexpr size_t kPerLine = 4;
  Table rows;
  for (const auto& [op, count] : counts) {
    if (rows.empty() || rows.back().size() == kPerLine) rows.emplace_back();
    rows.back().push_back(fmt::format("{:3} {}", count, op));
  }
  PrintSection(title, rows);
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
  std::map<std::string, int> ops;
  for (const Node& node : graph.nodes) ++ops[node.op->name];
  PrintCounts("ops", ops);
}

void PrintValues(const std::string& title, const OnnxModel& model,
                 const std::vector<std::string>& names) {
  Table rows;
  for (const std::string& name : names) rows.push_back({name, ToString(model.Get(name).type())});
  PrintSection(title, rows);
}

void PrintInitializers(const std::string& title, const OnnxModel& model,
                       OnnxInitializer::Kind kind) {
  Table rows;
  int64_t values = 0;
  for (const OnnxInitializer& initializer : model.initializers()) {
    if (initializer.kind != kind) continue;
    rows.push_back({initializer.name, ToString(initializer.type)});
    values += initializer.type.shape.elements();
  }
  PrintSection(fmt::format("{}: {}", title, Count(values, "value")), rows);
}

void InspectOnnx(const std::string& path) {
  using Kind = OnnxInitializer::Kind;
  const OnnxModel model = ImportOnnx(path);
  const OnnxSummary summary = Summarize(model);
  Print("{}: an ONNX model of {}, opset {}{}{}", path, Count(summary.nodes, "node"), summary.opset,
        summary.producer.empty() ? "" : ", written by ", summary.producer);
  PrintValues("inputs", model, model.inputs());
  PrintValues("outputs", model, model.outputs());
  PrintInitializers("variables, which training updates", model, Kind::kTrainable);
  PrintInitializers("statistics, which batch norm updates", model, Kind::kStatistic);
  PrintInitializers("variables that stay as they are", model, Kind::kFrozen);
  PrintInitializers("constants", model, Kind::kConstant);
  PrintCounts("operators", summary.operators);
  try {
    model.ExpectFreeBatch();
  } catch (const InputError& fixed) {
    Note("note: {}", fixed.what());
  }
}

}  // namespace

void DeclareInspect(Flags& flags, Options& options) {
  flags.Argument("FILE", options.file, "A graph, an ONNX model, weights, a checkpoint or data");
  flags.Group("Tables");
  AddTableFlags(flags, options.sources.reading.tables);
}

void InspectCommand(const Options& options) {
  const std::string& path = options.file;
  const std::string extension = Extension(path);
  if (extension == ".pbtxt" || extension == ".pb") {
    InspectGraph(path);
  } else if (extension == ".onnx") {
    InspectOnnx(path);
  } else if (const std::optional<std::string> text = DescribeCheckpoints(path)) {
    PrintLine(*text);
  } else {
    InspectData(path, options.sources.reading);
  }
}

}  // namespace gr::cli
