// Low-rank adapters (LoRA), as an edit of the ONNX message. Each layer that reads a chosen matrix
// gets the further term x Aᵀ Bᵀ, in which B starts at 0.
#include <algorithm>

#include "graphrun/base/float_mode.h"
#include "graphrun/base/messages.h"
#include "graphrun/nn/initializers.h"
#include "graphrun/onnx/import/initializers.h"
#include "graphrun/onnx/model_edits.h"
#include "graphrun/onnx/model_file.h"
#include "graphrun/ops/initial_value.h"

namespace gr {
namespace {

using onnx_proto::NodeProto;

// A matrix that layers multiply by, and nothing else reads.
struct Candidate {
  const onnx_proto::TensorProto* tensor = nullptr;
  bool out_first = false;
  bool is_last = true;
  bool is_shared = false;
};

class AdapterChange {
 public:
  AdapterChange(OnnxSource& source, const LoraOptions& options)
      : source_(source), graph_(*source.proto.mutable_graph()), options_(options) {}

  void Apply() {
    FindCandidates();
    FindLastLayers();
    const onnx_import::Names picked =
        onnx_import::Picked(graph_, source_.training.value_or(TrainingRecord()), options_.on);
    for (const auto& [name, matrix] : candidates_) {
      const bool is_wanted = options_.on.empty() ? !matrix.is_last : picked.contains(name);
      if (is_wanted && !matrix.is_shared && std::ranges::count(source_.fresh, name) == 0) {
        AddInitializers(name, matrix);
      }
    }
    if (source_.adapters.empty()) {
      Fail("{}", options_.on.empty()
                     ? "it has no dense layer but the last; name matrices with --lora-on"
                     : "--lora-on picks no matrix that dense layers alone use");
    }
    AddNodes();
  }

 private:
  // A value that is a stored matrix, or its transpose.
  struct View {
    std::string matrix;
    bool transposed = false;
  };

  static bool IsDenseLayer(const NodeProto& node) {
    if (node.input_size() < 2 || node.output_size() != 1 || !IsDefaultDomain(node.domain()))
      return false;
    const auto changes_product = [](const auto& attribute) {
      return (attribute.name() == "alpha" && attribute.f() != 1) ||
             (attribute.name() == "transA" && attribute.i() != 0);
    };
    return node.op_type() == "MatMul" ||
           (node.op_type() == "Gemm" && std::ranges::none_of(node.attribute(), changes_product));
  }

  static bool Swaps(const NodeProto& node) {
    return node.op_type() == "Transpose" &&
           std::ranges::all_of(node.attribute(), [](const auto& order) {
             return order.ints_size() == 2 && order.ints(0) == 1;
           });
  }

  void FindCandidates() {
    std::map<std::string, const onnx_proto::TensorProto*> stored;
    for (const auto& tensor : graph_.initializer()) {
      const std::optional<DType> dtype = DTypeFromOnnx(tensor.data_type());
      if (tensor.dims_size() != 2 || !dtype || !IsFloat(*dtype)) continue;
      stored[tensor.name()] = &tensor;
      views_[tensor.name()] = {tensor.name()};
    }
    std::set<std::string> shared;
    for (const NodeProto& node : graph_.node()) {
      for (int i = 0; i < node.input_size(); ++i) {
        const auto found = views_.find(node.input(i));
        if (found == views_.end() || node.op_type() == "Shape") continue;
        const View view = found->second;
        if ((node.op_type() == "Identity" || node.op_type() == "Transpose") &&
            node.output_size() == 1) {
          views_[node.output(0)] = {view.matrix, view.transposed != Swaps(node)};
        } else if (i == 1 && IsDenseLayer(node)) {
          const bool out_first = view.transposed != (IntAttribute(node, "transB", 0) != 0);
          const Candidate own = {stored.at(view.matrix), out_first};
          if (candidates_.try_emplace(view.matrix, own).first->second.out_first != out_first) {
            shared.insert(view.matrix);
          }
        } else {
          shared.insert(view.matrix);
        }
      }
    }
    for (auto& [name, matrix] : candidates_) matrix.is_shared = shared.contains(name);
  }

  const std::string* MatrixOf(const NodeProto& node) const {
    const auto found = IsDenseLayer(node) ? views_.find(node.input(1)) : views_.end();
    return found != views_.end() ? &found->second.matrix : nullptr;
  }

