#include "graphrun/graph/tensor.h"

#include <gmock/gmock.h>

#include <cmath>

#include "tests/support/errors.h"

namespace gr {
namespace {

using ::testing::ElementsAre;
using testing::Refuses;

TEST(Type, ReadsWhatItPrints) {
  const TensorType type{kUInt8, {kBatch, kAnyDim, 0, 28}};
  EXPECT_EQ(ToString(type), "uint8[batch,?,0,28]");
  EXPECT_EQ(ParseTensorType(" uint8 [batch, -1, 0, 28] "), type);
  EXPECT_EQ(ParseTensorType("bool"), (TensorType{kBool, {}}));
}

TEST(Type, RefusesMalformedText) {
  EXPECT_TRUE(Refuses([] { ParseTensorType("float8[2]"); }, {"'float8'", "float32"}));
  EXPECT_TRUE(Refuses([] { ParseTensorType("float32[2,]"); }, {"expected a size"}));
  EXPECT_TRUE(Refuses([] { ParseTensorType("float32[2"); }, {"expected a shape"}));
  EXPECT_TRUE(Refuses([] { ParseShape("[99999999999999999999]"); }, {"expected a size"}));
}

TEST(Shape, RefusesProductsThatWouldOverflowEvenBesideAZero) {
  const Shape huge = {0, int64_t{1} << 40, int64_t{1} << 40};
  EXPECT_TRUE(Refuses([&] { huge.elements(); }, {"more than"}));
}

TEST(Tensor, ViewsShareTheirElementsAndClonesDoNot) {
  std::vector<float> host = {1, 2, 3, 4, 5, 6};
  const Tensor view = Tensor::View(host.data(), {3, 2});
  const Tensor clone = view.Clone();
  host[2] = 30;
  EXPECT_THAT(view.Rows(1, 2).ToDoubles(), ElementsAre(30, 4, 5, 6));
  EXPECT_EQ(clone.At(2), 3);
  EXPECT_TRUE(Refuses([&] { view.Rows(2, 2); }, {"float32[3,2]"}));
  EXPECT_TRUE(Refuses([&] { view.data<double>(); }, {"not float64"}));
}

TEST(Tensor, ConvertsOnlyWhereNothingIsLost) {
  EXPECT_EQ(Tensor::Of<float>({2}, {0, 255}).ConvertedTo(kUInt8),
            Tensor::Of<uint8_t>({2}, {0, 255}));
  EXPECT_EQ(Tensor::Scalar(0.1, kFloat64).ConvertedTo(kFloat32), Tensor::Scalar(0.1F));
  const auto converting = [](const Tensor& from, DType to) {
    return [=] { from.ConvertedTo(to); };
  };
  EXPECT_TRUE(Refuses(converting(Tensor::Of<float>({2}, {1, 2.5}), kInt64), {"element 1", "2.5"}));
  EXPECT_TRUE(Refuses(converting(Tensor::Scalar(-1, kInt32), kUInt8), {"-1", "uint8"}));
  EXPECT_TRUE(Refuses(converting(Tensor::Scalar(NAN), kInt32), {"nan"}));
  EXPECT_TRUE(Refuses(converting(Tensor::Scalar(16777217, kInt64), kFloat32), {"16777217"}));
  EXPECT_TRUE(Refuses(converting(Tensor::Scalar(2, kUInt8), kBool), {"bool"}));
}

}  // namespace
}  // namespace gr
