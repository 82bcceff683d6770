#include <numbers>

#include "tests/nn/layouts.h"

namespace gr::testing {
namespace {

// What `optimizer` makes of w, from `start`, when its gradients are these in turn.
Doubles Path(const nn::Optimizer& optimizer, double start, const Doubles& gradients,
             const SessionOptions& options = Towers(2)) {
  Graph g;
  const Value w = ScalarVariable(g, "w", start, kFloat64);
  optimizer.Minimize(nn::MeanOverRows(g.Input("slope", kFloat64, {kBatch}) * w));
  Session session(g, options);
  Doubles path;
  for (const double gradient : gradients) {
    session.Train({{"slope", Doubles(3, gradient)}});
    path.push_back(Read(session, "w"));
  }
  return path;
}

TEST(Sgd, StepsAgainstTheGradient) {
  EXPECT_THAT(Path(nn::Sgd({.rate = 0.5}), 1, {2, -6}), Near({0, 3}, 1e-15));
}

TEST(Sgd, MomentumStartsAtTheFirstGradient) {
  // The buffer is 2, 5, 2.5.
  EXPECT_THAT(Path(nn::Sgd({.rate = 0.1, .momentum = 0.5}), 1, {2, 4, 0}),
              Near({0.8, 0.3, 0.05}, 1e-15));
  // Nesterov's steps are 2 + 1 and 4 + 2.5.
  EXPECT_THAT(Path(nn::Sgd({.rate = 0.1, .momentum = 0.5, .nesterov = true}), 1, {2, 4}),
              Near({0.7, 0.05}, 1e-15));
}

TEST(Sgd, WeightDecayGoesThroughTheMomentum) {
  // The buffer is 1 + 0.1·10, then 0.5·2 + 1 + 0.1·8.
  EXPECT_THAT(Path(nn::Sgd({.rate = 1, .momentum = 0.5, .weight_decay = 0.1}), 10, {1, 1}),
              Near({8, 5.2}, 1e-14));
}

TEST(Sgd, TheRateIsNoPartOfTheMomentum) {
  const auto sgd = nn::Sgd({.rate = 1, .momentum = 0.5, .schedule = nn::StepDecay(0.1, 1)});
  EXPECT_THAT(Path(sgd, 0, {2, 0}), Near({-2, -2.1}, 1e-15));
}

TEST(Adam, FirstStepsOnATinyGradientTellTheFormsApart) {
  EXPECT_THAT(Path(nn::Adam(), 0, {1e-6}), Near({-2.40253e-4}, 1e-9));
  EXPECT_THAT(Path(nn::Adam({.epsilon = 1e-8}), 0, {1e-6}), Near({-7.59747e-4}, 1e-9));
  EXPECT_THAT(Path(nn::Adam({.form = nn::AdamForm::kTorch}), 0, {1e-6}), Near({-9.90099e-4}, 1e-9));
}

TEST(Adam, FollowsItsFormulasOverManySteps) {
  const Doubles gradients = {0.5, -2, 0, 1e-3, 3, 3, -0.1};
  const auto expected = [&](bool keras, double decay) {
    Doubles path;
    double w = 1, m = 0, v = 0, t = 0;
    for (const double g : gradients) {
      ++t;
      m = 0.8 * m + 0.2 * g;
      v = 0.95 * v + 0.05 * g * g;
      const double unbias1 = 1 - std::pow(0.8, t);
      const double unbias2 = 1 - std::pow(0.95, t);
      w -= 0.1 * decay * w;
      w -= keras ? 0.1 * std::sqrt(unbias2) / unbias1 * m / (std::sqrt(v) + 0.01)
                 : 0.1 * (m / unbias1) / (std::sqrt(v / unbias2) + 0.01);
      path.push_back(w);
    }
    return Near(path, 1e-13);
  };
  nn::AdamOptions options{.rate = 0.1, .beta1 = 0.8, .beta2 = 0.95, .epsilon = 0.01};
  EXPECT_THAT(Path(nn::Adam(options), 1, gradients), expected(true, 0));
  options.form = nn::AdamForm::kTorch;
  EXPECT_THAT(Path(nn::Adam(options), 1, gradients), expected(false, 0));
  const auto adamw =
      nn::AdamW({.rate = 0.1, .beta1 = 0.8, .beta2 = 0.95, .epsilon = 0.01, .weight_decay = 0.3});
  EXPECT_THAT(Path(adamw, 1, gradients), expected(false, 0.3));
}

TEST(Optimizer, TheSessionMayReplaceTheBaseRate) {
  SessionOptions options = Towers(1);
  options.rate = 2;
  EXPECT_THAT(Path(nn::Sgd({.rate = 0.5, .schedule = nn::StepDecay(0.5, 1)}), 0, {1, 1}, options),
              Near({-2, -3}));
}

TEST(Optimizer, SeveralKeepTheirOwnStateAndTheRatioOfTheirRates) {
  Graph g;
  const Value a = ScalarVariable(g, "a", 0);
  const Value b = ScalarVariable(g, "b", 0);
  const Value frozen = ScalarVariable(g, "frozen", 0);
  const auto loss = nn::MeanOverRows(g.Input("x", kFloat32, {kBatch}) * (a + b + frozen));
  nn::Adam({.rate = 0.5}).Apply(nn::AverageGradients(loss, {a}));
  nn::Adam({.rate = 0.125}).Apply(nn::AverageGradients(loss, {b}));
  EXPECT_EQ(g.defaults().rate, 0.5);

  SessionOptions options = Towers(2);
  options.rate = 1;
  Session session(g, options);
  session.Train({{"x", Floats{100, 300}}});
  EXPECT_NEAR(Read(session, "a"), -1, 1e-6);
  EXPECT_NEAR(Read(session, "b"), -0.25, 1e-6);
  EXPECT_EQ(Read(session, "frozen"), 0);
  EXPECT_EQ(session.Weights().size(), 3);
}

TEST(Optimizer, AppliesGradientsThatTheUserHasChanged) {
  Graph g;
  const Value w = g.Variable("w", {2});
  nn::GradientSet set =
      nn::AverageGradients(nn::MeanOverRows(g.Input("x", kFloat32, {kBatch, 2}) * w));
  const Value gradient = g.Output("gradient", set.gradients[0].value());
  g.Output("norm", nn::GlobalNorm(set));
  nn::Sgd({.rate = 1}).Apply({.gradients = {{w, Sign(gradient)}}});
  OnEachLayout(g, [](Session& session) {
    const Floats x = {2, -4, 10, -12};
    const TensorMap results = session.Run({{"x", x}});
    EXPECT_THAT(results.at("gradient").ToDoubles(), Near({3, -4}));
    EXPECT_NEAR(results.at("norm").At(0), 5, 1e-6);
    session.Train({{"x", x}});
    EXPECT_THAT(session.Variable("w").ToDoubles(), Near({-1, 1}));
  });
}

TEST(Optimizer, RefusesBadSettings) {
  EXPECT_TRUE(Refuses([] { nn::Sgd({.rate = -1}); }, {"rate", "-1"}));
  EXPECT_TRUE(Refuses([] { nn::Sgd({.nesterov = true}); }, {"momentum"}));
  EXPECT_TRUE(Refuses([] { nn::Adam({.rate = NAN}); }, {"rate", "nan"}));
  EXPECT_TRUE(Refuses([] { nn::Adam({.beta2 = 1}); }, {"beta2"}));
  EXPECT_TRUE(Refuses([] { nn::AdamW({.weight_decay = -0.1}); }, {"weight decay"}));
  EXPECT_TRUE(Refuses([] { nn::StepDecay(0.5, 0); }, {"interval"}));
  EXPECT_TRUE(Refuses([] { nn::CosineDecay(0); }, {"length"}));

  Graph g;
  const Value w = ScalarVariable(g, "w", 0);
  EXPECT_TRUE(Refuses([&] { nn::Sgd().Minimize(Square(w), {.clip_norm = -1}); }, {"norm", "-1"}));
  EXPECT_TRUE(Refuses([&] { nn::Sgd().Minimize(Square(w), {.average_decay = 1}); }, {"decay"}));
}

TEST(Optimizer, RefusesWhatItCannotMinimiseAndSaysWhatToDo) {
  Graph g;
  const Value w = ScalarVariable(g, "w", 0);
  const Value x = g.Input("x", kFloat32, {kBatch});
  const Value own = ReduceMean(x * w) + Cast(TowerIndex(g), kFloat32);
  EXPECT_TRUE(Refuses([&] { nn::Sgd().Minimize(own); }, {"by hand", "MeanOverRows", "Weighted"}));
  EXPECT_TRUE(Refuses([&] { nn::MeanOverRows(x * w) + own; }, {"by hand"}));
  EXPECT_TRUE(Refuses([&] { own* nn::MeanOverRows(x * w); }, {"factor", "shared"}));
  EXPECT_TRUE(Refuses([&] { nn::Sgd().Minimize(g.Variable("v", {2})); }, {"'v'", "float32[2]"}));
  EXPECT_TRUE(Refuses([&] { nn::Sgd().Minimize(nn::MeanOverRows(x)); }, {"no gradient"}));
  EXPECT_TRUE(Refuses(
      [&] {
        nn::Sgd().Apply({.gradients = {{w, own}}});
      },
      {"'w'", "SumOverBatch"}));
  EXPECT_TRUE(Refuses(
      [&] {
        nn::Sgd().Apply({.gradients = {{w, w}, {w, w}}});
      },
      {"two gradients"}));
}

// The rate in each of `steps` steps, with three steps to an epoch.
Doubles Rates(const nn::Schedule& schedule, int steps) {
  Graph g;
  const Value w = ScalarVariable(g, "w", 0, kFloat64);
  g.SumMetric("rate", nn::Sgd({.rate = 2, .schedule = schedule}).Minimize(w * 1).rate);
  Session session(g, Towers(2));
  Doubles rates;
  for (int step = 0; step < steps; ++step) {
    session.set_epoch(step / 3);
    const double before = Read(session, "w");
    rates.push_back(session.Train().at("rate").value);
    EXPECT_NEAR(before - Read(session, "w"), rates.back(), 1e-13);
  }
  return rates;
}

TEST(Schedules, StepDecay) {
  EXPECT_THAT(Rates(nn::StepDecay(0.5, 2), 5), Near({2, 2, 1, 1, 0.5}, 1e-14));
  EXPECT_THAT(Rates(nn::StepDecay(0.1, 2, nn::Unit::kEpochs), 7),
              Near({2, 2, 2, 2, 2, 2, 0.2}, 1e-14));
}

TEST(Schedules, CosineDecayStaysAtItsFloor) {
  const double root = std::numbers::sqrt2 / 2;
  EXPECT_THAT(Rates(nn::CosineDecay(4), 6), Near({2, 1 + root, 1, 1 - root, 0, 0}, 1e-14));
  EXPECT_THAT(Rates(nn::CosineDecay(2, nn::Unit::kEpochs, 0.25), 10),
              Near({2, 2, 2, 1.25, 1.25, 1.25, 0.5, 0.5, 0.5, 0.5}, 1e-14));
}

TEST(Schedules, WarmUpWastesNoStepAndCombines) {
  EXPECT_THAT(Rates(nn::WarmUp(4), 5), Near({0.5, 1, 1.5, 2, 2}, 1e-14));
  EXPECT_THAT(Rates(nn::WarmUp(2, nn::Unit::kSteps, nn::StepDecay(0.5, 1, nn::Unit::kEpochs)), 4),
              Near({1, 2, 2, 1}, 1e-14));
}

}  // namespace
}  // namespace gr::testing
