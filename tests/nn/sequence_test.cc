// Embeddings, norms, attention and masked losses: their formulas, and one answer on any layout.
#include "graphrun/placer/report.h"
#include "tests/nn/layouts.h"

namespace gr::testing {
namespace {

using Labels = std::vector<int64_t>;

TEST(Embedding, PicksRowsAndAddsTheGradientsOfRepeats) {
  Graph g;
  const Initializer start = Initializer::Values(Tensor::Of<float>({3, 2}, {1, 2, 3, 4, 5, 6}));
  const Value y = nn::Embedding("words", g.Input("ids", kInt64, {kBatch}), 3, 2, {start});
  nn::Sgd({.rate = 4}).Minimize(nn::MeanOverRows(ReduceSum(g.Output("y", y), {1})));
  OnEachLayout(g, [](Session& session) {
    const Feeds batch = {{"ids", Labels{2, 0, 2, 2}}};
    EXPECT_THAT(session.Run(batch).at("y").ToDoubles(), Near({5, 6, 1, 2, 5, 6, 5, 6}));
    for (const int64_t bad : {3, -1}) {
      const auto train = [&] { session.Train({{"ids", Labels{0, bad}}}); };
      EXPECT_TRUE(Refuses(train, {"words", bad < 0 ? "index -1" : "index 3", "3 places"}));
    }
    session.Train(batch);
    EXPECT_THAT(session.Variable("words/table").ToDoubles(), Near({0, 1, 3, 4, 2, 3}));
  });
}

// Normalises together the elements that `group_of` gives the same number.
Doubles Normalized(const Floats& x, const std::function<size_t(size_t)>& group_of) {
  Doubles y;
  for (size_t i = 0; i < x.size(); ++i) {
    double count = 0, sum = 0, squares = 0;
    for (size_t j = 0; j < x.size(); ++j) {
      if (group_of(j) != group_of(i)) continue;
      ++count;
      sum += x[j];
      squares += double{x[j]} * x[j];
    }
    const double mean = sum / count;
    const double normal = (x[i] - mean) / std::sqrt(squares / count - mean * mean + 0.01);
    y.push_back(normal * static_cast<double>(i % 4 + 1) - 1);
  }
  return y;
}

TEST(Norms, FollowTheirFormulas) {
  Graph g;
  const Value x = g.Input("x", kFloat32, {kBatch, kAnyDim, 3, 4});
  g.Output("layer", nn::LayerNorm("layer", x, {.epsilon = 0.01}));
  g.Output("group", nn::GroupNorm("group", x, 2, {.epsilon = 0.01}));
  g.Output("instance", nn::InstanceNorm("instance", x, {.epsilon = 0.01}));
  const Tensor scale = Tensor::Of<float>({4}, {1, 2, 3, 4});
  g.Output("plain", nn::LayerNorm("plain", x, {0.01, /*affine=*/false}) * g.Constant(scale) - 1);
  Session session(g, Towers(3));
  TensorMap weights = session.Weights();
  ASSERT_EQ(weights.size(), 6);
  for (auto& [name, values] : weights) {
    values = name.ends_with("scale") ? scale : Tensor::Of({4}, Floats(4, -1));
  }
  session.SetWeights(weights);

  const Floats values = Wavy(48);
  const TensorMap y = session.Run({{"x", Tensor::Of({2, 2, 3, 4}, values)}});
  const auto expect = [&](const char* name, const std::function<size_t(size_t)>& group_of) {
    EXPECT_THAT(y.at(name).ToDoubles(), Near(Normalized(values, group_of), 1e-5)) << name;
  };
  expect("layer", [](size_t i) { return i / 4; });
  expect("plain", [](size_t i) { return i / 4; });
  expect("group", [](size_t i) { return i / 24 * 2 + i % 4 / 2; });
  expect("instance", [](size_t i) { return i / 24 * 4 + i % 4; });
}

TEST(BatchNorm, FrozenUsesAndKeepsTheGivenStatistics) {
  Graph g;
  const auto given = [&](const char* name, double value, VariableUse use) {
    return g.Variable(name, {1}, Initializer::Constant(value), {.use = use});
  };
  const nn::BatchNormValues values = {
      given("scale", 3, VariableUse::kTrainable), given("bias", 1, VariableUse::kTrainable),
      given("mean", 2, VariableUse::kState), given("variance", 4, VariableUse::kState)};
  const Value y =
      nn::BatchNorm(g.Input("x", kFloat32, {kBatch, 1}), values, {.epsilon = 0, .frozen = true});
  nn::Sgd({.rate = 1}).Minimize(g.Metric("mean", nn::MeanOverRows(y)));
  Session session(g, Towers(3));
  EXPECT_EQ(session.Train({{"x", Floats{4, 8}}}).at("mean").value, 2 * 3 + 1);
  EXPECT_EQ(Read(session, "scale"), 3 - 2);
  EXPECT_EQ(Read(session, "bias"), 0);
  EXPECT_EQ(Read(session, "mean"), 2);
  EXPECT_EQ(Read(session, "variance"), 4);
}

// Of rows of width 4, with two heads.
class PlainAttention {
 public:
  static constexpr int kWidth = 4;

