// The functions that are built from several ops, against their formulas.
#include <gmock/gmock.h>

#include <cmath>

#include "graphrun/ops/ops.h"
#include "tests/ops/each_op.h"

namespace gr::testing {
namespace {

using ::testing::DoubleNear;
using ::testing::ElementsAre;
using ::testing::Pointwise;

std::vector<double> Of(const Value& value) { return Interpret({value}, {})[0].ToDoubles(); }

TEST(ComposedOps, ActivationsFollowTheirFormulas) {
  const std::vector<double> points = {-30, -1.5, 0, 0.25, 30};
  Graph g;
  const Value x = g.Constant(Tensor::Of({5}, points));
  const auto expect = [&](const Value& y, double (*formula)(double)) {
    std::vector<double> expected = points;
    for (double& value : expected) value = formula(value);
    EXPECT_THAT(Of(y), Pointwise(DoubleNear(1e-13), expected));
  };
  expect(LeakyRelu(x, 0.2), [](double v) { return v > 0 ? v : 0.2 * v; });
  expect(Gelu(x), [](double v) { return v * std::erfc(-v / std::sqrt(2)) / 2; });
  expect(GeluTanh(x), [](double v) {
    return v * (1 + std::tanh(std::sqrt(2 / M_PI) * (v + 0.044715 * v * v * v))) / 2;
  });
  expect(Silu(x), [](double v) { return v / (1 + std::exp(-v)); });
  expect(Softplus(x), [](double v) { return std::log(1 + std::exp(v)); });
  expect(Clip(x, -1, 2), [](double v) { return std::min(std::max(v, -1.0), 2.0); });
  expect(Square(x), [](double v) { return v * v; });
}

TEST(ComposedOps, Comparisons) {
  Graph g;
  const Value x = g.Constant(Tensor::Of<float>({4}, {1, 2, 3, NAN}));
  EXPECT_THAT(Of(x > 2), ElementsAre(0, 0, 1, 0));
  EXPECT_THAT(Of(x >= 2), ElementsAre(0, 1, 1, 0));
  EXPECT_THAT(Of(NotEqual(x, 2)), ElementsAre(1, 0, 1, 1));
  EXPECT_THAT(Of(IsNan(x)), ElementsAre(0, 0, 0, 1));
  EXPECT_THAT(Of(IsInf(-x / (x - 2))), ElementsAre(0, 1, 0, 0));
}

TEST(ComposedOps, BatchMatMulTakesVectorsAsNumPyDoes) {
  Graph g;
  const Value v = g.Constant(Tensor::Of<double>({2}, {1, 10}));
  const Value stack = g.Constant(Tensor::Of<double>({1, 2, 2}, {1, 2, 3, 4}));
  EXPECT_EQ(BatchMatMul(v, v).shape(), Shape{});
  EXPECT_THAT(Of(BatchMatMul(v, v)), ElementsAre(101));
  for (const Value& y : {BatchMatMul(v, stack), BatchMatMul(stack, v, {.transpose_a = true})}) {
    EXPECT_EQ(y.shape(), (Shape{1, 2}));
    EXPECT_THAT(Of(y), ElementsAre(31, 42));
  }
  EXPECT_THAT(Of(BatchMatMul(stack, v)), ElementsAre(21, 43));
}

TEST(ComposedOps, ShapesAndMeans) {
  Graph g;
  const Value x = g.Constant(Tensor::Of<double>({2, 2}, {1, 2, 3, 6}));
  EXPECT_THAT(Of(ReduceMean(x)), ElementsAre(3));
  EXPECT_THAT(Of(ReduceMean(x, {0})), ElementsAre(2, 4));
  EXPECT_THAT(Of(Transpose(x)), ElementsAre(1, 3, 2, 6));
  EXPECT_THAT(Of(Stack({x, -x}, 1)), ElementsAre(1, 2, -1, -2, 3, 6, -3, -6));
  EXPECT_THAT(Of(Split(x, -1, 2)[1]), ElementsAre(2, 6));
  EXPECT_THAT(Of(OnesLike(x)), ElementsAre(1, 1, 1, 1));
  EXPECT_THAT(Of(Softmax(Log(x), 0)), Pointwise(DoubleNear(1e-15), {0.25, 0.25, 0.75, 0.75}));
  const Value indices = g.Constant(Tensor::Of<int32_t>({3}, {1, 2, -1}));
  EXPECT_THAT(Of(OneHot(indices, 2)), ElementsAre(0, 1, 0, 0, 0, 0));
}

}  // namespace
}  // namespace gr::testing
