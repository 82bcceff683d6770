#include "graphrun/onnx/import/gradient_rules.h"

#include <algorithm>
#include <deque>

#include "graphrun/ops/ops.h"

namespace gr::onnx_import {
namespace {

bool CarriesGradient(const Binding* x) {
  return x != nullptr && !x->settled && x->sequence() == nullptr && IsFloat(x->dtype()) &&
         !x->is_running_statistic;
}

// The same binding, with other elements in the same places.
Binding Changed(Binding& x, const Graph& graph, const std::function<Array(const Array&)>& change) {
  return change(x.In(graph));
}

Array DetachedWhere(const Array& condition, const Array& x) {
  return Combine({x, condition},
                 [](const Values& v) { return Where(v[1], StopGradient(v[0]), v[0]); });
}

// The only element of a constant.
std::optional<double> NumberIn(const Binding* x) {
  const Tensor* constant = x != nullptr ? x->constant() : nullptr;
  if (constant == nullptr || constant->elements() != 1) return std::nullopt;
  return constant->At(0);
}

}  // namespace

// A deviation or a norm is such a root. At 0 its slope is infinite and the inner one 0, and PyTorch
// takes the product to be 0.
bool GradientRules::IsRootOfPowers(const Step& step, const Inputs& inputs) {
  const std::string_view op = step.op->name;
  const auto is_power = [&](const std::string& name) { return powers_.contains(name); };
  const auto& names = step.node.input();
  if (names.empty()) return false;
  const double exponent = op == "Sqrt" ? 0.5 : op == "Pow" ? NumberIn(inputs[1]).value_or(1) : 1;
  const bool passes_on = op == "ReduceSum" || op == "ReduceMean" || op == "Div" || op == "Mul" ||
                         op == "AveragePool" || op == "Identity" || op.starts_with("Cast") ||
                         step.op->moves == 1;
  if (exponent > 1 || op == "ReduceSumSquare" || (op == "Mul" && names[0] == names[1]) ||
      (passes_on && is_power(names[0])) || (op == "Mul" && is_power(names[1])) ||
      (op == "Add" && std::ranges::all_of(names, is_power))) {
    powers_.insert(step.node.output(0));
  }
  return exponent > 0 && exponent < 1 && is_power(names[0]) && CarriesGradient(inputs[0]);
}

GradientRules::Outputs GradientRules::Apply(const Step& step, Inputs inputs,
                                            const std::function<Outputs(const Inputs&)>& convert) {
  const std::string& name = step.node.output(0);
  std::deque<Binding> changed;
  const auto change = [&](Binding*& input, const std::function<Value(const Value&)>& function) {
    input = &changed.emplace_back(
        Changed(*input, graph_, [&](const Array& x) { return x.With(function(x.stored())); }));
  };
  if (const auto found = record_.detached.find(name); found != record_.detached.end()) {
    for (const int i : found->second) {
      if (i >= 0 && i < std::ssize(inputs) && CarriesGradient(inputs[i])) {
        change(inputs[i], StopGradient);
      }
    }
  }
  if (IsRootOfPowers(step, inputs)) {
    // Where selects, so the infinite slope goes no further.
    change(inputs[0], [](const Value& x) {
      const Value is_zero = Equal(x, 0);
      return Where(is_zero, 0, x);
    });
  }
  if (step.op->name == "Clip" && record_.open_clips.contains(name) && CarriesGradient(inputs[0]) &&
      inputs.size() == 3 && NumberIn(inputs[1]) && NumberIn(inputs[2])) {
    // Of equal operands the first gets the gradient.
    const double low = NumberIn(inputs[1]).value_or(0);
    const double high = NumberIn(inputs[2]).value_or(0);
    change(inputs[0], [&](const Value& x) { return Minimum(high, Maximum(low, x)); });
    inputs.resize(1);
  }

  Outputs outputs = convert(inputs);
  std::optional<Binding>& output = outputs[0].binding;
  const auto padding = record_.padding_rows.find(name);
  if (padding != record_.padding_rows.end() && step.op->name == "Gather" && output &&
      CarriesGradient(&*output)) {
    const Array& indices = inputs[1]->In(graph_);
    const Value is_padding = Equal(indices.stored(), static_cast<double>(padding->second));
    const Array rows = Unsqueezed(indices.With(is_padding), indices.rank());
    output = Changed(*output, graph_, [&](const Array& x) { return DetachedWhere(rows, x); });
  }
  return outputs;
}

}  // namespace gr::onnx_import
