// PyTorch's TorchScript exporter. Its initialisers are the state dict, or computed from that; the
// numbers of the model's code are Constant nodes. It does not tell parameters from buffers.
#include <algorithm>
#include <cmath>
#include <tuple>

#include "graphrun/base/messages.h"
#include "graphrun/base/text.h"
#include "graphrun/onnx/data_in_file.h"
#include "graphrun/onnx/exporters/exporters.h"
#include "graphrun/onnx/exporters/fx_node.h"
#include "graphrun/onnx/exporters/graph_index.h"
#include "graphrun/onnx/model_file.h"

namespace gr::onnx_exporters {
namespace {

void FindFoldedNorms(const GraphIndex& index, TrainingRecord& record) {
  for (const NodeProto& node : index.graph().node()) {
    if (node.input_size() < 2) continue;
    if (node.op_type() == "Conv" && index.Floats(node.input(1)) != nullptr &&
        IsMadeUpName(node.input(1))) {
      record.simplified = fmt::format("a norm is folded into the convolution '{}'", node.name());
      return;
    }
  }
}

// What is subtracted from an input, or divides it, before any layer is its mean or deviation.
void FindInputStatistics(const GraphIndex& index, TrainingRecord& record) {
  std::set<std::string> untouched;
  for (const auto& input : index.graph().input()) {
    if (index.Floats(input.name()) == nullptr) untouched.insert(input.name());
  }
  // The initialiser behind each value that only gives one another shape.
  std::map<std::string, std::string> stored;
  for (const TensorProto& tensor : index.graph().initializer()) {
    if (index.Floats(tensor.name()) != nullptr) stored[tensor.name()] = tensor.name();
  }
  std::set<std::string> from_state;
  const auto has_state = [&](const std::string& value) {
    return stored.contains(value) || from_state.contains(value);
  };
  for (const NodeProto& node : index.graph().node()) {
    if (node.input_size() == 0 || node.output_size() == 0) continue;
    const std::string& op = node.op_type();
    const std::string& output = node.output(0);
    if ((op == "Sub" || op == "Div") && node.input_size() == 2 &&
        untouched.contains(node.input(0)) && stored.contains(node.input(1))) {
      record.buffers.insert(stored.at(node.input(1)));
      untouched.insert(output);
    } else if ((op == "Identity" || op == "Reshape" || op == "Unsqueeze" || op == "Cast") &&
               stored.contains(node.input(0))) {
      stored[output] = StandsForMergedTensor(node) ? output : stored.at(node.input(0));
    } else if (std::ranges::any_of(node.input(), has_state)) {
      from_state.insert(node.output().begin(), node.output().end());
    } else if (untouched.contains(node.input(0))) {
      untouched.insert(output);
    }
  }
}

void SortByName(const GraphIndex& index, const std::string& name, const TensorProto& tensor,
                TrainingRecord& record) {
  if (record.buffers.contains(name)) return;
  if (IsMadeUpName(name)) {
    // A reshaped scale or bias that still has its first value. A mask has two.
    const Tensor value = TensorFromOnnx(tensor);
    if (value.elements() > 1 && std::abs(value.At(0)) <= 1 && IsUniform(tensor)) {
      record.parameters[name] = name;
    }
    return;
  }
  const std::string_view last = std::string_view(name).substr(name.rfind('.') + 1);
  // The usual names of a rotary embedding's frequencies, and of a table of sines.
  if (last == "inv_freq" || last == "pe") {
    record.buffers.insert(name);
    return;
  }
  const auto is_a_bound = [](const Read& read) {
    return read.op() == "Where" || (read.op() == "Clip" && read.input > 0);
  };
  if (tensor.dims().empty() && !std::ranges::all_of(index.Reads(name), is_a_bound)) {
    record.parameters[name] = name;
  }
}

// "/block_1/fc_1/MatMul" is the second call of "/block/fc/MatMul".
std::string WithoutCallNumbers(const std::string& node) {
  std::string plain;
  for (const std::string& part : SplitList(node, '/')) plain += OpOfFxName(part) + "/";
  return plain;
}

// Each use of a matrix on rows of more than two axes gets a transposed copy of its own.
void TieCopies(GraphIndex& index) {
  // A transpose keeps the first element.
  const auto key = [](const TensorProto& matrix, int rows) {
    return std::tuple(matrix.dims(rows), matrix.dims(1 - rows), RawDataOf(matrix, 4));
  };
  const auto is_matrix = [&](const TensorProto& tensor) {
    return tensor.dims_size() == 2 && index.Floats(tensor.name()) != nullptr;
  };
  std::map<std::tuple<int64_t, int64_t, std::string>, const TensorProto*> named;
  for (const TensorProto& tensor : index.graph().initializer()) {
    if (is_matrix(tensor) && !IsMadeUpName(tensor.name())) named.emplace(key(tensor, 0), &tensor);
  }
  for (const TensorProto& copy : index.graph().initializer()) {
    if (!copy.name().starts_with("onnx::MatMul") || !is_matrix(copy)) continue;
    // The exporter has stored equal copies once. Those of one layer's calls are one parameter.
    std::map<std::string, std::string> by_layer;
    std::vector<Read> own;
    for (const Read& read : index.Reads(copy.name())) {
      if (StandsForMergedTensor(*read.node)) continue;
      by_layer.emplace(WithoutCallNumbers(read.node->name()), copy.name());
      own.push_back(read);
    }
    for (const Read& alias : index.Reads(copy.name())) {
      if (!StandsForMergedTensor(*alias.node)) continue;
      for (const Read& read : index.Reads(alias.node->output(0))) {
        const std::string first =
            by_layer.emplace(WithoutCallNumbers(read.node->name()), read.value()).first->second;
        if (first == copy.name()) own.push_back(read);
        if (first != read.value()) index.Redirect(read, first);
      }
    }
    const auto source = named.find(key(copy, 1));
    if (source == named.end() || !IsTransposeOf(copy, *source->second) || IsUniform(copy)) continue;
    const std::string transposed = index.AddNode("Transpose", {source->second->name()});
    for (const Read& read : own) index.Redirect(read, transposed);
  }
}

}  // namespace

TrainingRecord ReadTorchScript(onnx_proto::GraphProto& graph) {
  GraphIndex index(graph);
  TrainingRecord record;
  FindFoldedNorms(index, record);
  FindInputStatistics(index, record);
  for (const TensorProto& tensor : graph.initializer()) {
    if (index.Floats(tensor.name()) != nullptr) SortByName(index, tensor.name(), tensor, record);
  }
  for (const NodeProto& node : graph.node()) {
    if (StandsForMergedTensor(node) && index.Floats(node.input(0)) != nullptr) {
      SortByName(index, node.output(0), *index.Floats(node.input(0)), record);
    }
    if (node.output_size() == 1 && index.IsRelu6(node)) record.open_clips.insert(node.output(0));
  }
  TieCopies(index);
  index.Finish();
  return record;
}

}  // namespace gr::onnx_exporters
