// Products in bfloat16, against float64 products of operands that the test has rounded.
#include <gmock/gmock.h>

#include <cmath>

#include "graphrun/nn/nn.h"
#include "graphrun/ops/ops.h"
#include "tests/runtime/compiler/compare.h"

namespace gr::testing {
namespace {

using Binary = std::function<Value(const Value&, const Value&)>;

// To 8 significant bits, halves to even.
double AsBfloat16(double x) {
  int exponent = 0;
  const double fraction = std::frexp(x, &exponent);
  return std::ldexp(std::nearbyint(fraction * 256), exponent - 8);
}

void ExpectRoundsOperands(const Shape& left, const Shape& right, const Binary& product) {
  Graph g;
  const auto operands = [&](const std::string& name, const Shape& shape) {
    Tensor exact(kFloat32, shape);
    Tensor rounded(kFloat64, shape);
    for (int64_t i = 0; i < exact.elements(); ++i) {
      // Some lie halfway between two bfloat16.
      exact.Set(i, i % 5 == 0 ? static_cast<double>(257 + i % 14) / 512
                              : std::sin(0.7 * static_cast<double>(i * i % 997)));
      rounded.Set(i, AsBfloat16(exact.At(i)));
    }
    return std::pair(g.Variable(name, shape, Initializer::Values(exact)), g.Constant(rounded));
  };
  const auto [a, rounded_a] = operands("a", left);
  const auto [b, rounded_b] = operands("b", right);
  g.Output("error", Cast(product(a, b), kFloat64) - product(rounded_a, rounded_b));
  EXPECT_THAT(RunFused(WithBfloat16Products(g)).values.at("error").ToDoubles(),
              ::testing::Each(::testing::DoubleNear(0, 2e-4)))
      << ToString(left) << " by " << ToString(right);
}

TEST(Bfloat16, ProductsRoundTheirOperandsAndSumInFloat32) {
  for (const Ints& sizes : {Ints{1, 1, 1}, {5, 7, 3}, {67, 531, 70}, {100, 64, 129}}) {
    for (const bool flip_a : {false, true}) {
      for (const bool flip_b : {false, true}) {
        ExpectRoundsOperands({sizes[flip_a ? 1 : 0], sizes[flip_a ? 0 : 1]},
                             {sizes[flip_b ? 2 : 1], sizes[flip_b ? 1 : 2]},
                             [=](const Value& a, const Value& b) {
                               return MatMul(a, b, {flip_a, flip_b});
                             });
      }
    }
  }
  ExpectRoundsOperands({3, 9, 11}, {3, 11, 33},
                       [](const Value& a, const Value& b) { return BatchMatMul(a, b); });
  ExpectRoundsOperands({2, 9, 9, 7}, {3, 3, 7, 33}, [](const Value& x, const Value& kernel) {
    return Conv(x, kernel, {.strides = {2}, .padding = Padding::Same()});
  });
}

TEST(Bfloat16, TrainingStaysCloseAndKeepsItsBitsOnAnyThreads) {
  Graph g;
  const Value tokens = g.Input("tokens", kInt64, {kBatch, 33});
  Value x = nn::Embedding("words", tokens, 11, 32);
  x = x + nn::MultiHeadAttention("attend", nn::LayerNorm("norm", x), 2, {.causal = true});
  x = nn::Dense("head", Gelu(nn::Dense("hidden", x, 64)), 11);
  nn::Adam().Minimize(g.Metric("loss", nn::CrossEntropy(x, Mod(tokens * 3 + 1, 11))));
  Tensor ids(kInt64, {4, 33});
  for (int64_t i = 0; i < ids.elements(); ++i) ids.Set(i, static_cast<double>(i * i % 31 % 11));

  Session exact(g, {.devices = "cpu:0"});
  Session rounded(WithBfloat16Products(g), {.towers = 2, .devices = "cpu:0", .threads = 1});
  Session spread(WithBfloat16Products(g), {.towers = 2, .devices = "cpu:0-1", .threads = 3});
  for (int step = 0; step < 100; ++step) {
    const double expected = exact.Train({{"tokens", ids}}).at("loss").value;
    const double loss = rounded.Train({{"tokens", ids}}).at("loss").value;
    ASSERT_NEAR(loss, expected, 0.02 * expected) << step;
    ASSERT_EQ(spread.Train({{"tokens", ids}}).at("loss").value, loss) << step;
  }
}

}  // namespace
}  // namespace gr::testing
