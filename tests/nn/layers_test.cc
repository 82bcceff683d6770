// Layers, initialisers and losses.
#include <algorithm>

#include "tests/nn/layouts.h"

namespace gr::testing {
namespace {

TEST(Layers, NameAndShapeTheirVariables) {
  Graph g;
  Value x = nn::MaxPool(nn::Conv2D("conv1", g.Input("x", kFloat32, {kBatch, 28, 28, 1}), 32, 3));
  EXPECT_EQ(x.shape(), (Shape{kBatch, 13, 13, 32}));
  const NameScope scope(g, "head");
  x = nn::Conv2D("conv2", x, 8, {5, 3},
                 {.strides = {2}, .padding = Padding::Same(), .bias = false});
  x = nn::Flatten(nn::AveragePool(x, {.window = {3}}));
  EXPECT_EQ(nn::Dense("dense", x, 10).shape(), (Shape{kBatch, 10}));

  std::vector<std::string> variables;
  for (const Value& v : g.Variables()) variables.push_back(v.name() + ToString(v.shape()));
  EXPECT_THAT(variables, ::testing::ElementsAre("conv1/kernel[3,3,1,32]", "conv1/bias[32]",
                                                "head/conv2/kernel[5,3,32,8]",
                                                "head/dense/kernel[32,10]", "head/dense/bias[10]"));
}

TEST(Layers, DenseWorksOnTheLastAxis) {
  Graph g;
  const nn::LayerInit init = {nn::Fixed(Initializer::Values(Tensor::Of<float>({2, 1}, {1, 10}))),
                              nn::Fixed(Initializer::Constant(0.5))};
  g.Output("y", nn::Dense("dense", g.Input("x", kFloat32, {kBatch, 2, 2}), 1, {.init = init}));
  const Tensor y = Session(g, Towers(2)).Run({{"x", Floats{1, 2, 3, 4, 5, 6, 7, 8}}}).at("y");
  EXPECT_EQ(y.shape(), (Shape{2, 2, 1}));
  EXPECT_THAT(y.ToDoubles(), Near({21.5, 43.5, 65.5, 87.5}));
}

TEST(Layers, FlattenKeepsRowsOfAnyKind) {
  Graph g;
  EXPECT_EQ(nn::Flatten(g.Input("a", kUInt8, {kBatch, 3, 4})).shape(), (Shape{kBatch, 12}));
  EXPECT_EQ(nn::Flatten(g.Input("b", kUInt8, {5, 3, 4})).shape(), (Shape{5, 12}));
  EXPECT_EQ(nn::Flatten(g.Input("c", kUInt8, {kBatch, kAnyDim, 4})).shape(),
            (Shape{kBatch, kAnyDim}));
  EXPECT_EQ(nn::Flatten(g.Input("d", kUInt8, {kBatch})).shape(), (Shape{kBatch, 1}));
}

TEST(Layers, RefuseInputsThatDoNotFit) {
  Graph g;
  const Value pixels = g.Input("pixels", kUInt8, {kBatch, 28, 28});
  const Value x = Cast(pixels, kFloat32);
  EXPECT_TRUE(Refuses([&] { nn::Dense("d", pixels, 3); }, {"'d'", "uint8", "Cast"}));
  EXPECT_TRUE(Refuses([&] { nn::Dense("d", x, -1); }, {"'d'", "-1"}));
  EXPECT_TRUE(Refuses([&] { nn::Conv2D("c", x, 3, 3); }, {"'c'", "channels", "[batch,28,28]"}));
  const Value ragged = g.Input("ragged", kFloat32, {kBatch, kAnyDim});
  EXPECT_TRUE(Refuses([&] { nn::BatchNorm("n", ragged); }, {"'n'", "known last size"}));
  nn::Dense("twice", x, 3);
  EXPECT_TRUE(Refuses([&] { nn::Dense("twice", x, 3); }, {"twice/kernel", "taken"}));
}

TEST(Initializers, HaveTheirVarianceAndBound) {
  // A 3x3 convolution from 40 to 60 channels has these fans.
  constexpr double kIn = 360, kOut = 540;
  const auto expect = [](const nn::InitRule& rule, double variance, double deviations) {
    Graph g;
    nn::Conv2D("conv", g.Input("x", kFloat32, {kBatch, 3, 3, 40}), 60, 3, {.init = {rule}});
    const TensorMap weights = Session(g, Towers(1)).Weights();
    const Doubles kernel = weights.at("conv/kernel").ToDoubles();
    double squares = 0;
    for (const double value : kernel) squares += value * value;
    EXPECT_NEAR(squares / static_cast<double>(kernel.size()) / variance, 1, 0.03);
    const auto [low, high] = std::minmax_element(kernel.begin(), kernel.end());
    EXPECT_NEAR(*low / std::sqrt(variance), -deviations, 0.01);
    EXPECT_NEAR(*high / std::sqrt(variance), deviations, 0.01);
    EXPECT_EQ(weights.at("conv/bias").ToDoubles(), Doubles(60));
  };
  const double uniform = std::sqrt(3);
  const double truncated = 2 / 0.8796;
  expect(nn::LayerInit().kernel, 2 / (kIn + kOut), uniform);
  expect(nn::GlorotNormal, 2 / (kIn + kOut), truncated);
  expect(nn::HeUniform, 2 / kIn, uniform);
  expect(nn::HeNormal, 2 / kIn, truncated);
  expect(nn::TorchUniform, 1 / (3 * kIn), uniform);
}

TEST(Initializers, PyTorchBoundsTheBiasByTheKernelsInputs) {
  Graph g;
  nn::Dense("dense", g.Input("x", kFloat32, {kBatch, 16}), 2000, {.init = nn::TorchInit()});
  const Doubles bias = Session(g, Towers(1)).Variable("dense/bias").ToDoubles();
  EXPECT_NEAR(*std::max_element(bias.begin(), bias.end()), 0.248, 0.002);
  EXPECT_NEAR(*std::min_element(bias.begin(), bias.end()), -0.248, 0.002);
}

TEST(Losses, CrossEntropyAndAccuracyWeighTokensOrWholeRows) {
  Graph g;
  const Value logits = Log(g.Input("odds", kFloat32, {kBatch, kAnyDim, 2}));
  const Value labels = g.Input("labels", kUInt8, {kBatch, kAnyDim});
  const Value mask = g.Input("mask", kBool, {kBatch, kAnyDim});
  g.Metric("plain", nn::CrossEntropy(logits, labels));
  g.Metric("tokens", nn::CrossEntropy(logits, labels, mask));
  g.Metric("rows", nn::CrossEntropy(logits, labels, g.Input("weight", kFloat32, {kBatch})));
  g.Metric("accuracy", nn::Accuracy(logits, labels, mask));
  OnEachLayout(g, [](Session& session) {
    // The labels have the probabilities 1/4, 3/4, 1/8 and 1/2.
    const Metrics metrics =
        session.Evaluate({{"odds", Tensor::Of<float>({2, 2, 2}, {1, 3, 1, 3, 7, 1, 2, 2})},
                          {"labels", Tensor::Of<uint8_t>({2, 2}, {0, 1, 1, 0})},
                          {"mask", Tensor::Of<bool>({2, 2}, {true, true, true, false})},
                          {"weight", Floats{0, 1.5}}});
    const auto pair = [&](const char* name) {
      return Doubles{metrics.at(name).value, metrics.at(name).weight};
    };
    EXPECT_THAT(pair("plain"), Near({-std::log(0.25 * 0.75 / 16) / 4, 4}));
    EXPECT_THAT(pair("tokens"), Near({-std::log(0.25 * 0.75 / 8) / 3, 3}));
    EXPECT_THAT(pair("rows"), Near({std::log(16) / 2, 3}));
    EXPECT_THAT(pair("accuracy"), Near({1.0 / 3, 3}));
  });
}

TEST(Losses, SquaredErrorIsAMeanOverAllElementsAndIgnoresMaskedOnes) {
  Graph g;
  const Value x = g.Input("x", kFloat32, {kBatch, 2});
  const Value y = g.Input("y", kInt32, {kBatch, 2});
  g.Metric("all", nn::SquaredError(x, y));
  g.Metric("finite", nn::SquaredError(x, y, IsFinite(x)));
  Session session(g, Towers(3));
  const std::vector<int32_t> ones(4, 1);
  EXPECT_EQ(session.Evaluate({{"x", Floats{1, 2, 3, 4}}, {"y", ones}}).at("all").value, 3.5);
  EXPECT_EQ(session.Evaluate({{"x", Floats{NAN, 1, 1, 4}}, {"y", ones}}).at("finite").value, 3);
}

TEST(Losses, WeightsHaveNoGradient) {
  Graph g;
  const Value w = ScalarVariable(g, "w", 1);
  const Value x = g.Input("x", kFloat32, {kBatch});
  nn::Sgd({.rate = 1}).Minimize(nn::MeanOverRows(x + w, x * w));
  Session session(g, Towers(2));
  session.Train({{"x", Floats{1, 3}}});
  EXPECT_EQ(Read(session, "w"), 0);
}

TEST(Losses, RefuseShapesThatWouldBroadcastToSomethingElse) {
  Graph g;
  const Value column = g.Input("column", kFloat32, {kBatch, 1});
  const Value rows = g.Input("rows", kFloat32, {kBatch});
  const Value labels = g.Input("labels", kInt64, {kBatch, 1});
  EXPECT_TRUE(Refuses([&] { nn::SquaredError(column, rows); }, {"[batch,1]", "[batch]"}));
  EXPECT_TRUE(Refuses([&] { nn::Accuracy(column, labels); }, {"'labels'", "[batch,1]"}));
  EXPECT_TRUE(Refuses([&] { nn::MeanOverRows(rows, column); }, {"'column'", "[batch,1]"}));
  EXPECT_TRUE(Refuses([&] { nn::MeanOverRows(ReduceSum(rows)); }, {"scalar", "Weighted"}));
  EXPECT_TRUE(Refuses([&] { nn::Weighted(rows, g.Scalar(1)); }, {"'rows'", "MeanOverRows"}));
}

}  // namespace
}  // namespace gr::testing
