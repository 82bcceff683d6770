// Tensor parallelism and sharded weights, held against the run that has neither.
#include "graphrun/placer/report.h"
#include "graphrun/runtime/planned_memory.h"
#include "tests/placer/support.h"
#include "tests/runtime/distributed/workers.h"

namespace gr::testing {
namespace {

using ::testing::ElementsAre;
using ::testing::HasSubstr;
using ::testing::Pair;

constexpr int64_t kChannels = 24;
constexpr int64_t kHeads = 6;
// Odd, as GPT-2's is.
constexpr int64_t kWords = 53;

// With q, k and v from one weight.
Value FusedAttention(const Value& x) {
  const Value all = nn::Dense("qkv", x, 3 * kChannels);
  const auto heads = [&](int64_t i) {
    const Sizes sizes = {SizeAlong(x, 0), SizeAlong(x, 1), kHeads, kChannels / kHeads};
    return Transpose(ReshapeTo(Slice(all, -1, i * kChannels, (i + 1) * kChannels), sizes),
                     {0, 2, 1, 3});
  };
  const Value q = heads(0);
  const Value k = heads(1);
  const Value weights = Dropout(Softmax(BatchMatMul(q, Transpose(k, {0, 1, 3, 2}))), 0.2);
  return nn::Dense("out", ReshapeLike(Transpose(BatchMatMul(weights, heads(2)), {0, 2, 1, 3}), x),
                   kChannels);
}

// The length is open, and the table also gives the logits.
Graph Decoder(int blocks = 2) {
  Graph g;
  const Value table = g.Variable("table", {kWords, kChannels}, Initializer::Normal(0, 0.3));
  Value x = Gather(table, g.Input("tokens", kInt64, {kBatch, kAnyDim}), 0);
  for (int block = 0; block < blocks; ++block) {
    const NameScope scope(g, "block" + std::to_string(block));
    const Value normed = nn::LayerNorm("norm1", x);
    x = x + (block == 0 ? FusedAttention(normed)
                        : nn::MultiHeadAttention("attention", normed, kHeads, {.causal = true}));
    const Value hidden = Gelu(nn::Dense("up", nn::LayerNorm("norm2", x), 4 * kChannels));
    x = x + nn::Dense("down", Dropout(hidden, 0.1), kChannels);
  }
  const Value logits =
      g.Output("logits", MatMul(nn::LayerNorm("norm", x), Transpose(table, {1, 0})));
  const Value next = g.Input("next", kInt64, {kBatch, kAnyDim});
  const WeightedMean loss = g.Metric("loss", nn::CrossEntropy(logits, next));
  g.Metric("accuracy", nn::Accuracy(logits, next));
  // Adam would blow up the rounding in gradients that are 0, such as that of the keys' bias.
  nn::Sgd({.rate = 0.1, .momentum = 0.9}).Minimize(loss, {.clip_norm = 1});
  return g;
}

Feeds Text(int64_t rows, int64_t length, int seed = 0) {
  Tensor tokens(kInt64, {rows, length});
  for (int64_t i = 0; i < tokens.elements(); ++i)
    tokens.Set(i, static_cast<double>((i * i * 7 + seed + i) % kWords));
  Tensor next = tokens.Clone();
  for (int64_t i = 0; i < next.elements(); i += 3) next.Set(i, static_cast<double>(i % kWords));
  return {{"tokens", tokens}, {"next", next}};
}

SessionOptions InShards(int shards, int towers, int devices) {
  SessionOptions options = Apart(towers, devices);
  options.threads = 1;
  options.tensor_parallel = shards;
  return options;
}

// The metrics of some steps, a prediction and, on the chief, all variables.
TensorMap Results(const Graph& graph, const SessionOptions& options) {
  Session session(graph, options);
  VerifyPlaced(session.placed());
  TensorMap all;
  for (int step = 0; step < 3; ++step) {
    for (const auto& [name, metric] : session.Train(Text(step == 2 ? 1 : 5, 7, step))) {
      all[name + std::to_string(step)] = Tensor::Scalar(metric.value, kFloat64);
    }
  }
  all.merge(session.Run(Text(3, 4)));
  all.merge(session.State().variables);
  return all;
}

void ExpectNear(const TensorMap& actual, const TensorMap& expected) {
  ASSERT_EQ(actual.size(), expected.size());
  for (const auto& [name, value] : expected) {
    EXPECT_EQ(actual.at(name).type(), value.type()) << name;
    EXPECT_THAT(actual.at(name).ToDoubles(),
                ::testing::Pointwise(::testing::DoubleNear(2e-5), value.ToDoubles()))
        << name;
  }
}

// The type of each cut weight's first shard.
std::map<std::string, std::string> FirstShards(const Graph& graph, int shards) {
  const GraphDef placed = PlaceFor(graph, InShards(shards, 1, 1));
  std::map<std::string, std::string> types;
  for (const ShardedVariable& variable : placed.placement->sharded_variables) {
    const Node& first = *std::ranges::find(placed.nodes, variable.shards[0], PublicName);
    if (OptionsOf(first).use == VariableUse::kTrainable)
      types[variable.name] = ToString(first.types[0].shape);
  }
  return types;
}

TEST(TensorParallel, FollowsThePlainRun) {
  const Graph graph = Decoder();
  const TensorMap plain = Results(graph, {.devices = "cpu:0"});
  // Four and five do not divide the heads.
  for (const int shards : {2, 3, 4, 5}) {
    SCOPED_TRACE(shards);
    ExpectNear(Results(graph, InShards(shards, 1 + shards % 2, shards)), plain);
  }
}

TEST(TensorParallel, CutsColumnsThenRowsHeadsAndTheVocabulary) {
  EXPECT_THAT(FirstShards(Decoder(1), 2),
              ElementsAre(Pair("block0/down/kernel", "[48,24]"),
                          Pair("block0/out/kernel", "[12,24]"), Pair("block0/qkv/bias", "[36]"),
                          Pair("block0/qkv/kernel", "[24,36]"), Pair("block0/up/bias", "[48]"),
                          Pair("block0/up/kernel", "[24,48]"), Pair("table", "[27,24]")));
  EXPECT_THAT(PlacementReport(PlaceFor(Decoder(1), InShards(2, 1, 2)), 4),
              HasSubstr("float32[27,24]"));
}

// An all-reduce is a sum on the first shard, whose result goes back.
TEST(TensorParallel, ABlockTakesTwoAllReducesEachWay) {
  const auto transfers = [](int blocks) {
    const GraphDef placed = PlaceFor(Decoder(blocks), InShards(2, 1, 2));
    std::map<std::pair<Role, int>, int> counts;
    for (const Node* recv : NodesOf(placed, "Recv")) {
      const Shape& shape = recv->types[0].shape;
      if (shape.rank() > 1 && shape.back() == kChannels) ++counts[{recv->role, recv->device}];
    }
    return counts;
  };
  for (const int blocks : {0, 1}) {
    auto before = transfers(blocks);
    for (const auto& [kind, count] : transfers(blocks + 1))
      EXPECT_EQ(count - before[kind], 2) << blocks;
    EXPECT_EQ(before.size(), 4);
  }
}

TEST(TensorParallel, HasTheSameBitsOnAnyLayout) {
  const Graph graph = Decoder();
  SessionOptions alone = InShards(2, 2, 1);
  alone.micro_batches = 2;
  const TensorMap expected = Results(graph, alone);
  for (const auto& [count, devices, stages] : {std::tuple(1, 8, 2),
                                               {2, 4, 2},
                                               {4, 2, 2},
                                               {8, 1, 2},
                                               {2, 1, 1},
                                               {3, 1, 3},
                                               {3, 2, 1},
                                               {4, 1, 1}}) {
    const int workers = count;
    SCOPED_TRACE(std::to_string(workers) + " workers with " + Cpus(devices));
    SessionOptions layout = InShards(2, 2, devices);
    layout.micro_batches = 2;
    layout.devices_per_split = stages;
    layout.placer.shard_weights = workers == 4;
    layout.placer.shard_optimizer = workers == 8;
    layout.placer.recompute = workers == 2;
    OnWorkers(workers, layout, [&](const SessionOptions& options, int rank) {
      const TensorMap outcome = Results(graph, options);
      EXPECT_TRUE(rank > 0 || outcome.size() == expected.size());
      for (const auto& [name, value] : outcome)
        EXPECT_TRUE(value == expected.at(name)) << name << " on " << workers;
    });
  }
}

TEST(TensorParallel, ShardsMayMakeASplitFitWhereItsStagesWouldNot) {
  const Layout layout = {.devices = ParseDeviceList("gpu:0-2"),
                         .devices_per_split = 2,
                         .workers = 4,
                         .tensor_parallel = 3};
  EXPECT_EQ(PlacedAndVerified(Decoder(1), layout).placement->towers, 2);
}

TEST(TensorParallel, VariablesGoInAndOutWhole) {
  const Graph graph = Decoder(1);
  Session plain(graph, {.devices = "cpu:0"});
  Session session(graph, InShards(3, 1, 3));
  EXPECT_TRUE(session.Weights() == plain.Weights());
  const Tensor kernel = Wavy({kChannels, 3 * kChannels});
  for (Session* each : {&plain, &session}) each->SetVariable("block0/qkv/kernel", kernel);
  EXPECT_TRUE(session.Variable("block0/qkv/kernel") == kernel);
  const std::vector<std::string> names = {"logits", "block0/qkv/kernel"};
  ExpectNear(session.RunAlone(Text(2, 3), names), plain.Run(Text(2, 3), names));
}

TEST(TensorParallel, RefusesATokenOrALabelThatNoShardHas) {
  OnWorkers(2, InShards(2, 1, 1), [](const SessionOptions& options, int) {
    Session session(Decoder(1), options);
    for (const int input : {0, 1}) {
      Feeds batch = Text(2, 3);
      batch[input].value.Set(4, 77);
      EXPECT_TRUE(Refuses<RunError>([&] { session.Train(batch); }, {"77", "53"}));
    }
    EXPECT_EQ(session.step(), 0);
    session.Train(Text(2, 3));
  });
}

Graph Marked(std::optional<int> first, std::optional<int> second) {
  Graph g;
  Value x = g.Input("x", kFloat32, {kBatch, 8});
  for (const auto& [name, axis, width] :
       {std::tuple("a", first, 16), {"b", second, 12}, {"c", {}, 8}}) {
    std::optional<ShardedAlong> scope;
    if (axis) scope.emplace(g, *axis);
    x = Tanh(nn::Dense(name, x, width));
  }
  nn::Adam().Minimize(nn::CrossEntropy(x, g.Input("labels", kInt64, {kBatch})));
  return g;
}

TEST(TensorParallel, MarksPropagate) {
  const auto first_two =
      ElementsAre(Pair("a/bias", "[8]"), Pair("a/kernel", "[8,8]"), Pair("b/kernel", "[8,12]"));
  EXPECT_THAT(FirstShards(Marked(-1, {}), 2), first_two);
  EXPECT_THAT(FirstShards(Marked(1, 0), 2), first_two);
  EXPECT_THAT(
      FirstShards(Marked({}, 1), 2),
      ElementsAre(Pair("b/bias", "[6]"), Pair("b/kernel", "[16,6]"), Pair("c/kernel", "[6,8]")));
  // The input is then cut too.
  Session plain(Marked({}, {}), {.devices = "cpu:0"});
  Session session(Marked(0, {}), InShards(3, 1, 3));
  for (Session* each : {&plain, &session}) each->Train(MlpBatch(6));
  ExpectNear(session.Weights(), plain.Weights());
}

TEST(TensorParallel, SaysWhatCannotBeDone) {
  EXPECT_TRUE(Refuses([] { FirstShards(Marked(1, 1), 2); }, {"'b/kernel'", "axis 1", "axis 0"}));
  EXPECT_TRUE(Refuses([] { FirstShards(Marked(1, {}), 17); }, {"'a/kernel'", "17 shards"}));
  EXPECT_TRUE(Refuses([] { FirstShards(Marked({}, {}), 17); }, {"17 shards", "ShardedAlong"}));
  const Graph placed(PlaceFor(Mlp(), InShards(2, 1, 2)));
  EXPECT_TRUE(Refuses([&] { Session(placed, {}); }, {"already placed", "unplaced"}));
  OnWorkers(2, InShards(2, 1, 1), [](const SessionOptions& options, int) {
    Session session(Mlp(), options);
    EXPECT_TRUE(
        Refuses([&] { session.TrainOwn(MlpBatch(2)); }, {"spans 2 workers", "global batch"}));
    EXPECT_TRUE(Refuses([&] { session.RunAlone(MlpBatch(2), {"dense1/kernel"}); }, {"spans"}));
  });
}

TEST(ShardedWeights, HaveTheSameBitsOnWorkers) {
  const Graph graph = Decoder();
  const TensorMap expected = Results(graph, InShards(1, 3, 1));
  for (const int workers : {2, 3, 4}) {
    SessionOptions layout = InShards(1, 3, 1);
    layout.placer.shard_weights = true;
    OnWorkers(workers, layout, [&](const SessionOptions& options, int rank) {
      const TensorMap outcome = Results(graph, options);
      EXPECT_TRUE(rank > 0 || outcome == expected) << workers;
    });
  }
}

// Of a weight, its gradient and Adam's two moments, each of 8 devices keeps an eighth.
TEST(ShardedWeights, LeaveLittleMoreThanEachDevicesShare) {
  constexpr int kLayers = 32;
  Graph g;
  Value x = g.Input("x", kFloat32, {kBatch, 256});
  for (int layer = 0; layer < kLayers; ++layer)
    x = Tanh(nn::Dense("dense" + std::to_string(layer), x, 256));
  nn::Adam().Minimize(nn::MeanOverRows(ReduceSum(x, {1})));
  SessionOptions options = Apart(8, 8);
  options.placer.shard_weights = true;
  // Or a bucket of whole gradients would come on top.
  options.placer.bucket_bytes = 1;
  constexpr double kLayerBytes = 256 * 256 * 4;
  for (const size_t bytes : PlannedMemory(PlaceFor(g, options), 8)) {
    EXPECT_GT(bytes, 4 * kLayers * kLayerBytes / 8);
    EXPECT_LT(bytes, (4 * kLayers / 8.0 + 8) * kLayerBytes);
  }
}

}  // namespace
}  // namespace gr::testing
