// Written against the one public header, so that it must hold what a user needs.
#include <gmock/gmock.h>

#include <cfenv>
#include <cmath>
#include <thread>

#include "graphrun/graphrun.h"
#include "tests/support/errors.h"

namespace gr {
namespace {

using ::testing::ElementsAre;
using testing::Refuses;
using Floats = std::vector<float>;

SessionOptions OnCpu(int towers) { return {.towers = towers, .devices = "cpu:0"}; }

// The mean of (w - log y)² / 2 under SGD at 0.5, so a step takes w half way to the mean of log y.
Graph MeanOfLogs() {
  Graph g;
  const Value error = g.Variable("w", {}) - Log(g.Input("y", kFloat32, {kBatch}));
  g.Output("error", error);
  nn::Sgd({.rate = 0.5}).Minimize(g.Metric("loss", nn::MeanOverRows(error * error / 2)));
  return g;
}

const float kE = std::exp(1.0F);

// Gives the address at which its kernel finds the input.
Value AddressOf(const Value& x) {
  static const std::string op = [] {
    CpuKernels().Register("AddressOf", [](const OpContext&) {
      return Kernel{[](const KernelArgs& args) {
        *args.output<int64_t>() = reinterpret_cast<intptr_t>(args.inputs[0]);
      }};
    });
    const auto infer = [](const OpContext&) { return std::vector{TensorType{kInt64, {}}}; };
    return RegisterOp({.name = "AddressOf", .infer = infer}).name;
  }();
  return x.graph().Add(op, {x});
}

TEST(Session, TowersReadTheHostsBufferWhereItLies) {
  Graph g;
  const Value rows = g.Input("x", kFloat32, {kBatch, 2});
  const PerTower own(g);
  g.Output("address", AddressOf(rows));
  const Floats x(10);
  const auto at = [&](int i) { return reinterpret_cast<intptr_t>(&x[i]); };
  const Tensor seen = Session(g, OnCpu(3)).Run({{"x", x}}).at("address");
  EXPECT_EQ(seen, Tensor::Of<int64_t>({3}, {at(0), at(4), at(8)}));
}

TEST(Session, OneBatchPerTowerEqualsTheGlobalBatch) {
  Session session(MeanOfLogs(), OnCpu(3));
  const Floats first = {kE, kE, kE};
  const Floats none;
  const Floats last = {1};
  const Metrics metrics = session.TrainTowers({{{"y", first}}, {{"y", none}}, {{"y", last}}});
  EXPECT_NEAR(metrics.at("loss").value, 0.375, 1e-6);
  EXPECT_EQ(metrics.at("loss").weight, 4);
  EXPECT_EQ(metrics.at("num_samples_in_batch").value, 4);
  EXPECT_NEAR(session.Variable("w").At(0), 0.375, 1e-6);
}

TEST(Session, ATowerWithNoFeedsHasNoRows) {
  Graph g;
  g.Metric("mean", nn::MeanOverRows(g.Input("x", kFloat32, {kBatch, kAnyDim})));
  const Feeds batch = {{"x", Tensor::Of<float>({1, 2}, {1, 5})}};
  Session session(g, OnCpu(3));
  const Metric mean = session.EvaluateTowers({{}, batch, {}}).at("mean");
  EXPECT_EQ(mean.value, 3);
  EXPECT_EQ(mean.weight, 2);
  EXPECT_TRUE(Refuses([&] { session.EvaluateTowers({{}, {}, {}}); }, {"'x' is needed"}));
}

TEST(Session, AFeedKeepsATemporaryVector) {
  const Feed feed("x", Floats{1, 2, 3});
  const Floats in_its_place = {7, 8, 9};
  EXPECT_THAT(feed.value.ToDoubles(), ElementsAre(1, 2, 3));
}

TEST(Session, RefusesARateThatIsUnusedOrMissing) {
  Graph g;
  const Value w = g.Variable("w", {}, {}, {kFloat64});
  g.Update(AssignAdd(w, g.Scalar(1, kFloat64)));
  EXPECT_TRUE(
      Refuses([&] { Session(g, {.devices = "cpu:0", .rate = 2}); }, {"2 would do nothing"}));
  g.Update(AssignAdd(w, g.Reserved(reserved::kRate)));
  EXPECT_TRUE(Refuses([&] { Session(g, OnCpu(1)).Train(); }, {"no default learning rate"}));
  Session session(g, {.devices = "cpu:0", .rate = 2});
  session.Train();
  EXPECT_EQ(session.Variable("w").At(0), 3);
}

TEST(Session, AddsWholeNumbersExactlyOnRead) {
  Graph g;
  const Value count =
      g.Variable("count", {}, {}, {kInt64, VariableUse::kState, VariableSync::kSumOnRead});
  g.Update(AssignAdd(count, g.Scalar(1, kInt64)));
  Session session(g, OnCpu(3));
  constexpr int64_t kLarge = int64_t{1} << 60;
  session.SetVariable("count", Tensor::Of<int64_t>({}, {kLarge}));
  session.Train();
  EXPECT_EQ(session.Variable("count"), Tensor::Of<int64_t>({}, {kLarge + 3}));
}

TEST(Session, FetchesOutputsAndAnyNodeInRowOrder) {
  Graph g;
  const Value x = g.Input("x", kFloat32, {kBatch});
  const Value negated = -x;
  g.Output("double", x * 2);
  g.Output("needs_more", x + g.Input("more", kFloat32, {kBatch}));
  Session session(g, OnCpu(4));
  const TensorMap results = session.Run({{"x", Floats{1, 2, 3}}}, {"double", negated.name()});
  EXPECT_THAT(results.at("double").ToDoubles(), ElementsAre(2, 4, 6));
  EXPECT_THAT(results.at(negated.name()).ToDoubles(), ElementsAre(-1, -2, -3));
  EXPECT_TRUE(Refuses([&] { session.Run({{"x", Floats{1}}}); }, {"'more' is needed"}));
  EXPECT_TRUE(Refuses([&] { session.Run({}, {"duble"}); }, {"did you mean 'double'"}));
}

TEST(Session, RefusesFeedsThatDoNotFit) {
  Graph g;
  g.Output("y",
           g.Input("x", kInt64, {kBatch, 2}) + ExpandDims(g.Input("k", kInt64, {kBatch}), {1}));
  Session session(g, OnCpu(2));
  const auto running = [&](const Feeds& feeds) {
    return [&session, feeds] { session.Run(feeds); };
  };
  const Tensor x(kInt64, {3, 2});
  EXPECT_TRUE(Refuses(running({{"x", x}, {"k", Tensor(kInt64, {4})}}), {"3 rows", "'k' has 4"}));
  EXPECT_TRUE(Refuses(running({{"x", Tensor(kInt64, {3, 5})}}), {"[batch,2]", "[3,5]"}));
  EXPECT_TRUE(Refuses(running({{"z", x}}), {"no input 'z'", "k, x"}));
  EXPECT_TRUE(Refuses(running({{"x", x}, {"x", x}}), {"twice"}));
  EXPECT_TRUE(
      Refuses(running({{"x", x}, {"k", Tensor::Of<float>({3}, {1, 2, 0.5})}}), {"'k'", "0.5"}));
  EXPECT_THAT(session.Run({{"x", x}, {"k", Floats{1, 2, 3}}}).at("y").ToDoubles(),
              ElementsAre(1, 1, 2, 2, 3, 3));
}

TEST(Session, ANanNamesItsStepAndFirstNodeAndChangesNothing) {
  Session session(MeanOfLogs(), OnCpu(2));
  session.Train({{"y", Floats{kE, kE}}});
  const Tensor before = session.Variable("w");
  EXPECT_TRUE(Refuses<NumericsError>(
      [&] {
        session.Train({{"y", Floats{1, -1}}});
      },
      {"step 2", "/Log' (Log) in tower 1 first made NaN"}));
  EXPECT_TRUE(Refuses<NumericsError>(
      [&] {
        session.Train({{"y", Floats{NAN, 1}}});
      },
      {"step 2", "/y' (Input) in tower 0 holds NaN"}));
  EXPECT_EQ(session.Variable("w"), before);
  session.Train({{"y", Floats{kE, kE}}});
  EXPECT_EQ(session.step(), 2);
  EXPECT_NEAR(session.Variable("w").At(0), 0.75, 1e-6);
}

TEST(Session, AFailedStepTakesTheOneBehindItAlong) {
  Session session(MeanOfLogs(), OnCpu(1));
  const Floats good = {kE};
  const Floats bad = {-1, -1};
  session.StartTrain({{"y", bad}});
  session.StartTrain({{"y", good}});
  EXPECT_TRUE(Refuses([&] { session.StartTrain({{"y", good}}); }, {"at most 2"}));
  EXPECT_TRUE(Refuses([&] { session.Weights(); }, {"unfinished"}));
  EXPECT_TRUE(Refuses<NumericsError>([&] { session.FinishTrain(); }, {"step 1"}));
  EXPECT_EQ(session.Variable("w").At(0), 0);
  EXPECT_EQ(session.step(), 0);
}

TEST(Session, NoWriteHappensUnlessEveryCheckPasses) {
  Graph g;
  g.Update(AssignAdd(g.Variable("count", {}), g.Scalar(1)));
  g.SumMetric("x", ReduceSum(CheckNumerics(g.Input("x", kFloat32, {kBatch}), "x is bad")));
  Session session(g, OnCpu(2));
  EXPECT_TRUE(Refuses<NumericsError>(
      [&] {
        session.Train({{"x", Floats{0, INFINITY}}});
      },
      {"x is bad"}));
  EXPECT_EQ(session.Variable("count").At(0), 0);
}

TEST(Session, RefusesACheckThatComesTooLateToStopAWrite) {
  Graph g;
  const Value v = g.Variable("v", {}, Initializer::Constant(1));
  g.Update(CheckNumerics(Assign(v, v / 0), "v"));
  Session session(g, OnCpu(1));
  EXPECT_TRUE(Refuses([&] { session.Train(); }, {"CheckNumerics", "depends on a write"}));
  EXPECT_EQ(session.Variable("v").At(0), 1);
}

TEST(Session, ReadsSeeAWriteOnlyIfTheyDependOnIt) {
  Graph g;
  const Value a = g.Variable("a", {}, Initializer::Constant(1));
  const Value b = g.Variable("b", {}, Initializer::Constant(2));
  const Value view = Reshape(a, {1});
  const Value first = Assign(a, b);
  g.Output("swapped", Assign(b, a));
  g.Output("first", first);
  g.Output("before", a);
  g.Output("old_view", view + first);
  const ControlDependencies after(g, {AssignAdd(a, first)});
  g.Output("after", Identity(a));
  const TensorMap results = Session(g, OnCpu(2)).Run();
  EXPECT_EQ(results.at("swapped").At(0), 1);
  EXPECT_EQ(results.at("first").At(0), 2);
  EXPECT_EQ(results.at("before").At(0), 1);
  EXPECT_EQ(results.at("old_view").At(0), 3);
  EXPECT_EQ(results.at("after").At(0), 4);
}

TEST(Session, AFetchedWriteReachesEveryMemory) {
  Graph g;
  const Value w = g.Variable("w", {});
  const Value write = AssignAdd(w, g.Scalar(5));
  g.Output("y", g.Input("x", kFloat32, {kBatch}) * w);
  Session session(g, {.devices = "cpu:0-1", .placer = {.separate_cpu_memories = true}});
  session.Run({}, {write.name()});
  EXPECT_THAT(session.Run({{"x", Floats{1, 1}}}).at("y").ToDoubles(), ElementsAre(5, 5));
}

TEST(Session, SetsAllWeightsOrNone) {
  Graph g;
  g.Output("y", g.Variable("a", {}) + g.Variable("b", {2}));
  Session session(g, OnCpu(1));
  const Tensor one = Tensor::Scalar(1);
  EXPECT_TRUE(Refuses([&] { session.SetWeights({{"a", one}}); }, {"lack 'b'"}));
  EXPECT_TRUE(Refuses([&] { session.SetWeights({{"a", one}, {"b", one}}); }, {"'b'", "[2]", "[]"}));
  EXPECT_TRUE(Refuses([&] { session.SetWeights({{"c", one}}); }, {"no variable 'c'"}));
  EXPECT_EQ(session.Variable("a").At(0), 0);
}

TEST(Session, RunsASavedPlacedGraphAndRefusesOtherLayouts) {
  const Graph placed(FromText(ToText(PlaceFor(MeanOfLogs(), OnCpu(3)))));
  Session session(placed);
  EXPECT_EQ(session.options().towers, 3);
  session.Train({{"y", Floats{kE, kE}}});
  EXPECT_NEAR(session.Variable("w").At(0), 0.5, 1e-6);
  EXPECT_TRUE(Refuses([&] { Session(placed, {.towers = 2}); }, {"3 towers, not 2"}));
  EXPECT_TRUE(Refuses([&] { Session(placed, {.devices = "cpu:0-1"}); }, {"1 CPU", "cpu:0-1"}));
  EXPECT_TRUE(Refuses([&] { Session(placed, {.placer = {.recompute = true}}); },
                      {"already placed", "recomputation"}));
}

TEST(Session, FetchesACollectiveOfAPlacedGraph) {
  Graph g;
  g.SumMetric("total", AllReduce(ReduceSum(g.Input("x", kFloat32, {kBatch}))));
  Session session(Graph(PlaceFor(g, OnCpu(2))));
  const Floats x = {1, 2, 4};
  EXPECT_EQ(session.Run({{"x", x}}, {"AllReduce"}).at("AllReduce"), Tensor::Scalar(7));
  EXPECT_TRUE(Refuses([&] { session.Run({{"x", x}}, {"total"}); }, {"is a metric"}));
  EXPECT_TRUE(Refuses([&] { session.Run({{"x", x}}, {"x"}); }, {"copies", "tower_0_0/x"}));
}

TEST(Session, ServesManyBatchSizes) {
  Session session(MeanOfLogs(), OnCpu(2));
  for (int call = 0; call < 80; ++call) {
    const Floats y(call % 40 + 1, kE);
    const Metric loss = session.Evaluate({{"y", y}}).at("loss");
    ASSERT_NEAR(loss.value, 0.5, 1e-6);
    ASSERT_EQ(loss.weight, y.size());
  }
}

TEST(Session, NeitherFollowsNorChangesTheHostsFloatMode) {
  Graph g;
  g.Output("y", g.Input("x", kFloat32, {kBatch}) + 1);
  Session session(g, OnCpu(1));
  const Floats tiny = {1e-10F};
  std::fesetround(FE_UPWARD);
  const Tensor y = session.Run({{"x", tiny}}).at("y");
  const int mode = std::fegetround();
  std::fesetround(FE_TONEAREST);
  EXPECT_EQ(y.At(0), 1);
  EXPECT_EQ(mode, FE_UPWARD);
  volatile float denormal = 1e-40F;
  EXPECT_GT(denormal * 2, 0);
}

TEST(Session, FoldsAndInitialisesInTheFloatModeOfSteps) {
  Graph g;
  g.Output("rounded", g.Scalar(1) + g.Scalar(1e-10));
  g.Output("flushed", g.Scalar(1e-40) * g.Scalar(2));
  g.Variable("w", {16}, Initializer::Normal(0, 0.3));
  std::fesetround(FE_UPWARD);
  Session session(g, OnCpu(1));
  const TensorMap results = session.Run();
  std::fesetround(FE_TONEAREST);
  EXPECT_EQ(results.at("rounded").At(0), 1);
  EXPECT_EQ(results.at("flushed").At(0), 0);
  EXPECT_EQ(session.Weights(), Session(g, OnCpu(1)).Weights());
}

TEST(Session, SeveralRunAtOnce) {
  const Graph g = MeanOfLogs();
  std::vector<double> learned(3);
  std::vector<std::thread> threads;
  threads.reserve(learned.size());
  for (double& w : learned) {
    threads.emplace_back([&] {
      Session session(g, OnCpu(4));
      const Floats y(1 << 16, kE);
      for (int step = 0; step < 4; ++step) session.Train({{"y", y}});
      w = session.Variable("w").At(0);
    });
  }
  for (std::thread& thread : threads) thread.join();
  EXPECT_THAT(learned, ::testing::Each(::testing::DoubleNear(15.0 / 16, 1e-4)));
}

}  // namespace
}  // namespace gr
