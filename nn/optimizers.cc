#include "graphrun/nn/optimizers.h"

#include <algorithm>
#include <set>
#include <variant>

#include "graphrun/base/float_mode.h"
#include "graphrun/base/messages.h"
#include "graphrun/graph/op.h"
#include "graphrun/nn/constraints.h"
#include "graphrun/nn/step_gate.h"
#include "graphrun/nn/support.h"
#include "graphrun/nn/weight_averager.h"
#include "graphrun/ops/elementwise.h"
#include "graphrun/ops/update.h"

namespace gr::nn {

struct Optimizer::Rule {
  std::string name;
  double rate;
  Schedule schedule;
  std::variant<SgdRule, AdamRule> update;
};

namespace {

void ExpectApplicable(const GradientSet& set) {
  if (set.gradients.empty()) Fail("there are no gradients to apply");
  std::set<ValueId> seen;
  for (const auto& [variable, gradient, scale] : set.gradients) {
    if (!variable.node().is_variable()) Fail("cannot train '{}': not a variable", variable.name());
    if (IsHalf(variable.dtype())) {
      Fail("'{}' is {}, which would round small updates away; keep it in float32, and Cast it",
           variable.name(), ToString(variable.dtype()));
    }
    if (!seen.insert(variable.id()).second) Fail("'{}' has two gradients", variable.name());
    if (IsTowersOwn(gradient)) {
      Fail(
          "each tower has its own gradient '{}' for '{}'; combine them with SumOverBatch, or use "
          "nn::AverageGradients",
          gradient.name(), variable.name());
    }
  }
}

// `name`, or "name_2" and so on if the graph has an optimizer of that name already.
std::string FreeName(Graph& graph, const std::string& name) {
  const std::vector<Node>& nodes = graph.def().nodes;
  for (int number = 1;; ++number) {
    std::string candidate = number == 1 ? name : fmt::format("{}_{}", name, number);
    const auto taken = [part = "/" + candidate + "/"](const Node& node) {
      return ("/" + node.name).find(part) != std::string::npos;
    };
    if (std::none_of(nodes.begin(), nodes.end(), taken)) return candidate;
  }
}

Value ScheduledRate(Graph& graph, double own_rate, const Schedule& schedule) {
  const Value rate = BaseRate(graph, own_rate);
  return schedule ? rate * Cast(schedule(graph), kFloat64) : rate;
}

// The number of updates so far, this one included. The global step would count skipped ones too.
Value CountUpdate(Graph& graph, const Value& gate) {
  const Value count = graph.Variable("updates", {}, {}, {kInt64, VariableUse::kInternal});
  Value next = count + 1;
  graph.Update(Assign(count, next, gate));
  return next;
}

Value Slot(const Value& variable, const std::string& name) {
  return variable.graph().Variable(name, variable.shape(), {},
                                   {variable.dtype(), VariableUse::kInternal});
}

// Those that the forward pass takes otherwise than as the table of a Gather.
std::set<ValueId> VariablesUsedWhole(const GraphDef& graph) {
  std::set<ValueId> variables;
  for (const Node& node : graph.nodes) {
    if (node.role != Role::kForward || node.Is("Gather") || node.op->shape_only_from == 0) continue;
    for (const ValueId input : node.inputs) {
      if (graph.producer(input).is_variable()) variables.insert(input);
    }
  }
  return variables;
}

Optimizer Make(Optimizer::Rule rule) {
  ExpectPositive("the learning rate", rule.rate);
  return Optimizer(std::make_shared<const Optimizer::Rule>(std::move(rule)));
}

AdamRule Checked(const AdamRule& rule) {
  ExpectWithin("Adam's beta1", rule.beta1, 0, 1);
  ExpectWithin("Adam's beta2", rule.beta2, 0, 1);
  ExpectPositive("Adam's epsilon", rule.epsilon);
  ExpectNonNegative("the weight decay", rule.weight_decay);
  return rule;
}

}  // namespace

UpdateInfo Optimizer::Minimize(const Objective& objective, const UpdateOptions& options) const {
  return Apply(AverageGradients(objective), options);
}

UpdateInfo Optimizer::Apply(const GradientSet& set, const UpdateOptions& options) const {
  const DefaultFloatMode float_mode;
  ExpectApplicable(set);
  ExpectWithin("average_decay", options.average_decay, 0, 1);
  GradientSet clipped = options.clip_value != 0 ? ClipByValue(set, options.clip_value) : set;
  if (options.clip_norm != 0) clipped = ClipByGlobalNorm(std::move(clipped), options.clip_norm);

  Graph graph = set.gradients.front().variable.graph();
  const std::string name = FreeName(graph, rule_->name);
  const auto* sgd = std::get_if<SgdRule>(&rule_->update);
  UpdateInfo info;
  Value t;
  {
    const RoleScope scope(graph, Role::kUpdate, name);
    info.applied = StepGate(clipped, options.skip_non_finite);
    info.rate = ScheduledRate(graph, rule_->rate, rule_->schedule);
    if (sgd == nullptr) t = CountUpdate(graph, info.applied);
  }

  const Constraints constraints(graph);
  const std::set<ValueId> used_whole = VariablesUsedWhole(graph.def());
  std::vector<WeightUpdate> updates;
  for (const auto& [variable, gradient, scale] : clipped.gradients) {
    const Serving beside(variable, Role::kUpdate, name);
    const UpdateScalars scalars{info.applied, info.rate, scale};
    Value updated;
    if (sgd != nullptr) {
      const Value velocity = sgd->momentum != 0 ? Slot(variable, "velocity") : Value();
      updated = ApplySgd(*sgd, scalars, variable, velocity, gradient);
    } else {
      const Value mean = Slot(variable, "mean");
      const Value square = Slot(variable, "square");
      AdamRule adam = std::get<AdamRule>(rule_->update);
      adam.lazy = adam.lazy && !used_whole.contains(variable.id());
      updated = ApplyAdam(adam, scalars, t, variable, mean, square, gradient);
    }
    graph.Update(updated);
    updates.push_back({variable, constraints.Apply(variable, updated, info.applied)});
  }
  if (options.average_decay != 0) AverageWeights(updates, options.average_decay, info.applied);
  return info;
}

Optimizer Sgd(const SgdOptions& options) {
  ExpectWithin("SGD's momentum", options.momentum, 0, 1);
  ExpectNonNegative("the weight decay", options.weight_decay);
  if (options.nesterov && options.momentum == 0) Fail("Nesterov's form of SGD needs a momentum");
  return Make({"sgd", options.rate, options.schedule,
               SgdRule{options.momentum, options.nesterov, options.weight_decay}});
}

Optimizer Adam(const AdamOptions& options) {
  const bool keras = options.form == AdamForm::kKeras;
  const double own_epsilon = keras ? 1e-7 : 1e-8;
  return Make({"adam", options.rate, options.schedule,
               Checked({.beta1 = options.beta1,
                        .beta2 = options.beta2,
                        .epsilon = options.epsilon != 0 ? options.epsilon : own_epsilon,
                        .keras_epsilon = keras,
                        .lazy = options.lazy})});
}

Optimizer AdamW(const AdamWOptions& options) {
  return Make({"adamw", options.rate, options.schedule,
               Checked({.beta1 = options.beta1,
                        .beta2 = options.beta2,
                        .epsilon = options.epsilon,
                        .weight_decay = options.weight_decay,
                        .decoupled_decay = true,
                        .lazy = options.lazy})});
}

}  // namespace gr::nn
