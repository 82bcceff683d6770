// Matrix products, and determinants.
#include <algorithm>

#include "graphrun/onnx/import/operator.h"
#include "graphrun/ops/ops.h"

namespace gr::onnx_import {
namespace {

// Whether the elements lie with the last axis outside the one before it.
bool LiesSwapped(const Array& x) {
  const Ints order = x.StoredOrder();
  return std::ranges::find(order, x.rank() - 1) < std::ranges::find(order, x.rank() - 2);
}

// All leading axes of `a` count as rows, in whatever order they lie.
Array TimesMatrix(const Array& a, const Array& b) {
  const Frame frame({a}, {a.rank() - 1}, Frame::Place::kLast);
  const bool swapped = LiesSwapped(b);
  const Value matrix = swapped ? b.InOrder({1, 0}) : b.Plain();
  const Value rows = frame.value();
  if (rows.rank() > 1) {
    return frame.Result(BatchMatMul(rows, matrix, {.transpose_b = swapped}), {b.size(1)});
  }
  const Value row = MatMul(ExpandDims(rows, {0}), matrix, {.transpose_b = swapped});
  return frame.Result(Squeeze(row, {0}), {b.size(1)});
}

Array Stacked(const Array& a, const Array& b) {
  const int rank = std::max(a.rank(), b.rank());
  const Frame frame({a, b}, {rank - 2, rank - 1}, Frame::Place::kLast);
  const MatMulOptions options{LiesSwapped(a), LiesSwapped(b)};
  const Value left = options.transpose_a ? frame.Swapped(0) : frame.value(0);
  const Value right = options.transpose_b ? frame.Swapped(1) : frame.value(1);
  return frame.Result(BatchMatMul(left, right, options), {a.size(-2), b.size(-1)});
}

Array OfMatrices(const Array& a, const Array& b) {
  const Size& depth = a.size(-1);
  if (depth.known() && b.size(-2).known() && depth != b.size(-2)) {
    Fail("cannot multiply {} by {}", ToString(a.sizes()), ToString(b.sizes()));
  }
  if (!IsFloat(a.dtype())) {
    const Array right = Unsqueezed(b, b.rank() - 2);
    const Array terms = Unsqueezed(a, a.rank()) * right;
    Sizes sizes = terms.sizes();
    sizes.erase(sizes.end() - 2);
    return SumOver(terms, {terms.rank() - 2}).Reshaped(sizes);
  }
  const bool as_rows = b.rank() == 2 && (a.rank() > 2 || !LiesSwapped(a));
  return as_rows ? TimesMatrix(a, b) : Stacked(a, b);
}

Binding ConvertMatMul(Call& call) {
  const Array& right = call.input(1);
  return MatrixProduct(call.input(0), right);
}

Array WithLastAxesSwapped(const Array& x) {
  Ints order = Span(0, x.rank());
  if (x.rank() > 1) std::swap(order.end()[-1], order.end()[-2]);
  return x.Transposed(order);
}

Array Scaled(const Array& x, double factor) {
  return factor == 1 ? x : x.With(x.stored() * factor);
}

Binding ConvertGemm(Call& call) {
  const Array& a = call.input(0);
  const Array& b = call.input(1);
  if (b.rank() != 2 || (a.rank() != 2 && call.opset() < 29)) {
    Fail("expected matrices, but got {} and {}", ToString(a.sizes()), ToString(b.sizes()));
  }
  const Array y = Scaled(MatrixProduct(call.Flag("transA") ? WithLastAxesSwapped(a) : a,
                                       call.Flag("transB") ? WithLastAxesSwapped(b) : b),
                         call.Float("alpha", 1));
  if (!call.has_input(2) || call.Float("beta", 1) == 0) return y;
  ExpectBroadcasts(call.input(2), y.sizes(), "C");
  return y + Scaled(call.input(2), call.Float("beta", 1));
}

// Each step of the elimination takes the largest element left. So a matrix that lacks just one rank
// has no pivot of 0 until the end, and keeps its gradient.
Binding ConvertDet(Call& call) {
  constexpr int64_t kLargestSide = 256;
  const Array& x = call.input();
  const int64_t side = x.size(-1).number();
  if (x.size(-2) != side || side < 1 || side > kLargestSide) {
    Fail("expected square matrices of up to {} rows, but got {}", kLargestSide,
         ToString(x.sizes()));
  }
  const Sizes outer(x.sizes().begin(), x.sizes().end() - 2);
  const Size count = ProductOf(outer);
  Value flat = x.Reshaped({count, side * side}).Plain();
  Value product;
  const auto multiply = [&](const Value& factor) { product = product ? product * factor : factor; };
  for (int64_t n = side; n > 2; --n) {
    const Value place = ExpandDims(ArgMax(Abs(flat)), {1});
    const Value row = place / n;
    const Value column = place - row * n;
    const Value others = Iota(call.graph(), (n - 1) * (n - 1));
    const auto skipping = [](const Value& index, const Value& skipped) {
      return index + Cast(index >= skipped, kInt64);
    };
    const Value rows = skipping(others / (n - 1), row) * n;
    const Value columns = skipping(Mod(others, n - 1), column);
    const Value pivot = GatherElements(flat, place, 1);
    multiply(pivot * Cast(1 - Mod(row + column, 2) * 2, x.dtype()));
    const Value safe_pivot = Where(Equal(pivot, 0), 1, pivot);
    const Value ratios = GatherElements(flat, rows + column, 1) / safe_pivot;
    const Value taken = ratios * GatherElements(flat, row * n + columns, 1);
    flat = GatherElements(flat, rows + columns, 1) - taken;
  }
  const auto pair = [&](int64_t i, int64_t j) {
    const Value first = Slice(flat, 1, i, i + 1);
    return first * Slice(flat, 1, j, j + 1);
  };
  const Value along = side == 1 ? flat : pair(0, 3);
  multiply(side == 1 ? along : along - pair(1, 2));
  return Array(product, {count, 1}).Reshaped(outer);
}

}  // namespace

Array MatrixProduct(const Array& a, const Array& b) {
  if (a.rank() == 0 || b.rank() == 0) Fail("a scalar is not a matrix");
  const Array right = b.rank() == 1 ? Unsqueezed(b, 1) : b;
  const Array product = OfMatrices(a.WithRank(2), right);
  Sizes sizes = product.sizes();
  if (a.rank() == 1) sizes.erase(sizes.end() - 2);
  if (b.rank() == 1) sizes.pop_back();
  return product.Reshaped(sizes);
}

std::vector<Operator> ProductOperators() {
  return {
      {"Det", ConvertDet},
      {"Gemm", ConvertGemm, 2, 3, 1, "alpha beta transA transB"},
      {"MatMul", ConvertMatMul, 2},
  };
}

}  // namespace gr::onnx_import