  // A head is a layer that no other follows.
  void FindLastLayers() {
    std::set<std::string> before_layer;
    for (auto node = graph_.node().rbegin(); node != graph_.node().rend(); ++node) {
      const bool is_followed = std::ranges::any_of(
          node->output(), [&](const std::string& name) { return before_layer.contains(name); });
      const std::string* matrix = MatrixOf(*node);
      const auto found = matrix != nullptr ? candidates_.find(*matrix) : candidates_.end();
      if (found != candidates_.end() && is_followed) found->second.is_last = false;
      if (matrix != nullptr || is_followed)
        before_layer.insert(node->input().begin(), node->input().end());
    }
  }

  void AddInitializers(const std::string& name, const Candidate& matrix) {
    // Checked against the data, since the new tensors are made after this shape.
    const TensorType type = TensorFromOnnx(*matrix.tensor).type();
    const int64_t in = type.shape[matrix.out_first ? 1 : 0];
    const int64_t out = type.shape[matrix.out_first ? 0 : 1];
    if (options_.rank > std::max(in, out)) {
      Fail("the rank {} is above both sizes of '{}', {}", options_.rank, name,
           ToString(type.shape));
    }
    std::string layer = name;
    if (source_.training && source_.training->parameters.contains(name)) {
      layer = source_.training->parameters.at(name);
    }
    constexpr std::string_view kEnding = ".weight";
    const bool is_named = layer.ends_with(kEnding);
    if (is_named) layer.resize(layer.size() - kEnding.size());
    const Adapter adapter = {name, layer, is_named, matrix.out_first};

    // As in peft. In place of a tower's number, each gets a stream of its own.
    const Value a =
        Graph().Variable("lora", {options_.rank, in}, nn::TorchUniform({.in = in}), {type.dtype});
    const int stream = static_cast<int>(source_.fresh.size());
    AddInitializer(adapter.a(), InitialValue(a.node(), options_.seed, stream));
    AddInitializer(adapter.b(), Tensor(type.dtype, {out, options_.rank}));
    source_.adapters.push_back(adapter);
  }

  void AddInitializer(const std::string& name, const Tensor& value) {
    if (views_.contains(name)) Fail("it has an adapter '{}' already", name);
    onnx_proto::TensorProto& tensor = *graph_.add_initializer();
    tensor.set_name(name);
    TensorToOnnx(value, tensor);
    source_.fresh.push_back(name);
  }

  void AddNodes() {
    google::protobuf::RepeatedPtrField<NodeProto> nodes;
    nodes.Swap(graph_.mutable_node());
    for (const NodeProto& node : nodes) {
      NodeProto& layer = *graph_.add_node() = node;
      const std::string* matrix = MatrixOf(node);
      const auto adapter =
          std::ranges::find(source_.adapters, matrix ? *matrix : "", &Adapter::matrix);
      if (matrix == nullptr || adapter == source_.adapters.end()) continue;
      const std::string& y = node.output(0);
      layer.set_output(0, Adapter::ValueName(y, "base"));
      std::string term = node.input(0);
      for (const std::string& factor : {adapter->a(), adapter->b()}) {
        const std::string part = factor == adapter->a() ? "a" : "b";
        AppendNode(graph_, "Transpose", {factor}, Adapter::ValueName(y, part + "_transposed"));
        AppendNode(graph_, "MatMul", {term, Adapter::ValueName(y, part + "_transposed")},
                   Adapter::ValueName(y, part));
        term = Adapter::ValueName(y, part);
      }
      AppendNode(graph_, "Add", {Adapter::ValueName(y, "base"), term}, y);
    }
  }

  OnnxSource& source_;
  onnx_proto::GraphProto& graph_;
  const LoraOptions& options_;
  std::map<std::string, View> views_;
  std::map<std::string, Candidate> candidates_;
};

}  // namespace

OnnxModel ImportModelWithLora(OnnxSource source, const LoraOptions& lora,
                              OnnxImportOptions options) {
  const DefaultFloatMode float_mode;
  // First, while the file is still as its exporter wrote it.
  RecoverTraining(source, options);
  const std::string output = lora.head.classes != 0 ? AddNewHead(source, lora.head) : "";
  try {
    if (lora.rank < 1) Fail("the rank must be at least 1, not {}", lora.rank);
    onnx_import::UntieInitializers(source.proto);
    AdapterChange(source, lora).Apply();
  } catch (const Error&) {
    RethrowAt(source.path + ": cannot add adapters", std::current_exception());
  }
  options.frozen.emplace_back("*");
  OnnxModel model = ImportModel(std::move(source), options);
  if (!output.empty()) ExpectClasses(model, output, lora.head.classes);
  return model;
}

OnnxModel ImportOnnxWithLora(const std::string& path, const LoraOptions& lora,
                             const OnnxImportOptions& options) {
  return ImportModelWithLora(ReadModel(path, options.weights_stay_in_file), lora, options);
}

}  // namespace gr
