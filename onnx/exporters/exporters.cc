#include "graphrun/onnx/exporters/exporters.h"

#include <algorithm>

#include "graphrun/onnx/exporters/fx_node.h"
#include "graphrun/onnx/exporters/graph_index.h"

namespace gr::onnx_exporters {
namespace {

bool IsInTrainingMode(const GraphIndex& index, const NodeProto& node) {
  const FxNode source = FxNodeOf(node);
  if (node.op_type() == "Dropout") {
    // Attention's dropout has no mode, only a rate that is 0 in evaluation.
    const bool by_rate = source.op == "scaled_dot_product_attention";
    return index.Number(node, by_rate ? 1 : 2).value_or(0) != 0;
  }
  if (node.op_type() != "BatchNormalization") return false;
  // The default exporter writes every batch norm as one for inference.
  if (!source.op.empty()) return std::ranges::count(source.arguments, "True") > 0;
  return node.output_size() > 1 || IntAttribute(node, "training_mode", 0) != 0;
}

// A file that is wholly in evaluation mode says nothing about how its norms trained.
void KeepStatisticsInEvaluationMode(const GraphIndex& index, TrainingRecord& record) {
  std::set<std::string> kept;
  bool any_trains = false;
  for (const NodeProto& node : index.graph().node()) {
    if (IsInTrainingMode(index, node)) {
      any_trains = true;
    } else if (node.op_type() == "BatchNormalization" && node.input_size() == 5) {
      kept.insert({index.Named(node.input(3)), index.Named(node.input(4))});
    }
  }
  if (any_trains) record.buffers.merge(kept);
}

void FreezeAsExported(const std::set<std::string>& frozen, TrainingRecord& record) {
  for (const std::string& name : frozen) {
    (record.parameters.erase(name) > 0 ? record.frozen : record.buffers).insert(name);
  }
}

// The names that peft and loralib give.
bool NamesAnAdapter(std::string_view name) {
  for (const char* part : {"lora_A", "lora_B", "lora_embedding_", ".base_layer", "ia3_l"}) {
    if (name.find(part) != std::string_view::npos) return true;
  }
  return false;
}

std::string FindAdapter(const onnx_proto::GraphProto& graph, const TrainingRecord& record) {
  for (const auto& [initializer, name] : record.parameters) {
    if (NamesAnAdapter(name)) return name;
  }
  for (const TensorProto& tensor : graph.initializer()) {
    if (NamesAnAdapter(tensor.name())) return tensor.name();
  }
  for (const NodeProto& node : graph.node()) {
    if (NamesAnAdapter(node.name())) return node.name();
  }
  return "";
}

}  // namespace

TrainingRecord RecoverTraining(onnx_proto::ModelProto& model) {
  if (std::optional<TrainingRecord> stored = StoredRecord(model)) return *stored;
  onnx_proto::GraphProto& graph = *model.mutable_graph();
  TrainingRecord record = IsFromDynamo(graph)                  ? ReadDynamo(graph)
                          : model.producer_name() == "pytorch" ? ReadTorchScript(graph)
                          : model.producer_name() == "tf2onnx" ? ReadTf2onnx(graph)
                                                               : TrainingRecord();
  if (IsFromDynamo(graph)) RecoverDropouts(graph, record);
  if (const std::optional<std::set<std::string>> frozen = FrozenAtExport(model)) {
    FreezeAsExported(*frozen, record);
  } else {
    KeepStatisticsInEvaluationMode(GraphIndex(graph), record);
    record.adapter = FindAdapter(graph, record);
  }
  return record;
}

}  // namespace gr::onnx_exporters
