#include "graphrun/ops/check.h"

#include "graphrun/graph/autodiff.h"
#include "graphrun/ops/kernel_errors.h"
#include "graphrun/ops/type_rules.h"

namespace gr {
namespace {

OpDef CheckOp(OpDef op) {
  op.view = WholeView;
  op.checks = true;
  op.gpu = OpDef::Gpu::kAnyDType;
  return op;
}

std::vector<Value> PassGradient(const GradientContext& context) { return {context.gradient()}; }

const OpFamily kCheckOps({
    CheckOp({.name = "CheckNumerics",
             .summary = "(x) -> x; fails the step if it holds NaN or an infinity",
             .attrs = {{"message", std::string()}},
             .infer = [](const OpContext& context) { return Types{context.input(0)}; },
             .gradient = PassGradient,
             .elementwise = true}),
    CheckOp({.name = "Check",
             .summary = "(condition) -> the condition; fails the step if it is false",
             .attrs = {{"message", std::string()}},
             .infer = [](const OpContext& context) -> Types {
               ExpectType(context.input(0), {kBool, {}}, "the condition");
               return {context.input(0)};
             }}),
    CheckOp({.name = "CheckWeights",
             .summary = "(x) -> x; fails the step if it holds a negative or non-finite value",
             .infer = [](const OpContext& context) -> Types {
               ExpectFloat(context.input(0), "the weights");
               return {context.input(0)};
             },
             .gradient = PassGradient,
             .sharding_rule = LinearElementwise,
             .valid_weights = OpDef::ValidWeights::kAlways}),
    {.name = "AllFinite",
     .summary = "(xs...) -> whether no input holds NaN or an infinity",
     .max_inputs = kAnyCount,
     .infer = [](const OpContext&) -> Types {
       return {{kBool, {}}};
     },
     .flops =
         [](const OpContext& context) {
           double elements = 0;
           for (int i = 0; i < context.input_count(); ++i) {
             elements += static_cast<double>(context.input(i).shape.elements());
           }
           return elements;
         },
     .gpu = OpDef::Gpu::kAnyDType},
});

}  // namespace

Value CheckNumerics(const Value& x, const std::string& message) {
  return x.graph().Add("CheckNumerics", {x}, {{"message", message}});
}

Value Check(const Value& condition, const std::string& message) {
  return condition.graph().Add("Check", {condition}, {{"message", message}});
}

Value CheckWeights(const Value& x) { return x.graph().Add("CheckWeights", {x}); }

Value AllFinite(const std::vector<Value>& xs) {
  if (xs.empty()) Fail("AllFinite needs at least one value");
  return xs[0].graph().Add("AllFinite", xs);
}

void FailLabel(int64_t label, int64_t classes) {
  Fail("label {} is out of range: there are {} classes, counted from 0", label, classes);
}

void FailWeight(double weight) {
  Fail("a weight is {}, but weights must be finite and not negative", weight);
}

void FailNumerics(const std::string& message) {
  Fail<NumericsError>("{}{}found NaN or an infinity", message, message.empty() ? "" : ": ");
}

void FailCheck(const std::string& message) {
  throw NumericsError(message.empty() ? "the check failed" : message);
}

}  // namespace gr
