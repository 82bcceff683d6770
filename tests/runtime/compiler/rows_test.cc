// The passes that work on some rows at a time.
#include "graphrun/nn/nn.h"
#include "graphrun/ops/ops.h"
#include "tests/runtime/compiler/compare.h"
#include "tests/support/errors.h"

namespace gr::testing {
namespace {

Tensor Numbers(DType dtype, const Shape& shape, int64_t modulus) {
  Tensor tensor(dtype, shape);
  for (int64_t i = 0; i < tensor.elements(); ++i) {
    const auto number = static_cast<double>((i * i + 3 * i) % modulus);
    tensor.Set(i, IsFloat(dtype) ? number / static_cast<double>(modulus) - 0.5 : number);
  }
  return tensor;
}

Graph WithNorms() {
  Graph g;
  Value x = g.Input("x", kFloat32, {kBatch, kAnyDim, 1, 136});
  x = x + nn::Dense("first", x, 136);
  x = x / Sqrt(ReduceMean(Square(x), {2, 3}, true) + 1e-6) * Unknown(g, "gain", {136});
  x = LayerNorm(x + nn::Dense("second", x, 136), Unknown(g, "scale", {136}), {});
  // The divisor is a constant in each plan, and another for each length.
  const Value centered = x - ReduceSum(x, {-1}, true) / Cast(DimSize(x, 1), kFloat32);
  nn::Sgd().Minimize(g.Metric("loss", nn::MeanOverRows(Tanh(centered))));
  return g;
}

TEST(RowLoops, ChangeNoBit) {
  const Graph graph = WithNorms();
  Trial trial = {.feeds = {{"x", Numbers(kFloat32, {3, 1001, 1, 136}, 101)}}, .steps = 2};
  Outcome looped = RunFused(graph, trial);
  EXPECT_GE(looped.kernels["RowLoop"], 3);
  trial.options.disabled_passes = {"row-loops"};
  EXPECT_TRUE(Agree(looped, RunFused(graph, trial)));

  Session loops(graph, {.devices = "cpu:0"});
  Session plain(graph, {.devices = "cpu:0", .disabled_passes = {"row-loops"}});
  for (const int64_t length : {1001, 1100, 7, 950}) {
    const Feeds feeds = {{"x", Numbers(kFloat32, {3, length, 1, 136}, 101)}};
    EXPECT_EQ(loops.Train(feeds).at("loss").value, plain.Train(feeds).at("loss").value);
  }
  EXPECT_TRUE(loops.Weights() == plain.Weights());
}

// It has a second derivative, a lookup, two stages, and a mean over the rows that parts two loops.
Graph WithNarrowLayers(DType dtype) {
  Graph g;
  const Value x = g.Input("x", dtype, {kBatch, kAnyDim, 3});
  const Value kinds = g.Input("kinds", kInt32, {kBatch, kAnyDim});
  const Value table = Cast(Unknown(g, "table", {7, 40}), dtype);
  Value h = Tanh(nn::Dense("first", x, 40) + Gather(table, kinds));
  h = h - ReduceMean(h, {0, 1});
  const OnSplitDevice second(g, 1);
  const Value u = nn::Dense("last", Softmax(Tanh(nn::Dense("second", h, 17))), 1);
  const Value slopes = Vjp(u, x, OnesLike(u));
  const Value misfit = ReduceSum(Square(Concat({Slice(slopes, 2, 1, 3), u - 1}, 2)), {1, 2});
  nn::Sgd({.rate = 1e-4}).Minimize(g.Metric("loss", nn::MeanOverRows(misfit)));
  return g;
}

Feeds Points(DType dtype, int64_t length) {
  return {{"x", Numbers(dtype, {8, length, 3}, 101)}, {"kinds", Numbers(kInt32, {8, length}, 7)}};
}

TEST(NarrowLayers, TrainAsThePlainOpsDo) {
  for (const DType dtype : {kFloat32, kFloat64}) {
    const Graph graph = WithNarrowLayers(dtype);
    Trial trial = {.feeds = Points(dtype, 513), .steps = 2};
    Outcome looped = RunFused(graph, trial);
    EXPECT_GE(looped.kernels["NarrowLayers"], 3);
    EXPECT_EQ(looped.kernels["MatMul"], 0);
    trial.options.disabled_passes = {"narrow-layers"};
    EXPECT_TRUE(Agree(looped, RunFused(graph, trial), 1e-4));
  }
}

TEST(NarrowLayers, GiveTheSameBitsInAnyLayout) {
  const Graph graph = WithNarrowLayers(kFloat32);
  const Trial plain = {{.towers = 2, .micro_batches = 1}, Points(kFloat32, 700), 2};
  Outcome expected = RunFused(graph, plain);
  EXPECT_GE(expected.kernels["NarrowLayers"], 6);
  Trial other = plain;
  other.options.placer.recompute = true;
  other.options.threads = 1;
  EXPECT_TRUE(Agree(expected, RunFused(graph, other)));
  other = plain;
  other.options.devices = "cpu:0-3";
  other.options.devices_per_split = 2;
  EXPECT_TRUE(Agree(expected, RunFused(graph, other)));
}

TEST(NarrowLayers, ServeOtherSizesAndRefuseBadIndices) {
  const Graph graph = WithNarrowLayers(kFloat32);
  Session steady(graph, {.devices = "cpu:0"});
  for (const int64_t length : {300, 128, 127, 5, 411, 300}) {
    Session fresh(graph, {.devices = "cpu:0"});
    fresh.SetWeights(steady.Weights());
    for (Session* session : {&steady, &fresh}) session->Train(Points(kFloat32, length));
    EXPECT_TRUE(steady.Weights() == fresh.Weights()) << length;
  }
  const TensorMap before = steady.Weights();
  Feeds bad = Points(kFloat32, 300);
  bad[1].value.Set(2000, 9);
  EXPECT_TRUE(Refuses([&] { steady.Train(bad); }, {"index 9"}));
  EXPECT_TRUE(steady.Weights() == before);
}

enum class Head : uint8_t { kDense, kTied, kFrozen, kFocal, kUnweighted };
constexpr int64_t kClasses = 1100;

Graph WithHead(Head head) {
  Graph g;
  const Value ids = g.Input("ids", kInt32, {kBatch, kAnyDim});
  const Value labels = g.Input("labels", kInt64, {kBatch, kAnyDim});
  const Value table = Unknown(g, "table", {kClasses, 8});
  const Value x = Tanh(nn::Dense("inner", Gather(table, ids), 8));
  const Value logits =
      head == Head::kDense || head == Head::kFocal
          ? nn::Dense("head", x, kClasses)
          : MatMul(x, head == Head::kTied ? table : StopGradient(table), {.transpose_b = true});
  g.Metric("accuracy", nn::Accuracy(logits, labels, nn::Ignore(4)));
  const WeightedMean loss =
      head == Head::kFocal        ? nn::MeanOverRows(Square(SoftmaxCrossEntropy(logits, labels)))
      : head == Head::kUnweighted ? nn::CrossEntropy(logits, labels)
                                  : nn::CrossEntropy(logits, labels, nn::Ignore(4));
  nn::Sgd({.rate = 0.5}).Minimize(g.Metric("loss", loss));
  return g;
}

Feeds Tokens(int64_t rows) {
  return {{"ids", Numbers(kInt32, {rows, 1031}, kClasses)},
          {"labels", Numbers(kInt64, {rows, 1031}, 13)}};
}

TEST(LinearCrossEntropy, TrainsAsThePlainOpsDoWithoutTheWholeLogits) {
  for (const Head head :
       {Head::kDense, Head::kTied, Head::kFrozen, Head::kFocal, Head::kUnweighted}) {
    const Graph graph = WithHead(head);
    Trial trial = {.feeds = Tokens(5), .steps = 2};
    Outcome fused = RunFused(graph, trial);
    EXPECT_EQ(fused.kernels["LinearCrossEntropy"], head == Head::kFocal ? 2 : 1);
    EXPECT_LT(fused.arena_bytes, 5 * 1031 * kClasses * sizeof(float) / 2);
    trial.options.disabled_passes = {"linear-cross-entropy"};
    EXPECT_TRUE(Agree(fused, RunFused(graph, trial), 1e-4));
  }
}

TEST(LinearCrossEntropy, GivesTheSameBitsInAnyLayout) {
  const Graph graph = WithHead(Head::kDense);
  const Trial plain = {{.towers = 1, .micro_batches = 2}, Tokens(8), 1};
  Outcome expected = RunFused(graph, plain);
  EXPECT_EQ(expected.kernels["LinearCrossEntropy"], 2);
  Trial other = plain;
  other.options.placer.recompute = true;
  EXPECT_TRUE(Agree(expected, RunFused(graph, other)));
  other = plain;
  other.options.devices = "cpu:0-2";
  other.options.devices_per_split = 3;
  EXPECT_TRUE(Agree(expected, RunFused(graph, other)));
}

TEST(LinearCrossEntropy, EvaluatesAndRefusesBadLabels) {
  const Graph graph = WithHead(Head::kDense);
  Session fused(graph, {.devices = "cpu:0"});
  Session plain(graph, {.devices = "cpu:0", .disabled_passes = {"linear-cross-entropy"}});
  for (Session* session : {&fused, &plain}) session->Train(Tokens(4));
  const Metrics got = fused.Evaluate(Tokens(4));
  for (const auto& [name, metric] : plain.Evaluate(Tokens(4))) {
    EXPECT_NEAR(got.at(name).value, metric.value, 1e-5) << name;
  }
  Feeds bad = Tokens(4);
  bad[1].value.Set(9, kClasses);
  EXPECT_TRUE(Refuses([&] { fused.Train(bad); }, {"1100"}));
}

}  // namespace
}  // namespace gr::testing
