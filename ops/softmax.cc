#include "graphrun/ops/softmax.h"

#include <numeric>

#include "graphrun/graph/autodiff.h"
#include "graphrun/ops/elementwise.h"
#include "graphrun/ops/reduce.h"
#include "graphrun/ops/shape.h"
#include "graphrun/ops/type_rules.h"

namespace gr {
namespace {

Types InferSoftmax(const OpContext& context) {
  const TensorType& logits = context.input(0);
  ExpectFloat(logits, "the logits");
  if (logits.shape.empty()) Fail("the logits need an axis of classes, but are a scalar");
  return {logits};
}

Types InferCrossEntropy(const OpContext& context) {
  const TensorType logits = InferSoftmax(context)[0];
  const TensorType& labels = context.input(1);
  if (IsFloat(labels.dtype) || labels.dtype == kBool) {
    Fail("the labels must be integers, but are {}", ToString(labels));
  }
  Shape rows = logits.shape;
  rows.pop_back();
  if (!Compatible(rows, labels.shape)) {
    Fail("the logits {} need labels of shape {}, but those are {}", ToString(logits.shape),
         ToString(rows), ToString(labels.shape));
  }
  return {{logits.dtype, rows}, logits};
}

Value RowSums(const Value& x) { return ReduceSum(x, {-1}, true); }

Value SoftmaxBackward(const Value& y, const Value& g) { return y * (g - RowSums(g * y)); }

std::vector<Value> CrossEntropyGradient(const GradientContext& context) {
  Value total;
  if (context.gradient()) total = ExpandDims(context.gradient(), {-1}) * context.outputs[1];
  if (context.gradients[1]) {
    const Value second = SoftmaxBackward(Softmax(context.input(0)), context.gradients[1]);
    total = total ? total + second : second;
  }
  return {total};
}

double SoftmaxFlops(const OpContext& context) {
  return 8 * static_cast<double>(context.input(0).shape.elements());
}

ShardingRule AlongClasses(const OpContext& context) { return rules::Along(context, -1); }

ShardingRule CrossEntropyRule(const OpContext& context) {
  const Labels logits = rules::Count(context.input(0).shape.rank());
  const Labels rows(logits.begin(), logits.end() - 1);
  return {{logits, rows}, {rows, logits}};
}

const OpFamily kSoftmaxOps({
    {.name = "Softmax",
     .summary = "(x) -> exp(x), scaled to sum to 1 over the last axis",
     .infer = InferSoftmax,
     .gradient = [](const GradientContext& context) -> std::vector<Value> {
       return {SoftmaxBackward(context.output(), context.gradient())};
     },
     .flops = SoftmaxFlops,
     .sharding_rule = AlongClasses,
     .gpu = OpDef::Gpu::kAnyDType},
    {.name = "LogSoftmax",
     .summary = "(x) -> the logarithm of Softmax, without its underflow",
     .infer = InferSoftmax,
     .gradient = [](const GradientContext& context) -> std::vector<Value> {
       const Value sums = RowSums(context.gradient());
       return {context.gradient() - Exp(context.output()) * sums};
     },
     .flops = SoftmaxFlops,
     .sharding_rule = AlongClasses,
     .gpu = OpDef::Gpu::kAnyDType},
    {.name = "SoftmaxCrossEntropy",
     .summary = "(logits, labels) -> each row's loss, and its derivative",
     .min_inputs = 2,
     .infer = InferCrossEntropy,
     .gradient = CrossEntropyGradient,
     .flops = SoftmaxFlops,
     .sharding_rule = CrossEntropyRule,
     .gpu = OpDef::Gpu::kAnyDType},
});

Value AlongAxis(std::string_view op, const Value& x, int64_t axis) {
  if (axis == -1 || x.shape().Axis(axis) == x.rank() - 1) return x.graph().Add(op, {x});
  Ints swapped(x.rank());
  std::iota(swapped.begin(), swapped.end(), 0);
  std::swap(swapped[x.shape().Axis(axis)], swapped.back());
  return Transpose(x.graph().Add(op, {Transpose(x, swapped)}), swapped);
}

}  // namespace

Value Softmax(const Value& x, int64_t axis) { return AlongAxis("Softmax", x, axis); }
Value LogSoftmax(const Value& x, int64_t axis) { return AlongAxis("LogSoftmax", x, axis); }

Value SoftmaxCrossEntropy(const Value& logits, const Value& labels) {
  return logits.graph().Add("SoftmaxCrossEntropy", {logits, labels});
}

}  // namespace gr
