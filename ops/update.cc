#include "graphrun/ops/update.h"

#include <set>

#include "graphrun/graph/autodiff.h"
#include "graphrun/ops/elementwise.h"
#include "graphrun/ops/geometry.h"
#include "graphrun/ops/type_rules.h"

namespace gr {
namespace {

Types InferAssign(const OpContext& context) {
  const TensorType& variable = context.input(0);
  if (context.node().op->update == OpDef::Update::kAccumulate) {
    ExpectNumber(variable, "the variable");
  }
  ExpectType(context.input(1), variable, "the value");
  if (context.input_count() == 3) ExpectType(context.input(2), {kBool, {}}, "the gate");
  return {variable};
}

OpDef AssignOp(std::string name, std::string summary, OpDef::Update update) {
  return {.name = std::move(name),
          .summary = std::move(summary),
          .min_inputs = 2,
          .max_inputs = 3,
          .infer = InferAssign,
          .writes = [](const OpContext&) { return std::vector<int>{0}; },
          .update = update,
          .gpu = OpDef::Gpu::kAnyDType};
}

std::vector<int> WrittenByApply(const OpContext& context) {
  const UpdateGeometry update = UpdateGeometryOf(context);
  std::vector<int> written;
  for (int group = 0; group < update.groups; ++group) {
    const int first = update.scalars + group * (update.written + 1);
    for (int i = 0; i < update.written; ++i) written.push_back(first + i);
  }
  return written;
}

// The kernels work on all groups at once.
void ExpectDistinctVariables(const OpContext& context) {
  std::set<ValueId> seen;
  for (const int i : WrittenByApply(context)) {
    if (seen.insert(context.node().inputs[i]).second) continue;
    Fail("input {} is a variable that it writes already", i);
  }
}

Types InferApply(const OpContext& context) {
  const UpdateGeometry update = UpdateGeometryOf(context);
  const int width = update.written + 1;
  if (update.scalars + update.groups * width != context.input_count()) {
    Fail("it takes {} scalars and then groups of {}, but has {} inputs", update.scalars, width,
         context.input_count());
  }
  ExpectType(context.input(0), {kBool, {}}, "the gate");
  ExpectType(context.input(1), {kFloat64, {}}, "the rate");
  ExpectType(context.input(2), {kFloat64, {}}, "the gradient scale");
  if (update.scalars > 3) ExpectType(context.input(3), {kInt64, {}}, "the step count");
  ExpectDistinctVariables(context);
  Types types;
  for (int first = update.scalars; first < context.input_count(); first += width) {
    const TensorType& variable = context.input(first);
    ExpectFloat(variable, "a variable");
    ExpectSameDType(variable, context.input(update.scalars));
    for (int i = 1; i < width; ++i) {
      ExpectType(context.input(first + i), variable, i == update.written ? "a gradient" : "a slot");
      types.push_back(variable);
    }
  }
  return types;
}

void ExpectSetting(const OpContext& context, std::string_view name, double limit = HUGE_VAL) {
  const double value = context.attrs().GetFloat(name);
  if (!(value >= 0 && value < limit)) {
    Fail("'{}' must be in [0, {}), but is {}", name, limit, value);
  }
}

Types InferSgd(const OpContext& context) {
  ExpectSetting(context, "momentum");
  ExpectSetting(context, "weight_decay");
  return InferApply(context);
}

Types InferAdam(const OpContext& context) {
  ExpectAdamSettings(context);
  return InferApply(context);
}

double ApplyFlops(const OpContext& context) {
  double elements = 0;
  for (int i = 0; i < context.output_count(); ++i) {
    elements += static_cast<double>(context.output(i).shape.elements());
  }
  return 4 * elements;
}

const OpFamily kUpdateOps({
    {.name = "ReadVariable",
     .summary = "(variable) -> a copy, which later writes leave alone",
     .infer = [](const OpContext& context) { return Types{context.input(0)}; },
     .gradient =
         [](const GradientContext& context) { return std::vector<Value>{context.gradient()}; },
     .impure = true,
     .gpu = OpDef::Gpu::kAnyDType},
    AssignOp("Assign", "(variable, value, [gate]) -> the variable, set to the value",
             OpDef::Update::kAssign),
    AssignOp("AssignAdd", "(variable, value, [gate]) -> the variable, raised by the value",
             OpDef::Update::kAccumulate),
    AssignOp("AssignSub", "(variable, value, [gate]) -> the variable, lowered by the value",
             OpDef::Update::kAccumulate),
    {.name = "ApplySgd",
     .summary = "(gate, rate, scale, {variable, [velocity], gradient}...) -> the new state",
     .min_inputs = 5,
     .max_inputs = kAnyCount,
     .attrs = {{"momentum", 0.0}, {"nesterov", false}, {"weight_decay", 0.0}},
     .infer = InferSgd,
     .flops = ApplyFlops,
     .writes = WrittenByApply,
     .update = OpDef::Update::kOptimizer,
     .gpu = OpDef::Gpu::kAnyDType},
    {.name = "ApplyAdam",
     .summary = "(gate, rate, scale, t, {variable, mean, square, gradient}...) -> the new state",
     .min_inputs = 8,
     .max_inputs = kAnyCount,
     .attrs = AdamAttrDefs(),
     .infer = InferAdam,
     .flops = ApplyFlops,
     .writes = WrittenByApply,
     .update = OpDef::Update::kOptimizer,
     .gpu = OpDef::Gpu::kAnyDType},
});

Value Write(std::string_view op, const Value& variable, const Value& value, const Value& gate) {
  std::vector<Value> inputs = {variable, value};
  if (gate) inputs.push_back(gate);
  return variable.graph().Add(op, inputs);
}

std::vector<Value> InputsFor(const UpdateScalars& scalars) {
  Graph graph = scalars.rate.graph();
  const Value& scale = scalars.gradient_scale;
  return {scalars.gate ? scalars.gate : graph.Scalar(1, kBool), Cast(scalars.rate, kFloat64),
          scale ? Cast(scale, kFloat64) : graph.Scalar(1, kFloat64)};
}

}  // namespace

Value ReadVariable(const Value& variable) {
  return variable.graph().Add("ReadVariable", {variable});
}

Value Assign(const Value& variable, const Value& value, const Value& gate) {
  return Write("Assign", variable, value, gate);
}

Value AssignAdd(const Value& variable, const Value& value, const Value& gate) {
  return Write("AssignAdd", variable, value, gate);
}

Value AssignSub(const Value& variable, const Value& value, const Value& gate) {
  return Write("AssignSub", variable, value, gate);
}

Value ApplySgd(const SgdRule& rule, const UpdateScalars& scalars, const Value& variable,
               const Value& velocity, const Value& gradient) {
  std::vector<Value> inputs = InputsFor(scalars);
  inputs.push_back(variable);
  if (velocity) inputs.push_back(velocity);
  inputs.push_back(gradient);
  return variable.graph().Add("ApplySgd", inputs,
                              {{"momentum", rule.momentum},
                               {"nesterov", rule.nesterov},
                               {"weight_decay", rule.weight_decay}});
}

Value ApplyAdam(const AdamRule& rule, const UpdateScalars& scalars, const Value& t,
                const Value& variable, const Value& mean, const Value& square,
                const Value& gradient) {
  std::vector<Value> inputs = InputsFor(scalars);
  inputs.insert(inputs.end(), {t, variable, mean, square, gradient});
  return variable.graph().Add("ApplyAdam", inputs,
                              {{"beta1", rule.beta1},
                               {"beta2", rule.beta2},
                               {"epsilon", rule.epsilon},
                               {"keras_epsilon", rule.keras_epsilon},
                               {"weight_decay", rule.weight_decay},
                               {"decoupled_decay", rule.decoupled_decay},
                               {"lazy", rule.lazy}});
}

SgdRule SgdRuleOf(const Attrs& attrs) {
  return {attrs.GetFloat("momentum"), attrs.GetBool("nesterov"), attrs.GetFloat("weight_decay")};
}

std::vector<AttrDef> AdamAttrDefs() {
  return {{"beta1", AdamRule().beta1},
          {"beta2", AdamRule().beta2},
          {"epsilon", AdamRule().epsilon},
          {"keras_epsilon", false},
          {"weight_decay", 0.0},
          {"decoupled_decay", false},
          {"lazy", false}};
}

void ExpectAdamSettings(const OpContext& context) {
  ExpectSetting(context, "beta1", 1);
  ExpectSetting(context, "beta2", 1);
  ExpectSetting(context, "epsilon");
  ExpectSetting(context, "weight_decay");
}

AdamRule AdamRuleOf(const Attrs& attrs) {
  return {attrs.GetFloat("beta1"),        attrs.GetFloat("beta2"),
          attrs.GetFloat("epsilon"),      attrs.GetBool("keras_epsilon"),
          attrs.GetFloat("weight_decay"), attrs.GetBool("decoupled_decay"),
          attrs.GetBool("lazy")};
}

UpdateGeometry UpdateGeometryOf(const OpContext& context) {
  UpdateGeometry update = {.scalars = 4, .written = 3};
  if (context.node().Is("ApplySgd")) {
    update = {.scalars = 3, .written = context.attrs().GetFloat("momentum") == 0 ? 1 : 2};
  }
  update.groups = (context.input_count() - update.scalars) / (update.written + 1);
  return update;
}

}  // namespace gr
