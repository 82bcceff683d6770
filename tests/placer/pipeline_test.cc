// Splits, micro-batches, recomputation and sharding, as run by a session.
#include "graphrun/graph/autodiff.h"
#include "graphrun/runtime/planned_memory.h"
#include "tests/placer/support.h"

namespace gr::testing {
namespace {

using ::testing::ElementsAre;

TensorMap Trained(const Graph& graph, const SessionOptions& options) {
  Session session(graph, options);
  for (int step = 0; step < 3; ++step) session.Train(MlpBatch(11 - step, step));
  return session.Weights();
}

SessionOptions InTwoStages(int towers, int micro_batches = 1) {
  SessionOptions options = Apart(towers, 2 * towers);
  options.devices_per_split = 2;
  options.micro_batches = micro_batches;
  return options;
}

TEST(Pipeline, ASplitGraphGivesTheSameBitsOnOneDevice) {
  for (const bool marked : {false, true}) {
    const Graph graph = Mlp(marked);
    EXPECT_TRUE(Trained(graph, InTwoStages(3, 4)) ==
                Trained(graph, {.towers = 3, .devices = "cpu:0", .micro_batches = 4}));
  }
}

TEST(Pipeline, UnevenMicroBatchesAreWeightedByTheirTokens) {
  Graph g;
  const Value w = g.Variable("w", {});
  const Value x = g.Input("x", kFloat32, {kBatch, 7});
  nn::Sgd({.rate = 1}).Minimize(nn::MeanOverRows(w * x, g.Input("mask", kFloat32, {kBatch, 7})));
  // One token with gradient 8, then seven with gradient 0.
  const std::vector<float> tokens = {8, 5, 5, 5, 5, 5, 5, 0, 0, 0, 0, 0, 0, 0};
  const std::vector<float> mask = {1, 0, 0, 0, 0, 0, 0, 1, 1, 1, 1, 1, 1, 1};
  for (const int micro_batches : {1, 2, 3}) {
    Session session(g, {.devices = "cpu:0", .micro_batches = micro_batches});
    session.Train({{"x", tokens}, {"mask", mask}});
    EXPECT_EQ(session.Variable("w").At(0), -1);
  }
}

TEST(Pipeline, ATiedWeightAddsBothStagesAndCountsOnceInTheNorm) {
  Graph g;
  const Value w = g.Variable("w", {});
  const Value first = w * g.Input("first", kFloat32, {kBatch});
  const OnSplitDevice second(g, 1);
  const Value loss = first + w * g.Input("last", kFloat32, {kBatch});
  const nn::GradientSet gradients = nn::AverageGradients(nn::MeanOverRows(loss));
  g.SumMetric("norm", nn::GlobalNorm(gradients));
  nn::Sgd({.rate = 1}).Apply(gradients);

  Session session(g, InTwoStages(2));
  const Metrics metrics = session.Train({{"first", Floats({1, 3})}, {"last", Floats({5, 7})}});
  EXPECT_EQ(metrics.at("norm").value, 8);
  EXPECT_EQ(session.Variable("w").At(0), -8);
}

Graph WithDropoutAndBatchNorm() {
  Graph g;
  Value x = g.Input("x", kFloat32, {kBatch, 8});
  for (const std::string layer : {"1", "2", "3"}) {
    x = Dropout(Tanh(nn::BatchNorm("bn" + layer, nn::Dense("dense" + layer, x, 8))), 0.25);
  }
  nn::Adam().Minimize(nn::CrossEntropy(x, g.Input("labels", kInt64, {kBatch})));
  return g;
}

TEST(Recompute, ChangesNoBit) {
  const Graph graph = WithDropoutAndBatchNorm();
  for (SessionOptions options : {Apart(1, 1), InTwoStages(2, 2)}) {
    const TensorMap kept = Trained(graph, options);
    const size_t products = NodesOf(PlaceFor(graph, options), "MatMul").size();
    options.placer.recompute = true;
    EXPECT_GT(NodesOf(PlaceFor(graph, options), "MatMul").size(), products);
    EXPECT_TRUE(Trained(graph, options) == kept);
  }
}

TEST(Recompute, KeepsWhatABackwardPassAfterAWriteNeeds) {
  Graph g;
  const Value w = g.Variable("w", {}, Initializer::Constant(2));
  const Value y = ReduceSum(Square(w * g.Input("x", kFloat32, {kBatch})));
  const ControlDependencies after(g, {AssignAdd(w, g.Scalar(10))});
  g.Output("gradient", Gradients(y, {w})[0]);
  Session session(g, {.devices = "cpu:0", .placer = {.recompute = true}});
  // 2·w·x² at the w that the forward pass saw.
  EXPECT_EQ(session.Run({{"x", Floats({3})}}).at("gradient").At(0), 36);
}

TEST(Recompute, UpdatesTheStatisticsOnceAStep) {
  Graph g;
  const Value y = nn::BatchNorm("bn", g.Input("x", kFloat32, {kBatch, 1}), {.rate = 0.5});
  nn::Sgd().Minimize(nn::MeanOverRows(Square(Tanh(y))));
  SessionOptions options = InTwoStages(2, 2);
  options.placer.recompute = true;
  Session session(g, options);
  session.Train({{"x", std::vector<float>{0, 2, 4, 10}}});
  EXPECT_EQ(session.Variable("bn/mean").At(0), 2);
}

TEST(Memory, FallsWithMicroBatchesAndWithRecomputation) {
  Graph g;
  // Narrower layers would keep no activations in the first place.
  Value x = g.Input("x", kFloat32, {kBatch, 160});
  for (int i = 0; i < 64; ++i) x = Tanh(nn::Dense("dense" + std::to_string(i), x, 160));
  nn::Sgd().Minimize(nn::MeanOverRows(x));
  const auto peak = [&](const Layout& layout) {
    return PlannedMemory(Place(g.def(), layout), 8192)[0];
  };
  const size_t plain = peak({});
  EXPECT_LT(peak({.micro_batches = 8}), plain / 4);
  EXPECT_LT(peak({.options = {.recompute = true}}), plain / 2);
}

TEST(ShardOptimizer, EachMemoryKeepsItsPartAndNoBitChanges) {
  const Graph graph = Mlp();
  Session whole(graph, Apart(4, 3));
  SessionOptions options = Apart(4, 3);
  options.placer.shard_optimizer = true;
  Session sharded(graph, options);

  const std::string slot = "adam/dense2/kernel/mean";
  std::vector<int64_t> sizes;
  for (const Node& node : sharded.placed().nodes) {
    if (node.source == slot) sizes.push_back(node.types[0].shape.elements());
  }
  EXPECT_THAT(sizes, ElementsAre(22, 21, 21));

  for (Session* session : {&whole, &sharded}) {
    session->Train(MlpBatch(9));
    session->SetVariable(slot, Wavy({8, 8}, 1));
    session->SetVariable("dense2/kernel", Wavy({8, 8}, 2));
    session->Train(MlpBatch(9, 1));
  }
  EXPECT_TRUE(sharded.Weights() == whole.Weights());
  EXPECT_TRUE(sharded.Variable(slot) == whole.Variable(slot));
  // Fetching the state places the graph again, and must find it where it is.
  EXPECT_TRUE(sharded.Run({}, {slot}).at(slot) == whole.Variable(slot));
}

TEST(ShardOptimizer, LowersThePeakOfALargeModel) {
  // Two of its kernels are large enough to travel outside their bucket's pack.
  const Graph graph = Mlp(false, 512);
  SessionOptions options = Apart(4, 4);
  const size_t whole = PlannedMemory(PlaceFor(graph, options), 8)[0];
  options.placer.shard_optimizer = true;
  // Of Adam's 4 MiB, three quarters leave; the weights' own pieces take back a half MiB.
  EXPECT_LT(PlannedMemory(PlaceFor(graph, options), 8)[0], whole - (2 << 20));
  EXPECT_TRUE(Trained(graph, options) == Trained(graph, Apart(4, 1)));
}

TEST(Splits, FetchingAnUnusedBranchMovesNoVariable) {
  Graph g;
  Value x = g.Input("x", kFloat32, {kBatch, 8});
  for (const char* name : {"a", "b"}) x = nn::Dense(name, x, 8);
  g.Output("y", x);
  const std::string unused = nn::Dense("wide", x, 512).name();
  Session split(g, InTwoStages(1));
  const Feeds batch = {{"x", Wavy({3, 8})}};
  EXPECT_TRUE(split.Run(batch, {unused}) == Session(g, Apart(1, 1)).Run(batch, {unused}));
}

TEST(DeviceAssignment, ChangeNoBit) {
  const Graph graph = Mlp();
  const TensorMap mirrored = Trained(graph, Apart(4, 1));
  for (const VariableHome home : {VariableHome::kSpread, VariableHome::kPs}) {
    SessionOptions options{.placer = {.variables = home, .separate_cpu_memories = true}};
    options.placer.cluster = {.mode = ClusterMode::kSync,
                              .job = "trainer_client",
                              .worker = {.name = "/job:w", .replicas = 2, .cpus_per_replica = 2},
                              .ps = {.name = "/job:ps", .replicas = 3},
                              .input = {.name = "/job:input"}};
    EXPECT_TRUE(Trained(graph, options) == mirrored);
  }
}

}  // namespace
}  // namespace gr::testing
