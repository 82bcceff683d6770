#include "graphrun/runtime/compiler/fusion/fused_products.h"

#include "graphrun/ops/scalar_ops.h"
#include "graphrun/ops/type_rules.h"
#include "graphrun/ops/window.h"

namespace gr {
namespace {

std::vector<AttrDef> WithActivation(std::vector<AttrDef> attrs) {
  attrs.push_back({"activation", std::string("Identity")});
  return attrs;
}

// Checks the attribute, and input 2, if there is one, as a bias for the last axis of `result`.
void ExpectBiasAndActivation(const OpContext& context, const TensorType& result) {
  const std::string& activation = context.attrs().GetString("activation");
  if (activation != "Identity" && !IsActivation(activation)) {
    Fail("the activation must be Identity, Relu, Sigmoid or Tanh, but is '{}'", activation);
  }
  if (context.input_count() > 2) {
    ExpectType(context.input(2), {result.dtype, {result.shape.back()}}, "the bias");
  }
}

// What the convolution gives, before any pool.
TensorType ConvolvedType(const OpContext& context) {
  if (GroupsOf(context) != 1) Fail("a convolution by groups cannot be fused");
  const WindowGeometry conv = ConvGeometryOf(context);
  return {context.input(context.input_count() > 3 ? 2 : 1).dtype, OutputShape(conv)};
}

TensorType ConvPoolType(const OpContext& context) {
  const TensorType convolved = ConvolvedType(context);
  convolved.shape.elements();  // Throws if too large, although it is no output of the node.
  if (IsMostlyPadding(ConvGeometryOf(context))) {
    Fail("its padding dwarfs the image; use a Conv and a MaxPool");
  }
  return {convolved.dtype, OutputShape(FusedPoolGeometryOf(context))};
}

Types InferFusedMatMul(const OpContext& context) {
  Types types = FindOp("MatMul").infer(context);
  ExpectBiasAndActivation(context, types[0]);
  return types;
}

Types InferFusedConv(const OpContext& context) {
  const TensorType y = ConvolvedType(context);
  ExpectBiasAndActivation(context, y);
  return {y};
}

Types InferConvPool(const OpContext& context) {
  const TensorType y = ConvPoolType(context);
  ExpectBiasAndActivation(context, y);
  return {y, {kInt32, y.shape}};
}

Types InferConvPoolGradient(const OpContext& context) {
  const TensorType y = ConvPoolType(context);
  ExpectType(context.input(0), y, "the gradient");
  ExpectType(context.input(1), {kInt32, y.shape}, "the choice");
  const Ints& window = context.attrs().GetInts("pool_window");
  if (window[0] * window[1] > kMaxFusedPoolCells) {
    Fail("the window {} has more than {} cells; use a MaxPoolGrad", Listed(window),
         kMaxFusedPoolCells);
  }
  return {context.input(3)};
}

const OpFamily kFusedProducts({
    FusedOp("MatMul", {.name = "FusedMatMul",
                       .summary = "(a, b, bias) -> activation(a b + bias)",
                       .min_inputs = 3,
                       .attrs = WithActivation(
                           {{"transpose_a", false}, {"transpose_b", false}, {"bfloat16", false}}),
                       .infer = InferFusedMatMul,
                       .gpu = OpDef::Gpu::kFloat32}),
    FusedOp("Conv", {.name = "FusedConv",
                     .summary = "(x, kernel, bias) -> activation(Conv + bias)",
                     .min_inputs = 3,
                     .attrs = WithActivation(ConvAttrDefs()),
                     .infer = InferFusedConv,
                     .window = OpDef::Window::kConv,
                     .gpu = OpDef::Gpu::kFloat32}),
    FusedOp("Conv", {.name = "ConvPool",
                     .summary = "(x, kernel, [bias]) -> activation(MaxPool(Conv + bias)), choice",
                     .min_inputs = 2,
                     .max_inputs = 3,
                     .attrs = WithActivation(ConvPoolAttrDefs()),
                     .infer = InferConvPool,
                     .window = OpDef::Window::kConv,
                     .gpu = OpDef::Gpu::kFloat32}),
    FusedOp("Conv", {.name = "ConvPoolGradInput",
                     .summary = "(gradient, choice, kernel, like) -> ConvGradInput of MaxPoolGrad",
                     .min_inputs = 4,
                     .attrs = ConvPoolAttrDefs(),
                     .infer = InferConvPoolGradient,
                     .shape_only_from = 3,
                     .window = OpDef::Window::kConvGradInput,
                     .gpu = OpDef::Gpu::kFloat32}),
    FusedOp("Conv", {.name = "ConvPoolGradKernel",
                     .summary = "(gradient, choice, x, like) -> ConvGradKernel of MaxPoolGrad",
                     .min_inputs = 4,
                     .attrs = ConvPoolAttrDefs(),
                     .infer = InferConvPoolGradient,
                     .shape_only_from = 3,
                     .window = OpDef::Window::kConvGradKernel,
                     .gpu = OpDef::Gpu::kFloat32}),
});

}  // namespace

bool IsActivation(std::string_view op) { return op == "Relu" || op == "Sigmoid" || op == "Tanh"; }

ScalarOp ActivationOf(const OpContext& context) {
  if (context.attrs().Find("activation") == nullptr) return ScalarOp::kIdentity;
  return ScalarOpNamed(context.attrs().GetString("activation")).value_or(ScalarOp::kIdentity);
}

WindowGeometry FusedPoolGeometryOf(const OpContext& context) {
  return PoolWindows(context.attrs(), "pool_", ConvolvedType(context));
}

std::vector<AttrDef> ConvPoolAttrDefs() {
  std::vector<AttrDef> attrs = ConvAttrDefs();
  for (AttrDef& attr : PoolAttrDefs("pool_")) attrs.push_back(std::move(attr));
  return attrs;
}

bool IsMostlyPadding(const WindowGeometry& conv) {
  constexpr double kMostGrowth = 64;
  constexpr double kHarmlessElements = 1 << 22;
  double cells = 1;
  double padded_cells = 1;
  for (const WindowAxis& axis : {conv.height, conv.width}) {
    if (axis.in < 0) return false;
    cells *= static_cast<double>(axis.in);
    padded_cells *= static_cast<double>(axis.pad_before + axis.in + axis.pad_after);
  }
  return padded_cells > kMostGrowth * cells &&
         padded_cells * static_cast<double>(conv.in_channels) > kHarmlessElements;
}

FusionPass WinogradPass() {
  return {"winograd", [](GraphDef& graph, const fusion::HasKernel& /*has_kernel*/) {
            for (Node& node : graph.nodes) {
              if (node.attrs.Find("winograd") != nullptr) node.attrs.Set("winograd", true);
            }
          }};
}

OpDef FusedOp(const std::string& base, OpDef op) {
  // Looked up late, as families register in any order.
  op.flops = [base](const OpContext& context) { return FindOp(base).flops(context); };
  op.belongs_in = OpDef::BelongsIn::kPlans;
  return op;
}

}  // namespace gr
