// Turns a translated graph into ONNX's message.
#include "graphrun/onnx/export.h"

#include <map>
#include <set>

#include "graphrun/base/float_mode.h"
#include "graphrun/base/messages.h"
#include "graphrun/onnx/export/draft.h"
#include "graphrun/onnx/export/write_model.h"
#include "graphrun/onnx/model_edits.h"
#include "graphrun/onnx/model_file.h"

namespace gr {
namespace {

using onnx_export::DraftNode;
using onnx_export::Translation;
using Kind = DraftNode::Kind;

// The one that came with the opset.
constexpr int kIrVersion = 9;

void Declare(const std::string& name, const TensorType& type, onnx_proto::ValueInfoProto& value) {
  value.set_name(name);
  auto& tensor = *value.mutable_type()->mutable_tensor_type();
  tensor.set_elem_type(DTypeToOnnx(type.dtype));
  auto& shape = *tensor.mutable_shape();
  for (int axis = 0; axis < type.shape.rank(); ++axis) {
    const int64_t size = type.shape[axis];
    if (size >= 0) {
      shape.add_dim()->set_dim_value(size);
    } else {
      shape.add_dim()->set_dim_param(size == kBatch ? "batch" : fmt::format("{}_{}", name, axis));
    }
  }
}

void SetAttribute(const Attr& value, onnx_proto::AttributeProto& attribute) {
  using Proto = onnx_proto::AttributeProto;
  if (const auto* number = std::get_if<int64_t>(&value)) {
    attribute.set_type(Proto::INT);
    attribute.set_i(*number);
  } else if (const auto* real = std::get_if<double>(&value)) {
    attribute.set_type(Proto::FLOAT);
    attribute.set_f(static_cast<float>(*real));
  } else if (const auto* text = std::get_if<std::string>(&value)) {
    attribute.set_type(Proto::STRING);
    attribute.set_s(*text);
  } else if (const auto* numbers = std::get_if<Ints>(&value)) {
    attribute.set_type(Proto::INTS);
    attribute.mutable_ints()->Add(numbers->begin(), numbers->end());
  } else {
    attribute.set_type(Proto::TENSOR);
    TensorToOnnx(std::get<Tensor>(value), *attribute.mutable_t());
  }
}

// Inputs, variables and outputs keep their names; the others are named after their sources.
std::vector<std::string> NameValues(const GraphDef& graph, const Translation& translation) {
  const std::vector<DraftNode>& nodes = translation.draft.nodes();
  std::vector<std::string> names(nodes.size());
  std::set<std::string> taken;
  for (size_t n = 0; n < nodes.size(); ++n) {
    if (!nodes[n].is_leaf()) continue;
    names[n] = nodes[n].source->name;
    taken.insert(names[n]);
  }
  for (size_t i = 0; i < graph.outputs.size(); ++i) {
    std::string& name = names[translation.outputs[i].index];
    if (name.empty()) name = graph.outputs[i].name;
    taken.insert(graph.outputs[i].name);
  }
  // The last one tried after each source and operator.
  std::map<std::string, int> numbers;
  // Backwards, so that a source's own name goes to the node that gives its result.
  for (size_t n = nodes.size(); n-- > 0;) {
    if (!translation.needed[n] || !names[n].empty()) continue;
    const std::string& source = nodes[n].source->name;
    names[n] = source;
    while (!taken.insert(names[n]).second) {
      const std::string stem = source + "/" + nodes[n].op;
      names[n] = fmt::format("{}_{}", stem, ++numbers[stem]);
    }
  }
  return names;
}

onnx_proto::NodeProto& AddNode(onnx_proto::GraphProto& graph, const std::string& op,
                               const std::string& output) {
  onnx_proto::NodeProto& node = *graph.add_node();
  node.set_op_type(op);
  node.set_name(output);
  node.add_output(output);
  return node;
}

void WriteOperator(const Translation& translation, const std::vector<std::string>& names, int n,
                   onnx_proto::GraphProto& graph) {
  const DraftNode& draft = translation.draft.nodes()[n];
  onnx_proto::NodeProto& node = AddNode(graph, draft.op, names[n]);
  for (int k = 1; k < draft.outputs; ++k) node.add_output(names[n + k]);
  for (const auto input : draft.inputs) node.add_input(names[input.index]);
  for (const auto& [name, value] : draft.attrs.entries()) {
    onnx_proto::AttributeProto& attribute = *node.add_attribute();
    attribute.set_name(name);
    SetAttribute(value, attribute);
  }
  for (const onnx_export::DraftBody& body : draft.bodies) {
    onnx_proto::AttributeProto& attribute = *node.add_attribute();
    attribute.set_name(body.attribute);
    attribute.set_type(onnx_proto::AttributeProto::GRAPH);
    onnx_proto::GraphProto& inner = *attribute.mutable_g();
    inner.set_name(names[n] + "/" + body.attribute);
    for (const auto& [value, type] : body.arguments)
      Declare(names[value.index], type, *inner.add_input());
    for (const auto& [value, type] : body.results)
      Declare(names[value.index], type, *inner.add_output());
    for (int k = body.first; k <= body.results.back().value.index; ++k) {
      const DraftNode& part = translation.draft.nodes()[k];
      if (translation.needed[k] && part.kind == Kind::kOperator && part.depth == draft.depth + 1)
        WriteOperator(translation, names, k, inner);
    }
  }
}

// So that an import of the file trains what the graph trains.
TrainingRecord RecordOf(const GraphDef& graph, const Translation& translation,
                        const std::vector<std::string>& names) {
  std::set<const Node*> written;
  for (const int update : graph.updates) {
    const std::vector<ValueId>& inputs = graph.nodes[update].inputs;
    if (!inputs.empty()) written.insert(&graph.producer(inputs[0]));
  }
  TrainingRecord record;
  for (size_t n = 0; n < names.size(); ++n) {
    const DraftNode& draft = translation.draft.nodes()[n];
    if (!translation.needed[n]) continue;
    if (draft.source->Is("StopGradient")) record.detached[names[n]] = {0};
    if (draft.kind != Kind::kVariable) continue;
    const VariableOptions options = OptionsOf(*draft.source);
    if (options.use == VariableUse::kTrainable) {
      record.parameters[names[n]] = names[n];
    } else if (!written.contains(draft.source)) {
      record.buffers.insert(names[n]);
    }
    if (!options.refusal.empty()) record.simplified = "the weights are those of a simplified model";
  }
  return record;
}

void FillModel(const GraphDef& source, const TensorsOnDemand& weights, TensorsOnDemand& values,
               onnx_proto::ModelProto& model) {
  onnx_proto::GraphProto& graph = *model.mutable_graph();
  const Translation translation = onnx_export::Translate(source);
  const std::vector<std::string> names = NameValues(source, translation);
  StoreRecord(RecordOf(source, translation, names), model);
  graph.set_name("main");
  for (size_t n = 0; n < names.size(); ++n) {
    if (!translation.needed[n]) continue;
    const DraftNode& draft = translation.draft.nodes()[n];
    if (draft.kind == Kind::kInput) {
      Declare(names[n], draft.source->types[0], *graph.add_input());
    } else if (draft.kind == Kind::kVariable) {
      graph.add_initializer()->set_name(names[n]);
      values[names[n]] = WeightAs(weights, names[n], draft.source->types[0]);
    } else if (draft.kind == Kind::kOperator && draft.depth == 0) {
      WriteOperator(translation, names, static_cast<int>(n), graph);
    }
  }
  for (size_t i = 0; i < source.outputs.size(); ++i) {
    const OutputDef& output = source.outputs[i];
    const std::string& value = names[translation.outputs[i].index];
    if (value != output.name) AddNode(graph, "Identity", output.name).add_input(value);
    Declare(output.name, source.type(output.value), *graph.add_output());
  }
}

}  // namespace

void ExportOnnx(const Graph& graph, const TensorMap& weights, const std::string& path,
                const OnnxFileOptions& options) {
  ExportOnnx(graph, OnDemand(weights), path, options);
}

void ExportOnnx(const Graph& graph, const TensorsOnDemand& weights, const std::string& path,
                const OnnxFileOptions& options) {
  const DefaultFloatMode float_mode;
  onnx_proto::ModelProto model;
  model.set_ir_version(kIrVersion);
  model.set_producer_name("graphrun");
  onnx_proto::OperatorSetIdProto& opset = *model.add_opset_import();
  opset.set_domain("");
  opset.set_version(onnx_export::kOpset);
  TensorsOnDemand values;
  FillModel(graph.def(), weights, values, model);
  SetMetadata(model, kInputRecipeKey, graph.def().defaults.input_recipe);
  WriteModel(std::move(model), values, path, options);
}

void CheckOnnxExport(const Graph& graph) { onnx_export::Translate(graph.def()); }

}  // namespace gr
