// Look-ups and changes in an ONNX graph. Not part of the public API.
#pragma once

#include <functional>
#include <map>
#include <optional>
#include <set>
#include <string>

#include "graphrun/graph/attrs.h"
#include "graphrun/proto/onnx.pb.h"

namespace gr {

// Its inputs, and all that the nodes and outputs of its subgraphs read.
std::vector<std::string> ReadsOf(const onnx_proto::NodeProto& node);
// Wherever a name stands, in its subgraphs too.
void RenameValues(onnx_proto::GraphProto& graph, const std::function<void(std::string&)>& rename);

// How often nodes and the graph's outputs read each value.
std::map<std::string, int> CountReads(const onnx_proto::GraphProto& graph);

int64_t IntAttribute(const onnx_proto::NodeProto& node, std::string_view name, int64_t otherwise);

// Whether an exporter made the name up, for a tensor that the model's author did not name.
bool IsMadeUpName(std::string_view name);
// PyTorch's TorchScript exporter stores equal tensors once, and leaves such an Identity under the
// name of each that it drops.
bool StandsForMergedTensor(const onnx_proto::NodeProto& node);

// The first slice along an axis, if all are equal, as in what an exporter repeated for each row.
std::optional<Tensor> CommonSlice(const Tensor& x, int axis);

// Removes those of `values` that nothing reads, and then whatever only they needed.
void RemoveUnread(onnx_proto::GraphProto& graph, std::set<std::string> values);

onnx_proto::NodeProto& AppendNode(onnx_proto::GraphProto& graph, const std::string& op,
                                  const std::vector<std::string>& inputs,
                                  const std::string& output);

// An empty value removes the key.
void SetMetadata(onnx_proto::ModelProto& model, const std::string& key, const std::string& value);

// Keeps the order of the other elements.
template <typename Message, typename Predicate>
void EraseIf(google::protobuf::RepeatedPtrField<Message>& messages, const Predicate& unwanted) {
  int kept = 0;
  for (int i = 0; i < messages.size(); ++i) {
    if (!unwanted(messages.Get(i))) messages.SwapElements(kept++, i);
  }
  messages.DeleteSubrange(kept, messages.size() - kept);
}

}  // namespace gr
