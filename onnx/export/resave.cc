// Saves an imported model again.
#include <algorithm>

#include "graphrun/base/float_mode.h"
#include "graphrun/onnx/export/merge_adapters.h"
#include "graphrun/onnx/export/write_model.h"
#include "graphrun/onnx/model_edits.h"
#include "graphrun/onnx/model_file.h"

namespace gr {
namespace {

using onnx_proto::NodeProto;
using Names = std::set<std::string>;

// The nodes of the model's graph or of one of its functions.
struct Body {
  google::protobuf::RepeatedPtrField<NodeProto>& nodes;
  // The model's inputs; they and whatever else is no constant; and what an output depends on.
  Names fed;
  Names varying;
  Names needed;
};

bool AnyIn(const Names& names, auto first, auto last) {
  return std::any_of(first, last,
                     [&](auto& name) { return !name.empty() && names.contains(name); });
}

// Extends `varying` and `needed` from the body's ends to all its values.
void Trace(Body& body) {
  for (const NodeProto& node : body.nodes) {
    const std::vector<std::string> reads = ReadsOf(node);
    if (!AnyIn(body.varying, reads.begin(), reads.end())) continue;
    body.varying.insert(node.output().begin(), node.output().end());
  }
  for (auto node = body.nodes.rbegin(); node != body.nodes.rend(); ++node) {
    if (!AnyIn(body.needed, node->output().begin(), node->output().end())) continue;
    for (const std::string& name : ReadsOf(*node)) body.needed.insert(name);
  }
  body.varying.erase("");
}

// Whether an import runs this batch norm in the mode of the run, not as the file says.
bool FollowsTheRun(const Body& body, const NodeProto& norm) {
  if (norm.input_size() < 5 || norm.output_size() == 0) return false;
  if (AnyIn(body.needed, norm.output().begin() + 1, norm.output().end())) return false;
  const bool is_given = !body.varying.contains(norm.input(3)) || body.fed.contains(norm.input(3));
  return !is_given || std::ranges::none_of(norm.attribute(), [](const auto& attribute) {
    return attribute.name() == "training_mode" && attribute.i() != 0;
  });
}

// A model that was exported for training would otherwise drop values at random, and normalise by
// each batch, in any other runtime. Adds the modes that it cut off to `modes`, and returns the
// values that are gone.
Names SwitchToInference(Body body, Names& modes) {
  Trace(body);
  Names gone;
  for (NodeProto& node : body.nodes) {
    for (auto& attribute : *node.mutable_attribute()) {
      if (!attribute.has_g()) continue;
      Body inner{*attribute.mutable_g()->mutable_node(), body.fed, body.varying};
      for (const auto& input : attribute.g().input()) inner.varying.insert(input.name());
      for (const auto& output : attribute.g().output()) inner.needed.insert(output.name());
      SwitchToInference(std::move(inner), modes);
    }
    if (node.op_type() == "Dropout" && node.input_size() == 3 &&
        !body.varying.contains(node.input(2))) {
      modes.insert(node.input(2));
      node.mutable_input()->RemoveLast();
    }
    if (node.op_type() != "BatchNormalization" || !FollowsTheRun(body, node)) continue;
    gone.insert(node.output().begin() + 1, node.output().end());
    node.mutable_output()->DeleteSubrange(1, node.output_size() - 1);
    for (auto& attribute : *node.mutable_attribute()) {
      if (attribute.name() != "training_mode") continue;
      attribute.clear_ref_attr_name();
      attribute.set_i(0);
    }
  }
  // No output needs the nodes that read those statistics.
  EraseIf(body.nodes, [&](const NodeProto& node) {
    if (!AnyIn(gone, node.input().begin(), node.input().end())) return false;
    gone.insert(node.output().begin(), node.output().end());
    return true;
  });
  return gone;
}

void SwitchToInference(onnx_proto::ModelProto& model,
                       const std::map<std::string, Value>& variables) {
  onnx_proto::GraphProto& graph = *model.mutable_graph();
  Body body{*graph.mutable_node()};
  for (const auto& input : graph.input()) body.fed.insert(input.name());
  for (const auto& tensor : graph.initializer()) body.fed.erase(tensor.name());
  body.varying = body.fed;
  for (const auto& variable : variables) body.varying.insert(variable.first);
  for (const auto& output : graph.output()) body.needed.insert(output.name());

  Names modes;
  const Names gone = SwitchToInference(std::move(body), modes);
  modes.erase("");
  RemoveUnread(graph, modes);
  EraseIf(*graph.mutable_value_info(),
          [&](const auto& value) { return gone.contains(value.name()); });
  for (onnx_proto::FunctionProto& function : *model.mutable_functions()) {
    SwitchToInference({.nodes = *function.mutable_node(),
                       .varying = {function.input().begin(), function.input().end()},
                       .needed = {function.output().begin(), function.output().end()}},
                      modes);
  }
}

}  // namespace

void SaveOnnx(const OnnxModel& model, const TensorMap& weights, const std::string& path,
              const OnnxFileOptions& options) {
  SaveOnnx(model, OnDemand(weights), path, options);
}

void SaveOnnx(const OnnxModel& model, const TensorsOnDemand& weights, const std::string& path,
              const OnnxFileOptions& options) {
  const DefaultFloatMode float_mode;
  std::map<std::string, Value> variables;
  for (const OnnxInitializer& initializer : model.initializers()) {
    if (initializer.variable) variables[initializer.name] = initializer.variable;
  }
  onnx_proto::ModelProto proto = model.source().proto;
  TensorsOnDemand values;
  for (const onnx_proto::TensorProto& tensor : proto.graph().initializer()) {
    const auto found = variables.find(tensor.name());
    if (found == variables.end()) continue;
    const DType stored = DTypeFromOnnx(tensor.data_type()).value_or(kFloat32);
    values[tensor.name()] =
        WeightAs(weights, found->second.name(), {stored, found->second.shape()});
  }
  MergeAdapters(model.source().adapters, *proto.mutable_graph(), values);
  SwitchToInference(proto, variables);
  // The modes of the norms are gone now, and a new head may hide more of what the exporter told.
  if (const auto& training = model.source().training) StoreRecord(*training, proto);
  WriteModel(std::move(proto), values, path, options);
}

}  // namespace gr
