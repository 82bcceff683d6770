// Losses, metrics and gradients are those of the global batch, however it is cut.
#include "tests/nn/layouts.h"

namespace gr::testing {
namespace {

class OneAnswer : public ::testing::Test {
 protected:
  Value Rows(const std::string& name) { return g_.Input(name, kFloat32, {kBatch}); }

  Graph g_;
  const Value x_ = Rows("x");
};

void ExpectMean(const Metric& metric, double value, double weight) {
  EXPECT_NEAR(metric.value, value, 1e-6 * std::abs(value));
  EXPECT_EQ(metric.weight, weight);
}

TEST_F(OneAnswer, ALastBatchOfOneRowLeavesTowersEmpty) {
  const Value w = ScalarVariable(g_, "w", 0);
  // The loss of a row is x whatever w is, and its gradient is x too.
  nn::Sgd({.rate = 1})
      .Minimize(g_.Metric("loss", nn::MeanOverRows(x_ + x_ * (w - StopGradient(w)))));
  OnEachLayout(g_, [](Session& session) {
    Metrics epoch = session.Train({{"x", Floats{1, 2, 3, 4, 5, 6, 7, 8}}});
    const Metrics last = session.Train({{"x", Floats{9}}});
    Accumulate(epoch, last);
    ExpectMean(last.at("loss"), 9, 1);
    ExpectMean(epoch.at("loss"), 5, 9);
    EXPECT_NEAR(Read(session, "w"), -4.5 - 9, 1e-5);
  });
}

TEST_F(OneAnswer, APenaltyThatCrossesTowersCountsOnce) {
  const Value w = ScalarVariable(g_, "w", 1);
  const Value penalty = Square(AllReduce(w, Reduction::kMean)) + 3 * BroadcastFromTower(w) +
                        AllReduce(w, Reduction::kMax);
  nn::Sgd({.rate = 0.1}).Minimize(nn::MeanOverRows(x_ * w) + penalty);
  OnEachLayout(g_, [](Session& session) {
    session.Train({{"x", Floats{1, 2, 3}}});
    EXPECT_NEAR(Read(session, "w"), 1 - 0.1 * (2 + 2 + 3 + 1), 1e-6);
  });
}

TEST_F(OneAnswer, AGradientAfterAWriteUsesWhatTheForwardPassSaw) {
  const Value v = ScalarVariable(g_, "v", 0);
  const Value w = ScalarVariable(g_, "w", 3);
  const WeightedMean loss = nn::MeanOverRows(x_ * v * w);
  const ControlDependencies after(g_, {Assign(w, g_.Scalar(100))});
  g_.Update(AssignSub(v, nn::AverageGradients(loss, {v}).gradients[0].value()));
  OnEachLayout(g_, [](Session& session) {
    session.Train({{"x", Floats{1, 2, 3}}});
    EXPECT_NEAR(Read(session, "v"), -2 * 3, 1e-5);
    EXPECT_EQ(Read(session, "w"), 100);
  });
}

TEST_F(OneAnswer, EvaluationDoesNotTrainEvenIfAMetricFollowsTheUpdate) {
  const Value w = g_.Variable("w", {4}, Initializer::Constant(5));
  const auto mean = [&] { return nn::MeanOverRows(x_ * ReduceSum(w)); };
  nn::Sgd({.rate = 1, .momentum = 0.5}).Minimize(mean());
  const ControlDependencies after(g_, {g_.Get("sgd/w/ApplySgd")});
  g_.Metric("after", mean());
  OnEachLayout(g_, [](Session& session) {
    const Feeds batch = {{"x", Floats{1, 2, 3}}};
    ExpectMean(session.Evaluate(batch).at("after"), 2 * 4 * 5, 3);
    EXPECT_EQ(Read(session, "w"), 5);
    ExpectMean(session.Train(batch).at("after"), 2 * 4 * 3, 3);
  });
}

TEST_F(OneAnswer, TowersCountByTheirWeightsAndNoWeightMeansNoUpdate) {
  const Value w = ScalarVariable(g_, "w", 1);
  const auto loss = g_.Metric("loss", [&] {
    const PerTower own(g_);
    const Value value = ReduceSum(x_) * w;
    return nn::Weighted(value, ReduceSum(Rows("weight")));
  }());
  const nn::UpdateInfo info =
      nn::Sgd({.rate = 1, .momentum = 0.5, .weight_decay = 1}).Minimize(loss);
  g_.SumMetric("applied", Cast(info.applied, kInt32));
  for (const SessionOptions& options : {Towers(2), Towers(5), SeparateTowers(2), Towers(1, 2)}) {
    Session session(g_, options);
    Metrics metrics = session.Train({{"x", Floats{2, 4}}, {"weight", Floats{1, 3}}});
    ExpectMean(metrics.at("loss"), 3.5, 4);
    EXPECT_EQ(metrics.at("applied").value, 1);
    EXPECT_EQ(Read(session, "w"), 1 - 3.5 - 1);

    const TensorMap before = AllVariables(g_, session);
    metrics = session.Train({{"x", Floats{2, 4}}, {"weight", Floats{0, 0}}});
    ExpectMean(metrics.at("loss"), 0, 0);
    EXPECT_EQ(metrics.at("applied").value, 0);
    EXPECT_TRUE(AllVariables(g_, session) == before);
  }
}

TEST_F(OneAnswer, ATowerWithoutWeightAddsNothingEvenIfItsMeanIsNan) {
  const Value w = ScalarVariable(g_, "w", 1);
  const Value mask = Rows("mask");
  const Value tokens = ReduceSum(mask);
  const auto loss = g_.Metric("loss", nn::Weighted(ReduceSum(x_ * w * mask) / tokens, tokens));
  nn::Sgd({.rate = 1}).Minimize(loss);
  OnEachLayout(g_, [](Session& session) {
    const Metrics metrics =
        session.Train({{"x", Floats{7, 7, 7, 1, 2, 6}}, {"mask", Floats{0, 0, 0, 1, 1, 1}}});
    ExpectMean(metrics.at("loss"), 3, 3);
    EXPECT_NEAR(Read(session, "w"), -2, 1e-6);
    session.Train({{"x", Floats{7, 7}}, {"mask", Floats{0, 0}}});
    EXPECT_NEAR(Read(session, "w"), -2, 1e-6);
  });
}

TEST_F(OneAnswer, RatiosAreAveragedAndCountsAdded) {
  const Value logits = Stack({x_, -x_}, 1);
  const auto accuracy = g_.Metric("accuracy", nn::Accuracy(logits, Zeros(g_, {kBatch}, kInt32)));
  g_.SumMetric("right", accuracy.sum);
  OnEachLayout(g_, [](Session& session) {
    // Four towers get 9, 8, 10 and 9 of their ten right.
    Floats x(40, 1);
    for (const int wrong : {3, 10, 19, 39}) x[wrong] = -1;
    Metrics metrics = session.Evaluate({{"x", x}});
    ExpectMean(metrics.at("accuracy"), 0.9, 40);
    EXPECT_EQ(metrics.at("right").value, 36);

    // Padding the short towers with the first rows would count those twice.
    metrics = session.Evaluate({{"x", Floats{1, 1, -1, -1, -1, -1, -1, -1, -1, -1}}});
    ExpectMean(metrics.at("accuracy"), 0.2, 10);
  });
}

TEST_F(OneAnswer, APenaltyCountsOnce) {
  const Value w = ScalarVariable(g_, "w", 2);
  const Value other = ScalarVariable(g_, "other", 0);
  nn::Sgd({.rate = 0.5}).Minimize(nn::MeanOverRows(x_ * (w + other)) + 0.1 * nn::L2Penalty({w}));
  OnEachLayout(g_, [](Session& session) {
    session.Train({{"x", Floats{1, -3, 2}}});
    EXPECT_NEAR(Read(session, "w"), 1.8, 1e-6);
    session.Train({{"x", Floats{1, 3}}});
    EXPECT_NEAR(Read(session, "w"), 1.8 - 0.5 * (2 + 0.36), 1e-6);
    EXPECT_NEAR(Read(session, "other"), -1, 1e-6);
  });
}

TEST_F(OneAnswer, MeansWithDifferentWeightsAreEachDividedByTheirOwn) {
  const Value w = ScalarVariable(g_, "w", 1);
  const Value mask = Rows("mask");
  const Value tokens = ReduceSum(mask);
  const auto all = nn::MeanOverRows(x_ * w);
  const auto masked = nn::MeanOverRows(x_ * w, mask);
  const auto own = nn::Weighted(ReduceSum(x_ * w * mask) / tokens, tokens);
  nn::Sgd({.rate = 1}).Minimize(all + 10 * masked - own * 100 + all);
  OnEachLayout(g_, [](Session& session) {
    const Floats x = {1, 2, 3, 6};
    session.Train({{"x", x}, {"mask", Floats{0, 0, 1, 2}}});
    EXPECT_NEAR(Read(session, "w"), 1 - (2 * 3 - 90 * 5), 1e-3);
    // A term without weight drops out, and the others go on.
    session.Train({{"x", x}, {"mask", Floats{0, 0, 0, 0}}});
    EXPECT_NEAR(Read(session, "w"), 445 - 2 * 3, 1e-3);
  });
}

TEST_F(OneAnswer, ALearnedFactorOfAMeanGetsThatMeanAsItsGradient) {
  const Value w = ScalarVariable(g_, "w", 1);
  const Value factor = ScalarVariable(g_, "factor", 3);
  nn::Sgd({.rate = 1}).Minimize(factor * nn::MeanOverRows(x_ * w));
  OnEachLayout(g_, [](Session& session) {
    session.Train({{"x", Floats{1, 2, 3}}});
    EXPECT_NEAR(Read(session, "w"), 1 - 6, 1e-6);
    EXPECT_NEAR(Read(session, "factor"), 3 - 2, 1e-6);
  });
}

TEST_F(OneAnswer, ALossOverTheGatheredBatchCountsOnce) {
  for (const bool as_mean : {false, true}) {
    Graph g;
    const Value w = ScalarVariable(g, "w", 1);
    const Value loss = Square(AllReduce(ReduceSum(g.Input("x", kFloat32, {kBatch}) * w)));
    nn::Sgd({.rate = 1}).Minimize(as_mean ? nn::Objective(nn::Weighted(loss, g.Scalar(2))) : loss);
    const auto test = [](Session& session) {
      session.Train({{"x", Floats{1, 2}}});
      EXPECT_NEAR(Read(session, "w"), 1 - 18, 1e-5);
    };
    OnEachLayout(g, test, kWholeBatches);
  }
}

TEST_F(OneAnswer, ClippingSeesTheAveragedGradient) {
  const auto applied = [](const nn::UpdateOptions& options, double expected) {
    Graph g;
    const Value w = ScalarVariable(g, "w", 0);
    nn::Sgd({.rate = 1}).Minimize(nn::MeanOverRows(g.Input("x", kFloat32, {kBatch}) * w), options);
    OnEachLayout(g, [&](Session& session) {
      session.Train({{"x", Floats{10, -8}}});
      EXPECT_NEAR(Read(session, "w"), -expected, 1e-6);
    });
  };
  applied({.clip_norm = 2}, 1);
  applied({.clip_norm = 0.5}, 0.5);
  applied({.clip_value = 2}, 1);
  applied({.clip_value = 0.25}, 0.25);
}

TEST_F(OneAnswer, TheGlobalNormSpansAllVariablesAndThePenalty) {
  const Value a = ScalarVariable(g_, "a", 0);
  const Value first = x_ * a;
  const OnSplitDevice second(g_, 1);
  const Value b = ScalarVariable(g_, "b", 1);
  // The gradients are 3 and 3 + 1.
  nn::Sgd({.rate = 1})
      .Minimize(nn::MeanOverRows(first + x_ * b) + 0.5 * nn::L2Penalty({b}), {.clip_norm = 1});
  OnEachLayout(g_, [](Session& session) {
    session.Train({{"x", Floats{1, 2, 6}}});
    EXPECT_NEAR(Read(session, "a"), -0.6, 1e-6);
    EXPECT_NEAR(Read(session, "b"), 1 - 0.8, 1e-6);
  });
}

TEST_F(OneAnswer, EveryTowerGoesOnFromTheSameWeights) {
  const Value w = ScalarVariable(g_, "w", 0);
  nn::Sgd({.rate = 0.5}).Minimize(nn::MeanOverRows(Square(w - x_) / 2));
  g_.Output("seen", BroadcastLike(w, x_) + x_);
  OnEachLayout(g_, [](Session& session) {
    session.Train({{"x", Floats{1, 3}}});
    EXPECT_EQ(session.Run({{"x", Floats(7)}}).at("seen").ToDoubles(), Doubles(7, 1));
    EXPECT_EQ(session.Weights().at("w").At(0), 1);
  });
}

TEST_F(OneAnswer, AVariableThatTheLossDoesNotReachIsLeftAlone) {
  const Value w = ScalarVariable(g_, "w", 0);
  ScalarVariable(g_, "unused", 5);
  const Value stopped = StopGradient(ScalarVariable(g_, "stopped", 6));
  nn::AdamW({.weight_decay = 0.5}).Minimize(nn::MeanOverRows(x_ * w * stopped));
  OnEachLayout(g_, [](Session& session) {
    session.Train({{"x", Floats{1, 3}}});
    EXPECT_LT(Read(session, "w"), 0);
    EXPECT_EQ(Read(session, "unused"), 5);
    EXPECT_EQ(Read(session, "stopped"), 6);
  });
}

TEST_F(OneAnswer, ABadWeightFailsTheStepAndChangesNothing) {
  const Value w = ScalarVariable(g_, "w", 1);
  const Value weights = Rows("weight");
  const Value tower_weight = ReduceSum(Rows("tower_weight"));
  nn::Sgd().Minimize(nn::MeanOverRows(x_ * w, weights) + nn::Weighted(w, tower_weight),
                     {.skip_non_finite = true});
  OnEachLayout(g_, [](Session& session) {
    const Floats good = {1, 1};
    for (const auto& [bad, text] : {std::pair{-3.0F, "-"}, {NAN, "nan"}, {INFINITY, "inf"}}) {
      const Floats both = {1, bad};
      EXPECT_TRUE(Refuses(
          [&] {
            session.Train({{"x", good}, {"weight", both}, {"tower_weight", good}});
          },
          {"a weight is", text}));
      EXPECT_TRUE(Refuses(
          [&] {
            session.Train({{"x", good}, {"weight", good}, {"tower_weight", both}});
          },
          {"a weight is", text}));
    }
    EXPECT_EQ(Read(session, "w"), 1);
  });
}

TEST_F(OneAnswer, TotalWeightsBeyondFloat32sWholeNumbersAreExact) {
  g_.Metric("weighted", nn::MeanOverRows(x_, Rows("weight")));
  g_.Metric("counted",
            nn::Weighted(ReduceMean(x_), ReduceSum(g_.Input("count", kInt64, {kBatch}))));
  OnEachLayout(g_, [](Session& session) {
    const Metrics metrics = session.Evaluate({{"x", Floats(4, 2)},
                                              {"weight", Floats{0x1p24F, 1, 1, 1}},
                                              {"count", Ints{(1 << 24) + 1, 1, 1, 1LL << 40}}});
    ExpectMean(metrics.at("weighted"), 2, 0x1p24 + 3);
    ExpectMean(metrics.at("counted"), 2, 0x1p40 + 0x1p24 + 3);
  });
}

Doubles DropoutOfOnes(int64_t rows, int64_t units, const SessionOptions& options, bool training) {
  Graph g;
  g.Output("y", nn::Dropout(g.Input("x", kFloat32, {kBatch, units}), 0.5));
  return Session(g, options)
      .Run({{"x", Floats(rows * units, 1)}}, {}, training)
      .at("y")
      .ToDoubles();
}

TEST(Dropout, TowersDrawIndependently) {
  const Doubles y = DropoutOfOnes(2, 10000, Towers(2), /*training=*/true);
  int agree = 0;
  for (int unit = 0; unit < 10000; ++unit) agree += y[unit] == y[10000 + unit];
  // Four standard deviations.
  EXPECT_NEAR(agree, 5000, 200);
  EXPECT_NEAR(std::count(y.begin(), y.end(), 2), 10000, 283);
  EXPECT_THAT(y, ::testing::Each(::testing::AnyOf(0, 2)));
}

TEST(Dropout, TheMaskIsTheSameOnAnyNumberOfTowersAndOffInEvaluation) {
  const Doubles mask = DropoutOfOnes(12, 64, Towers(1), /*training=*/true);
  for (const SessionOptions& options : {Towers(2), Towers(3), Towers(5), Towers(2, 4)}) {
    EXPECT_EQ(DropoutOfOnes(12, 64, options, /*training=*/true), mask);
  }
  EXPECT_EQ(DropoutOfOnes(12, 64, Towers(2), /*training=*/false), Doubles(12 * 64, 1));
}

// Trains on every layout, and compares all variables with those of the first.
void ExpectOneAnswerFromAWholeModel(bool batch_norm) {
  Graph g;
  Value x = nn::Conv2D("conv", g.Input("x", kFloat64, {kBatch, 6, 6, 2}), 3, 3);
  if (batch_norm) x = nn::BatchNorm("norm", x);
  x = nn::Dropout(nn::Flatten(nn::MaxPool(Relu(x))), 0.25);
  {
    const OnSplitDevice second(g, 1);
    x = nn::Dense("dense", x, 4);
  }
  const auto loss = nn::CrossEntropy(x, g.Input("label", kInt64, {kBatch}),
                                     g.Input("weight", kFloat32, {kBatch}));
  nn::Adam({.rate = 0.05, .epsilon = 1e-3})
      .Minimize(loss + 0.01 * nn::L2Penalty(nn::TrainableVariables(g)),
                {.clip_norm = 1, .skip_non_finite = true, .average_decay = 0.9});
  TensorMap expected;
  const auto test = [&](Session& session) {
    for (const int rows : {9, 5, 2}) {
      Ints labels;
      Floats weights;
      for (int row = 0; row < rows; ++row) {
        labels.push_back(row % 4);
        weights.push_back(row < rows / 2 ? 0 : static_cast<float>(row));
      }
      session.Train({{"x", Wavy(rows * 72, rows)}, {"label", labels}, {"weight", weights}});
    }
    EXPECT_EQ(Read(session, "adam/updates"), 3);
    if (expected.empty()) expected = AllVariables(g, session);
    for (const auto& [name, value] : AllVariables(g, session)) {
      EXPECT_THAT(value.ToDoubles(), Near(expected.at(name).ToDoubles(), 1e-12)) << name;
    }
  };
  OnEachLayout(g, test, batch_norm ? kWholeBatches : kMicroBatchesToo);
}

TEST(AWholeModel, TrainsAlikeOnEveryLayout) { ExpectOneAnswerFromAWholeModel(false); }
TEST(AWholeModel, TrainsAlikeWithBatchNorm) { ExpectOneAnswerFromAWholeModel(true); }

}  // namespace
}  // namespace gr::testing
