#include "graphrun/ops/matmul.h"

#include "graphrun/graph/autodiff.h"
#include "graphrun/ops/geometry.h"
#include "graphrun/ops/shape.h"
#include "graphrun/ops/type_rules.h"

namespace gr {
namespace {

Types InferMatMul(const OpContext& context) {
  const TensorType& a = context.input(0);
  const TensorType& b = context.input(1);
  const bool transpose_a = context.attrs().GetBool("transpose_a");
  const bool transpose_b = context.attrs().GetBool("transpose_b");
  ExpectFloat(a, "the left input");
  ExpectSameDType(a, b);
  if (transpose_a || a.shape.rank() < 2) ExpectRank(a, 2, "the left input");
  ExpectRank(b, 2, "the right input");

  Shape shape = transpose_a ? Shape{a.shape[1], a.shape[0]} : a.shape;
  const int64_t b_rows = b.shape[transpose_b ? 1 : 0];
  if (!Compatible(shape.back(), b_rows)) {
    Fail("cannot multiply {}{} by {}{}: {} columns do not match {} rows", ToString(a.shape),
         transpose_a ? " transposed" : "", ToString(b.shape), transpose_b ? " transposed" : "",
         shape.back(), b_rows);
  }
  shape.back() = b.shape[transpose_b ? 0 : 1];
  return {{a.dtype, shape}};
}

Value AsMatrix(const Value& x) {
  if (x.rank() == 2) return x;
  if (x.shape().back() < 0) {
    Fail("to be differentiated, a product of {} needs a known last size", ToString(x.shape()));
  }
  return Reshape(x, {kAnyDim, x.shape().back()});
}

std::vector<Value> MatMulGradient(const GradientContext& context) {
  const Value& a = context.input(0);
  const Value& b = context.input(1);
  const Value& g = context.gradient();
  const bool transpose_a = context.attrs.GetBool("transpose_a");
  const bool transpose_b = context.attrs.GetBool("transpose_b");
  std::vector<Value> gradients(2);
  if (context.wanted[0]) {
    gradients[0] =
        transpose_a ? MatMul(b, g, {transpose_b, true}) : MatMul(g, b, {false, !transpose_b});
  }
  if (context.wanted[1]) {
    const Value a_rows = AsMatrix(a);
    const Value g_rows = AsMatrix(g);
    gradients[1] = transpose_b ? MatMul(g_rows, a_rows, {true, transpose_a})
                               : MatMul(a_rows, g_rows, {!transpose_a, false});
  }
  return gradients;
}

double MatMulFlops(const OpContext& context) {
  const MatMulGeometry g = MatMulGeometryOf(context);
  return 2.0 * static_cast<double>(g.m * g.n) * static_cast<double>(g.k);
}

ShardingRule MatMulRule(const OpContext& context) {
  const int rank = context.output().shape.rank();
  const int depth = rank;
  const Labels result = rules::Count(rank);
  Labels a = result;
  a.back() = depth;
  Labels b = {depth, result.back()};
  if (context.attrs().GetBool("transpose_a")) std::swap(a[0], a[1]);
  if (context.attrs().GetBool("transpose_b")) std::swap(b[0], b[1]);
  return rules::Contraction({a, b}, result);
}

const OpFamily kMatMulOps({
    {.name = "MatMul",
     .summary = "(a, b) -> the matrix product",
     .min_inputs = 2,
     .attrs = {{"transpose_a", false}, {"transpose_b", false}, {"bfloat16", false}},
     .infer = InferMatMul,
     .gradient = MatMulGradient,
     .flops = MatMulFlops,
     .sharding_rule = MatMulRule,
     .gpu = OpDef::Gpu::kAnyDType},
});

}  // namespace

Value MatMul(const Value& a, const Value& b, const MatMulOptions& options) {
  Attrs attrs = {{"transpose_a", options.transpose_a}, {"transpose_b", options.transpose_b}};
  return a.graph().Add("MatMul", {a, b}, std::move(attrs));
}

MatMulGeometry MatMulGeometryOf(const OpContext& context) {
  const Shape& result = context.output().shape;
  const bool transpose_b = context.attrs().GetBool("transpose_b");
  return {.m = result.elements(0, result.rank() - 1),
          .k = context.input(1).shape[transpose_b ? 1 : 0],
          .n = result.back(),
          .transpose_a = context.attrs().GetBool("transpose_a"),
          .transpose_b = transpose_b};
}

}  // namespace gr
