// AnalogDense: its forward and backward passes, and hardware-aware training.
#include "graphrun/graph/graph_file.h"
#include "graphrun/nn/constraints.h"
#include "graphrun/placer/report.h"
#include "tests/nn/analog/support.h"
#include "tests/support/files.h"

namespace gr::testing {
namespace {

using nn::AnalogDenseOptions;
using nn::WeightClip;
using nn::WeightModifier;
using ::testing::Each;

Tensor Matrix(const Shape& shape, const Floats& values) { return Tensor::Of(shape, values); }

double SumOfOnes(int64_t count, const AnalogDenseOptions& options = Quiet()) {
  return Forward(Filled({count, 1}, 1), options, Filled({1, count}, 1))[0];
}

TEST(AnalogForward, GivesTheWorkedValues) {
  const Tensor x = Matrix({1, 3}, {0.2, -0.8, 0.3});
  EXPECT_NEAR(Forward(Matrix({3, 1}, {0.5, -0.25, 1}), Quiet(), x)[0], 0.602353, 1e-6);
  // Two and four halvings; the last still saturates.
  EXPECT_NEAR(SumOfOnes(40), 40.658824, 1e-5);
  EXPECT_EQ(SumOfOnes(400), 192);

  AnalogDenseOptions input_only = Quiet();
  input_only.forward.out_res = 0;
  EXPECT_THAT(Forward(Eye(3), input_only, x), Near({0.8 * 16 / 63, -0.8, 0.8 * 24 / 63}));
}

TEST(AnalogForward, TheTopLevelCountsAsSaturated) {
  // As aihwkit gives it: halved, the input rounds to 31/63 in float32, and the sum to 125 steps.
  EXPECT_NEAR(SumOfOnes(12), 11.764707, 1e-5);
  EXPECT_NEAR(SumOfOnes(11), 234 * kOutStep, 1e-5);
}

TEST(AnalogForward, ManagementCanBeLimited) {
  AnalogDenseOptions options = Quiet();
  options.forward.max_bm_factor = 2;
  EXPECT_EQ(SumOfOnes(400, options), 48);
  options.forward.bound_management = false;
  EXPECT_EQ(SumOfOnes(400, options), 12);
  options.forward.noise_management = false;
  EXPECT_THAT(Forward(Eye(2), options, Matrix({1, 2}, {5, 0.005})), Near({21 * kOutStep, 0}));
}

TEST(AnalogForward, EachTileHasItsOwnScaleAndBound) {
  // Tiles of 257 and 256 inputs, each of which saturates.
  EXPECT_EQ(SumOfOnes(513), 2 * 192);
  AnalogDenseOptions options = Quiet();
  options.forward.out_res = 0;
  options.mapping.max_input_size = 2;
  // Beside the 1000 the 1 rounds to 0, but the 2 has a tile to itself.
  EXPECT_THAT(Forward(Eye(3), options, Matrix({1, 3}, {1000, 1, 2})), Near({1000, 0, 2}, 1e-4));
}

TEST(AnalogForward, ZerosGiveTheBiasWithoutNoise) {
  AnalogDenseOptions options;
  options.init.bias = nn::Fixed(Initializer::Constant(0.25));
  EXPECT_THAT(Forward(Filled({600, 9}, 1), options, Filled({2, 600}, 0)), Each(0.25));
}

TEST(AnalogNoise, AtTheOutputGrowsWithTheInputAndTheHalvings) {
  const AnalogDenseOptions options = {.bias = false, .forward = {.inp_res = 0, .out_res = 0}};
  const Tensor x = Filled({200, 2}, 3);
  EXPECT_TRUE(IsSampleOf(Forward(Filled({2, 100}, 1), options, x), 6, 3 * 0.06));
  EXPECT_TRUE(IsSampleOf(Forward(Filled({2, 100}, 20), options, x), 120, 3 * 4 * 0.06));
  // Rounding adds the variance of a uniform error.
  EXPECT_TRUE(IsSampleOf(Forward(Filled({2, 100}, 1), {.bias = false}, x), 6,
                         3 * std::hypot(0.06, kOutStep / std::sqrt(12))));
}

TEST(AnalogNoise, AtTheInputPassesThroughTheWeights) {
  const AnalogDenseOptions options = {.bias = false,
                                      .forward = {.out_res = 0, .inp_noise = 0.1, .out_noise = 0}};
  EXPECT_TRUE(IsSampleOf(Forward(Matrix({2, 1}, {3, 4}), options, Filled({9000, 2}, 2)), 14, 1));
}

TEST(AnalogNoise, IsIndependentBetweenTilesCallsAndSeeds) {
  const AnalogDenseOptions options = {.bias = false,
                                      .forward = {.out_res = 0},
                                      .mapping = {.max_input_size = 1, .max_output_size = 1}};
  const Graph graph = OneLayer(Filled({4, 2}, 0), options);
  Session session(graph, Towers(1));
  const Tensor x = Filled({5000, 4}, 1);
  const Doubles y = Forward(session, x);
  EXPECT_TRUE(IsSampleOf(y, 0, 2 * 0.06));
  for (const int lag : {1, 2}) {
    EXPECT_TRUE(AreUncorrelated({y.begin() + lag, y.end()}, {y.begin(), y.end() - lag}));
  }
  EXPECT_TRUE(AreUncorrelated(y, Forward(session, x)));
  Session other(graph, {.devices = "cpu:0", .seed = 1});
  EXPECT_TRUE(AreUncorrelated(y, Forward(other, x)));
}

TEST(AnalogBackward, PassesStraightThroughExceptWhereATileClipped) {
  AnalogDenseOptions options = {.bias = false, .mapping = {.max_input_size = 2}};
  // The first tile's first result is -15, which bound management recovers.
  Session session(OneLayer(Matrix({3, 2}, {-15, 1, 0, 2, 3, 4}), options), Towers(1));
  const TensorMap got = session.Run({{"x", Floats{1, 0.001, 0.5}}, {"d", Floats{10, 100}}});
  EXPECT_NEAR(got.at("y").At(0), -13.5, 0.8);
  EXPECT_EQ(got.at("dx").ToDoubles(), (Doubles{100, 200, 430}));
  // With the whole d, and the input that would round to 0.
  EXPECT_THAT(got.at("dw").ToDoubles(), Near({10, 100, 0.01, 0.1, 5, 50}));
}

TEST(AnalogScaling, MapsTheFirstWeightsAndKeepsThatScale) {
  AnalogDenseOptions options = Quiet();
  const Tensor kernel = Matrix({1, 3}, {0.01, 0.002, 0});
  const Tensor one = Filled({1, 1}, 1);
  EXPECT_THAT(Forward(kernel, options, one), Each(0));
  // The tile then holds 4 and 0.8.
  options.mapping.weight_scaling_omega = 4;
  const double step = kOutStep * 0.01 / 4;
  EXPECT_THAT(Forward(kernel, options, one), Near({85 * step, 17 * step, 0}, 1e-8));

  options.mapping.weight_scaling_columnwise = true;
  Session session(OneLayer(Filled({1, 3}, 7), options), Towers(2));
  session.SetWeights({{"a/kernel", kernel}});
  for (int i = 0; i < 2; ++i) session.Train({{"x", one}, {"d", Floats{0.001, 0.002, 0}}});
  EXPECT_THAT(session.Variable("a/tile_scale").ToDoubles(), Near({0.0025, 0.0005, 1}, 1e-9));
  EXPECT_THAT(session.Variable("a/kernel").ToDoubles(), Near({0.008, -0.002, 0}, 1e-8));
}

Graph Classifier(const std::optional<AnalogDenseOptions>& analog) {
  Graph graph;
  const auto layer = [&](const std::string& name, const Value& x, int64_t units) {
    return analog ? nn::AnalogDense(name, x, units, *analog)
                  : nn::Dense(name, x, units, {.init = nn::TorchInit()});
  };
  const Value x = Tanh(layer("first", graph.Input("x", kFloat32, {kBatch, 2, 21}), 35));
  const OnSplitDevice second(graph, 1);
  const Value y = graph.Output("y", layer("second", nn::Flatten(x), 3));
  const Value labels = graph.Input("labels", kInt64, {kBatch});
  nn::Sgd({.rate = 0.3, .momentum = 0.5})
      .Minimize(graph.Metric("loss", nn::CrossEntropy(y, labels)));
  return graph;
}

Feeds FiveRows() {
  return {{"x", Wavy(size_t{5} * 42)}, {"labels", std::vector<int64_t>{0, 2, 1, 1, 0}}};
}

Doubles Trained(Session& session) {
  for (int step = 0; step < 3; ++step) session.Train(FiveRows());
  Doubles all;
  for (const auto& [name, value] : session.Weights()) {
    for (const double element : value.ToDoubles()) all.push_back(element);
  }
  return all;
}

AnalogDenseOptions WithEverything() {
  return {.forward = {.inp_noise = 0.01},
          .mapping = {.max_input_size = 16, .max_output_size = 20, .weight_scaling_omega = 6},
          .clip = {.type = WeightClip::kLayerGaussian, .sigma = 1.6},
          .modifier = {.type = WeightModifier::kPoly, .std_dev = 2, .pdrop = 0.1}};
}

TEST(AnalogDense, EqualsDenseWithAllEffectsOff) {
  Session dense(Classifier({}), Towers(1));
  const Doubles expected = Trained(dense);
  const AnalogMapping mapping = {.max_input_size = 16, .weight_scaling_omega = 0.6};
  const AnalogIo off = {.inp_res = 0, .out_bound = 0, .out_noise = 0};
  for (const AnalogIo& io : {off, AnalogIo{.is_perfect = true}}) {
    Session analog(Classifier(AnalogDenseOptions{.forward = io, .mapping = mapping}), Towers(1));
    EXPECT_THAT(Trained(analog), Near(expected));
  }
}

TEST(AnalogDense, GivesOneAnswerOnEveryLayout) {
  AnalogDenseOptions options = WithEverything();
  Graph graph = Classifier(options);
  Session one(graph, Towers(1));
  const Doubles y = one.Run(FiveRows()).at("y").ToDoubles();
  OnEachLayout(graph, [&](Session& session) {
    EXPECT_THAT(session.Run(FiveRows()).at("y").ToDoubles(), Near(y));
  });
  // Once the weights differ in their last bits, so might a level.
  options.forward.inp_res = options.forward.out_res = 0;
  graph = Classifier(options);
  one = Session(graph, Towers(1));
  const Doubles weights = Trained(one);
  OnEachLayout(graph,
               [&](Session& session) { EXPECT_THAT(Trained(session), Near(weights, 1e-5)); });
}

TEST(AnalogDense, GivesTheSameBitsOnAnyThreadsAndDevicesAndFromItsFile) {
  const Graph graph = Classifier(WithEverything());
  Session first(graph, {.towers = 3, .devices = "cpu:0", .threads = 1});
  const Doubles expected = Trained(first);
  const TempDir dir;
  Save(graph, dir.Path("graph.pbtxt"));
  Session second(Load(dir.Path("graph.pbtxt")), SeparateTowers(3));
  EXPECT_EQ(Trained(second), expected);
}

Doubles AfterAStep(const Tensor& kernel, const WeightClip& clip,
                   const AnalogMapping& mapping = {}) {
  Session session(OneLayer(kernel, {.bias = false, .mapping = mapping, .clip = clip}), Towers(2));
  IdleStep(session);
  return session.Variable("a/kernel").ToDoubles();
}

TEST(AnalogClip, LimitsEachTileByItsType) {
  const Tensor kernel = Matrix({3, 2}, {1, -5, 3, 1, 8, -2});
  const AnalogMapping two_tiles = {.max_input_size = 2};
  EXPECT_EQ(AfterAStep(kernel, {WeightClip::kFixedValue, 2}), (Doubles{1, -2, 2, 1, 2, -2}));
  EXPECT_EQ(AfterAStep(kernel, {WeightClip::kAverageChannelMax}, two_tiles),
            (Doubles{1, -4, 3, 1, 5, -2}));
  EXPECT_EQ(AfterAStep(kernel, {WeightClip::kAverageChannelMax, 4.5}, two_tiles),
            (Doubles{1, -4, 3, 1, 4.5, -2}));
  EXPECT_THAT(AfterAStep(kernel, {.type = WeightClip::kLayerGaussian, .sigma = 1}, two_tiles),
              Near({1, -std::sqrt(12), 3, 1, std::sqrt(50), -2}));
  EXPECT_THAT(AfterAStep(Filled({2, 2}, 3), {WeightClip::kLayerGaussian}), Each(3));
  // In the tiles' units: half of 5, and of 8.
  EXPECT_EQ(AfterAStep(kernel, {WeightClip::kFixedValue, 0.5},
                       {.max_input_size = 2, .weight_scaling_omega = 1}),
            (Doubles{1, -2.5, 2.5, 1, 4, -2}));
}

TEST(AnalogClip, ComesAfterTheUpdate) {
  const AnalogDenseOptions options = {.bias = false, .clip = {WeightClip::kFixedValue, 1}};
  OnEachLayout(OneLayer(Matrix({1, 3}, {0, 3, 0}), options), [](Session& session) {
    session.Train({{"x", Floats{1}}, {"d", Floats{-7, 2.5, 0.25}}});
    EXPECT_EQ(session.Variable("a/kernel").ToDoubles(), (Doubles{1, 0.5, -0.25}));
  });
}

TEST(Constraint, SurvivesAFileAndObeysTheGateAndPrecedesTheAverage) {
  Graph built;
  const Value variable = ScalarVariable(built, "w", 3);
  const auto at_most_one = [](const Value& w) { return Minimum(w, 1); };
  nn::Constrain(variable, at_most_one);
  EXPECT_TRUE(Refuses([&] { nn::Constrain(variable, at_most_one); }, {"'w'", "already"}));
  const TempDir dir;
  Save(built, dir.Path("graph.pb"));

  Graph graph = Load(dir.Path("graph.pb"));
  const Value late = ScalarVariable(graph, "late", 0);
  const Value loss = (graph.Get("w") + late) * graph.Input("g", kFloat32, {});
  nn::Adam().Minimize(loss, {.skip_non_finite = true, .average_decay = 0.5});
  EXPECT_TRUE(Refuses([&] { nn::Constrain(late, at_most_one); }, {"'late'", "before"}));
  Session session(graph, Towers(2));
  session.Train({{"g", Tensor::Scalar(NAN)}});
  EXPECT_EQ(Read(session, "w"), 3);
  session.Train({{"g", Tensor::Scalar(1)}});
  EXPECT_EQ(Read(session, "w"), 1);
  EXPECT_NEAR(Read(session, "average/w"), 3 - 2 * (1 - 2.0 / 11), 1e-6);
}

// Its first weight is 2, which is thus A, and all others are 0.5.
Session WithModifier(const WeightModifier& modifier) {
  AnalogDenseOptions options = Exact();
  options.modifier = modifier;
  Tensor kernel = Filled({100, 100}, 0.5);
  kernel.Set(0, 2);
  return Session(OneLayer(kernel, options), Towers(1));
}

// All but the first.
Doubles WeightsInUse(Session& session, bool training = true) {
  const Doubles weights = Forward(session, Eye(100), training);
  return {weights.begin() + 1, weights.end()};
}

Doubles Modified(const WeightModifier& modifier) {
  Session session = WithModifier(modifier);
  IdleStep(session);
  return WeightsInUse(session);
}

TEST(AnalogModifier, EachTypeHasItsMeanAndSpread) {
  EXPECT_TRUE(IsSampleOf(Modified({WeightModifier::kAddNormal, 0.1}), 0.5, 0.1 * 2));
  EXPECT_TRUE(IsSampleOf(Modified({WeightModifier::kMultNormal, 0.1}), 0.5, 0.5 * 0.1 * 2));
  EXPECT_TRUE(IsSampleOf(Modified({WeightModifier::kPoly, 3}), 0.5,
                         3 * 2 * (0.0105392 + 0.0768 / 4 - 0.046925 / 16)));
  // A tie, which goes away from zero.
  EXPECT_THAT(Modified({.type = WeightModifier::kDiscretize, .res = 0.5}), Each(1));
  const Doubles dropped = Modified({.type = WeightModifier::kDropConnect, .pdrop = 0.3});
  EXPECT_THAT(dropped, Each(::testing::AnyOf(0, 0.5)));
  EXPECT_TRUE(IsSampleOf(dropped, 0.5 * 0.7, 0.5 * std::sqrt(0.3 * 0.7)));
}

TEST(AnalogModifier, DrawsOneCopyPerStepForBothPassesOfTraining) {
  Session session = WithModifier({WeightModifier::kAddNormal, 0.1});
  EXPECT_THAT(WeightsInUse(session), Each(0.5));
  IdleStep(session);
  const Doubles first = WeightsInUse(session);
  EXPECT_EQ(WeightsInUse(session), first);
  EXPECT_THAT(WeightsInUse(session, false), Each(0.5));

  const TensorMap got = session.Run({{"x", Eye(100)}, {"d", Eye(100)}}, {}, true);
  EXPECT_EQ(got.at("dx").At(7), got.at("y").At(700));
  EXPECT_EQ(got.at("dw"), Eye(100));
  IdleStep(session);
  EXPECT_TRUE(AreUncorrelated(WeightsInUse(session), first));
  EXPECT_EQ(session.Variable("a/kernel").At(1), 0.5);

  session = WithModifier(
      {.type = WeightModifier::kAddNormal, .std_dev = 0.1, .enable_during_test = true});
  IdleStep(session);
  EXPECT_EQ(WeightsInUse(session, false), first);
}

TEST(AnalogDense, RefusesASettingOutOfRangeByName) {
  const std::vector<std::pair<const char*, AnalogDenseOptions>> bad = {
      {"inp_bound", {.forward = {.inp_bound = -1}}},
      {"inp_res", {.forward = {.inp_res = NAN}}},
      {"inp_bound", {.forward = {.inp_bound = 2}}},
      {"out_bound", {.forward = {.out_bound = INFINITY}}},
      {"out_res", {.forward = {.out_res = 1e-60}}},
      {"inp_noise", {.forward = {.inp_noise = -0.1}}},
      {"out_noise", {.forward = {.out_noise = -0.1}}},
      {"out_scale", {.forward = {.out_scale = 0}}},
      {"nm_thres", {.forward = {.nm_thres = -1}}},
      {"max_bm_factor", {.forward = {.max_bm_factor = INT64_MAX}}},
      {"max_bm_res", {.forward = {.max_bm_res = 0}}},
      {"max_input_size", {.mapping = {.max_input_size = -1}}},
      {"max_output_size", {.mapping = {.max_output_size = -1}}},
      {"tiles", {.mapping = {.max_input_size = 1, .max_output_size = 1}}},
      {"weight_scaling_omega", {.mapping = {.weight_scaling_omega = -1}}},
      {"clip.fixed_value", {.clip = {WeightClip::kFixedValue}}},
      {"clip.sigma", {.clip = {.sigma = 0}}},
      {"modifier.std_dev", {.modifier = {.std_dev = -1}}},
      {"modifier.res", {.modifier = {.res = 2}}},
      {"modifier.coeffs", {.modifier = {.coeffs = {}}}},
      {"modifier.pdrop", {.modifier = {.type = WeightModifier::kDropConnect, .pdrop = 1}}},
      {"modifier.pdrop", {.modifier = {.pdrop = 0.5}}},
      {"t_0", {.pcm = {.t_0 = 0}}},
      {"t_read", {.pcm = {.t_read = 30}}},
      {"prog_noise_scale", {.pcm = {.prog_noise_scale = -1}}},
      {"read_noise_scale", {.pcm = {.read_noise_scale = NAN}}},
      {"drift_scale", {.pcm = {.drift_scale = -1}}}};
  Graph graph;
  const Value x = graph.Input("x", kFloat32, {kBatch, 300});
  for (const auto& entry : bad) {
    EXPECT_TRUE(Refuses([&] { nn::AnalogDense("a", x, 300, entry.second); }, {"'a'", entry.first}));
  }
  EXPECT_TRUE(Refuses([&] { nn::AnalogDense("a", x, 0); }, {"'a'", "unit"}));
  EXPECT_EQ(graph.def().nodes.size(), 1);
}

}  // namespace
}  // namespace gr::testing
