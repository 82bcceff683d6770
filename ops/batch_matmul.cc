// The BatchMatMul of matmul.h.
#include <algorithm>

#include "graphrun/base/limits.h"
#include "graphrun/graph/autodiff.h"
#include "graphrun/ops/geometry.h"
#include "graphrun/ops/matmul.h"
#include "graphrun/ops/reduce.h"
#include "graphrun/ops/shape.h"
#include "graphrun/ops/type_rules.h"

namespace gr {
namespace {

// An operand as a stack of matrices, after its transpose.
struct MatrixStack {
  MatrixStack(const OpContext& context, int input)
      : transposed(context.attrs().GetBool(input == 0 ? "transpose_a" : "transpose_b")),
        leading(context.input(input).shape) {
    const int rank = leading.rank();
    if (rank < 2) Fail("an input must have at least 2 axes, but is {}", ToString(leading));
    rows = leading[rank - (transposed ? 1 : 2)];
    columns = leading[rank - (transposed ? 2 : 1)];
    leading.resize(rank - 2);
  }

  bool transposed;
  Shape leading;
  int64_t rows, columns;
};

Types InferBatchMatMul(const OpContext& context) {
  ExpectFloat(context.input(0), "the left input");
  ExpectSameDType(context.input(0), context.input(1));
  const MatrixStack a(context, 0);
  const MatrixStack b(context, 1);
  if (!Compatible(a.columns, b.rows)) {
    Fail("cannot multiply {}{} by {}{}: {} columns do not match {} rows",
         ToString(context.input(0).shape), a.transposed ? " transposed" : "",
         ToString(context.input(1).shape), b.transposed ? " transposed" : "", a.columns, b.rows);
  }
  Shape shape = Broadcast(a.leading, b.leading);
  shape.insert(shape.end(), {a.rows, b.columns});
  return {{context.input(0).dtype, shape}};
}

Value AddProduct(const Value& a, const Value& b, bool transpose_a, bool transpose_b) {
  return a.graph().Add("BatchMatMul", {a, b},
                       {{"transpose_a", transpose_a}, {"transpose_b", transpose_b}});
}

std::vector<Value> BatchMatMulGradient(const GradientContext& context) {
  const Value& a = context.input(0);
  const Value& b = context.input(1);
  const Value& g = context.gradient();
  const bool flip_a = context.attrs.GetBool("transpose_a");
  const bool flip_b = context.attrs.GetBool("transpose_b");
  std::vector<Value> gradients(2);
  if (context.wanted[0]) {
    gradients[0] =
        SumLike(flip_a ? AddProduct(b, g, flip_b, true) : AddProduct(g, b, false, !flip_b), a);
  }
  if (context.wanted[1]) {
    gradients[1] =
        SumLike(flip_b ? AddProduct(g, a, true, flip_a) : AddProduct(a, g, !flip_a, false), b);
  }
  return gradients;
}

// The stacks broadcast.
ShardingRule BatchMatMulRule(const OpContext& context) {
  constexpr int kColumn = 0;
  constexpr int kRow = 1;
  constexpr int kDepth = kMaxRank;
  ShardingRule stacks = rules::Elementwise(context);
  const auto label = [](Labels& labels, int first, int second, bool transposed) {
    labels.end()[-2] = transposed ? second : first;
    labels.end()[-1] = transposed ? first : second;
  };
  label(stacks.inputs[0], kRow, kDepth, context.attrs().GetBool("transpose_a"));
  label(stacks.inputs[1], kDepth, kColumn, context.attrs().GetBool("transpose_b"));
  label(stacks.outputs[0], kRow, kColumn, false);
  ShardingRule rule = rules::Contraction(stacks.inputs, stacks.outputs[0]);
  rule.broadcasts = true;
  return rule;
}

const OpFamily kBatchMatMulOps({
    {.name = "BatchMatMul",
     .summary = "(a, b) -> the products of two stacks of matrices",
     .min_inputs = 2,
     .attrs = {{"transpose_a", false}, {"transpose_b", false}, {"bfloat16", false}},
     .infer = InferBatchMatMul,
     .gradient = BatchMatMulGradient,
     .flops =
         [](const OpContext& context) {
           return 2 * static_cast<double>(context.output().shape.elements()) *
                  static_cast<double>(MatrixStack(context, 0).columns);
         },
     .sharding_rule = BatchMatMulRule,
     .gpu = OpDef::Gpu::kAnyDType},
});

}  // namespace

Value BatchMatMul(const Value& a, const Value& b, const MatMulOptions& options) {
  if (a.rank() == 1) {
    const Value y = BatchMatMul(ExpandDims(a, {0}), b, {false, options.transpose_b});
    return Squeeze(y, {b.rank() == 1 ? -1 : -2});
  }
  if (b.rank() == 1) {
    return Squeeze(BatchMatMul(a, ExpandDims(b, {1}), {options.transpose_a, false}), {-1});
  }
  // MatMul's gradient makes rows of the leading axes, for which it must know the last sizes.
  const bool as_rows =
      a.rank() > 2 && !options.transpose_a && a.shape().back() > 0 && b.shape().elements() > 0;
  if (b.rank() == 2 && (a.rank() == 2 || as_rows)) return MatMul(a, b, options);
  return AddProduct(a, b, options.transpose_a, options.transpose_b);
}

BatchMatMulGeometry BatchMatMulGeometryOf(const OpContext& context) {
  const MatrixStack a(context, 0);
  const MatrixStack b(context, 1);
  const Shape leading = Broadcast(a.leading, b.leading);
  BatchMatMulGeometry geometry = {
      .each = {a.rows, a.columns, b.columns, a.transposed, b.transposed},
      .count = leading.elements(),
      .rank = leading.rank()};
  std::ranges::copy(leading, geometry.sizes);
  const auto lay_out = [&](const MatrixStack& operand, int64_t* strides) {
    int64_t stride = operand.rows * operand.columns;
    for (int back = 1; back <= operand.leading.rank(); ++back) {
      const int64_t size = operand.leading[operand.leading.rank() - back];
      if (size != 1) strides[geometry.rank - back] = stride;
      stride *= size;
    }
  };
  lay_out(a, geometry.a_strides);
  lay_out(b, geometry.b_strides);
  return geometry;
}

}  // namespace gr
