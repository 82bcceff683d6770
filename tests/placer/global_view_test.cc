// A graph means what it does on one device with the global batch. The expected values come from
// plain loops.
#include <fmt/core.h>

#include <cmath>

#include "graphrun/graph/autodiff.h"
#include "graphrun/graph/kernel.h"
#include "graphrun/placer/placed_ops.h"
#include "graphrun/placer/report.h"
#include "tests/placer/support.h"
#include "tests/runtime/distributed/workers.h"
#include "tests/support/errors.h"

namespace gr::testing {
namespace {

using ::testing::DoubleNear;
using ::testing::ElementsAre;
using ::testing::HasSubstr;
using ::testing::Pointwise;

void OnEachCut(const Graph& graph, const std::function<void(Session&)>& test) {
  for (const auto& [towers, micro_batches] : {std::pair{1, 1}, {4, 1}, {7, 1}, {1, 2}, {3, 2}}) {
    SCOPED_TRACE(fmt::format("{} towers, {} micro-batches", towers, micro_batches));
    SessionOptions options = Apart(towers, 2);
    options.micro_batches = micro_batches;
    Session session(graph, options);
    test(session);
  }
}

// Takes one step of SGD at the rate 1 on the scalar "w", which starts at 1.5.
void ExpectLossAndSlope(const Graph& graph, const Feeds& batch,
                        const std::function<double(double)>& loss) {
  OnEachCut(graph, [&](Session& session) {
    EXPECT_NEAR(session.Train(batch).at("loss").value, loss(1.5), 1e-12);
    EXPECT_NEAR(1.5 - session.Variable("w").At(0), (loss(1.5 + 1e-6) - loss(1.5 - 1e-6)) / 2e-6,
                1e-7);
  });
}

Value StartingAtOneAndAHalf(Graph& g) {
  return g.Variable("w", {}, Initializer::Constant(1.5), {kFloat64});
}

int CountCollectives(const Graph& graph, int micro_batches = 1) {
  return static_cast<int>(
      Collectives(PlacedAndVerified(graph, {.towers = 2, .micro_batches = micro_batches})).size());
}

TEST(GlobalView, InfoNceSeesAllRows) {
  Graph g;
  const Value a = g.Input("a", kFloat64, {kBatch, 3}) * StartingAtOneAndAHalf(g);
  const Value scores = MatMul(a, g.Input("b", kFloat64, {kBatch, 3}), {.transpose_b = true});
  nn::Sgd({.rate = 1})
      .Minimize(g.Metric("loss", nn::CrossEntropy(scores, Iota(g, SizeAlong(a, 0)))));

  const Tensor x = Wavy({16, 3}, 1, kFloat64);
  const Tensor y = Wavy({16, 3}, 2, kFloat64);
  ExpectLossAndSlope(g, {{"a", x}, {"b", y}}, [&](double w) {
    double total = 0;
    for (int i = 0; i < 16; ++i) {
      double sum = 0;
      for (int j = 0; j < 16; ++j) {
        double score = 0;
        for (int k = 0; k < 3; ++k) score += w * x.At(3 * i + k) * y.At(3 * j + k);
        sum += std::exp(score);
        if (i == j) total -= score;
      }
      total += std::log(sum);
    }
    return total / 16;
  });
}

TEST(GlobalView, BatchDiceIsThatOfTheWholeBatch) {
  Graph g;
  const Value p = Sigmoid(g.Input("x", kFloat64, {kBatch, 2}) * StartingAtOneAndAHalf(g));
  const Value t = Abs(g.Input("t", kFloat64, {kBatch, 2}));
  const Value both = ReduceSum(p * t);
  const Value dice = 1 - 2 * both / ReduceSum(p + t);
  nn::Sgd({.rate = 1}).Minimize(g.Metric("loss", nn::Weighted(dice, DimSize(p, 0))));

  const Tensor x = Wavy({5, 2}, 1, kFloat64);
  const Tensor y = Wavy({5, 2}, 2, kFloat64);
  ExpectLossAndSlope(g, {{"x", x}, {"t", y}}, [&](double w) {
    double overlap = 0;
    double sum = 0;
    for (int i = 0; i < 10; ++i) {
      const double chance = 1 / (1 + std::exp(-w * x.At(i)));
      overlap += chance * std::abs(y.At(i));
      sum += chance + std::abs(y.At(i));
    }
    return 1 - 2 * overlap / sum;
  });
}

TEST(GlobalView, CenteringAndBatchNormTakeTheWholeBatchsMean) {
  const Tensor x = Wavy({9, 1}, 1, kFloat64);
  for (const bool as_layer : {false, true}) {
    Graph g;
    const Value h = g.Input("x", kFloat64, {kBatch, 1}) * StartingAtOneAndAHalf(g);
    const Value y = as_layer ? nn::BatchNorm("norm", h, {.epsilon = 0.5}) : h - ReduceMean(h, {0});
    nn::Sgd({.rate = 1}).Minimize(g.Metric("loss", nn::MeanOverRows(Exp(y))));
    ExpectLossAndSlope(g, {{"x", x}}, [&](double w) {
      double mean = 0;
      double variance = 0;
      double total = 0;
      for (int i = 0; i < 9; ++i) mean += w * x.At(i) / 9;
      for (int i = 0; i < 9; ++i) variance += std::pow(w * x.At(i) - mean, 2) / 9;
      for (int i = 0; i < 9; ++i) {
        total += std::exp((w * x.At(i) - mean) / (as_layer ? std::sqrt(variance + 0.5) : 1)) / 9;
      }
      return total;
    });
  }
}

TEST(GlobalView, AMeanIsALossAndAPenaltyCountsOnce) {
  Graph g;
  const Value w = StartingAtOneAndAHalf(g);
  const Value loss = ReduceMean(Square(g.Input("x", kFloat64, {kBatch}) * w)) + w * w * w;
  g.SumMetric("loss", loss);
  nn::Sgd({.rate = 1}).Minimize(loss);
  ExpectLossAndSlope(g, {{"x", std::vector<double>{1, 2, 4}}},
                     [](double at) { return 7 * at * at + at * at * at; });
}

TEST(GlobalView, AStepByHandNeedsNoCollective) {
  Graph g;
  const Value w = StartingAtOneAndAHalf(g);
  const Value loss = ReduceMean(Square(g.Input("x", kFloat64, {kBatch}) * w));
  g.SumMetric("loss", loss);
  g.Update(AssignSub(w, Gradients(loss, {w})[0]));
  Session session(g, {.towers = 2, .micro_batches = 2});
  session.Train({{"x", std::vector<double>{1, 2, 4}}});
  EXPECT_NEAR(session.Variable("w").At(0), 1.5 - 14 * 1.5, 1e-12);
}

TEST(GlobalView, SizesAndPlacesAreThoseOfTheGlobalBatch) {
  Graph g;
  const Value x = g.Input("x", kFloat32, {kBatch, kAnyDim});
  const Size rows = SizeAlong(x, 0);
  g.Output("places", Iota(g, rows));
  g.Output("one_more", Iota(g, rows * SizeAlong(x, 1) + 1));
  g.Output("rows", DimSize(x, 0));
  g.Output("length", DimSize(x, 1));
  g.Output("zeros", Zeros(g, {kBatch, 2}));
  g.Output("table", x + g.Constant(Tensor::Of<float>({3, 1}, {10, 20, 30})));
  g.Output("given", x + g.Input("open", kFloat32, {kAnyDim, 1}));
  OnEachCut(g, [](Session& session) {
    const Feeds batch = {{"x", Tensor(kFloat32, {3, 2})},
                         {"open", Tensor::Of<float>({3, 1}, {1, 2, 3})}};
    const TensorMap got = session.Run(batch);
    EXPECT_THAT(got.at("places").ToDoubles(), ElementsAre(0, 1, 2));
    EXPECT_THAT(got.at("one_more").ToDoubles(), ElementsAre(0, 1, 2, 3, 4, 5, 6));
    EXPECT_EQ(got.at("rows"), Tensor::Scalar(3, kInt64));
    EXPECT_EQ(got.at("length"), Tensor::Scalar(2, kInt64));
    EXPECT_EQ(got.at("zeros"), Tensor(kFloat32, {3, 2}));
    EXPECT_THAT(got.at("table").ToDoubles(), ElementsAre(10, 10, 20, 20, 30, 30));
    EXPECT_THAT(got.at("given").ToDoubles(), ElementsAre(1, 1, 2, 2, 3, 3));
    EXPECT_THAT(
        session.Run({batch[0], {"open", Tensor::Of<float>({1, 1}, {7})}}).at("given").ToDoubles(),
        ::testing::Each(7));
  });
}

TEST(GlobalView, TowersOfDifferentLengthsGiveTheMeanOfAllTheirElements) {
  Graph g;
  g.SumMetric("mean", ReduceMean(g.Input("x", kFloat32, {kBatch, kAnyDim})));
  Session session(g, {.towers = 2});
  const Metrics metrics = session.EvaluateTowers(
      {{{"x", Tensor::Of<float>({1, 3}, {1, 2, 3})}}, {{"x", Tensor::Of<float>({2, 1}, {4, 10})}}});
  EXPECT_NEAR(metrics.at("mean").value, 4, 1e-6);
}

TEST(GlobalView, RandomNumbersDoNotDependOnTheCutHoweverTheBatchLies) {
  Graph g;
  const Value x = g.Input("x", kFloat32, {kBatch, 3, 4});
  g.Output("merged", Dropout(Reshape(x, {kAnyDim, 4}), 0.5));
  g.Output("time_first", Dropout(Reshape(Transpose(x, {1, 0, 2}), {kAnyDim, 4}), 0.5));
  g.Output("flat", RandomUniformLike(Reshape(x, {kAnyDim})));
  g.Output("summed", RandomNormalLike(ReduceSum(x, {0})));
  g.Output("joined", RandomNormalLike(Concat({x, x}, 0)));
  const Feeds batch = {{"x", Wavy({5, 3, 4})}};
  const TensorMap alone = Session(g, {.towers = 1}).Run(batch, {}, true);
  const std::vector<double> flat = alone.at("flat").ToDoubles();
  EXPECT_EQ(std::set(flat.begin(), flat.end()).size(), 60);
  OnEachCut(g, [&](Session& session) { EXPECT_EQ(session.Run(batch, {}, true), alone); });
}

TEST(GlobalView, AnOpWithoutARuleSeesTheWholeBatch) {
  const auto reversed = [](const std::string& name) {
    return OpDef{.name = name, .infer = [](const OpContext& c) { return std::vector{c.input(0)}; }};
  };
  static const bool registered = [&] {
    RegisterOp(reversed("RowsReversed"));
    CpuKernels().Register("RowsReversed", [](const OpContext& c) {
      return Kernel{[count = c.output().shape.elements()](const KernelArgs& args) {
        std::reverse_copy(args.input<float>(0), args.input<float>(0) + count, args.output<float>());
      }};
    });
    return true;
  }();
  ASSERT_TRUE(registered);
  Graph g;
  const Value x = g.Input("x", kFloat32, {kBatch});
  g.Output("y", g.Add("RowsReversed", {x}) * 10 + x);
  OnEachCut(g, [](Session& session) {
    EXPECT_THAT(session.Run({{"x", Floats({1, 2, 3})}}).at("y").ToDoubles(),
                ElementsAre(31, 22, 13));
  });
}

// Points inside a region and on its boundary.
Graph TwoKindsOfPoints() {
  Graph g;
  const Value w = StartingAtOneAndAHalf(g);
  const Value inside = g.Input("inside", kFloat64, {kBatch, 1}) * w;
  const Value edge = g.Input("edge", kFloat64, {kBatch, 1}) * w;
  const WeightedMean residual = nn::MeanOverRows(Square(inside));
  const WeightedMean boundary = nn::SquaredError(edge, g.Input("wanted", kFloat64, {kBatch, 1}));
  g.SumMetric("loss",
              residual.sum / Cast(residual.weight, kFloat64) + ReduceMean(Square(edge - 1)));
  g.Output("at_edge", edge);
  nn::Sgd({.rate = 1}).Minimize(residual + boundary);
  return g;
}

TEST(SeparateRows, EachGroupOfInputsIsCutOverTheTowers) {
  const Graph g = TwoKindsOfPoints();
  const Tensor inside = Wavy({32, 1}, 1, kFloat64);
  const Tensor edge = Wavy({4, 1}, 2, kFloat64);
  const Feeds batch = {{"inside", inside}, {"edge", edge}, {"wanted", std::vector<double>(4, 1)}};
  const auto loss = [&](double w) {
    double total = 0;
    for (int i = 0; i < 32; ++i) total += std::pow(w * inside.At(i), 2) / 32;
    for (int i = 0; i < 4; ++i) total += std::pow(w * edge.At(i) - 1, 2) / 4;
    return total;
  };
  ExpectLossAndSlope(g, batch, loss);
  EXPECT_THAT(NodesOf(PlacedAndVerified(g, {.towers = 2}), "CollectiveGather"),
              ::testing::IsEmpty());

  Session session(g, {.towers = 3});
  EXPECT_EQ(session.Run(batch).at("at_edge").shape(), (Shape{4, 1}));
  EXPECT_TRUE(Refuses(
      [&] {
        session.Train({batch[0], batch[1], {"wanted", std::vector<double>(5)}});
      },
      {"'edge' has 4 rows, but 'wanted' has 5"}));
  OnWorkers(2, {.towers = 4}, [&](const SessionOptions& options, int rank) {
    const Feeds own = {{"inside", inside.Rows(rank == 0 ? 0 : 31, rank == 0 ? 31 : 1)},
                       {"edge", edge.Rows(rank, rank == 0 ? 1 : 3)},
                       {"wanted", std::vector<double>(rank == 0 ? 1 : 3, 1)}};
    EXPECT_NEAR(Session(g, options).TrainOwn(own)->at("loss").value, loss(1.5), 1e-12);
  });
}

TEST(SeparateRows, AnInputMayAskForTheRowsOfAnother) {
  Graph g;
  g.Output("a", g.Input("x", kFloat32, {kBatch}));
  g.Output("b", g.Input("y", kFloat32, {kBatch}, "x"));
  EXPECT_TRUE(Refuses(
      [&] {
        Session(g).Run({{"x", Floats({1})}, {"y", Floats({1, 2})}});
      },
      {"'x' has 1 rows, but 'y' has 2"}));
}

TEST(Partition, InsertsNothingWhereTheRowsStayApart) {
  const auto collectives = [](const std::function<Value(const Value&)>& layer) {
    Graph g;
    const Value x = nn::Dense("first", g.Input("x", kFloat32, {kBatch, kAnyDim, 4}), 4);
    nn::Sgd().Minimize(g.Metric("loss", nn::MeanOverRows(Square(layer(x)))));
    return CountCollectives(g);
  };
  const int plain = collectives([](const Value& x) { return x; });
  EXPECT_EQ(plain, collectives([](const Value& x) {
              return Dropout(Reshape(x, {kAnyDim, 2}), 0.5);
            }));
  EXPECT_EQ(plain, collectives([](const Value& x) {
              return nn::Dense("by_time", Reshape(Transpose(x, {1, 0, 2}), {kAnyDim, 4}), 3);
            }));
  EXPECT_EQ(plain, collectives([](const Value& x) {
              return nn::MultiHeadAttention("attention", x, 2, {.causal = true});
            }));
  EXPECT_EQ(plain, collectives([](const Value& x) {
              const Value starts = Iota(x.graph(), SizeAlong(x, 0)) * SizeAlong(x, 1).In(x.graph());
              return Gather(Reshape(x, {kAnyDim, 4}), starts + ArgMax(ReduceSum(x, {2}), 1));
            }));
  EXPECT_LT(plain, collectives([](const Value& x) { return Softmax(x, 0); }));
}

TEST(Partition, OnlyProvenIndicesStayOnTheirTower) {
  Graph g;
  const Value x = g.Input("x", kFloat32, {kBatch, 2});
  const Value starts = Iota(g, SizeAlong(x, 0)) * 2;
  g.Output("own", Gather(Reshape(x, {kAnyDim}), starts + ArgMax(x, 1)));
  g.Output("any", Gather(Reshape(x, {kAnyDim}), starts + g.Input("shift", kInt64, {kBatch})));
  OnEachCut(g, [](Session& session) {
    const TensorMap got = session.Run(
        {{"x", Floats({1, 2, 4, 3, 5, 6})}, {"shift", std::vector<int64_t>{5, -1, -4}}});
    EXPECT_THAT(got.at("own").ToDoubles(), ElementsAre(2, 4, 6));
    EXPECT_THAT(got.at("any").ToDoubles(), ElementsAre(6, 2, 1));
  });
}

TEST(Partition, TheReportSaysWhyEachCollectiveIsThere) {
  Graph g;
  const Value h = nn::BatchNorm("norm", nn::Dense("dense", g.Input("x", kFloat32, {kBatch, 4}), 4));
  const Value pairs = MatMul(h - ReduceMax(h, {0}), CumSum(h, 0), {.transpose_b = true});
  nn::Sgd().Minimize(g.Metric("loss", nn::MeanOverRows(MatMul(pairs, h))));
  const std::string report = PlacementReport(PlacedAndVerified(g, {.towers = 2}), 8);
  for (const char* why : {"'CumSum' (CumSum) works along the rows", "'Sub' (Sub) needs the total",
                          "a layer takes statistics of the batch", "metrics are added up",
                          "gradients or the loss are added up"}) {
    EXPECT_THAT(report, HasSubstr(why));
  }
}

// As Hugging Face's models build their attention masks.
TEST(Partition, RowNumbersOfOneInputStayOnTheirTowerInAnother) {
  Graph g;
  const Value ids = g.Input("ids", kInt64, {kBatch, 3});
  const Value mask = g.Input("mask", kBool, {kBatch, 3});
  const int plain = CountCollectives(g);
  g.Output("y", Gather(mask, Iota(g, SizeAlong(ids, 0)), 0));
  EXPECT_EQ(CountCollectives(g), plain);
}

TEST(Partition, TwoViewsOfABatchAreSharedOutAgain) {
  Graph g;
  const Value x = g.Input("x", kFloat32, {kBatch, 1});
  const Value views = Concat({x, -x}, 0);
  const PerTower own(g);
  g.Output("y", views - ReduceMean(views, {0}));
  EXPECT_THAT(Session(g, {.towers = 2}).Run({{"x", Floats({1, 3})}}).at("y").ToDoubles(),
              ElementsAre(-1, 1, 1, -1));
}

TEST(GlobalView, AWeightAndAnInfiniteFactorMeetTheTotal) {
  Graph g;
  const Value x = g.Input("x", kFloat64, {kBatch});
  g.Metric("mean", nn::Weighted(ReduceMean(x), ReduceSum(x)));
  g.Output("ratio", ReduceSum(x) / (StartingAtOneAndAHalf(g) - 1.5));
  OnEachCut(g, [](Session& session) {
    const Feeds batch = {{"x", std::vector<double>{-1, 4}}};
    EXPECT_EQ(session.Evaluate(batch).at("mean").value, 1.5);
    EXPECT_EQ(session.Run(batch).at("ratio").At(0), HUGE_VAL);
  });
}

TEST(SeparateRows, QueriesMayPickAmongMoreDocuments) {
  Graph g;
  const Value queries = g.Input("queries", kFloat32, {kBatch});
  const Value documents = g.Input("documents", kFloat32, {kBatch});
  g.Output("y", queries * Gather(documents, Iota(g, SizeAlong(queries, 0)), 0));
  const Value scores = ExpandDims(queries, {1}) * documents;
  g.Metric("accuracy", nn::Accuracy(scores, Iota(g, SizeAlong(queries, 0))));
  OnEachCut(g, [](Session& session) {
    const Feeds batch = {{"queries", Floats({1, 2})}, {"documents", Floats({3, 4, 5})}};
    EXPECT_THAT(session.Run(batch).at("y").ToDoubles(), ElementsAre(3, 8));
    EXPECT_EQ(session.Evaluate(batch).at("accuracy").value, 0);
  });
}

TEST(SeparateRows, AnInputMayHaveARowForEachElementOfAnother) {
  Graph g;
  const Value x = g.Input("x", kFloat32, {kBatch, kAnyDim});
  g.Output("y", Reshape(x, {-1}) * g.Input("z", kFloat32, {kBatch}));
  OnEachCut(g, [](Session& session) {
    const Feeds batch = {{"x", Tensor::Of<float>({2, 2}, {1, 2, 3, 4})},
                         {"z", Floats({5, 6, 7, 8})}};
    EXPECT_THAT(session.Run(batch).at("y").ToDoubles(), ElementsAre(5, 12, 21, 32));
  });
}

TEST(PerTowerScope, SeesItsOwnRowsInAGraphThatIsOtherwiseGlobal) {
  Graph g;
  const Value h = g.Input("x", kFloat64, {kBatch}) * StartingAtOneAndAHalf(g);
  Value centered;
  {
    const PerTower own(g);
    centered = h - ReduceMean(h) + Cast(Iota(g, SizeAlong(h, 0)), kFloat64);
  }
  const Value loss = ReduceMean(Square(g.Output("centered", centered)));
  g.SumMetric("loss", loss);
  nn::Sgd({.rate = 1}).Minimize(loss);

  Session session(g, {.towers = 2});
  const Feeds batch = {{"x", std::vector<double>{1, 3, 10, 14}}};
  EXPECT_THAT(session.Run(batch).at("centered").ToDoubles(), ElementsAre(-1.5, 2.5, -3, 4));
  // The loss is (w² + (w + 1)² + 4w² + (2w + 1)²) / 4.
  EXPECT_NEAR(session.Train(batch).at("loss").value, 33.5 / 4, 1e-12);
  EXPECT_NEAR(session.Variable("w").At(0), 1.5 - (20 * 1.5 + 6) / 4, 1e-12);
}

TEST(PerTowerScope, BatchNormMayAskForEachMicroBatchsStatistics) {
  Graph g;
  const Value x = g.Input("x", kFloat32, {kBatch, 1});
  g.Output("y", nn::BatchNorm("norm", x, {.epsilon = 1e-9, .per_micro_batch = true}));
  Session session(g, {.towers = 2, .micro_batches = 2});
  EXPECT_THAT(session.Run({{"x", Floats({1, 3, 10, 14})}}, {}, true).at("y").ToDoubles(),
              Pointwise(DoubleNear(1e-6), {-1., 1., -1., 1.}));
}

}  // namespace
}  // namespace gr::testing
