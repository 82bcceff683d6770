// The fused ops that only GPUs have, where every launch takes microseconds. Each gives the bits of
// the nodes that it replaces.
//
//   MatMulActivationGrad{transpose_a, transpose_b, activation}(a, b, y)
//       MatMul(a, b) as the gradient of y = activation(x), taken on to x. `y` may have any shape
//       with as many elements as the product.
//   ReluConvPoolGradInput{as ConvPoolGradInput}(gradient, choice, kernel, x)
//       ReluGrad(ConvPoolGradInput(gradient, choice, kernel, x), x)
//   CheckAllFinite{message, gated = false}(xs..., [gate])
//       Check{message}(AllFinite(xs...)), or if `gated` the And of that and the bool scalar `gate`.
#include "graphrun/ops/type_rules.h"
#include "graphrun/runtime/compiler/fusion/fused_products.h"

namespace gr {
namespace {

Types InferMatMulActivationGrad(const OpContext& context) {
  Types types = FindOp("MatMul").infer(context);
  const std::string& activation = context.attrs().GetString("activation");
  if (!IsActivation(activation)) {
    Fail("the activation must be Relu, Sigmoid or Tanh, but is '{}'", activation);
  }
  const TensorType& y = context.input(2);
  ExpectSameDType(types[0], y);
  if (!Compatible(y.shape.elements(), types[0].shape.elements())) {
    Fail("y is {}, but must have as many elements as the product, {}", ToString(y.shape),
         ToString(types[0].shape));
  }
  return types;
}

Types InferCheckAllFinite(const OpContext& context) {
  if (context.attrs().GetBool("gated")) {
    ExpectType(context.input(context.input_count() - 1), {kBool, {}}, "the gate");
  }
  return {{kBool, {}}};
}

Types InferReluConvPoolGradInput(const OpContext& context) {
  return FindOp("ConvPoolGradInput").infer(context);
}

const OpFamily kGpuOps({
    FusedOp("MatMul", {.name = "MatMulActivationGrad",
                       .summary = "(a, b, y) -> a b times the activation's slope at y",
                       .min_inputs = 3,
                       .attrs = {{"transpose_a", false},
                                 {"transpose_b", false},
                                 {"bfloat16", false},
                                 {"activation", std::string(), kRequired}},
                       .infer = InferMatMulActivationGrad,
                       .gpu = OpDef::Gpu::kFloat32}),
    FusedOp("ConvPoolGradInput",
            {.name = "ReluConvPoolGradInput",
             .summary = "(gradient, choice, kernel, x) -> ConvPoolGradInput where x > 0, else 0",
             .min_inputs = 4,
             .attrs = ConvPoolAttrDefs(),
             .infer = InferReluConvPoolGradInput,
             .window = OpDef::Window::kConvGradInput,
             .gpu = OpDef::Gpu::kFloat32}),
    FusedOp(
        "AllFinite",
        {.name = "CheckAllFinite",
         .summary = "(xs..., [gate]) -> the gate, or true; fails the step if an input holds NaN "
                    "or an infinity",
         .max_inputs = kAnyCount,
         .attrs = {{"message", std::string()}, {"gated", false}},
         .infer = InferCheckAllFinite,
         .gpu = OpDef::Gpu::kAnyDType}),
});

}  // namespace
}  // namespace gr
