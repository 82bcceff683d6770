// PyTorch writes Dropout2d and stochastic depth as random numbers that are drawn in any mode. This
// makes them Dropouts, which act in training alone.
#include <cmath>

#include "graphrun/onnx/exporters/exporters.h"
#include "graphrun/onnx/exporters/graph_index.h"
#include "graphrun/onnx/model_edits.h"
#include "graphrun/onnx/model_file.h"

namespace gr::onnx_exporters {
namespace {

// Ones and zeros, in the shape of `like`.
struct KeepMask {
  std::string like;
  double chance;
};

const NodeProto* MadeBy(const GraphIndex& index, const std::string& value, std::string_view op,
                        int inputs) {
  const NodeProto* node = index.Producer(value);
  if (node != nullptr && node->op_type().starts_with("Cast") && node->input_size() > 0)
    node = index.Producer(node->input(0));
  return node != nullptr && node->op_type() == op && node->input_size() == inputs ? node : nullptr;
}

// As `uniform < chance`, or as `floor(uniform + chance)`.
std::optional<KeepMask> KeepMaskIn(const GraphIndex& index, const std::string& value) {
  const NodeProto* floor = MadeBy(index, value, "Floor", 1);
  const NodeProto* test =
      floor != nullptr ? MadeBy(index, floor->input(0), "Add", 2) : MadeBy(index, value, "Less", 2);
  const NodeProto* draws =
      test != nullptr ? MadeBy(index, test->input(0), "RandomUniformLike", 1) : nullptr;
  if (draws == nullptr) return std::nullopt;
  for (const auto& attribute : draws->attribute()) {
    if ((attribute.name() == "low" && attribute.f() != 0) ||
        (attribute.name() == "high" && attribute.f() != 1))
      return std::nullopt;
  }
  const double chance = index.Number(*test, 1).value_or(0);
  return chance > 0 && chance <= 1 ? std::optional(KeepMask{draws->input(0), chance})
                                   : std::nullopt;
}

class DropoutWriter {
 public:
  explicit DropoutWriter(onnx_proto::GraphProto& graph) : graph_(graph), index_(graph) {}

  void Run() {
    for (const NodeProto& node : graph_.node()) {
      NodeProto copy = node;
      // What marks a dropout is that it divides by the chance: the mask, or what that multiplies.
      const bool is_binary = node.input_size() == 2;
      if (is_binary && node.op_type() == "Div") Replace(copy, 0, &node);
      if (is_binary && node.op_type() == "Mul")
        Replace(copy, 1, MadeBy(index_, node.input(0), "Div", 2));
      *result_.add_node() = std::move(copy);
    }
    if (replaced_.empty()) return;
    graph_.mutable_node()->Swap(result_.mutable_node());
    RemoveUnread(graph_, replaced_);
  }

 private:
  void Replace(NodeProto& user, int input, const NodeProto* division) {
    const std::optional<KeepMask> mask =
        division != nullptr ? KeepMaskIn(index_, user.input(input)) : std::nullopt;
    if (!mask || std::abs(index_.Number(*division, 1).value_or(0) - mask->chance) > 1e-6) return;
    const std::string stem = user.input(input);
    const auto add = [&](const std::string& op, const std::vector<std::string>& inputs) {
      return AppendNode(result_, op, inputs, index_.FreeName(stem + "_" + op)).output(0);
    };
    const auto constant = [&](const Tensor& value) {
      auto& attribute =
          *AppendNode(result_, "Constant", {}, index_.FreeName(stem + "_Constant")).add_attribute();
      attribute.set_name("value");
      attribute.set_type(onnx_proto::AttributeProto::TENSOR);
      TensorToOnnx(value, *attribute.mutable_t());
      return result_.node().rbegin()->output(0);
    };
    const std::string chances = add("Expand", {division->input(1), add("Shape", {mask->like})});
    user.set_input(input, add("Dropout", {chances, constant(Tensor::Scalar(1 - mask->chance)),
                                          constant(Tensor::Scalar(1, kBool))}));
    replaced_.insert(stem);
  }

  onnx_proto::GraphProto& graph_;
  GraphIndex index_;
  onnx_proto::GraphProto result_;
  std::set<std::string> replaced_;
};

}  // namespace

void RecoverDropouts(onnx_proto::GraphProto& graph, TrainingRecord& record) {
  bool draws = false;
  for (const NodeProto& node : graph.node()) {
    if (node.op_type() != "RandomUniformLike") continue;
    draws = true;
    // Its notes name the classes of the modules around it.
    if (node.SerializeAsString().find("AlphaDropout'") != std::string::npos)
      record.simplified = "an AlphaDropout acts in evaluation too";
  }
  if (draws) DropoutWriter(graph).Run();
}

}  // namespace gr::onnx_exporters
