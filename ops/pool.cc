#include "graphrun/ops/pool.h"

#include "graphrun/graph/autodiff.h"
#include "graphrun/ops/type_rules.h"
#include "graphrun/ops/window.h"

namespace gr {
namespace {

// In all these ops the image is the last input.
const TensorType& ImageOf(const OpContext& context) {
  return context.input(context.input_count() - 1);
}

TensorType PooledType(const OpContext& context) {
  return {ImageOf(context).dtype, OutputShape(PoolGeometryOf(context))};
}

Types InferPoolGradient(const OpContext& context) {
  const TensorType y = PooledType(context);
  ExpectType(context.input(0), y, "the gradient");
  if (context.input_count() == 3) ExpectType(context.input(1), {kInt32, y.shape}, "the choice");
  return {ImageOf(context)};
}

OpDef PoolOp(OpDef op) {
  op.attrs = PoolAttrDefs("");
  op.flops = [](const OpContext& context) { return WindowVisits(PoolGeometryOf(context)); };
  op.sharding_rule = [](const OpContext& context) {
    const int last = context.input_count() - 1;
    const std::vector<int> images = rules::Count(last + 1);
    const bool lends_shape = last == context.node().op->shape_only_from;
    return !lends_shape ? rules::Window(context, images) : rules::Window(context, images, last);
  };
  op.window = OpDef::Window::kPool;
  if (op.name != "MaxPoolGradGrad") op.gpu = OpDef::Gpu::kAnyDType;
  return op;
}

const OpFamily kPoolOps({
    PoolOp({.name = "MaxPool",
            .summary = "(x) -> each window's maximum, and its place in the window",
            .infer = [](const OpContext& context) -> Types {
              const TensorType y = PooledType(context);
              return {y, {kInt32, y.shape}};
            },
            .gradient = [](const GradientContext& context) -> std::vector<Value> {
              const Value& x = context.input(0);
              return {x.graph().Add("MaxPoolGrad", {context.gradient(), context.outputs[1], x},
                                    context.attrs)};
            },
            .stays_with_producer = true}),
    PoolOp({.name = "MaxPoolGrad",
            .summary = "(gradient, choice, like) -> MaxPool's gradient",
            .min_inputs = 3,
            .infer = InferPoolGradient,
            .gradient = [](const GradientContext& c) -> std::vector<Value> {
              return {
                  c.gradient().graph().Add("MaxPoolGradGrad", {c.input(1), c.gradient()}, c.attrs)};
            },
            .shape_only_from = 2}),
    PoolOp({.name = "MaxPoolGradGrad",
            .summary = "(choice, x) -> the cell of each window that MaxPool chose",
            .min_inputs = 2,
            .infer = [](const OpContext& context) -> Types {
              const TensorType y = PooledType(context);
              ExpectType(context.input(0), {kInt32, y.shape}, "the choice");
              return {y};
            },
            .gradient = [](const GradientContext& c) -> std::vector<Value> {
              return {{},
                      c.gradient().graph().Add("MaxPoolGrad",
                                               {c.gradient(), c.input(0), c.input(1)}, c.attrs)};
            }}),
    PoolOp({.name = "AveragePool",
            .summary = "(x) -> each window's mean",
            .infer = [](const OpContext& context) { return Types{PooledType(context)}; },
            .gradient = [](const GradientContext& context) -> std::vector<Value> {
              const Value& x = context.input(0);
              return {x.graph().Add("AveragePoolGrad", {context.gradient(), x}, context.attrs)};
            }}),
    PoolOp({.name = "AveragePoolGrad",
            .summary = "(gradient, like) -> AveragePool's gradient",
            .min_inputs = 2,
            .infer = InferPoolGradient,
            .gradient = [](const GradientContext& c) -> std::vector<Value> {
              return {c.gradient().graph().Add("AveragePool", {c.gradient()}, c.attrs)};
            },
            .shape_only_from = 1}),
});

}  // namespace

WindowGeometry PoolGeometryOf(const OpContext& context) {
  return PoolWindows(context.attrs(), "", ImageOf(context));
}

}  // namespace gr
