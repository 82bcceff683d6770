#include "graphrun/ops/activation.h"

#include "graphrun/ops/elementwise_program.h"
#include "graphrun/ops/geometry.h"
#include "graphrun/ops/type_rules.h"

namespace gr {

AttrDef ActivationAttr() { return {"activation", std::string("Identity")}; }

bool IsActivation(std::string_view op) { return op == "Relu" || op == "Sigmoid" || op == "Tanh"; }

void ExpectBiasAndActivation(const OpContext& context, const TensorType& result) {
  const std::string& activation = context.attrs().GetString("activation");
  if (activation != "Identity" && !IsActivation(activation)) {
    Fail("the activation must be Identity, Relu, Sigmoid or Tanh, but is '{}'", activation);
  }
  if (context.input_count() > 2) {
    ExpectType(context.input(2), {result.dtype, {result.shape.back()}}, "the bias");
  }
}

ScalarOp ActivationOf(const OpContext& context) {
  if (context.attrs().Find("activation") == nullptr) return ScalarOp::kIdentity;
  return ScalarOpNamed(context.attrs().GetString("activation")).value_or(ScalarOp::kIdentity);
}

}  // namespace gr
