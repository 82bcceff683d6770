#include "graphrun/ops/conv.h"

#include "graphrun/graph/autodiff.h"
#include "graphrun/ops/type_rules.h"
#include "graphrun/ops/window.h"

namespace gr {
namespace {

Types InferConv(const OpContext& context) {
  const WindowGeometry geometry = ConvGeometryOf(context);
  return {{context.input(1).dtype, OutputShape(geometry)}};
}

Types InferConvGradient(const OpContext& context) {
  ExpectType(context.input(0), InferConv(context)[0], "the gradient");
  return {context.input(2)};
}

std::vector<Value> ConvGradient(const GradientContext& context) {
  const Value& x = context.input(0);
  const Value& kernel = context.input(1);
  const Value& g = context.gradient();
  std::vector<Value> gradients(2);
  if (context.wanted[0]) gradients[0] = AddConv("ConvGradInput", {g, kernel, x}, context.attrs);
  if (context.wanted[1]) gradients[1] = AddConv("ConvGradKernel", {g, x, kernel}, context.attrs);
  return gradients;
}

// ConvGradInput is also the transposed convolution.
std::vector<Value> TransposedConvGradient(const GradientContext& context) {
  const Value& x = context.input(0);
  const Value& kernel = context.input(1);
  const Value& g = context.gradient();
  std::vector<Value> gradients(2);
  if (context.wanted[0]) gradients[0] = AddConv("Conv", {g, kernel}, context.attrs);
  if (context.wanted[1]) gradients[1] = AddConv("ConvGradKernel", {x, g, kernel}, context.attrs);
  return gradients;
}

std::vector<Value> KernelGradientGradient(const GradientContext& context) {
  const Value& x = context.input(1);
  const Value& g = context.gradient();
  std::vector<Value> gradients(2);
  if (context.wanted[0]) gradients[0] = AddConv("Conv", {x, g}, context.attrs);
  if (context.wanted[1])
    gradients[1] = AddConv("ConvGradInput", {context.input(0), g, x}, context.attrs);
  return gradients;
}

double ConvFlops(const OpContext& context) {
  const WindowGeometry geometry = ConvGeometryOf(context);
  const int64_t group = geometry.in_channels / GroupsOf(context);
  return 2 * WindowVisits(geometry) * static_cast<double>(group);
}

OpDef ConvOp(OpDef op) {
  op.attrs = ConvAttrDefs();
  op.flops = ConvFlops;
  op.gpu = OpDef::Gpu::kFloat32;
  op.former_name = "Grouped" + op.name;
  return op;
}

const OpFamily kConvOps({
    ConvOp({.name = "Conv",
            .summary = "(x, kernel) -> the convolution of images",
            .min_inputs = 2,
            .infer = InferConv,
            .gradient = ConvGradient,
            .sharding_rule =
                [](const OpContext& c) {
                  return rules::Window(c, {0}).LinearIn({{0}, {1}});
                },
            .window = OpDef::Window::kConv}),
    ConvOp({.name = "ConvGradInput",
            .summary = "(gradient, kernel, like) -> Conv's gradient for x",
            .min_inputs = 3,
            .infer = InferConvGradient,
            .gradient = TransposedConvGradient,
            .shape_only_from = 2,
            .sharding_rule =
                [](const OpContext& c) {
                  return rules::Window(c, {0, 2}, 2).LinearIn({{0}, {1}});
                },
            .window = OpDef::Window::kConvGradInput}),
    ConvOp({.name = "ConvGradKernel",
            .summary = "(gradient, x, like) -> Conv's gradient for the kernel",
            .min_inputs = 3,
            .infer = InferConvGradient,
            .gradient = KernelGradientGradient,
            .shape_only_from = 2,
            .sharding_rule =
                [](const OpContext& c) {
                  return rules::Window(c, {0, 1}, 2, true).LinearIn({{0}, {1}});
                },
            .window = OpDef::Window::kConvGradKernel}),
});

}  // namespace

Value AddConv(const std::string& op, const std::vector<Value>& inputs, Attrs attrs) {
  // A checkpoint resumes only with the node names that it was made with.
  const std::string name = attrs.GetInt("groups") == 1 ? op : "Grouped" + op;
  return inputs[0].graph().Add(op, inputs, std::move(attrs), name);
}

int64_t GroupsOf(const OpContext& context) { return context.attrs().GetInt("groups"); }

WindowGeometry ConvGeometryOf(const OpContext& context) {
  const OpDef::Window window = context.node().op->window;
  const int last = context.input_count() - 1;
  const auto windows = [&](int x, int kernel) {
    return ConvWindows(context.attrs(), context.input(x), context.input(kernel));
  };
  if (window == OpDef::Window::kConvGradInput) return windows(last, last - 1);
  if (window == OpDef::Window::kConvGradKernel) return windows(last - 1, last);
  return windows(0, 1);
}

}  // namespace gr
