// Random models, batches and layouts: one answer for any number of towers, and the same bits for
// any layout of that number, in one process or on several workers.
#include <fmt/core.h>

#include <cmath>

#include "tests/placer/support.h"
#include "tests/properties/generators/generators.h"
#include "tests/runtime/distributed/workers.h"
#include "tests/support/errors.h"

namespace gr::testing {
namespace {

constexpr int64_t kWidth = 6;

struct Model {
  Graph graph;
  // That would see one micro-batch at a time.
  bool gathers_by_hand = false;
  // Whether the author, and not the placer, chooses the stages.
  bool marked = false;
};

// Fused, this rounds differently, so every layout must fuse it alike, wherever its mark is.
Value ConvAndPool(const std::string& name, const Value& x, bool marked) {
  const Value image = Reshape(nn::Dense(name + "/spread", x, 108), {kBatch, 6, 6, 3});
  const Value features = Relu(nn::Conv2D(name, image, 9, 3));
  const OnSplitDevice device(x.graph(), x.graph().scope().stage + (marked ? *Between(0, 1) : 0));
  return Tanh(nn::Dense(name + "/gather", nn::Flatten(MaxPool(features)), kWidth));
}

Value RandomLayer(Model& model, const std::string& name, const Value& tied,
                  const std::vector<Value>& earlier) {
  const Value& x = earlier.back();
  switch (*Between(0, 8)) {
    case 0:
      return Tanh(MatMul(x, tied));
    case 1:
      return x * Sigmoid(earlier[*Between(0, static_cast<int>(earlier.size()) - 1)]);
    case 2:
      return Dropout(x, 0.3);
    case 3:
      return nn::BatchNorm(name, Tanh(x), {.epsilon = 0.1});
    case 4:
      model.gathers_by_hand = true;
      return x + Tanh(ReduceSum(Square(AllGather(x)), {0}) * 0.1);
    case 5:
      return Tanh(MatMul(x, Transpose(tied))) + RandomNormalLike(x) * 0.1;
    case 6:
    case 7:
      return ConvAndPool(name, x, model.marked);
    default:
      return Tanh(nn::Dense(name, x, kWidth));
  }
}

Model RandomModel(DType dtype) {
  Model model;
  Graph& g = model.graph;
  std::vector<Value> layers = {g.Input("x", dtype, {kBatch, kWidth})};
  const Value labels = g.Input("labels", kInt64, {kBatch});
  const Value mask = g.Input("mask", dtype, {kBatch});
  const Value tied = g.Variable("tied", {kWidth, kWidth}, Initializer::Uniform(-1, 1), {dtype});
  {
    // So small a model may have nothing that is worth cutting.
    const ShardedAlong mark(g, *Between(0, 1));
    layers.push_back(nn::Dense("first", layers[0], kWidth));
  }
  model.marked = *AnyBool();
  for (int i = *Between(1, 6); i > 0; --i) {
    const OnSplitDevice device(g, model.marked ? *Between(0, 2) : 0);
    layers.push_back(RandomLayer(model, "layer" + std::to_string(i), tied, layers));
  }
  const Value y = g.Output("y", layers.back());
  nn::Objective objective = g.Metric("loss", nn::CrossEntropy(y, labels, mask));
  if (*AnyBool()) objective = objective + 0.1 * g.Metric("size", nn::MeanOverRows(Square(y)));
  if (*AnyBool()) objective = objective + 0.01 * nn::L2Penalty(nn::TrainableVariables(g));
  // A large epsilon keeps Adam from blowing up the rounding in gradients that should be zero.
  const nn::Optimizer optimizer = *AnyBool() ? nn::Adam({.rate = 0.05, .epsilon = 1e-2})
                                             : nn::Sgd({.rate = 0.1, .momentum = 0.5});
  optimizer.Minimize(objective, {.clip_norm = *AnyBool() ? 0.5 : 0,
                                 .skip_non_finite = *AnyBool(),
                                 .average_decay = *AnyBool() ? 0.9 : 0});
  return model;
}

Feeds RandomBatch(DType dtype) {
  const int64_t rows = *AnyBool() ? *Between(1, 4) : *Between(5, 40);
  Tensor labels(kInt64, {rows});
  Tensor mask(dtype, {rows});
  for (int64_t i = 0; i < rows; ++i) {
    labels.Set(i, *Between(0, kWidth - 1));
    mask.Set(i, *Between(0, 3));
  }
  return {{"x", Wavy({rows, kWidth}, *Between(0, 99), dtype)}, {"labels", labels}, {"mask", mask}};
}

SessionOptions RandomLayout(int towers, int micro_batches, int shards, int workers = 1) {
  const int stages = *Between(1, 3);
  const bool spans = workers % stages == 0 && *AnyBool();
  SessionOptions options = {
      .towers = towers,
      .devices = Cpus(spans ? 1 : stages * *Between(1, towers * shards / workers + 1)),
      .threads = *Between(1, 3),
      .devices_per_split = stages,
      .micro_batches = micro_batches,
      .placer = {.variables = *Between(0, 3) == 0 ? VariableHome::kSpread : VariableHome::kMirrored,
                 .routing = static_cast<Routing>(*Between(0, 2)),
                 .bucket_bytes = *Between(0, 600),
                 .packs = *AnyBool() ? 0 : *Between(1, 4),
                 .shard_optimizer = *AnyBool(),
                 .recompute = *AnyBool(),
                 .separate_cpu_memories = *Between(0, 3) > 0}};
  options.placer.shard_weights = options.placer.variables == VariableHome::kMirrored && *AnyBool();
  options.tensor_parallel = shards;
  return options;
}

std::string Describe(const SessionOptions& o) {
  return fmt::format(
      "{} shards, {} towers, {} in splits of {}, {} micro-batches, {} threads, home {}, {}, "
      "buckets {}/{}, "
      "shard {}/{}, recompute {}, apart {}",
      o.tensor_parallel, o.towers, o.devices, o.devices_per_split, o.micro_batches, o.threads,
      static_cast<int>(o.placer.variables), ToString(o.placer.routing), o.placer.bucket_bytes,
      o.placer.packs, o.placer.shard_optimizer, o.placer.shard_weights, o.placer.recompute,
      o.placer.separate_cpu_memories);
}

// The metrics of each step, then an evaluation and, on the chief, all variables.
TensorMap Outcome(const Graph& graph, const SessionOptions& options,
                  const std::vector<Feeds>& batches) {
  Session session(graph, options);
  VerifyPlaced(session.placed());
  TensorMap outcome;
  for (const Feeds& batch : batches) {
    for (const auto& [name, metric] :
         session.TrainShare(OwnShare(session, batch), batch[0].value.shape()[0])) {
      outcome[fmt::format("{} at step {}", name, session.step())] =
          Tensor::Of<double>({2}, {metric.value, metric.weight});
    }
  }
  outcome.merge(session.State().variables);
  outcome.merge(session.Run(batches[0]));
  return outcome;
}

void ExpectOneAnswerAndTheSameBits() {
  const DType dtype = *AnyBool() ? kFloat32 : kFloat64;
  const Model model = RandomModel(dtype);
  const std::vector<Feeds> batches = {RandomBatch(dtype), RandomBatch(dtype), RandomBatch(dtype)};
  const TensorMap alone = Outcome(model.graph, {.devices = "cpu:0", .threads = 1}, batches);

  for (int round = 0; round < 2; ++round) {
    const int towers = *Between(1, 7);
    const int micro_batches = *AnyBool() ? 1 : *Between(2, 4);
    const int shards = round == 0 ? 1 : *Between(1, 4);
    const SessionOptions plain{.towers = towers,
                               .devices = "cpu:0",
                               .threads = 1,
                               .micro_batches = micro_batches,
                               .tensor_parallel = shards};
    SCOPED_TRACE(Describe(plain));
    if (micro_batches > 1 && model.gathers_by_hand) {
      EXPECT_TRUE(Refuses([&] { PlaceFor(model.graph, plain); }, {"AllGather", "mixes rows"}));
      continue;
    }
    const TensorMap expected = Outcome(model.graph, plain, batches);
    for (const auto& [name, value] : alone) {
      const auto near = ::testing::DoubleNear(dtype == kFloat32 ? 1e-4 : 1e-11);
      EXPECT_THAT(expected.at(name).ToDoubles(), ::testing::Pointwise(near, value.ToDoubles()))
          << name;
    }
    for (int layout = 0; layout < 3; ++layout) {
      const SessionOptions options = RandomLayout(towers, micro_batches, shards);
      SCOPED_TRACE(Describe(options));
      for (const auto& [name, value] : Outcome(model.graph, options, batches)) {
        ASSERT_TRUE(value == expected.at(name)) << name;
      }
    }
    const int workers = *Between(2, 4);
    const SessionOptions job = RandomLayout(towers, micro_batches, shards, workers);
    OnWorkers(workers, job, [&](const SessionOptions& options, int rank) {
      SCOPED_TRACE(fmt::format("worker {} of {}, {}", rank, workers, Describe(options)));
      const TensorMap outcome = Outcome(model.graph, options, batches);
      EXPECT_TRUE(rank == 0 ? outcome.size() == expected.size() : outcome.contains("y"));
      for (const auto& [name, value] : outcome) ASSERT_TRUE(value == expected.at(name)) << name;
    });
  }
}

TEST(RandomGraph, OneAnswerAndTheSameBits) { ForAll(24, ExpectOneAnswerAndTheSameBits); }

}  // namespace
}  // namespace gr::testing
