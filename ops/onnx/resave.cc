// Saves an imported model again.
#include <algorithm>

#include "graphrun/ops/onnx/export/write_model.h"
#include "graphrun/ops/onnx/model_edits.h"
#include "graphrun/ops/onnx/model_file.h"

namespace gr {
namespace {

// A model that was exported for training would otherwise drop values at random, and normalise by
// each batch, in any other runtime. An import trains these nodes whatever their mode.
void SwitchToInference(onnx_proto::GraphProto& graph) {
  const std::map<std::string, int> reads = CountReads(graph);
  const auto is_read = [&](const std::string& name) { return reads.contains(name); };
  std::set<std::string> fed;
  for (const auto& input : graph.input()) fed.insert(input.name());
  for (const auto& tensor : graph.initializer()) fed.erase(tensor.name());

  std::set<std::string> modes;
  std::set<std::string> statistics;
  for (onnx_proto::NodeProto& node : *graph.mutable_node()) {
    if (node.op_type() == "Dropout" && node.input_size() == 3 && !fed.contains(node.input(2))) {
      modes.insert(node.input(2));
      node.mutable_input()->RemoveLast();
    }
    if (node.op_type() != "BatchNormalization" || node.output_size() == 0) continue;
    if (std::any_of(node.output().begin() + 1, node.output().end(), is_read)) continue;
    statistics.insert(node.output().begin() + 1, node.output().end());
    node.mutable_output()->DeleteSubrange(1, node.output_size() - 1);
    for (auto& attribute : *node.mutable_attribute()) {
      if (attribute.name() == "training_mode") attribute.set_i(0);
    }
  }
  modes.erase("");
  RemoveUnread(graph, modes);
  EraseIf(*graph.mutable_value_info(),
          [&](const auto& value) { return statistics.contains(value.name()); });
}

}  // namespace

void SaveOnnx(const OnnxModel& model, const TensorMap& weights, const std::string& path,
              const OnnxFileOptions& options) {
  std::map<std::string, Value> variables;
  for (const OnnxInitializer& initializer : model.initializers()) {
    if (initializer.variable) variables[initializer.name] = initializer.variable;
  }
  onnx_proto::ModelProto proto = model.source().proto;
  for (onnx_proto::TensorProto& tensor : *proto.mutable_graph()->mutable_initializer()) {
    const auto found = variables.find(tensor.name());
    if (found == variables.end()) continue;
    SetWeight(weights, found->second.name(), found->second.type(), tensor);
  }
  SwitchToInference(*proto.mutable_graph());
  WriteModel(std::move(proto), path, options);
}

}  // namespace gr
