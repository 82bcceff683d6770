// Fused attention against the plain ops that it replaces.
#include <gmock/gmock.h>

#include <cmath>

#include "graphrun/graph/autodiff.h"
#include "graphrun/nn/nn.h"
#include "graphrun/ops/ops.h"
#include "tests/runtime/compiler/compare.h"

namespace gr::testing {
namespace {

using OfScores = std::function<Value(const Value&)>;
constexpr float kLowest = std::numeric_limits<float>::lowest();

struct Heads {
  int64_t queries = 150;
  int64_t keys = 150;
  int64_t key_width = 24;
  int64_t value_width = 24;
};

// Two rows of three heads, which lie as [batch, places, heads, width].
Graph AttentionGraph(const Heads& sizes, const OfScores& masked,
                     const OfScores& finished = std::identity()) {
  Graph g;
  const auto part = [&](const char* name, int64_t places, int64_t width) {
    return Transpose(Unknown(g, name, {2, places, 3, width}), {0, 2, 1, 3});
  };
  const Value q = part("q", sizes.queries, sizes.key_width);
  const Value k = part("k", sizes.keys, sizes.key_width);
  const Value v = part("v", sizes.keys, sizes.value_width);
  const Value weights = finished(Softmax(masked(BatchMatMul(q, k, {.transpose_b = true}))));
  OutputWithGradients(Transpose(BatchMatMul(weights, v), {0, 2, 1, 3}));
  return g;
}

Value KeyNumbers(const Value& scores) { return Iota(scores.graph(), SizeAlong(scores, 3)); }
Value IsEarlier(const Value& scores) {
  return KeyNumbers(scores) <= ExpandDims(Iota(scores.graph(), SizeAlong(scores, 2)), {1});
}
// As [batch, 1, 1, 1].
Value PerRow(const Value& scores, int64_t first, int64_t second) {
  return scores.graph().Constant(Tensor::Of<int64_t>({2, 1, 1, 1}, {first, second}));
}
Value Hiding(const Value& visible, double bias) {
  return Where(visible, visible.graph().Scalar(0, kFloat32), bias);
}

void ExpectFusedAlike(const Graph& graph) {
  Outcome fused = RunFused(graph);
  EXPECT_EQ(fused.kernels["FusedAttention"], 1);
  EXPECT_EQ(fused.kernels["FusedAttentionGrad"], 1);
  for (const char* op : {"BatchMatMul", "Softmax", "Transpose"})
    EXPECT_EQ(fused.kernels[op], 0) << op;
  EXPECT_TRUE(Agree(fused, RunUnfused(graph), 1e-5));
}

TEST(Attention, OfAnySizes) {
  for (const Heads& sizes :
       {Heads{}, {2, 2, 2, 2}, {7, 301, 5, 70}, {201, 17, 65, 3}, {96, 64, 32, 64}}) {
    ExpectFusedAlike(AttentionGraph(sizes, [](const Value& s) { return s * 0.3; }));
  }
}

TEST(Attention, UnderCausalAndPaddingMasks) {
  for (const OfScores& masked : std::vector<OfScores>{
           [](const Value& s) { return s / 3 + Hiding(IsEarlier(s), -HUGE_VAL); },
           [](const Value& s) { return Where(IsEarlier(s), s / 3, kLowest); },
           [](const Value& s) { return Where(Not(IsEarlier(s)), -1e4, s) * 0.5; },
           [](const Value& s) { return Hiding(KeyNumbers(s) < PerRow(s, 3, 101), kLowest) + s; },
           // One row sees no key, and so all alike.
           [](const Value& s) { return s + Hiding(KeyNumbers(s) < PerRow(s, 0, 40), kLowest); },
           // With padding in front, the first queries see none of the keys that come before them.
           [](const Value& s) {
             const Value causal = Where(IsEarlier(s), s, kLowest);
             return causal + Hiding(PerRow(s, 20, 0) <= KeyNumbers(s), kLowest);
           }}) {
    ExpectFusedAlike(AttentionGraph({}, masked));
  }
}

TEST(Attention, GivesATrainedBiasItsGradient) {
  ExpectFusedAlike(AttentionGraph({}, [](const Value& s) {
    Graph g = s.graph();
    return s + (Unknown(g, "bias", {3, 150, 150}) + Hiding(IsEarlier(s), kLowest));
  }));
}

Value ZeroForNan(const Value& p) { return Where(Not(Equal(p, p)), 0.0, p); }

TEST(Attention, AQueryThatSeesNothingHasNoResultAndNoGradientIfItIsGuarded) {
  const auto graph_of = [](int64_t length) {
    return AttentionGraph(
        {},
        [=](const Value& s) {
          return s + Hiding(KeyNumbers(s) < PerRow(s, length, 90), -HUGE_VAL);
        },
        ZeroForNan);
  };
  ExpectFusedAlike(graph_of(5));
  const TensorMap values = RunFused(graph_of(0)).values;
  for (const char* name : {"y", "d_q", "d_k", "d_v"}) {
    EXPECT_THAT(values.at(name).Rows(0, 1).ToDoubles(), ::testing::Each(0)) << name;
  }
}

Graph AttendingLayers() {
  Graph g;
  Value x = g.Input("x", kFloat32, {kBatch, kAnyDim, 16});
  for (const char* name : {"first", "second", "third"}) {
    x = x + nn::MultiHeadAttention(name, x, 2, {.causal = true, .dropout = 0.25, .bias = false});
  }
  nn::Sgd({.rate = 0.1}).Minimize(g.Metric("loss", nn::MeanOverRows(Square(x))));
  return g;
}

Trial TwoStepsOn(const SessionOptions& options) {
  Tensor x(kFloat32, {5, 101, 16});
  for (int64_t i = 0; i < x.elements(); ++i)
    x.Set(i, std::sin(0.37 * static_cast<double>(i * i % 1009)));
  return {options, {{"x", x}}, 2};
}

TEST(Attention, DropsTheWeightsThatADropoutWould) {
  const Graph graph = AttendingLayers();
  Outcome fused = RunFused(graph, TwoStepsOn({.towers = 2}));
  EXPECT_EQ(fused.kernels["FusedAttentionGrad"], 6);
  EXPECT_EQ(fused.kernels["Dropout"], 0);
  EXPECT_TRUE(Agree(fused, RunUnfused(graph, TwoStepsOn({.towers = 1})), 1e-5));
}

TEST(Attention, KeepsItsBitsOnAnyLayout) {
  const Graph graph = AttendingLayers();
  const Outcome plain = RunFused(graph, TwoStepsOn({.towers = 2, .threads = 1}));
  SessionOptions recomputing = {.towers = 2};
  recomputing.placer.recompute = true;
  EXPECT_TRUE(Agree(plain, RunFused(graph, TwoStepsOn(recomputing))));
  for (const int stages : {2, 5, 16, 40}) {
    SessionOptions split = {.towers = 2, .devices = "cpu:0-" + std::to_string(stages - 1)};
    split.devices_per_split = stages;
    EXPECT_TRUE(Agree(plain, RunFused(graph, TwoStepsOn(split)))) << stages;
  }
}

}  // namespace
}  // namespace gr::testing
