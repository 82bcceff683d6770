// Very large graphs grow in proportion when placed, or are refused before they are made.
#include "graphrun/base/limits.h"
#include "graphrun/placer/report.h"
#include "graphrun/runtime/compiler/lower_collectives.h"
#include "tests/placer/support.h"

namespace gr::testing {
namespace {

Graph Chain(int length, const std::function<Value(const Value&)>& link) {
  Graph g;
  const Value w = g.Variable("w", {2});
  Value x = g.Input("x", kFloat32, {kBatch, 2}) * w;
  for (int i = 0; i < length; ++i) x = link(x);
  nn::Adam().Minimize(g.Metric("loss", nn::MeanOverRows(x)));
  return g;
}

size_t LoweredNodes(int length) {
  const Graph graph = Chain(length, [](const Value& x) { return Sin(x); });
  Layout layout = OnGpus("gpu:0-3", 2);
  layout.micro_batches = 2;
  layout.options = {.shard_optimizer = true, .recompute = true};
  const GraphDef placed = PlacedAndVerified(graph, layout);
  const size_t nodes = LowerCollectives(placed).nodes.size();
  EXPECT_GT(nodes, 4 * graph.def().nodes.size());
  return nodes;
}

// placer_benchmark times the same.
TEST(PlacedSize, GrowsInProportionToTheChain) {
  EXPECT_LT(LoweredNodes(16 * 200), 17 * LoweredNodes(200));
}

TEST(PlacedSize, TooManyNodesAreRefused) {
  const Graph chain = Chain(400, [](const Value& x) { return Sin(x); });
  EXPECT_TRUE(Refuses([&] { Place(chain.def(), {.towers = kMaxBatchPieces}); },
                      {"65536 towers", "20000000 nodes"}));

  // Each metric brings nodes of the placer's own.
  Graph g;
  const Value sum = ReduceSum(g.Input("x", kFloat32, {kBatch}));
  for (int i = 0; i < 1000; ++i) g.SumMetric(std::to_string(i), sum);
  EXPECT_TRUE(Refuses([&] { Place(g.def(), {.towers = kMaxBatchPieces}); },
                      {"65536 towers", "20000000 nodes"}));
}

TEST(PlacedSize, WorkThatGrowsWithTheSquareOfTheTowersIsRefused) {
  const Graph gathered = Chain(1, [](const Value& x) { return AllGather(x); });
  EXPECT_TRUE(
      Refuses([&] { Place(gathered.def(), {.towers = 20'000}); }, {"20000 towers", "edges"}));

  Graph g;
  g.Update(ReduceScatter(g.Input("x", kFloat32, {kBatch})));
  Layout layout = OnGpus("gpu:0-4095");
  layout.towers = 8192;
  const GraphDef placed = Place(g.def(), layout);
  EXPECT_TRUE(Refuses([&] { LowerCollectives(placed); }, {"4096 devices", "20000000 nodes"}));
}

TEST(PlacedSize, LongNamesOnManyTowersAreRefusedForTheirMemory) {
  Graph g;
  Value x = g.Input("x", kFloat32, {kBatch});
  for (int i = 0; i < 290; ++i) x = g.Add("Sin", {x}, {}, std::string(60'000, 'x'));
  g.Output("y", x);
  EXPECT_TRUE(Refuses<RunError>([&] { Place(g.def(), {.towers = kMaxBatchPieces}); },
                                {"out of memory", "TiB", "65536 towers"}));
}

}  // namespace
}  // namespace gr::testing
