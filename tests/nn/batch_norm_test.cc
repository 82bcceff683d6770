#include "tests/nn/layouts.h"

namespace gr::testing {
namespace {

// One channel, with the output "y".
Graph Normalising(const nn::BatchNormOptions& options) {
  Graph g;
  g.Output("y", nn::BatchNorm("norm", g.Input("x", kFloat32, {kBatch, 1}), options));
  return g;
}

Doubles Normalised(Session& session, const Floats& x, bool training) {
  return session.Run({{"x", x}}, {"y"}, training).at("y").ToDoubles();
}

TEST(BatchNorm, UsesTheStatisticsOfTheGlobalBatch) {
  // With an epsilon of 4 and a variance of 5, it divides by 3.
  const Graph g = Normalising({.rate = 1, .epsilon = 4, .unbiased = false});
  const auto test = [](Session& session) {
    EXPECT_THAT(Normalised(session, {0, 2, 4, 6}, true), Near({-1, -1.0 / 3, 1.0 / 3, 1}));
  };
  OnEachLayout(g, test, kWholeBatches);

  const Floats first = {0};
  const Floats second = {2, 4, 6};
  const Floats none;
  std::vector<Feeds> batches = {{{"x", first}}, {{"x", second}}};
  for (const int towers : {2, 3}) {
    Session session(g, Towers(towers));
    session.TrainTowers(batches);
    EXPECT_EQ(Read(session, "norm/mean"), 3);
    EXPECT_EQ(Read(session, "norm/variance"), 5);
    batches.push_back({{"x", none}});
  }
}

TEST(BatchNorm, RunningStatisticsFollowTheWholeBatchOnceAStep) {
  for (const bool per_tower : {false, true}) {
    OnEachLayout(Normalising({.per_tower = per_tower}), [](Session& session) {
      session.Train({{"x", Floats{0, 0, 0, 10, 10, 10}}});
      const TensorMap saved = session.Weights();
      EXPECT_NEAR(saved.at("norm/mean").At(0), 0.5, 1e-6);
      EXPECT_NEAR(saved.at("norm/variance").At(0), 0.9 + 0.1 * 150 / 5, 1e-5);
    });
  }
}

TEST(BatchNorm, EvaluationUsesTheRunningStatisticsAndLeavesThem) {
  OnEachLayout(Normalising({.epsilon = 1}), [](Session& session) {
    const auto one = [](float value) { return Tensor::Of<float>({1}, {value}); };
    session.SetWeights({{"norm/mean", one(1)},
                        {"norm/variance", one(3)},
                        {"norm/scale", one(4)},
                        {"norm/bias", one(5)}});
    EXPECT_THAT(Normalised(session, {1, 2, 4}, false), Near({5, 7, 11}));
    EXPECT_EQ(Read(session, "norm/mean"), 1);
  });
}

TEST(BatchNorm, PerTowerStatisticsAreEachTowersOwn) {
  Session session(Normalising({.epsilon = 3, .per_tower = true}), Towers(2));
  EXPECT_THAT(Normalised(session, {0, 2, 100, 102}, true), Near({-0.5, 0.5, -0.5, 0.5}));
}

TEST(BatchNorm, EachMicroBatchMayBeNormalisedByItsOwnStatistics) {
  Session session(Normalising({.epsilon = 3, .per_micro_batch = true}), Towers(2, 2));
  EXPECT_THAT(Normalised(session, {0, 2, 100, 102}, true), Near({-0.5, 0.5, -0.5, 0.5}));
}

TEST(BatchNorm, OneRowHasNoVarianceAndNoRowsNoMean) {
  OnEachLayout(Normalising({}), [](Session& session) {
    EXPECT_THAT(Normalised(session, {7}, true), Near({0}));
    for (const Floats& x : {Floats{7}, Floats{}}) {
      session.Train({{"x", x}});
      EXPECT_NEAR(Read(session, "norm/mean"), 0.7, 1e-6);
      EXPECT_EQ(Read(session, "norm/variance"), 1);
    }
  });
}

TEST(BatchNorm, ALargeMeanDoesNotSwampTheVariance) {
  Floats x;
  for (int row = 0; row < 60; ++row) x.push_back(row % 2 == 0 ? 9999.25F : 10001.25F);
  OnEachLayout(Normalising({.rate = 1, .unbiased = false}), [&](Session& session) {
    session.Train({{"x", x}});
    EXPECT_NEAR(Read(session, "norm/variance"), 1, 1e-3);
  });
}

TEST(BatchNorm, GradientsCrossTowersAsFiniteDifferencesSay) {
  // Three rows of two places and two channels. The last row has no weight, yet shapes the
  // statistics.
  const Floats x = Wavy(12);
  const Floats weights = {1, 3, 0};
  const auto loss_at = [&](const Doubles& p) {
    double total = 0;
    for (int channel = 0; channel < 2; ++channel) {
      Doubles h;
      for (int i = 0; i < 6; ++i) h.push_back(std::tanh(x[2 * i + channel] * p[0]));
      double mean = 0, variance = 0;
      for (const double v : h) mean += v / 6;
      for (const double v : h) variance += (v - mean) * (v - mean) / 6;
      for (int i = 0; i < 6; ++i) {
        const double y = (h[i] - mean) / std::sqrt(variance + 1e-5);
        total += weights[i / 2] * std::exp(channel == 0 ? y * p[1] + p[2] : y);
      }
    }
    return total / 16;
  };
  const Doubles start = {1.5, 1, 0};
  Doubles expected = start;
  for (int i = 0; i < 3; ++i) {
    Doubles above = start, below = start;
    above[i] += 1e-6;
    below[i] -= 1e-6;
    expected[i] -= (loss_at(above) - loss_at(below)) / 2e-6;
  }

  for (const bool own_mean : {false, true}) {
    Graph g;
    const Value h =
        Tanh(g.Input("x", kFloat64, {kBatch, 2, 2}) * ScalarVariable(g, "w", 1.5, kFloat64));
    const Value values = Exp(nn::BatchNorm("norm", h));
    WeightedMean loss = nn::MeanOverRows(values, g.Input("weight", kFloat32, {kBatch}));
    if (own_mean) loss = nn::Weighted(loss.sum / Maximum(loss.weight, 1), loss.weight);
    nn::Sgd({.rate = 1}).Minimize(loss);
    const auto test = [&](Session& session) {
      session.Train({{"x", x}, {"weight", weights}});
      EXPECT_THAT(
          (Doubles{Read(session, "w"), Read(session, "norm/scale"), Read(session, "norm/bias")}),
          Near(expected, 1e-8));
    };
    OnEachLayout(g, test, kWholeBatches);
  }
}

}  // namespace
}  // namespace gr::testing
