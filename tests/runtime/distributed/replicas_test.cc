// Jobs in which a worker derives only its own replica.
#include <fmt/core.h>

#include "graphrun/graph/graph_file.h"
#include "graphrun/ops/collective.h"
#include "graphrun/runtime/planned_memory.h"
#include "tests/placer/support.h"
#include "tests/runtime/distributed/workers.h"
#include "tests/support/files.h"

namespace gr::testing {
namespace {

// With sums in both passes, a term that only one tower adds, and sizes that few counts divide.
Graph NormedMlp() {
  Graph g;
  Value x = Dropout(g.Input("x", kFloat32, {kBatch, 8}), 0.2);
  x = Tanh(nn::BatchNorm("norm", nn::Dense("first", x, 190)));
  x = Tanh(nn::Dense("wide", x, 1402));
  const Value logits = nn::Dense("last", x, 8);
  const Value scale = g.Variable("scale", {}, Initializer::Constant(1));
  const WeightedMean loss = nn::CrossEntropy(logits * scale, g.Input("labels", kInt64, {kBatch}));
  g.Metric("penalty", nn::MeanOverRows(ReduceSum(logits, {1}) * 0 + Square(scale)));
  g.Output("logits", logits);
  nn::Adam({.rate = 0.01}).Minimize(g.Metric("loss", loss) + Square(scale));
  return g;
}

struct Outcome {
  TensorMap state;
  double loss = 0;
  Tensor logits;
};

Outcome Trained(const SessionOptions& options) {
  Session session(NormedMlp(), options);
  const int replicas = session.placed().placement->replicas;
  EXPECT_EQ(replicas > 1, options.communicator != nullptr);
  // Uneven towers, and then empty ones, of which most folds away.
  for (const int rows : {53, 53, 5, 29}) session.Train(MlpBatch(rows, rows));
  session.SetState(session.State());
  session.Train(MlpBatch(2, 1));
  return {session.State().variables, session.Evaluate(MlpBatch(7, 2)).at("loss").value,
          session.Run({MlpBatch(7, 3)[0]}).at("logits")};
}

TEST(Replicas, GiveTheBitsOfOneProcess) {
  struct Case {
    int workers, devices, towers, stages = 1, shards = 1;
  };
  for (const Case& job : std::vector<Case>{{3, 1, 3},
                                           {5, 1, 15},
                                           {3, 2, 18},
                                           {4, 3, 16},
                                           {6, 1, 3, 2},
                                           {6, 2, 6, 2, 2},
                                           {11, 1, 11}}) {
    SessionOptions options = {.towers = job.towers, .devices = "cpu:0", .threads = 1};
    options.tensor_parallel = job.shards;
    const Outcome expected = Trained(options);
    options.devices = fmt::format("cpu:0-{}", job.devices - 1);
    options.devices_per_split = job.stages;
    options.placer.separate_cpu_memories = true;
    for (const int sharded : {0, 1, 2}) {
      options.placer.shard_optimizer = sharded == 1;
      options.placer.shard_weights = sharded == 2;
      OnWorkers(job.workers, options, [&](const SessionOptions& own, int rank) {
        SCOPED_TRACE(fmt::format("{} workers, {} towers, {}", job.workers, job.towers, sharded));
        const Outcome got = Trained(own);
        EXPECT_EQ(got.loss, expected.loss);
        EXPECT_TRUE(got.logits == expected.logits);
        EXPECT_TRUE(rank > 0 || got.state == expected.state);
      });
    }
  }
}

TEST(Replicas, TakeNoMoreNodesOrMemoryInALargerJob) {
  const Graph graph = NormedMlp();
  for (const bool sharded : {false, true}) {
    const auto placed = [&](int workers) {
      return Place(
          graph.def(),
          {.options = {.shard_weights = sharded}, .workers = workers, .for_worker = workers - 1});
    };
    const GraphDef few = placed(8);
    const GraphDef many = placed(1024);
    EXPECT_EQ(many.nodes.size(), few.nodes.size());
    const size_t notes = 1024 * 32;
    EXPECT_LT(PlannedMemory(many, 1024 * 16).back(),
              1.1 * PlannedMemory(few, 8 * 16).back() + 10 * notes);
  }
}

TEST(Replicas, AreNotTakenForAlikeIfTheyAreNot) {
  const auto replicas = [](const Graph& graph, int towers) {
    return Place(graph.def(), {.towers = towers, .workers = 4, .for_worker = 1})
        .placement->replicas;
  };
  EXPECT_EQ(replicas(NormedMlp(), 8), 4);
  EXPECT_EQ(replicas(NormedMlp(), 6), 1);
  Graph pairs;
  const Value x = nn::Dense("dense", pairs.Input("x", kFloat32, {kBatch, 8}), 4);
  nn::Sgd().Minimize(ReduceSum(Tanh(MatMul(x, Transpose(x, {1, 0})))));
  EXPECT_EQ(replicas(pairs, 4), 1);
  Graph sized = NormedMlp();
  sized.Output("size", sized.Add("DataSize", {sized.Input("n", kInt64, {})}));
  EXPECT_EQ(replicas(sized, 4), 1);
}

TEST(Replicas, AllRefuseShapesThatOnlyOneCannotPlan) {
  Graph g;
  const Value x = g.Input("x", kFloat32, {kBatch, kAnyDim});
  const Value w = g.Variable("w", {3});
  nn::Sgd().Minimize(g.Metric("loss", nn::MeanOverRows(ReduceSum(x * w, {1}))));
  OnWorkers(3, {.devices = "cpu:0", .threads = 1}, [&](const SessionOptions& options, int rank) {
    Session session(g, options);
    EXPECT_TRUE(Refuses(
        [&] {
          session.TrainOwn({{"x", Wavy({2, rank == 1 ? 4 : 3})}});
        },
        {"worker 1", "Mul"}));
    EXPECT_EQ(session.TrainOwn({{"x", Wavy({2, 3})}})->at("loss").weight, 6);
  });
}

TEST(Replicas, ComeToTheSameRoundsIfOnlyOneKeepsASum) {
  Graph g;
  const Value total = g.Variable("total", {}, Initializer::Constant(0),
                                 {.use = VariableUse::kState, .sync = VariableSync::kSumOnRead});
  const Value sum = SumOverBatch(ReduceSum(g.Input("x", kFloat32, {kBatch})));
  g.Update(AssignAdd(total, ReduceToTower(sum * 2, 0)));
  const Feeds batch = {{"x", Tensor::Of<float>({6}, {1, 2, 3, 4, 5, 6})}};
  SessionOptions options = {.towers = 3, .devices = "cpu:0", .threads = 1};
  options.micro_batches = 2;
  Session alone(g, options);
  alone.Train(batch);
  OnWorkers(3, options, [&](const SessionOptions& own, int rank) {
    Session session(g, own);
    session.Train(batch);
    const TensorMap state = session.State().variables;
    EXPECT_TRUE(rank > 0 || state == alone.State().variables);
  });
}

TEST(Replicas, EvaluateWithoutWhatOnlyTrainingReads) {
  Graph g;
  const Value x = g.Input("x", kFloat32, {kBatch, 3});
  const Value sum = AllReduce(ReduceSum(g.Input("z", kFloat32, {kBatch, 3}), {0}));
  g.Metric("mean", nn::MeanOverRows(ReduceSum(Where(g.Training(), x - sum, x), {1})));
  OnWorkers(3, {.devices = "cpu:0", .threads = 1}, [&](const SessionOptions& options, int) {
    const Tensor rows = Tensor::Of<float>({3, 3}, {1, 2, 3, 4, 5, 6, 7, 8, 9});
    EXPECT_EQ(Session(g, options).Evaluate({{"x", rows}}).at("mean").value, 15);
  });
}

TEST(Replicas, OnePartIsNotSavedOrRunAsTheWhole) {
  const Graph part(Place(NormedMlp().def(), {.workers = 4, .for_worker = 0}));
  const TempDir dir;
  EXPECT_TRUE(Refuses([&] { Save(part.def(), dir.Path("part.pb")); }, {"one worker's part"}));
  EXPECT_TRUE(Refuses([&] { Session session(part); }, {"one worker's part"}));
}

}  // namespace
}  // namespace gr::testing
