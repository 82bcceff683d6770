// What the type rules refuse, and in which words.
#include "graphrun/graph/op.h"
#include "graphrun/ops/ops.h"
#include "tests/support/errors.h"

namespace gr::testing {
namespace {

class TypeRules : public ::testing::Test {
 protected:
  Value In(const Shape& shape, DType dtype = kFloat32) {
    return g_.Input("x" + std::to_string(inputs_++), dtype, shape);
  }

  Graph g_;
  int inputs_ = 0;
};

TEST_F(TypeRules, AMismatchNamesTheNodeAndBothSides) {
  const NameScope scope(g_, "block");
  EXPECT_TRUE(Refuses([&] { In({kBatch, 3}) + In({4}); }, {"block/Add", "[batch,3]", "[4]"}));
  EXPECT_TRUE(Refuses([&] { In({3}) * In({3}, kInt32); }, {"Mul", "float32", "int32", "Cast"}));
  EXPECT_TRUE(Refuses([&] { MatMul(In({2, 3}), In({4, 5})); }, {"MatMul", "[2,3]", "[4,5]"}));
  EXPECT_TRUE(Refuses(
      [&] {
        Conv(In({1, 8, 8, 3}), In({3, 3, 2, 4}));
      },
      {"[1,8,8,3]", "[3,3,2,4]"}));
  EXPECT_TRUE(Refuses([&] { Concat({In({2, 3}), In({2, 4})}, 0); }, {"[2,3]", "[2,4]"}));
  EXPECT_TRUE(Refuses([&] { Reshape(In({2, 3}), {4, kAnyDim}); }, {"[2,3]", "[4,?]"}));
  EXPECT_TRUE(Refuses([&] { SoftmaxCrossEntropy(In({4, 9}), In({5}, kInt64)); }, {"[4,9]", "[5]"}));
  EXPECT_TRUE(Refuses([&] { Assign(g_.Variable("v", {2}), In({3})); }, {"Assign", "[2]", "[3]"}));
}

TEST_F(TypeRules, AWrongElementTypeIsNamed) {
  EXPECT_TRUE(Refuses([&] { Exp(In({2}, kInt32)); }, {"Exp", "int32"}));
  EXPECT_TRUE(Refuses([&] { ReduceSum(In({2}, kBool)); }, {"ReduceSum", "bool"}));
  EXPECT_TRUE(Refuses([&] { Where(In({2}), In({2}), In({2})); }, {"Where", "bool"}));
  EXPECT_TRUE(Refuses([&] { SoftmaxCrossEntropy(In({4, 9}), In({4})); }, {"labels", "integers"}));
  EXPECT_TRUE(Refuses([&] { In({2}, kUInt8) * 0.5; }, {"0.5", "uint8"}));
}

TEST_F(TypeRules, ABadSettingIsNamed) {
  const Value image = In({kBatch, 4, 4, 1});
  EXPECT_TRUE(Refuses([&] { Conv(image, In({5, 5, 1, 1})); }, {"5", "height of 4"}));
  EXPECT_TRUE(Refuses([&] { Conv(image, In({1, 1, 1, 1}), {.strides = {0}}); }, {"strides"}));
  EXPECT_TRUE(Refuses([&] { MaxPool(image, {.padding = {"full"}}); }, {"padding", "'full'"}));
  EXPECT_TRUE(Refuses(
      [&] {
        image.graph().Add("MaxPool", {image},
                          {{"window", Ints{2, 2}},
                           {"strides", Ints{2, 2}},
                           {"padding", std::string("explicit")},
                           {"pads", Ints{2, 0, 0, 0}}});
      },
      {"pads", "window"}));
  EXPECT_TRUE(Refuses([&] { ReduceSum(image, {1, -3}); }, {"axis 1", "twice"}));
  EXPECT_TRUE(Refuses([&] { ReduceSum(image, {4}); }, {"axis 4"}));
  EXPECT_TRUE(Refuses([&] { Transpose(image, {0, 1}); }, {"order"}));
  EXPECT_TRUE(Refuses([&] { Slice(image, 1, 0, 4, 0); }, {"step"}));
  EXPECT_TRUE(Refuses([&] { ArgMax(In({3, 0})); }, {"empty"}));
  EXPECT_TRUE(Refuses([&] { Dropout(image, 1); }, {"rate"}));
  EXPECT_TRUE(Refuses([&] { Assign(In({2}), In({2})); }, {"ariable"}));
}

TEST_F(TypeRules, MalformedNodesAreNamed) {
  const Value x = In({2, 2});
  EXPECT_TRUE(Refuses([&] { g_.Add("MatMull", {x, x}); }, {"MatMull", "'MatMul'"}));
  EXPECT_TRUE(Refuses([&] { g_.Add("MatMul", {x}); }, {"MatMul", "2", "1"}));
  EXPECT_TRUE(Refuses([&] { g_.Add("Cast", {x}); }, {"Cast", "dtype"}));
  EXPECT_TRUE(Refuses([&] { g_.Add("MatMul", {x, x}, {{"transpose_a", 0.5}}); }, {"transpose_a"}));
  EXPECT_TRUE(Refuses([&] { g_.Add("MatMul", {x, x}, {{"transpose", true}}); }, {"'transpose'"}));
}

TEST_F(TypeRules, SizesThatWouldOverflowAreRefused) {
  const Value half = In({kMaxElements / 2 + 1, 0});
  EXPECT_TRUE(Refuses([&] { Concat({half, half}, 0); }, {"Concat", "elements"}));
  const Attrs pooled = {{"pool_window", Ints{1024, 1024}}, {"pool_strides", Ints{1024, 1024}}};
  const std::vector<Value> inputs = {In({1, 1 << 20, 1 << 20, 1}), In({1, 1, 1, 1 << 10})};
  EXPECT_TRUE(Refuses([&] { g_.Add("ConvPool", inputs, pooled); }, {"ConvPool", "elements"}));
}

TEST_F(TypeRules, FusedConvolutionsRefuseTablesThatWouldDwarfTheirTensors) {
  const Value one = In({1, 1, 1, 1});
  const Attrs padded = {{"pool_window", Ints{2, 2}},
                        {"pool_strides", Ints{2, 2}},
                        {"strides", Ints{16000, 16000}},
                        {"padding", std::string("explicit")},
                        {"pads", Ints(4, 16000)}};
  EXPECT_TRUE(Refuses([&] { g_.Add("ConvPool", {one, one}, padded); }, {"padding", "MaxPool"}));

  // A million windows of a million cells.
  const Attrs wide = {{"pool_window", Ints{1000, 1000}},
                      {"pool_strides", Ints{1, 1}},
                      {"pool_padding", std::string("explicit")},
                      {"pool_pads", Ints(4, 999)}};
  const std::vector<Value> inputs = {In({1, 1000, 1000, 1}), In({1, 1000, 1000, 1}, kInt32), one,
                                     one};
  for (const char* op : {"ConvPoolGradInput", "ConvPoolGradKernel", "ReluConvPoolGradInput"}) {
    EXPECT_TRUE(Refuses([&] { g_.Add(op, inputs, wide); }, {op, "[1000,1000]", "64 cells"}));
  }
}

TEST_F(TypeRules, AnUpdateWritesEachVariableOnce) {
  const Value v = g_.Variable("v", {2});
  const UpdateScalars scalars = {.rate = g_.Scalar(1)};
  EXPECT_TRUE(Refuses([&] { ApplySgd({.momentum = 0.5}, scalars, v, v, In({2})); }, {"input 4"}));
  EXPECT_NO_THROW(ApplySgd({}, scalars, v, {}, v));
}

}  // namespace
}  // namespace gr::testing
