#include "graphrun/onnx/model_edits.h"

#include <algorithm>
#include <cstring>
#include <utility>

namespace gr {

std::vector<std::string> ReadsOf(const onnx_proto::NodeProto& node) {
  std::vector<std::string> names(node.input().begin(), node.input().end());
  // Protobuf bounds the depth of these when it parses them.
  for (const auto& attribute : node.attribute()) {
    for (const auto& inner : attribute.g().node())
      std::ranges::move(ReadsOf(inner), std::back_inserter(names));
    for (const auto& output : attribute.g().output()) names.push_back(output.name());
  }
  return names;
}

void RenameValues(onnx_proto::GraphProto& graph, const std::function<void(std::string&)>& rename) {
  for (auto* values : {graph.mutable_input(), graph.mutable_output(), graph.mutable_value_info()}) {
    for (auto& value : *values) rename(*value.mutable_name());
  }
  for (auto& tensor : *graph.mutable_initializer()) rename(*tensor.mutable_name());
  for (auto& node : *graph.mutable_node()) {
    std::ranges::for_each(*node.mutable_input(), rename);
    std::ranges::for_each(*node.mutable_output(), rename);
    for (auto& attribute : *node.mutable_attribute()) {
      if (attribute.has_g()) RenameValues(*attribute.mutable_g(), rename);
    }
  }
}

std::map<std::string, int> CountReads(const onnx_proto::GraphProto& graph) {
  std::map<std::string, int> reads;
  for (const auto& node : graph.node()) {
    for (const std::string& input : ReadsOf(node)) ++reads[input];
  }
  for (const auto& output : graph.output()) ++reads[output.name()];
  // The name of an input that is left out.
  reads.erase("");
  return reads;
}

int64_t IntAttribute(const onnx_proto::NodeProto& node, std::string_view name, int64_t otherwise) {
  for (const auto& attribute : node.attribute()) {
    if (attribute.name() == name) return attribute.i();
  }
  return otherwise;
}

bool IsMadeUpName(std::string_view name) {
  for (const char* start : {"val_", "onnx::", "/", "const_", "scalar_tensor", "lifted_tensor"}) {
    if (name.starts_with(start)) return true;
  }
  return name.find_first_not_of("0123456789") == std::string::npos;
}

bool StandsForMergedTensor(const onnx_proto::NodeProto& node) {
  return node.op_type() == "Identity" && node.name().starts_with("Identity_") &&
         node.input_size() == 1 && node.output_size() == 1;
}

std::optional<Tensor> CommonSlice(const Tensor& x, int axis) {
  if (x.elements() == 0) return std::nullopt;
  Shape shape = x.shape();
  const int64_t count = std::exchange(shape[axis], 1);
  const int64_t outer = Shape(Ints(shape.begin(), shape.begin() + axis)).elements();
  Tensor slice(x.dtype(), shape);
  const size_t bytes = slice.bytes() / outer;
  for (int64_t i = 0; i < outer; ++i) {
    const char* first = static_cast<const char*>(x.raw()) + i * count * bytes;
    if (std::memcmp(first, first + bytes, (count - 1) * bytes) != 0) return std::nullopt;
    std::memcpy(static_cast<char*>(slice.raw()) + i * bytes, first, bytes);
  }
  return slice;
}

void RemoveUnread(onnx_proto::GraphProto& graph, std::set<std::string> values) {
  std::map<std::string, int> reads = CountReads(graph);
  const auto is_unread = [&](const std::string& name) { return reads[name] <= 0; };
  const auto is_named = [&](const std::string& name) { return values.contains(name); };

  std::set<const onnx_proto::NodeProto*> dead_nodes;
  std::set<std::string> gone;
  for (auto node = graph.node().rbegin(); node != graph.node().rend(); ++node) {
    if (std::ranges::none_of(node->output(), is_named)) continue;
    if (!std::ranges::all_of(node->output(), is_unread)) continue;
    dead_nodes.insert(&*node);
    gone.insert(node->output().begin(), node->output().end());
    for (const std::string& input : ReadsOf(*node)) {
      --reads[input];
      if (!input.empty()) values.insert(input);
    }
  }
  for (const auto& tensor : graph.initializer()) {
    if (is_named(tensor.name()) && is_unread(tensor.name())) gone.insert(tensor.name());
  }

  const auto is_gone = [&](const auto& message) { return gone.contains(message.name()); };
  EraseIf(*graph.mutable_node(), [&](const auto& node) { return dead_nodes.contains(&node); });
  EraseIf(*graph.mutable_initializer(), is_gone);
  // An initialiser may be listed as an input too.
  EraseIf(*graph.mutable_input(), is_gone);
  EraseIf(*graph.mutable_value_info(), is_gone);
}

onnx_proto::NodeProto& AppendNode(onnx_proto::GraphProto& graph, const std::string& op,
                                  const std::vector<std::string>& inputs,
                                  const std::string& output) {
  onnx_proto::NodeProto& node = *graph.add_node();
  node.set_op_type(op);
  for (const std::string& input : inputs) node.add_input(input);
  node.add_output(output);
  return node;
}

void SetMetadata(onnx_proto::ModelProto& model, const std::string& key, const std::string& value) {
  EraseIf(*model.mutable_metadata_props(), [&](const auto& entry) { return entry.key() == key; });
  if (value.empty()) return;
  onnx_proto::StringStringEntryProto& entry = *model.add_metadata_props();
  entry.set_key(key);
  entry.set_value(value);
}

}  // namespace gr
