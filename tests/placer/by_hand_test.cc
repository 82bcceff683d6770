// Graphs that have the tower's view: what they may do with their rows, and what is refused.
#include "graphrun/base/files.h"
#include "graphrun/graph/graph_file.h"
#include "tests/placer/support.h"
#include "tests/support/errors.h"
#include "tests/support/files.h"

namespace gr::testing {
namespace {

using ::testing::ElementsAre;
using Layer = std::function<Value(const Value&)>;

Value CenteredByItself(const Value& x) { return x - ReduceMean(x, {0}); }
Value Pairs(const Value& x) { return MatMul(x, x, {.transpose_b = true}); }

// A scalar result is weighted by the rows.
Graph Trained(const Layer& layer, bool by_hand) {
  Graph g;
  const Value x = nn::Dense("dense", g.Input("x", kFloat32, {kBatch, 4}), 4);
  if (by_hand) g.Output("tower", TowerIndex(g));
  const Value y = layer(x);
  nn::Sgd().Minimize(
      g.Metric("loss", y.rank() > 0 ? nn::MeanOverRows(y) : nn::Weighted(y, DimSize(x, 0))));
  return g;
}

// As a file of format version 2, whose collectives do not say who added them.
Graph AsStored(const Graph& graph) {
  const TempDir folder;
  const std::string path = folder.Path("graph.pbtxt");
  Save(graph, path);
  std::string text = ReadFile(path);
  text.replace(text.find("version: 3"), 10, "version: 2");
  for (const std::string field : {" built_in: true", " local: true"}) {
    while (text.find(field) != std::string::npos) text.erase(text.find(field), field.size());
  }
  return Load(folder.Write("stored.pbtxt", text));
}

::testing::AssertionResult RefusesToCut(const Graph& graph, const char* node,
                                        const Layout& layout = {.towers = 2}) {
  Place(graph.def(), {.towers = 1});
  return Refuses([&] { Place(graph.def(), layout); }, {node, "mixes rows"});
}

TEST(ByHand, AnOpThatMixesRowsIsRefusedByName) {
  for (const bool stored : {false, true}) {
    const auto graph = [&](const Layer& layer) {
      return stored ? AsStored(Trained(layer, false)) : Trained(layer, true);
    };
    EXPECT_TRUE(RefusesToCut(graph(CenteredByItself), "'ReduceSum'"));
    EXPECT_TRUE(RefusesToCut(graph(CenteredByItself), "'ReduceSum'", {.micro_batches = 2}));
    EXPECT_TRUE(RefusesToCut(graph(Pairs), "'MatMul'"));
    EXPECT_TRUE(RefusesToCut(graph([](const Value& x) { return Softmax(x, 0); }), "'Softmax'"));
    EXPECT_TRUE(
        RefusesToCut(graph([](const Value& x) { return x - Slice(x, 0, 0, 1); }), "'Slice'"));
    EXPECT_TRUE(RefusesToCut(graph([](const Value& x) {
                               return CumSum(Reshape(x, {kAnyDim, 2}), 0);
                             }),
                             "'CumSum'"));
  }
  EXPECT_TRUE(Refuses([] { Place(Trained(Pairs, true).def(), {.towers = 2}); },
                      {"TowerIndex", "PerTower"}));
}

TEST(ByHand, AStoredRatioOfSumsIsRefusedButAWeightedMeanIsNot) {
  const auto dice = [](const Value& x) { return ReduceSum(x * x) / ReduceSum(Abs(x)); };
  EXPECT_TRUE(RefusesToCut(AsStored(Trained(dice, false)), "ReduceSum"));

  const Layer mean = [](const Value& x) { return ReduceMean(Square(x)) * 2 + 1; };
  const Layer norm = [](const Value& x) { return Exp(nn::BatchNorm("norm", x)); };
  for (const Layer& layer : {mean, norm}) {
    const Graph graph = Trained(layer, false);
    const Feeds batch = {{"x", Wavy({7, 4})}};
    Session alone(graph);
    Session cut(AsStored(graph), {.towers = 2, .micro_batches = 2});
    for (int step = 0; step < 2; ++step) {
      EXPECT_NEAR(cut.Train(batch).at("loss").value, alone.Train(batch).at("loss").value, 1e-5);
    }
  }
}

TEST(ByHand, AStoredBatchNormPerTowerStaysSo) {
  Graph g;
  g.Output("y", nn::BatchNorm("norm", g.Input("x", kFloat64, {kBatch, 1}),
                              {.epsilon = 1e-12, .per_tower = true}));
  Session session(AsStored(g), {.towers = 2});
  EXPECT_THAT(session.Run({{"x", std::vector<double>{1, 3, 10, 14}}}, {}, true).at("y").ToDoubles(),
              ::testing::Pointwise(::testing::DoubleNear(1e-9), {-1., 1., -1., 1.}));
}

TEST(ByHand, AResultMayGoIntoCollectivesOrStandInAScope) {
  Graph g;
  const Value x = g.Input("x", kFloat32, {kBatch});
  g.Output("of_means", AllReduce(Square(ReduceMean(x))));
  g.Output("sums", AllGather(CumSum(x, 0)));
  g.Output("places", Iota(g, SizeAlong(x, 0)));
  {
    const PerTower own(g);
    g.Output("centered", CenteredByItself(x));
    g.Output("means", ReduceMean(x));
  }
  const TensorMap got = Session(g, {.towers = 2}).Run({{"x", Floats({1, 3, 10, 14})}});
  EXPECT_THAT(got.at("of_means").ToDoubles(), ElementsAre(148));
  EXPECT_THAT(got.at("sums").ToDoubles(), ElementsAre(1, 4, 10, 24));
  EXPECT_THAT(got.at("places").ToDoubles(), ElementsAre(0, 1, 0, 1));
  EXPECT_THAT(got.at("centered").ToDoubles(), ElementsAre(-1, 1, -2, 2));
  EXPECT_THAT(got.at("means").ToDoubles(), ElementsAre(2, 12));
}

TEST(ByHand, UnderMicroBatchesOnlySumOverBatchSeesAllRows) {
  const auto by_all_reduce = [](const Value& x) { return x - AllReduce(ReduceSum(x, {0})); };
  EXPECT_NO_THROW(Place(Trained(by_all_reduce, true).def(), {.towers = 2}));
  EXPECT_TRUE(RefusesToCut(Trained(by_all_reduce, true), "'ReduceSum'", {.micro_batches = 2}));
  const auto over_batch = [](const Value& x) { return x - SumOverBatch(ReduceSum(x, {0})); };
  EXPECT_NO_THROW(Place(Trained(over_batch, true).def(), {.micro_batches = 2}));
}

TEST(ByHand, AMeanThatWasMinimisedBeforeTheGraphUsedTowersIsRefused) {
  Graph g;
  nn::Sgd().Minimize(ReduceMean(g.Input("x", kFloat32, {kBatch}) * g.Variable("w", {})));
  g.Output("tower", TowerIndex(g));
  EXPECT_TRUE(RefusesToCut(g, "'ReduceSum'"));
}

TEST(ByHand, AScopeDoesNotExcuseWhatComesBeforeIt) {
  const Layer layer = [](const Value& x) {
    const Value mean = ReduceMean(x, {0});
    const PerTower own(x.graph());
    return Tanh(x * mean);
  };
  EXPECT_TRUE(RefusesToCut(Trained(layer, true), "ReduceSum"));
}

TEST(ByHand, RefusesRandomNumbersForRowsThatLieInSeveralStretches) {
  const Layer layer = [](const Value& x) {
    const Value columns = Reshape(Transpose(x, {1, 0}), {-1});
    return columns * RandomUniformLike(columns);
  };
  EXPECT_TRUE(RefusesToCut(Trained(layer, true), "RandomUniform"));
}

}  // namespace
}  // namespace gr::testing
