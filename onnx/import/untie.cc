// UntieInitializers.
#include <set>
#include <unordered_map>

#include "graphrun/base/memory.h"
#include "graphrun/onnx/data_in_file.h"
#include "graphrun/onnx/import/program.h"
#include "graphrun/onnx/model_edits.h"

namespace gr::onnx_import {
namespace {

using onnx_proto::NodeProto;
using onnx_proto::TensorProto;

class Untier {
 public:
  explicit Untier(onnx_proto::ModelProto& model) : model_(model), graph_(*model.mutable_graph()) {
    for (const TensorProto& tensor : graph_.initializer()) {
      const std::optional<DType> dtype = DTypeFromOnnx(tensor.data_type());
      if (dtype && IsFloat(*dtype)) floats_[tensor.name()] = &tensor;
      allowance_ += kMostGrowth * BytesWithData(tensor);
      taken_.insert(tensor.name());
    }
    for (const auto& input : graph_.input()) taken_.insert(input.name());
    for (const NodeProto& node : graph_.node()) {
      taken_.insert(node.output().begin(), node.output().end());
    }
  }

  void ReplaceIdentities() {
    if (model_.producer_name() != "pytorch") return;
    Names outputs;
    for (const auto& output : graph_.output()) outputs.insert(output.name());
    google::protobuf::RepeatedPtrField<NodeProto> kept;
    for (NodeProto& node : *graph_.mutable_node()) {
      if (StandsForMergedTensor(node) && floats_.contains(node.input(0)) &&
          !outputs.contains(node.output(0))) {
        Copy(*floats_.at(node.input(0)), node.output(0));
      } else {
        *kept.Add() = std::move(node);
      }
    }
    graph_.mutable_node()->Swap(&kept);
  }

  // A running statistic is updated by its batch norm, so no other layer may read it.
  void SeparateStatistics() {
    const auto is_statistic = [](const NodeProto& node, int input) {
      return node.op_type() == "BatchNormalization" && input >= 3;
    };
    std::set<const TensorProto*> claimed;
    for (const NodeProto& node : graph_.node()) {
      for (int i = 0; i < node.input_size(); ++i) {
        if (!is_statistic(node, i) && IsLayer(node)) claimed.insert(Stored(node.input(i)));
      }
    }
    // The stored inputs of the batch norms so far. A node with the same ones applies one again.
    std::set<std::vector<const TensorProto*>> layers;
    for (NodeProto& node : *graph_.mutable_node()) {
      if (node.op_type() == "Identity" && node.input_size() == 1 && node.output_size() == 1) {
        originals_[node.output(0)] = Stored(node.input(0));
      }
      if (node.op_type() != "BatchNormalization" || node.input_size() != 5) continue;
      if (layers.contains(StoredInputs(node))) continue;
      for (const int i : {3, 4}) {
        const TensorProto* stored = Stored(node.input(i));
        if (stored == nullptr || claimed.insert(stored).second) continue;
        const std::string name = FreeName(node, i == 3 ? "running_mean" : "running_var");
        Copy(*stored, name);
        node.set_input(i, name);
      }
      layers.insert(StoredInputs(node));
    }
  }

 private:
  static constexpr size_t kMostGrowth = 64;

  static bool IsLayer(const NodeProto& node) {
    const std::string& op = node.op_type();
    return op.ends_with("Normalization") || op.starts_with("Conv") || op == "Gemm" || op == "Add";
  }

  // The float initialiser that a value is or only renames; null if there is none.
  const TensorProto* Stored(const std::string& value) const {
    if (const auto own = floats_.find(value); own != floats_.end()) return own->second;
    const auto found = originals_.find(value);
    return found == originals_.end() ? nullptr : found->second;
  }

  std::vector<const TensorProto*> StoredInputs(const NodeProto& node) const {
    std::vector<const TensorProto*> stored;
    for (int i = 1; i < node.input_size(); ++i) stored.push_back(Stored(node.input(i)));
    return stored;
  }

  // Beside the batch norm's scale if that name is free: "bn2.weight" gives "bn2.running_mean".
  std::string FreeName(const NodeProto& node, const std::string& part) {
    const std::string& scale = node.input(1);
    const std::string wanted = scale.substr(0, scale.rfind('.')) + "." + part;
    std::string name = wanted;
    while (!taken_.insert(name).second) name = fmt::format("{}_{}", wanted, ++renamed_);
    return name;
  }

  void Copy(const TensorProto& source, const std::string& name) {
    const size_t bytes = BytesWithData(source);
    if (bytes > allowance_) Fail("'{}' is shared by too many nodes", source.name());
    allowance_ -= bytes;
    ExpectMemory(static_cast<double>(bytes), "a copy of a shared initialiser");
    TensorProto& copy = *graph_.add_initializer() = source;
    copy.set_name(name);
    floats_[name] = &copy;
    if (model_.ir_version() >= 4) return;
    // These versions want each initialiser listed as an input.
    onnx_proto::ValueInfoProto& input = *graph_.add_input();
    input.set_name(name);
    auto& type = *input.mutable_type()->mutable_tensor_type();
    type.set_elem_type(copy.data_type());
    type.mutable_shape();
    for (const int64_t size : copy.dims()) type.mutable_shape()->add_dim()->set_dim_value(size);
  }

  onnx_proto::ModelProto& model_;
  onnx_proto::GraphProto& graph_;
  std::unordered_map<std::string, const TensorProto*> floats_;
  std::unordered_map<std::string, const TensorProto*> originals_;
  Names taken_;
  size_t allowance_ = size_t{16} << 20;
  int64_t renamed_ = 1;
};

}  // namespace

void UntieInitializers(onnx_proto::ModelProto& model) {
  Untier untier(model);
  untier.ReplaceIdentities();
  untier.SeparateStatistics();
}

}  // namespace gr::onnx_import
