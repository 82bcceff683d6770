#include "graphrun/onnx/exporters/graph_index.h"

#include <algorithm>

#include "graphrun/base/messages.h"
#include "graphrun/onnx/data_in_file.h"
#include "graphrun/onnx/model_file.h"

namespace gr::onnx_exporters {

GraphIndex::GraphIndex(onnx_proto::GraphProto& graph) : graph_(graph) {
  constexpr size_t kMostGrowth = 64;
  for (const auto& input : graph.input()) taken_.insert(input.name());
  for (const TensorProto& tensor : graph.initializer()) {
    initializers_[tensor.name()] = &tensor;
    taken_.insert(tensor.name());
    allowance_ += kMostGrowth * BytesWithData(tensor);
  }
  for (NodeProto& node : *graph.mutable_node()) {
    for (int i = 0; i < node.input_size(); ++i) reads_[node.input(i)].push_back({&node, i});
    for (const std::string& output : node.output()) {
      producers_[output] = &node;
      taken_.insert(output);
    }
  }
  producers_.erase("");
}

const TensorProto* GraphIndex::Floats(const std::string& value) const {
  const auto found = initializers_.find(value);
  if (found == initializers_.end()) return nullptr;
  const std::optional<DType> dtype = DTypeFromOnnx(found->second->data_type());
  return dtype && IsFloat(*dtype) ? found->second : nullptr;
}

const NodeProto* GraphIndex::Producer(const std::string& value) const {
  const auto found = producers_.find(value);
  return found == producers_.end() ? nullptr : found->second;
}

const std::vector<Read>& GraphIndex::Reads(const std::string& value) const {
  static const std::vector<Read> none;
  const auto found = reads_.find(value);
  return found == reads_.end() ? none : found->second;
}

std::string GraphIndex::Named(const std::string& value) const {
  const NodeProto* node = Producer(value);
  const bool renames = node != nullptr && node->op_type() == "Identity" && node->input_size() == 1;
  return renames && !StandsForMergedTensor(*node) ? node->input(0) : value;
}

std::optional<double> GraphIndex::Number(const NodeProto& node, int input) const {
  if (input >= node.input_size()) return std::nullopt;
  const std::string* value = &node.input(input);
  const NodeProto* producer = Producer(*value);
  if (producer != nullptr && producer->op_type().starts_with("Cast") &&
      producer->input_size() > 0) {
    value = &producer->input(0);
    producer = Producer(*value);
  }
  const TensorProto* tensor = initializers_.contains(*value) ? initializers_.at(*value) : nullptr;
  if (producer != nullptr && producer->op_type() == "Constant" && producer->attribute_size() == 1) {
    const auto& attribute = producer->attribute(0);
    if (attribute.name() == "value_float") return attribute.f();
    if (attribute.has_t()) tensor = &attribute.t();
  }
  if (tensor == nullptr || !DTypeFromOnnx(tensor->data_type()) ||
      !std::ranges::all_of(tensor->dims(), [](int64_t size) { return size == 1; })) {
    return std::nullopt;
  }
  return TensorFromOnnx(*tensor).At(0);
}

bool GraphIndex::IsRelu6(const NodeProto& node) const {
  return node.op_type() == "Clip" && Number(node, 1) == 0 && Number(node, 2) == 6;
}

std::string GraphIndex::FreeName(const std::string& wanted) {
  std::string name = wanted;
  while (!taken_.insert(name).second) name = fmt::format("{}_{}", wanted, ++renamed_);
  return name;
}

std::string GraphIndex::Add(const std::string& wanted, const Tensor& value) {
  if (value.bytes() > allowance_) Fail("'{}' is shared by too many nodes", wanted);
  allowance_ -= value.bytes();
  TensorProto& tensor = *graph_.add_initializer();
  tensor.set_name(FreeName(wanted));
  TensorToOnnx(value, tensor);
  initializers_[tensor.name()] = &tensor;
  return tensor.name();
}

std::string GraphIndex::AddNode(const std::string& op, const std::vector<std::string>& inputs) {
  NodeProto& node = new_nodes_.emplace_back();
  node.set_op_type(op);
  node.mutable_input()->Assign(inputs.begin(), inputs.end());
  node.add_output(FreeName(inputs[0] + "/" + op));
  return node.output(0);
}

void GraphIndex::Redirect(Read read, const std::string& value) {
  replaced_.insert(read.value());
  read.node->set_input(read.input, value);
}

void GraphIndex::Finish() {
  auto& nodes = *graph_.mutable_node();
  const int earlier = nodes.size();
  for (NodeProto& node : new_nodes_) *nodes.Add() = std::move(node);
  std::rotate(nodes.pointer_begin(), nodes.pointer_begin() + earlier, nodes.pointer_end());
  if (!replaced_.empty()) RemoveUnread(graph_, replaced_);
}

bool IsUniform(const TensorProto& tensor) {
  const Tensor values = TensorFromOnnx(tensor);
  for (int64_t i = 1; i < values.elements(); ++i) {
    if (values.At(i) != values.At(0)) return false;
  }
  return true;
}

bool IsTransposeOf(const TensorProto& a, const TensorProto& b) {
  if (a.dims_size() != 2 || b.dims_size() != 2) return false;
  const int64_t rows = a.dims(0);
  const int64_t columns = a.dims(1);
  if (b.dims(0) != columns || b.dims(1) != rows) return false;
  const Tensor left = TensorFromOnnx(a);
  const Tensor right = TensorFromOnnx(b);
  for (int64_t i = 0; i < left.elements(); ++i) {
    if (left.At(i) != right.At(i % columns * rows + i / columns)) return false;
  }
  return true;
}

}  // namespace gr::onnx_exporters
