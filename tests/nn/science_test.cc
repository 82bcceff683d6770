// Derivatives, segment sums, shared layers and L-BFGS, against formulas.
#include "graphrun/graph/autodiff.h"
#include "tests/nn/layouts.h"

namespace gr::testing {
namespace {

TEST(Derivatives, AreThoseOfTheFormulas) {
  Graph g;
  const Value p = g.Input("p", kFloat64, {kBatch, 2});
  const Value a = Slice(p, 1, 0, 1);
  const Value b = Slice(p, 1, 1, 2);
  const Value cubic = Square(a) * a;
  const Value y = Concat({cubic * b, a * Sin(b)}, 1);
  g.Output("jacobian", Jacobian(y, p));
  g.Output("laplacian", Laplacian(y, p));
  g.Output("along_b", Laplacian(y, p, {1}));
  const Value direction = g.Constant(Tensor::Of<double>({2}, {1, -1}));
  g.Output("jvp", Jvp(y, p, direction));
  g.Output("vjp", Vjp(y, p, direction));
  OnEachLayout(g, [](Session& session) {
    const TensorMap got = session.Run({{"p", Tensor::Of<double>({2, 2}, {0, 0, 2, 3})}});
    const auto second_row = [&](const char* name) { return got.at(name).Rows(1, 1).ToDoubles(); };
    const double sin = std::sin(3.0);
    const double cos = std::cos(3.0);
    EXPECT_THAT(second_row("jacobian"), Near({36, 8, sin, 2 * cos}, 1e-12));
    EXPECT_THAT(second_row("laplacian"), Near({36, -2 * sin}, 1e-12));
    EXPECT_THAT(second_row("along_b"), Near({0, -2 * sin}, 1e-12));
    EXPECT_THAT(second_row("jvp"), Near({28, sin - 2 * cos}, 1e-12));
    EXPECT_THAT(second_row("vjp"), Near({36 - sin, 8 - 2 * cos}, 1e-12));
  });
}

TEST(Derivatives, ByRowsRefuseAValueThatMixesThem) {
  Graph g;
  const Value p = g.Input("p", kFloat64, {kBatch, 2});
  EXPECT_TRUE(Refuses([&] { Jacobian(Softmax(p, 0), p); }, {"rows"}));
}

TEST(Segments, AreSummedAndBadOnesWriteNothing) {
  Graph g;
  const Value values = g.Input("values", kFloat32, {kBatch, 3}) * ScalarVariable(g, "w", 1);
  const Value segments = g.Input("segments", kInt64, {kBatch, 3});
  const Value own = g.Output("own", BatchSegmentSum(values, segments, 2));
  g.Output("all", SegmentSum(values, segments, 2));
  g.Output("back", BatchGather(own, segments));
  g.Output("top", TopK(values, 2).values);
  nn::Sgd().Minimize(nn::MeanOverRows(own));
  OnEachLayout(g, [](Session& session) {
    Feeds feeds = {{"values", Tensor::Of<float>({2, 3}, {1, 2, 4, 32, 16, 8})},
                   {"segments", Tensor::Of<int64_t>({2, 3}, {0, 1, 0, 1, 1, 1})}};
    const TensorMap got = session.Run(feeds);
    EXPECT_THAT(got.at("own").ToDoubles(), Near({5, 2, 0, 56}));
    EXPECT_THAT(got.at("all").ToDoubles(), Near({5, 58}));
    EXPECT_THAT(got.at("back").ToDoubles(), Near({5, 2, 5, 56, 56, 56}));
    EXPECT_THAT(got.at("top").ToDoubles(), Near({4, 2, 32, 16}));
    feeds[1].value.Set(1, 2);
    EXPECT_TRUE(Refuses([&] { session.Train(feeds); }, {"2", "range"}));
    EXPECT_EQ(Read(session, "w"), 1);
  });
}

TEST(LayerObjects, ShareTheirWeightsBetweenUses) {
  Graph g;
  const nn::Layer block = nn::Sequential({nn::DenseLayer("a", 1), nn::Layer(Relu)});
  const Value once = block(g.Input("x", kFloat32, {kBatch, 1}));
  {
    const NameScope elsewhere(g, "again");
    nn::Sgd({.rate = 0.1}).Minimize(nn::MeanOverRows(block(once)));
  }
  ASSERT_EQ(nn::TrainableVariables(g).size(), 2);
  Session session(g, Towers(2));
  session.SetVariable("a/kernel", Tensor::Of<float>({1, 1}, {2}));
  session.Train({{"x", Tensor::Of<float>({2, 1}, {1, 2})}});
  // The loss is k²x + kb + b.
  EXPECT_NEAR(Read(session, "a/kernel"), 2 - 0.1 * 6, 1e-6);
  EXPECT_NEAR(Read(session, "a/bias"), -0.1 * 3, 1e-6);
  EXPECT_TRUE(Refuses([&] { block(Concat({once, once}, 1)); }, {"a/kernel", "[2,1]"}));
}

TEST(Lbfgs, FindsRosenbrocksMinimumOnAnyLayout) {
  Graph g;
  const Value x = ScalarVariable(g, "x", -1.2, kFloat64);
  const Value y = ScalarVariable(g, "y", 1, kFloat64);
  const Value steepness = g.Input("steepness", kFloat64, {kBatch});
  const Value valley = Square(y - Square(x)) * steepness;
  nn::Lbfgs({.history = 5}).Minimize(g.Metric("loss", nn::MeanOverRows(valley + Square(1 - x))));
  OnEachLayout(g, [](Session& session) {
    const Feeds feeds = {{"steepness", Doubles{50, 100, 150}}};
    const Metrics first = session.Train(feeds);
    EXPECT_NEAR(first.at("loss").value, 24.2, 1e-9);
    EXPECT_FALSE(first.contains("$again"));
    for (int step = 1; step < 4; ++step) session.Train(feeds);
    EXPECT_EQ(session.step(), 4);
    EXPECT_NEAR(Read(session, "x"), 1, 1e-4);
    EXPECT_NEAR(Read(session, "y"), 1, 1e-4);
  });
}

TEST(Recurrent, RowsEndAtTheirLengths) {
  for (const auto layer : {nn::Lstm, nn::Gru}) {
    Graph g;
    const Value x = g.Input("x", kFloat32, {kBatch, kAnyDim, 2});
    const nn::RecurrentResult result =
        layer("r", x, 3, {.lengths = g.Input("lengths", kInt64, {kBatch}), .reverse = true});
    g.Output("state", result.state);
    g.Output("sequence", result.sequence);
    Session session(g, Towers(2));
    const TensorMap padded =
        session.Run({{"x", Tensor::Of({2, 4, 2}, Wavy(16))}, {"lengths", Ints{2, 4}}});
    const TensorMap alone =
        session.Run({{"x", Tensor::Of({1, 2, 2}, Wavy(4))}, {"lengths", Ints{2}}});
    EXPECT_THAT(padded.at("state").Rows(0, 1).ToDoubles(), Near(alone.at("state").ToDoubles()));
    Doubles sequence = alone.at("sequence").ToDoubles();
    ASSERT_NE(sequence[0], 0);
    sequence.resize(12);
    EXPECT_THAT(padded.at("sequence").Rows(0, 1).ToDoubles(), Near(sequence));
  }
}

// Channels of zeros change no result, but make the layer take its input's product beforehand.
TEST(Recurrent, FewChannelsTrainAsManyDo) {
  for (const auto layer : {nn::Lstm, nn::Gru}) {
    std::vector<Doubles> losses;
    for (const int64_t zeros : {0, 3}) {
      Graph g;
      const Value x = Pad(g.Input("x", kFloat32, {kBatch, 3, 1}), 2, 0, zeros);
      nn::Sgd({.rate = 1})
          .Minimize(g.Metric("loss", nn::MeanOverRows(Square(layer("r", x, 4, {}).sequence - 1))));
      Session session(g, Towers(1));
      for (const auto& [name, value] : session.Weights())
        session.SetVariable(name, Tensor::Of(value.shape(), Wavy(value.elements())));
      Doubles& own = losses.emplace_back(3);
      for (double& loss : own)
        loss = session.Train({{"x", Tensor::Of({17, 3, 1}, Wavy(51))}}).at("loss").value;
    }
    EXPECT_THAT(losses[0], Near(losses[1], 1e-5));
  }
}

TEST(BinaryCrossEntropy, RefusesLabelsBeyondZeroAndOne) {
  Graph g;
  const Value logits = g.Input("logits", kFloat32, {kBatch});
  g.Metric("loss", nn::BinaryCrossEntropy(logits, g.Input("labels", kFloat32, {kBatch})));
  Session session(g, Towers(1));
  const auto loss = [&](float label) {
    return session.Evaluate({{"logits", Floats{30}}, {"labels", Floats{label}}}).at("loss").value;
  };
  EXPECT_NEAR(loss(1), std::exp(-30), 1e-18);
  EXPECT_NEAR(loss(0.5F), 15, 1e-6);
  for (const float label : {-1.0F, 1.5F}) EXPECT_TRUE(Refuses([&] { loss(label); }, {"label"}));
}

}  // namespace
}  // namespace gr::testing
