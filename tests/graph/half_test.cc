#include "graphrun/graph/half.h"

#include <gtest/gtest.h>

#include <cmath>

#include "graphrun/graph/graph_file.h"
#include "graphrun/nn/nn.h"
#include "graphrun/ops/ops.h"
#include "graphrun/runtime/session.h"
#include "tests/support/errors.h"
#include "tests/support/files.h"

namespace gr::testing {
namespace {

// Goes through all positive numbers, by IEEE 754's formula, and the midpoints between them.
template <int kFraction>
void ExpectNearestEven(int bias) {
  using Half = HalfFloat<kFraction>;
  const auto value_of = [&](int bits) {
    const int exponent = bits >> kFraction;
    const int digits = bits % (1 << kFraction) + (exponent > 0 ? 1 << kFraction : 0);
    return std::ldexp(digits, std::max(exponent, 1) - bias - kFraction);
  };
  const auto bits_of = [](double value) { return std::bit_cast<uint16_t>(Half(value)); };
  const int infinity = (2 * bias + 1) << kFraction;
  for (int bits = 0; bits < infinity; ++bits) {
    ASSERT_EQ(static_cast<float>(std::bit_cast<Half>(static_cast<uint16_t>(bits))), value_of(bits));
    ASSERT_EQ(bits_of(-value_of(bits)), bits + 0x8000);
    const double middle = (value_of(bits) + value_of(bits + 1)) / 2;
    ASSERT_EQ(bits_of(std::nextafter(middle, 0)), bits);
    ASSERT_EQ(bits_of(middle), bits + bits % 2);
    ASSERT_EQ(bits_of(std::nextafter(middle, HUGE_VAL)), bits + 1);
  }
  EXPECT_EQ(static_cast<float>(Half(-1e300)), -INFINITY);
  EXPECT_EQ(bits_of(1e-300), 0);
  EXPECT_TRUE(std::isnan(static_cast<float>(Half(NAN))));
}

TEST(Halves, RoundToTheNearestEven) {
  ExpectNearestEven<10>(15);
  ExpectNearestEven<7>(127);
}

TEST(Halves, AreRoundedByEachOpAndSummedInFloat32) {
  Graph g;
  const Value x = g.Input("x", kFloat16, {kBatch, 4096});
  // 2048 + 1 is no float16, so a sum in that type would stop there.
  g.Output("sum", ReduceSum(x, {1}));
  g.Output("absorbed", ReduceMax(x * 2048 + 1 + 1, {1}));
  g.Output("wrapped", ReduceMax(Cast(x, kInt8) * 100 * 2, {1}));
  const TempDir dir;
  Save(g, dir.Path("halves.pbtxt"));
  Session session(Load(dir.Path("halves.pbtxt")), {.towers = 2, .devices = "cpu:0"});
  const TensorMap got = session.Run({{"x", std::vector<float>(size_t{3} * 4096, 1)}});
  EXPECT_EQ(got.at("sum").type(), (TensorType{kFloat16, {3}}));
  EXPECT_EQ(got.at("sum").At(2), 4096);
  EXPECT_EQ(got.at("absorbed").At(2), 2048);
  EXPECT_EQ(got.at("wrapped").At(2), -56);
}

TEST(Halves, TrainThroughFloat32WeightsAlone) {
  Graph g;
  const Value x = g.Input("x", kBFloat16, {kBatch});
  const Value w = g.Variable("w", {}, Initializer::Constant(1));
  nn::Sgd({.rate = 0.25})
      .Minimize(g.Metric("loss", nn::MeanOverRows(Square(Cast(w, kBFloat16) * x))));
  Session session(g, {.towers = 2, .devices = "cpu:0"});
  EXPECT_EQ(session.Train({{"x", std::vector<float>{0.5, 1.5}}}).at("loss").value, 1.25);
  EXPECT_EQ(session.Variable("w").At(0), 1 - 0.25 * 2.5);

  const Value half = g.Variable("half", {}, {}, {kFloat16});
  EXPECT_TRUE(Refuses([&] { nn::Sgd().Minimize(Square(half)); }, {"float16", "float32"}));
}

TEST(NarrowIntegers, AreConvertedOnlyWhereNothingIsLost) {
  EXPECT_TRUE(Refuses([] { Tensor::Of<int8_t>({1}, {-1}).ConvertedTo(kUInt8); }, {"-1"}));
  EXPECT_TRUE(Refuses([] { Tensor::Of<uint8_t>({1}, {200}).ConvertedTo(kInt8); }, {"200"}));
  EXPECT_TRUE(Refuses([] { Tensor::Of<int32_t>({1}, {2049}).ConvertedTo(kFloat16); }, {"2049"}));
  EXPECT_EQ(Tensor::Of<int8_t>({1}, {-7}).ConvertedTo(kInt16).At(0), -7);
}

}  // namespace
}  // namespace gr::testing
