#include "graphrun/nn/lbfgs.h"

#include "graphrun/base/messages.h"
#include "graphrun/nn/gradients.h"
#include "graphrun/nn/support.h"
#include "graphrun/ops/lbfgs.h"
#include "graphrun/ops/ops.h"

namespace gr::nn {
namespace {

Value Flat(const Value& x) { return Reshape(Cast(x, kFloat64), {x.shape().elements()}); }

}  // namespace

void Lbfgs::Minimize(const Objective& objective, const std::vector<Value>& variables) const {
  ExpectPositive("the learning rate", options_.rate);
  ExpectWithin("L-BFGS's history", static_cast<double>(options_.history), 1, 1001);
  const GradientSet set = AverageGradients(objective, variables);
  Graph graph = objective.graph();
  const Value loss = ValueOf(objective);
  const RoleScope scope(graph, Role::kUpdate, "lbfgs");
  std::vector<Value> weights;
  std::vector<Value> gradients;
  for (const VariableGradient& gradient : set.gradients) {
    weights.push_back(Flat(gradient.variable));
    gradients.push_back(Flat(gradient.value()));
  }
  const Value x = Concat(weights, 0);
  const int64_t size = x.shape()[0];
  const auto state = [&](const std::string& name, const Shape& shape) {
    return graph.Variable(name, shape, {}, {kFloat64, VariableUse::kInternal});
  };
  const Value numbers = state("numbers", {kLbfgsNumbers});
  const Value vectors = state("vectors", {kLbfgsVectors, size});
  std::vector<Value> inputs = {BaseRate(graph, options_.rate), loss,    x,
                               Concat(gradients, 0),           numbers, vectors};
  // A variable each, so that a step writes only the entry that it replaces.
  for (int64_t i = 0; i < options_.history; ++i)
    inputs.push_back(state(fmt::format("history_{}", i), {2, size}));
  const Value next = graph.Add("LbfgsStep", inputs,
                               {{"iterations", options_.iterations},
                                {"least_gradient", options_.least_gradient},
                                {"least_change", options_.least_change}});

  graph.Update(Assign(numbers, next.output(kLbfgsNewNumbers)));
  graph.Update(Assign(vectors, next.output(kLbfgsNewVectors)));
  for (int64_t i = 0; i < options_.history; ++i) {
    graph.Update(Assign(inputs[kLbfgsHistory + i], next.output(kLbfgsEntry),
                        Equal(next.output(kLbfgsSlot), i)));
  }
  int64_t start = 0;
  for (const VariableGradient& gradient : set.gradients) {
    const Value& variable = gradient.variable;
    const Serving beside(variable, Role::kUpdate, "lbfgs");
    const int64_t end = start + variable.shape().elements();
    graph.Update(Assign(
        variable, Cast(Reshape(Slice(next, 0, start, end), variable.shape()), variable.dtype())));
    start = end;
  }
  graph.SumMetric(std::string(reserved::kAgain), next.output(kLbfgsAgain));
}

}  // namespace gr::nn
