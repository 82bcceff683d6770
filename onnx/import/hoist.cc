// Gives the initialisers of subgraphs to the model.
#include <algorithm>

#include "graphrun/onnx/import/program.h"
#include "graphrun/onnx/model_edits.h"

namespace gr::onnx_import {
namespace {

using onnx_proto::GraphProto;

// The inner ones first.
void ForEachSubgraph(GraphProto& graph, const std::function<void(GraphProto&)>& visit) {
  for (auto& node : *graph.mutable_node()) {
    for (auto& attribute : *node.mutable_attribute()) {
      if (!attribute.has_g()) continue;
      ForEachSubgraph(*attribute.mutable_g(), visit);
      visit(*attribute.mutable_g());
    }
  }
}

}  // namespace

void HoistInitializers(GraphProto& graph) {
  // Subgraphs beside each other may use one name for different values.
  std::map<std::string, int> definitions;
  const auto count = [&](const GraphProto& part) {
    for (const auto& input : part.input()) ++definitions[input.name()];
    for (const auto& tensor : part.initializer()) ++definitions[tensor.name()];
    for (const auto& node : part.node()) {
      for (const std::string& output : node.output()) ++definitions[output];
    }
  };
  ForEachSubgraph(graph, count);
  if (definitions.empty()) return;
  count(graph);
  int number = 0;
  ForEachSubgraph(graph, [&](GraphProto& part) {
    std::map<std::string, std::string> names;
    for (const auto& tensor : part.initializer()) {
      std::string& name = names[tensor.name()] = tensor.name();
      if (definitions[name] == 1) continue;
      while (definitions.contains(name)) name = fmt::format("{}_{}", tensor.name(), ++number);
    }
    if (names.empty()) return;
    EraseIf(*part.mutable_input(), [&](const auto& input) { return names.contains(input.name()); });
    RenameValues(part, [&](std::string& name) {
      if (const auto found = names.find(name); found != names.end()) name = found->second;
    });
    // A subgraph's output must be a value of its own.
    for (auto& output : *part.mutable_output()) {
      if (std::ranges::count(part.initializer(), output.name(), &onnx_proto::TensorProto::name) ==
          0)
        continue;
      const std::string copy = fmt::format("{}_copy_{}", output.name(), ++number);
      AppendNode(part, "Identity", {output.name()}, copy);
      output.set_name(copy);
    }
    for (auto& tensor : *part.mutable_initializer()) *graph.add_initializer() = std::move(tensor);
    part.clear_initializer();
  });
}

}  // namespace gr::onnx_import
