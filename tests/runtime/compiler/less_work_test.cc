// What a step leaves out, and what it computes again so as not to store it.
#include <gmock/gmock.h>

#include "graphrun/graph/autodiff.h"
#include "graphrun/nn/nn.h"
#include "graphrun/ops/ops.h"
#include "tests/runtime/compiler/compare.h"
#include "tests/support/errors.h"

namespace gr::testing {
namespace {

TEST(DeadRows, LeaveAProductsGradientsAsFloat64HasThem) {
  constexpr int64_t kRowCount = 1100;
  // Long and short gaps, single rows, and none at all.
  for (const auto& is_live : std::vector<std::function<bool(int64_t)>>{
           [](int64_t i) { return i % 300 < 170; }, [](int64_t i) { return i % 7 != 0; },
           [](int64_t i) { return i % 128 == 127; }, [](int64_t) { return false; }}) {
    for (const bool transposed : {false, true}) {
      Graph g;
      Tensor mask(kFloat32, {kRowCount, 1});
      for (int64_t i = 0; i < kRowCount; ++i) mask.Set(i, is_live(i));
      const Value x = Unknown(g, "x", {kRowCount, 70});
      const Value w = Unknown(g, "w", transposed ? Shape{300, 70} : Shape{70, 300});
      const Value slopes = Unknown(g, "slopes", {kRowCount, 300}) * g.Constant(mask);
      const std::vector<Value> gradients =
          Gradients(ReduceSum(MatMul(x, w, {.transpose_b = transposed}) * slopes), {x, w});
      const auto wide = [](const Value& value) { return Cast(value, kFloat64); };
      const Value dw = MatMul(wide(x), wide(slopes), {.transpose_a = true});
      g.Output("x",
               wide(gradients[0]) - MatMul(wide(slopes), wide(w), {.transpose_b = !transposed}));
      g.Output("w", wide(gradients[1]) - (transposed ? Transpose(dw, {1, 0}) : dw));
      for (const auto& [name, error] : RunFused(g).values) {
        EXPECT_THAT(error.ToDoubles(), ::testing::Each(::testing::DoubleNear(0, 1e-4))) << name;
      }
    }
  }
}

// Trains `y` towards 0 on an input of this shape, with the pass and without.
std::pair<Outcome, Outcome> RepeatedAndStored(const Value& y, const Shape& shape) {
  Graph g = y.graph();
  nn::Sgd().Minimize(g.Metric("loss", nn::MeanOverRows(Square(y))));
  Tensor rows(kFloat32, shape);
  for (int64_t i = 0; i < rows.elements(); ++i) rows.Set(i, static_cast<double>(i % 17 - 8) / 4);
  Trial trial = {.feeds = {{"x", rows}}, .steps = 2};
  const Outcome repeated = RunFused(g, trial);
  trial.options.disabled_passes = {"repeat-elementwise"};
  return {repeated, RunFused(g, trial)};
}

TEST(RepeatedElementwise, GivesTheSameBitsFromFewerStoredValues) {
  Graph g;
  Value x = g.Input("x", kFloat32, {kBatch, 64});
  for (int i = 0; i < 6; ++i) {
    x = nn::Dense("layer" + std::to_string(i), x, 64);
    x = 0.5 * x * (1 + Tanh(0.8 * (x + 0.04 * x * x * x)));
  }
  const auto [repeated, stored] = RepeatedAndStored(x, {500, 64});
  EXPECT_TRUE(Agree(repeated, stored));
  EXPECT_LT(repeated.arena_bytes, stored.arena_bytes / 2);
}

TEST(RepeatedElementwise, StoresNoReluAfterABatchNorm) {
  Graph g;
  Value x = g.Input("x", kFloat32, {kBatch, 32});
  for (int i = 0; i < 8; ++i) {
    x = Relu(
        nn::BatchNorm("norm" + std::to_string(i), nn::Dense("layer" + std::to_string(i), x, 32)));
  }
  const auto [repeated, stored] = RepeatedAndStored(x, {1000, 32});
  EXPECT_TRUE(Agree(repeated, stored));
  EXPECT_LT(repeated.arena_bytes, stored.arena_bytes * 3 / 4);
}

constexpr int64_t kTableRows = 40000;

Graph WithLargeTable(const nn::Optimizer& optimizer, const nn::UpdateOptions& options = {}) {
  Graph g;
  const Value ids = g.Input("ids", kInt32, {kBatch, kAnyDim});
  const Value table = Unknown(g, "table", {kTableRows, 8});
  // It is looked up twice, and also from its end.
  const Value x = Gather(table, ids, 0) * Gather(table, -ids / 2, 0);
  optimizer.Minimize(g.Metric("loss", nn::MeanOverRows(Square(nn::Dense("dense", x, 3) - 1))),
                     options);
  return g;
}

Feeds RepeatingIds(int64_t length) {
  Tensor ids(kInt32, {7, length});
  for (int64_t i = 0; i < ids.elements(); ++i) ids.Set(i, static_cast<double>(i * i % 23 * 1700));
  return {{"ids", ids}};
}

TEST(SparseUpdates, GiveTheBitsOfTheDenseGradient) {
  for (const auto& [op, optimizer] : {std::pair{"ApplySgdToRows", nn::Sgd({.rate = 0.5})},
                                      {"ApplyAdamToRows", nn::AdamW({.lazy = true})}}) {
    const Graph graph = WithLargeTable(optimizer);
    for (const auto& [towers, micro_batches] : {std::pair{1, 1}, {3, 1}, {9, 1}, {2, 2}}) {
      Trial trial = {{.towers = towers, .micro_batches = micro_batches}, RepeatingIds(9), 3};
      Outcome sparse = RunFused(graph, trial);
      EXPECT_EQ(sparse.kernels[op], 1) << towers;
      trial.options.disabled_passes = {"sparse-updates"};
      EXPECT_TRUE(Agree(sparse, RunFused(graph, trial))) << towers;
    }
  }
}

TEST(LazyAdam, LeavesRowsAloneUntilTheyAreLookedUpAgain) {
  for (const bool lazy : {false, true}) {
    Graph g;
    const Value table = g.Variable("table", {2}, Initializer::Constant(1));
    const Value ids = g.Input("ids", kInt64, {kBatch});
    // A dense weight's gradient is 0 in the second step too, and its momentum goes on.
    const Value dense = g.Variable("dense", {}, Initializer::Constant(1)) * Cast(1 - ids, kFloat32);
    nn::Adam({.rate = 0.1, .form = nn::AdamForm::kTorch, .lazy = lazy})
        .Minimize(nn::MeanOverRows(Gather(table, ids) + dense));
    Session session(g, {.devices = "cpu:0"});
    for (const int64_t id : {0, 1}) session.Train({{"ids", std::vector{id}}});
    const double coasted = 0.9 - 0.1 * (0.09 / 0.19) / std::sqrt(0.000999 / 0.001999);
    EXPECT_NEAR(session.Variable("table").At(0), lazy ? 0.9 : coasted, 1e-6);
    EXPECT_NEAR(session.Variable("dense").At(0), coasted, 1e-6);
  }
}

TEST(SparseUpdates, FollowTheShapesAndRefuseBadIndices) {
  const Graph graph = WithLargeTable(nn::Sgd({.rate = 0.5}));
  Session sparse(graph, {.devices = "cpu:0"});
  Session dense(graph, {.devices = "cpu:0", .disabled_passes = {"sparse-updates"}});
  for (const int64_t length : {5, 11, 6, 2000, 5}) {
    sparse.Train(RepeatingIds(length));
    dense.Train(RepeatingIds(length));
  }
  Feeds bad = RepeatingIds(5);
  bad[0].value.Set(3, kTableRows);
  EXPECT_TRUE(Refuses([&] { sparse.Train(bad); }, {"40000"}));
  EXPECT_TRUE(sparse.Weights() == dense.Weights());
}

TEST(SparseUpdates, LeaveUpdatesThatReachEveryRowDense) {
  for (const Graph& graph :
       {WithLargeTable(nn::Sgd({.momentum = 0.9})), WithLargeTable(nn::Sgd({.weight_decay = 0.1})),
        WithLargeTable(nn::Sgd(), {.clip_norm = 0.1}), WithLargeTable(nn::Adam())}) {
    EXPECT_EQ(RunFused(graph, {.feeds = RepeatingIds(9), .steps = 1}).kernels["TouchedRows"], 0);
  }
}

}  // namespace
}  // namespace gr::testing