  explicit PlainAttention(TensorMap weights) : weights_(std::move(weights)) {}

  Doubles operator()(const Doubles& x, const std::vector<Doubles>& seen) const {
    const Doubles query = Dense("query", x);
    Doubles mixed(kWidth);
    for (int c = 0; c < kWidth && !seen.empty(); ++c) {
      const int head = c / 2 * 2;
      double total = 0;
      for (const Doubles& other : seen) {
        const Doubles key = Dense("key", other);
        const double score = query[head] * key[head] + query[head + 1] * key[head + 1];
        total += std::exp(score / std::sqrt(2));
        mixed[c] += std::exp(score / std::sqrt(2)) * Dense("value", other)[c];
      }
      mixed[c] /= total;
    }
    return Dense("output", mixed);
  }

 private:
  Doubles Dense(const std::string& name, const Doubles& x) const {
    Doubles y = weights_.at("attend/" + name + "/bias").ToDoubles();
    for (int i = 0; i < kWidth * kWidth; ++i) {
      y[i % kWidth] += x[i / kWidth] * weights_.at("attend/" + name + "/kernel").At(i);
    }
    return y;
  }

  TensorMap weights_;
};

TEST(Attention, FollowsItsFormulaUnderEachMask) {
  const Floats values = Wavy(24);
  // The first place of the second row has no real token before it.
  const std::vector<bool> real = {true, true, false, false, true, true};
  const auto token = [&](int64_t i) { return Doubles(&values[i * 4], &values[i * 4] + 4); };
  for (const bool causal : {false, true}) {
    for (const bool masked : {false, true}) {
      Graph g;
      nn::AttentionOptions options = {.causal = causal, .init = nn::TorchInit()};
      Feeds feeds = {{"x", Tensor::Of({2, 3, 4}, values)}};
      if (masked) {
        options.mask = g.Input("real", kBool, {kBatch, kAnyDim});
        feeds.emplace_back("real", Tensor::Of({2, 3}, real));
      }
      const Value x = g.Input("x", kFloat32, {kBatch, kAnyDim, 4});
      g.Output("y", nn::MultiHeadAttention("attend", x, 2, options));
      Session session(g, Towers(3));
      const PlainAttention attend(session.Weights());
      Doubles expected;
      for (int place = 0; place < 6; ++place) {
        std::vector<Doubles> seen;
        for (int key = place / 3 * 3; key < place / 3 * 3 + 3; ++key) {
          if ((!causal || key <= place) && (!masked || real[key])) seen.push_back(token(key));
        }
        for (const double value : attend(token(place), seen)) expected.push_back(value);
      }
      EXPECT_THAT(session.Run(feeds).at("y").ToDoubles(), Near(expected)) << causal << masked;
    }
  }
}

TEST(Losses, LeaveOutIgnoredLabels) {
  Graph g;
  const Value logits = Log(g.Input("odds", kFloat32, {kBatch, 2, 2}));
  const Value labels = g.Input("labels", kInt64, {kBatch, 2});
  g.Metric("loss", nn::CrossEntropy(logits, labels, nn::Ignore(-100)));
  g.Metric("accuracy", nn::Accuracy(logits, labels, nn::Ignore(-100)));
  OnEachLayout(g, [](Session& session) {
    const Metrics metrics = session.Evaluate({{"odds", Floats{1, 3, 1, 7, 1, 1, 1, 1, 4, 1, 1, 1}},
                                              {"labels", Labels{1, 0, -100, -100, 0, -100}}});
    EXPECT_NEAR(metrics.at("loss").value, -std::log(0.75 * 0.125 * 0.8) / 3, 1e-6);
    EXPECT_NEAR(metrics.at("accuracy").value, 2.0 / 3, 1e-12);
    EXPECT_EQ(metrics.at("loss").weight, 3);
  });
}

TEST(Losses, AccuracyAloneNamesALabelThatIsNoClass) {
  Graph g;
  const Value logits = g.Input("logits", kFloat32, {kBatch, 2});
  g.Metric("accuracy", nn::Accuracy(logits, g.Input("labels", kInt64, {kBatch})));
  Session session(g, Towers(2));
  const auto evaluate = [&] { session.Evaluate({{"logits", Wavy(4)}, {"labels", Labels{1, 7}}}); };
  EXPECT_TRUE(Refuses(evaluate, {"accuracy/label", "7", "out of range"}));
}

TEST(Losses, AHandMadeWeightIsCheckedToo) {
  for (const bool as_metric : {false, true}) {
    Graph g;
    const Value weights = g.Input("weights", kFloat32, {kBatch});
    const WeightedMean mean = {ScalarVariable(g, "w", 1) * Cast(DimSize(weights, 0), kFloat32),
                               ReduceSum(weights)};
    if (as_metric) g.Metric("mean", mean);
    nn::Sgd().Minimize(as_metric ? nn::MeanOverRows(mean.sum + ZerosLike(weights)) : mean);
    Session session(g, Towers(2));
    session.Train({{"weights", Floats{0, 2}}});
    for (const float bad : {-3.0F, NAN}) {
      EXPECT_TRUE(Refuses([&] { session.Train({{"weights", Floats{bad, 2}}}); }, {"a weight is"}));
    }
  }
}

// Trains on each layout, and expects the losses and the weights of one tower.
void ExpectOneAnswer(const Graph& graph, const std::vector<Feeds>& batches,
                     MicroBatches micro_batches) {
  Doubles expected;
  OnEachLayout(
      graph,
      [&](Session& session) {
        Doubles seen;
        for (const Feeds& batch : batches) seen.push_back(session.Train(batch).at("loss").value);
        for (const auto& [name, values] : session.Weights()) {
          for (const double value : values.ToDoubles()) seen.push_back(value);
        }
        if (expected.empty()) expected = seen;
        EXPECT_THAT(seen, Near(expected, 2e-5));
      },
      micro_batches);
  EXPECT_LT(expected[batches.size() - 1], expected[0]);
}

TEST(OneAnswerForModels, ATransformerOnPaddedSequences) {
  Graph g;
  const Value tokens = g.Input("tokens", kInt64, {kBatch, kAnyDim});
  const Value next = g.Input("next", kInt64, {kBatch, kAnyDim});
  Value x = nn::Embedding("words", tokens, 5, 4);
  x = x + nn::Embedding("places", Iota(g, SizeAlong(tokens, 1)), 3, 4);
  x = x + nn::MultiHeadAttention("attend", nn::LayerNorm("norm", x), 2,
                                 {.causal = true, .mask = next >= 0, .dropout = 0.2});
  const Value logits = BatchMatMul(GeluTanh(x), g.Get("words/table"), {.transpose_b = true});
  nn::Sgd({.rate = 0.1}).Minimize(g.Metric("loss", nn::CrossEntropy(logits, next, nn::Ignore(-1))));
  const Feeds batch = {
      {"tokens", Tensor::Of({4, 3}, Labels{1, 2, 3, 4, 0, 0, 0, 0, 0, 2, 2, 0})},
      {"next", Tensor::Of({4, 3}, Labels{2, 3, 4, 1, -1, -1, -1, -1, -1, 2, 0, -1})}};
  const Feeds shorter = {{"tokens", Tensor::Of({1, 2}, Labels{3, 1})},
                         {"next", Tensor::Of({1, 2}, Labels{1, 2})}};
  ExpectOneAnswer(g, {batch, shorter, batch}, kMicroBatchesToo);
}

TEST(OneAnswerForModels, EachKindOfConvolution) {
  Graph g;
  Value x = g.Input("x", kFloat32, {kBatch, 3, 3, 3, 2});
  const nn::ConvLayerOptions grouped = {.padding = Padding::Same(), .groups = 2};
  x = Tanh(nn::GroupNorm("group", nn::Conv3D("volume", x, 4, 2, grouped), 2));
  x = nn::ConvTranspose("up", nn::MaxPool(x, {.padding = Padding::Same()}), 4, {2, 1, 1},
                        {.strides = {2, 1, 1}});
  x = nn::Conv2D("depthwise", Reshape(x, {kBatch, 4, 4, 4}), 4, 3, {.bias = false, .groups = 4});
  x = nn::Conv1D("line", Reshape(Tanh(nn::BatchNorm("norm", x)), {kBatch, 4, 4}), 1, 4);
  nn::Sgd({.rate = 0.05}).Minimize(g.Metric("loss", nn::MeanOverRows(Square(x - 1))));
  const Feeds batch = {{"x", Wavy(270)}};
  ExpectOneAnswer(g, {batch, batch}, kWholeBatches);
}

TEST(Layers, OfAllKindsShapeTheirKernels) {
  Graph g;
  const Value line = g.Input("line", kFloat32, {kBatch, 9, 6});
  EXPECT_EQ(nn::Conv1D("a", line, 4, 3, {.groups = 2}).shape(), (Shape{kBatch, 7, 4}));
  EXPECT_EQ(g.Get("a/kernel").shape(), (Shape{3, 3, 4}));
  EXPECT_EQ(nn::ConvTranspose("b", line, 4, {3}, {.strides = {2}, .groups = 2}, {1}).shape(),
            (Shape{kBatch, 20, 4}));
  EXPECT_EQ(g.Get("b/kernel").shape(), (Shape{3, 2, 6}));
  EXPECT_EQ(g.Get("b/bias").shape(), (Shape{4}));
  const Value memory = g.Input("memory", kFloat32, {kBatch, 2, 5});
  EXPECT_EQ(nn::CrossAttention("c", line, memory, 3).shape(), line.shape());
  EXPECT_EQ(g.Get("c/key/kernel").shape(), (Shape{5, 6}));

  EXPECT_TRUE(Refuses([&] { nn::Conv1D("d", line, 4, 3, {.groups = 4}); }, {"'d'", "4 equal"}));
  EXPECT_TRUE(Refuses([&] { nn::Conv3D("d", line, 4, 3); }, {"'d'", "volumes"}));
  EXPECT_TRUE(Refuses([&] { nn::GroupNorm("e", line, 4); }, {"[batch,9,6]", "4 equal"}));
  EXPECT_TRUE(Refuses([&] { nn::MultiHeadAttention("f", line, 4); }, {"'f'", "4 heads"}));
  EXPECT_TRUE(Refuses([&] { nn::MultiHeadAttention("f", line, 2, {.mask = line}); }, {"bool"}));
  EXPECT_TRUE(Refuses([&] { nn::Embedding("g", line, 4, 4); }, {"indices", "integers"}));
}

}  // namespace
}  // namespace gr::testing
