// The ops that cross towers, run on one memory, on several, and on several workers.
#include <cmath>

#include "graphrun/graph/autodiff.h"
#include "tests/placer/support.h"
#include "tests/runtime/distributed/workers.h"
#include "tests/support/collective_models.h"

namespace gr::testing {
namespace {

using ::testing::Each;
using ::testing::ElementsAre;

constexpr Routing kRoutings[] = {Routing::kSliced, Routing::kHierarchical, Routing::kOneDevice};

void OnEveryLayout(int towers, const std::function<void(const SessionOptions&)>& check) {
  for (const SessionOptions& layout : Layouts(towers)) check(layout);
  for (int workers = 2; workers <= towers + 1; ++workers) {
    OnWorkers(workers, Apart(towers, 2),
              [&](const SessionOptions& options, int) { check(options); });
  }
}

// Runs once with `x` cut among the towers as given, on each layout, and expects these outputs.
void ExpectOutputs(const Graph& graph, const Tensor& x, int towers,
                   const std::map<std::string, std::vector<double>>& expected) {
  OnEveryLayout(towers, [&](const SessionOptions& layout) {
    const TensorMap results = Session(graph, layout).Run({{"x", x}});
    for (const auto& [name, values] : expected) {
      EXPECT_EQ(results.at(name).ToDoubles(), values) << name << " on " << layout.devices;
    }
  });
}

TEST(Collectives, ReduceAndBroadcast) {
  Graph g;
  const Value x = g.Input("x", kFloat32, {kBatch, 2});
  const Value own = ReduceSum(x, {0});
  g.Output("sum", AllReduce(own));
  g.Output("mean", AllReduce(own, Reduction::kMean));
  g.Output("max", AllReduce(own, Reduction::kMax));
  g.Output("min", AllReduce(Cast(own, kInt32), Reduction::kMin));
  g.Output("at_1", ReduceToTower(own, 1));
  {
    const PerTower scope(g);
    g.Output("from_2", ReduceSum(x * 0, {0}) + BroadcastFromTower(own, 2));
  }
  g.Output("index", TowerIndex(g));
  g.Output("count", TowerCount(g));
  g.Output("shared", AllReduce(g.Scalar(5)));
  ExpectOutputs(g, Tensor::Of<float>({3, 2}, {1, -2, 8, 4, 3, 7}), 3,
                {{"sum", {12, 9}},
                 {"mean", {4, 3}},
                 {"max", {8, 7}},
                 {"min", {1, -2}},
                 {"at_1", {0, 0, 12, 9, 0, 0}},
                 {"from_2", {3, 7, 3, 7, 3, 7}},
                 {"index", {0, 1, 2}},
                 {"count", {3}},
                 {"shared", {15}}});
}

TEST(Collectives, GatherUnequalLengthsAndScatter) {
  Graph g;
  const Value x = g.Input("x", kFloat32, {kBatch});
  const Value tower = Cast(TowerIndex(g), kFloat32);
  g.Output("gathered", AllGather(x + 10 * tower));
  const Value piece = ReduceScatter(g.Constant(Floats({1, 2, 3, 4, 5})) * (tower + 1));
  g.Output("scattered", piece + 100 * tower);
  ExpectOutputs(g, Floats({1, 2, 3, 4}), 3,
                {{"gathered", {1, 2, 13, 24}}, {"scattered", {6, 12, 118, 124, 230}}});
  ExpectOutputs(g, Floats({1, 2}), 3, {{"gathered", {1, 12}}});
}

TEST(Collectives, HaveGradients) {
  Graph g;
  const Value x = g.Input("x", kFloat64, {kBatch});
  const Value own = ReduceSum(x);
  const Value factor = Cast(TowerIndex(g) + 1, kFloat64);
  const auto output = [&](const char* name, const Value& y) {
    g.Output(name, Gradients(ReduceSum(y * factor), {x})[0]);
  };
  // The objective is the sum over the towers of (tower + 1)·y, and the factors add up to 6.
  output("sum", AllReduce(own));
  output("mean", AllReduce(own, Reduction::kMean));
  output("max", AllReduce(own, Reduction::kMax));
  output("min", AllReduce(own, Reduction::kMin));
  output("to_tower", ReduceToTower(own, 1));
  output("broadcast", BroadcastFromTower(own, 2));
  output("gather", Square(AllGather(x)));
  output("scatter", ReduceScatter(own * g.Constant(Tensor::Of<double>({4}, {1, 10, 100, 1000}))));
  // The towers' sums are 3, 3 and 4.
  ExpectOutputs(g, Tensor::Of<double>({4}, {1, 2, 3, 4}), 3,
                {{"sum", {6, 6, 6, 6}},
                 {"mean", {2, 2, 2, 2}},
                 {"max", {0, 0, 0, 6}},
                 {"min", {3, 3, 3, 0}},
                 {"to_tower", {2, 2, 2, 2}},
                 {"broadcast", {0, 0, 0, 6}},
                 {"gather", {12, 24, 36, 48}},
                 {"scatter", {3211, 3211, 3211, 3211}}});
}

TEST(Collectives, TheGradientOfASumOverTheBatchSpansMicroBatches) {
  Graph g;
  const Value x = g.Input("x", kFloat32, {kBatch});
  // (Σx)², whose gradient is 2·Σx everywhere.
  g.Output("gradient", Gradients(ReduceSum(x * SumOverBatch(ReduceSum(x))), {x})[0]);
  Session session(g, {.towers = 2, .devices = "cpu:0", .micro_batches = 2});
  EXPECT_THAT(session.Run({{"x", Floats({1, 2, 3, 4, 5})}}).at("gradient").ToDoubles(), Each(30));
}

TEST(Collectives, ATermThatIgnoresTheBatchCountsOnceWithMicroBatches) {
  Graph g;
  const Value x = g.Input("x", kFloat32, {kBatch});
  const Value index = Cast(TowerIndex(g), kFloat32);
  const auto variable = [&](const char* name) { return g.Variable(name, {1}); };
  const Value of_batch = ReduceSum(variable("of_batch") * x);
  const Value terms = ReduceSum(AllReduce(variable("summed") * index)) +
                      ReduceSum(AllGather(variable("gathered") * index)) * 2 +
                      ReduceSum(BroadcastFromTower(variable("broadcast") * index, 2));
  nn::Sgd({.rate = 1}).Minimize(terms + SumOverBatch(of_batch));
  for (const int micro_batches : {1, 2, 4}) {
    Session session(g, {.towers = 3, .devices = "cpu:0", .micro_batches = micro_batches});
    session.Train({{"x", Floats({1, 2, 3, 4, 5})}});
    // The towers' numbers add up to 3, and the rows to 15.
    for (const auto& [name, gradient] :
         {std::pair("summed", 3), {"gathered", 6}, {"broadcast", 2}, {"of_batch", 15}}) {
      EXPECT_EQ(session.Variable(name).At(0), -gradient) << name << " " << micro_batches;
    }
  }
}

TEST(Collectives, ALossAcrossTowers) {
  Graph g;
  const Value w = g.Variable("w", {}, Initializer::Constant(1));
  const Value loss = Square(ReduceSum(AllGather(w * g.Input("x", kFloat32, {kBatch}))));
  g.SumMetric("loss", loss);
  nn::Sgd({.rate = 1}).Minimize(loss);
  for (const SessionOptions& layout : Layouts(2)) {
    Session session(g, layout);
    EXPECT_EQ(session.Train({{"x", Floats({1, 2})}}).at("loss").value, 9);
    EXPECT_EQ(session.Variable("w").At(0), 1 - 18);
  }
}

TEST(Collectives, ABarrierWaitsForEveryTower) {
  Graph g;
  const Value checked = CheckNumerics(g.Input("x", kFloat32, {kBatch}), "bad x");
  const Value one = g.Scalar(1);
  const ControlDependencies after(g, {Barrier({checked})});
  g.Output("y", Identity(one));
  OnEveryLayout(3, [&](const SessionOptions& layout) {
    Session session(g, layout);
    EXPECT_EQ(session.Run({{"x", Floats({1, 2, 3})}}).at("y").At(0), 1);
    EXPECT_TRUE(Refuses<RunError>([&] { session.Run({{"x", Floats({1, 2, NAN})}}); }, {"bad x"}));
  });
}

TEST(Collectives, TowersThatDisagreeInShapeAreRefused) {
  Graph g;
  g.Output("y", AllReduce(g.Input("x", kFloat32, {kBatch})));
  for (const SessionOptions& layout : Layouts(2)) {
    Session session(g, layout);
    EXPECT_TRUE(Refuses(
        [&] {
          session.Run({{"x", Floats({1, 2, 3})}});
        },
        {"AllReduce", "float32[2]", "float32[1]"}));
  }
}

float TreeSum(const std::vector<float>& values) {
  if (values.size() == 1) return values[0];
  ptrdiff_t half = 1;
  while (2 * half < std::ssize(values)) half *= 2;
  return TreeSum({values.begin(), values.begin() + half}) +
         TreeSum({values.begin() + half, values.end()});
}

TEST(FixedTree, OrderOfAddition) {
  Graph g;
  const Value x = g.Input("x", kFloat32, {kBatch, 1});
  const Value a = g.Variable("a", {5});
  const Value b = g.Variable("b", {3});
  const Value loss = ReduceSum(x * a) + ReduceSum(x * b);
  const std::vector<Value> gradients = Gradients(loss, {a, b});
  g.Update(Assign(a, SumOverBatch(gradients[0])));
  g.Update(Assign(b, SumOverBatch(gradients[1])));
  for (int devices = 1; devices <= 4; ++devices) {
    for (const Routing routing : kRoutings) {
      for (const int64_t bucket_bytes : {0, 1 << 20}) {
        SessionOptions options = Apart(4, devices, routing);
        options.placer.bucket_bytes = bucket_bytes;
        const auto check = [&](const SessionOptions& own, int) {
          Session session(g, own);
          session.Train({{"x", Tensor::Of<float>({4, 1}, {0x1p24, 1, 1, -0x1p24})}});
          EXPECT_THAT(session.Variable("a").ToDoubles(), Each(1));
          EXPECT_THAT(session.Variable("b").ToDoubles(), Each(1));
        };
        check(options, 0);
        options.devices = "cpu:0";
        OnWorkers(devices, options, check);
      }
    }
  }
}

TEST(FixedTree, EveryRoutingFollowsItForAnyCounts) {
  // More than one block and one piece of the kernel, in the last case.
  for (const auto& [towers, width] : {std::pair(3, 7), {5, 7}, {6, 2}, {7, 50}, {11, 33001}}) {
    Graph g;
    g.Output("sum", AllReduce(Reshape(g.Input("x", kFloat32, {kBatch, width}), {width})));
    Tensor x = Wavy({towers, width});
    for (int64_t i = 0; i < x.elements(); ++i) x.Set(i, std::ldexp(x.At(i), i * 7 % 13));
    std::vector<double> expected;
    for (int column = 0; column < width; ++column) {
      std::vector<float> terms(towers);
      for (int t = 0; t < towers; ++t) terms[t] = x.data<float>()[t * width + column];
      expected.push_back(TreeSum(terms));
    }
    for (int devices = 1; devices <= towers; ++devices) {
      for (const Routing routing : kRoutings) {
        Session session(g, Apart(towers, devices, routing));
        EXPECT_TRUE(session.Run({{"x", x}}).at("sum").ToDoubles() == expected)
            << towers << " towers, " << devices << " devices, " << ToString(routing);
      }
    }
  }
}

TEST(Metrics, AreWeightedMeansOverTheTowers) {
  Graph g;
  const PerTower scope(g);
  const Value value = ReduceSum(g.Input("value", kFloat32, {kBatch}));
  g.Metric("mean", nn::Weighted(value, ReduceSum(g.Input("weight", kFloat32, {kBatch}))));
  const auto expect = [&](const std::vector<float>& values, const std::vector<float>& weights,
                          double mean, double total) {
    Session session(g, Apart(static_cast<int>(values.size()), 2));
    const Metrics metrics = session.Evaluate({{"value", values}, {"weight", weights}});
    EXPECT_NEAR(metrics.at("mean").value, mean, 1e-6);
    EXPECT_EQ(metrics.at("mean").weight, total);
    EXPECT_EQ(metrics.at("num_samples_in_batch").value, values.size());
    EXPECT_EQ(metrics.at("num_samples_in_batch").weight, 1);
  };
  expect({5.6, 4.6, 1.5, 3.4}, {10, 9, 2, 8}, 4.4, 29);
  expect({2, 9}, {0.5, 3}, 8, 3.5);
  expect({5, 4}, {1.5, 0.5}, 4.75, 2);
  expect({5, 4}, {0, 0}, 0, 0);
}

TEST(Metrics, CountWhatDoesNotVaryOnce) {
  Graph g;
  const Value total = ReduceSum(g.Input("x", kFloat32, {kBatch}));
  g.SumMetric("shared", g.Scalar(7));
  g.SumMetric("per_tower", TowerIndex(g));
  g.SumMetric("reduced", AllReduce(total));
  Session session(g, {.towers = 3, .devices = "cpu:0", .micro_batches = 2});
  const Metrics metrics = session.Evaluate({{"x", Floats({1, 2, 3, 4})}});
  EXPECT_EQ(metrics.at("shared").value, 7);
  EXPECT_EQ(metrics.at("per_tower").value, 3);
  EXPECT_EQ(metrics.at("reduced").value, 10);
}

TEST(Outputs, AreJoinedInTheOrderOfTheBatch) {
  Graph g;
  const Value x = g.Input("x", kFloat32, {kBatch, 2});
  g.Output("rows", -x);
  g.Output("columns", Transpose(x));
  g.Output("first_rows", g.Reserved(reserved::kFirstRow) + 0 * TowerIndex(g));
  for (SessionOptions layout : Layouts(2)) {
    layout.micro_batches = 2;
    const TensorMap results =
        Session(g, layout).Run({{"x", Tensor::Of<float>({3, 2}, {1, 2, 3, 4, 5, 6})}});
    EXPECT_THAT(results.at("rows").ToDoubles(), ElementsAre(-1, -2, -3, -4, -5, -6));
    EXPECT_THAT(results.at("columns").ToDoubles(), ElementsAre(1, 3, 5, 2, 4, 6));
    EXPECT_THAT(results.at("first_rows").ToDoubles(), ElementsAre(0, 1, 2, 3));
  }
}

TEST(Variables, PerTowerAndSyncOnRead) {
  Graph g;
  const Value own = ReduceSum(g.Input("x", kFloat32, {kBatch}));
  for (const auto& [name, sync] : {std::pair("each", VariableSync::kPerTower),
                                   {"sum", VariableSync::kSumOnRead},
                                   {"mean", VariableSync::kMeanOnRead}}) {
    g.Update(AssignAdd(g.Variable(name, {}, {}, {kFloat32, VariableUse::kState, sync}), own));
  }
  const Value steps =
      g.Variable("steps", {}, {}, {kFloat32, VariableUse::kState, VariableSync::kPerTower});
  g.Update(AssignAdd(steps, g.Scalar(1)));
  for (SessionOptions layout : Layouts(2)) {
    layout.micro_batches = 2;
    Session session(g, layout);
    for (int step = 0; step < 2; ++step) session.Train({{"x", Floats({1, 2, 10, 20})}});
    EXPECT_THAT(session.Variable("each").ToDoubles(), ElementsAre(22, 44));
    EXPECT_THAT(session.Variable("sum").ToDoubles(), ElementsAre(66));
    EXPECT_THAT(session.Variable("mean").ToDoubles(), ElementsAre(33));
    EXPECT_THAT(session.Variable("steps").ToDoubles(), ElementsAre(2, 2));
  }
}

TEST(Variables, AReadOnAnotherStageSeesTheWriteOnlyIfItWaits) {
  Graph g;
  const Value w = g.Variable("w", {}, Initializer::Constant(1));
  const Value write = AssignAdd(w, g.Scalar(10));
  const OnSplitDevice second(g, 1);
  g.Output("before", w * 2);
  const ControlDependencies after(g, {write});
  g.Output("after", w * 2);
  SessionOptions options = Apart(2, 4);
  options.devices_per_split = 2;
  const TensorMap results = Session(g, options).Run();
  EXPECT_EQ(results.at("before").At(0), 2);
  EXPECT_EQ(results.at("after").At(0), 22);
}

TEST(CustomStep, MinimisesALoss) {
  const Graph g = DescentByHand();
  for (const int towers : {2, 3, 6}) {
    for (const SessionOptions& layout : Layouts(towers)) {
      Session session(g, layout);
      double error = 2;
      for (int step = 0; step < 10; ++step) {
        const TensorMap reads = session.Run();
        EXPECT_NEAR(reads.at("before").At(0) - 1, error, 1e-5);
        error *= 1 - 0.1 * towers;
        EXPECT_NEAR(reads.at("after").At(0) - 1, error, 1e-5);
      }
    }
  }
}

TEST(CustomStep, EveryTowerStartsFromTheSameValues) {
  Graph g;
  const Value x = g.Variable("x", {2, 3}, Initializer::Uniform(1, 10));
  g.Output("max", AllReduce(x, Reduction::kMax));
  g.Output("min", AllReduce(x, Reduction::kMin));
  g.Output("mean", AllReduce(x, Reduction::kMean));
  for (const SessionOptions& layout : Layouts(4)) {
    Session session(g, layout);
    const Tensor start = session.Variable("x");
    EXPECT_NE(start.At(0), start.At(1));
    for (const auto& [name, value] : session.Run()) EXPECT_TRUE(value == start) << name;
  }
}

TEST(CustomStep, ALargerModelNeedsNoFeeds) {
  const Graph g = WideCnnOnRandomImages();
  Session together(g, {.towers = 2, .devices = "cpu:0-1"});
  Session apart(g, Apart(2, 2));
  const Tensor start = together.Variable("conv1/kernel");
  const Metric loss = together.Train().at("loss");
  EXPECT_NEAR(loss.value, std::log(10), 0.5);
  EXPECT_EQ(loss.weight, 4);
  EXPECT_FALSE(together.Variable("conv1/kernel") == start);
  apart.Train();
  EXPECT_TRUE(apart.Weights() == together.Weights());
}

}  // namespace
}  // namespace gr::testing
