// AsLayerNorm.
#include "graphrun/onnx/import/converter.h"

namespace gr::onnx_import {
namespace {

using onnx_proto::NodeProto;

// Looks at the steps that are already converted. Each function takes and passes on null.
class Matcher {
 public:
  Matcher(const std::unordered_map<std::string, const Step*>& producers, const Bindings& bindings)
      : producers_(producers), bindings_(bindings) {}

  // The node behind an input of `user`, if it is an `op`.
  const NodeProto* Behind(const NodeProto* user, int input, std::string_view op) const {
    if (user == nullptr) return nullptr;
    const auto found = producers_.find(user->input(input));
    return found != producers_.end() && found->second->op->name == op ? &found->second->node
                                                                      : nullptr;
  }

  const Binding* Input(const NodeProto* node, int input) const {
    if (node == nullptr || input >= node->input_size()) return nullptr;
    const auto found = bindings_.find(node->input(input));
    return found == bindings_.end() ? nullptr : &found->second;
  }

  std::optional<double> Number(const NodeProto* node, int input) const {
    const Binding* binding = Input(node, input);
    const Tensor* value = binding != nullptr ? binding->constant() : nullptr;
    if (value == nullptr || value->elements() != 1 || value->shape().rank() > 1)
      return std::nullopt;
    return value->At(0);
  }

  // Whether a ReduceMean is over the last axis alone, and keeps it.
  bool AveragesLastAxis(const NodeProto* mean) const {
    if (mean == nullptr) return false;
    std::optional<double> axis = Number(mean, 1);
    for (const auto& attribute : mean->attribute()) {
      if (attribute.name() == "keepdims" && attribute.i() == 0) return false;
      if (attribute.name() == "axes" && attribute.ints_size() == 1) axis = attribute.ints(0);
    }
    return axis == -1 || axis == std::ssize(Input(mean, 0)->sizes()) - 1;
  }

 private:
  const std::unordered_map<std::string, const Step*>& producers_;
  const Bindings& bindings_;
};

}  // namespace

// With d = x - mean(x): d / sqrt(mean(d ^ 2) + epsilon) * scale + bias.
std::optional<Step> AsLayerNorm(const Step& step,
                                const std::unordered_map<std::string, const Step*>& producers,
                                const Bindings& bindings) {
  if (step.op->name != "Add") return std::nullopt;
  const Matcher match(producers, bindings);
  const NodeProto* scaled = match.Behind(&step.node, 0, "Mul");
  const NodeProto* quotient = match.Behind(scaled, 0, "Div");
  const NodeProto* centered = match.Behind(quotient, 0, "Sub");
  const NodeProto* mean = match.Behind(centered, 1, "ReduceMean");
  const NodeProto* shifted = match.Behind(match.Behind(quotient, 1, "Sqrt"), 0, "Add");
  const NodeProto* variance = match.Behind(shifted, 0, "ReduceMean");
  const NodeProto* squares = match.Behind(variance, 0, "Pow");
  const double epsilon = match.Number(shifted, 1).value_or(0);
  if (!match.AveragesLastAxis(mean) || !match.AveragesLastAxis(variance) || !(epsilon > 0) ||
      match.Number(squares, 1) != 2 || squares->input(0) != centered->output(0) ||
      mean->input(0) != centered->input(0)) {
    return std::nullopt;
  }
  const Binding& x = *match.Input(centered, 0);
  const Binding* bias = match.Input(&step.node, 1);
  const Sizes width = {x.sizes().back()};
  if (x.dtype() != kFloat32 || bias == nullptr || bias->sizes() != width ||
      match.Input(scaled, 1)->sizes() != width) {
    return std::nullopt;
  }

  Step whole{.opset = step.opset, .op = FindOperator("LayerNormalization")};
  for (const std::string& input : {centered->input(0), scaled->input(1), step.node.input(1)}) {
    whole.node.add_input(input);
  }
  whole.node.add_output(step.node.output(0));
  onnx_proto::AttributeProto& attribute = *whole.node.add_attribute();
  attribute.set_name("epsilon");
  attribute.set_type(onnx_proto::AttributeProto::FLOAT);
  attribute.set_f(static_cast<float>(epsilon));
  return whole;
}

}  // namespace gr::onnx_import
