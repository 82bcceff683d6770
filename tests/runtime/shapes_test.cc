// Calls on many shapes: what is shared between them changes no result, and takes bounded memory.
#include "graphrun/runtime/compiler/calls.h"
#include "graphrun/runtime/compiler/lower_collectives.h"
#include "graphrun/runtime/cpu/fusions.h"
#include "graphrun/runtime/cuda/fusions.h"
#include "graphrun/runtime/cuda/gpu_support.h"
#include "graphrun/runtime/plan_cache.h"
#include "tests/runtime/free_lengths.h"
#include "tests/support/errors.h"
#include "tests/support/heap.h"

namespace gr::testing {
namespace {

// Has the kernels and the passes of a back end, and counts how often those run.
class CountedPasses final : public KernelSource {
 public:
  explicit CountedPasses(bool gpu) : gpu_(gpu) {}

  bool HasKernel(const OpContext& context) const override {
    return gpu_ ? HasGpuKernel(context) : CpuKernels().Has(context.node().op->name);
  }
  Kernel MakeKernel(const OpContext&, int) override { return {}; }
  std::vector<FusionPass> OwnFusions() const override {
    std::vector<FusionPass> passes = gpu_ ? GpuFusions() : CpuFusions();
    passes.push_back({"count", [this](GraphDef&, const fusion::HasKernel&) { ++runs; }});
    return passes;
  }
  size_t ReuseThreshold() const override { return 0; }

  mutable int runs = 0;

 private:
  bool gpu_;
};

// The training step of a placed graph.
class SymbolicStep {
 public:
  SymbolicStep(const GraphDef& placed, bool gpu, std::vector<std::string> disabled = {})
      : passes(gpu),
        placed_(placed),
        disabled_(std::move(disabled)),
        call_(MetricsCall(LowerCollectives(placed), true), passes, disabled_, nullptr) {}

  std::shared_ptr<const GraphDef> For(int64_t rows, int64_t length) {
    const FeedTypes types = {{"x", {kFloat32, {rows, length, 4}}}};
    const Feeding feeding(InputsOf(placed_), *placed_.placement, {types}, false, true);
    return call_.For([&](const Node& input) { return feeding.Bind(input); }).graph;
  }

  CountedPasses passes;

 private:
  const GraphDef& placed_;
  std::vector<std::string> disabled_;
  SymbolicCall call_;
};

::testing::AssertionResult AreSameGraphs(const GraphDef& a, const GraphDef& b) {
  const auto same = [](const Node& x, const Node& y) {
    return x.name == y.name && x.op == y.op && x.inputs == y.inputs && x.after == y.after &&
           x.attrs == y.attrs && x.types == y.types;
  };
  const auto [in_a, in_b] = std::ranges::mismatch(a.nodes, b.nodes, same);
  if (in_a == a.nodes.end() && in_b == b.nodes.end()) return ::testing::AssertionSuccess();
  return ::testing::AssertionFailure() << "they differ at node " << in_a - a.nodes.begin();
}

TEST(Shapes, AResizedGraphIsTheOneThatThePassesWouldMake) {
  struct Setting {
    int towers;
    bool gpu;
    std::vector<std::string> disabled;
  };
  std::vector<Graph> models = FreeLengthModels();
  // From the length 41 on, its padding is too large for the convolution to be fused with the pool.
  models.push_back(ConvModel(Padding::Explicit({1004, 1020, 1004, 1020})));
  int seed = 0;
  for (const Graph& model : models) {
    for (const auto& [towers, gpu, disabled] :
         {Setting{1, false}, {2, true}, {1, false, {"fold-constants"}}}) {
      const Session session(model, {.towers = towers, .devices = "cpu:0"});
      SymbolicStep step(session.placed(), gpu, disabled);
      for (const int64_t length : ShuffledLengths(80, ++seed)) {
        const int64_t rows = length % 7 == 0 ? length / 7 : 6;
        SymbolicStep fresh(session.placed(), gpu, disabled);
        ASSERT_TRUE(AreSameGraphs(*step.For(rows, length), *fresh.For(rows, length)))
            << "seed " << seed << ", " << rows << " rows of " << length;
      }
    }
  }
}

TEST(Shapes, ThePassesRunForFewOfAThousandLengths) {
  for (const Graph& model : FreeLengthModels()) {
    const Session session(model, {.towers = 2, .devices = "cpu:0"});
    SymbolicStep step(session.placed(), false);
    for (const int64_t length : ShuffledLengths(1000)) step.For(6, length);
    EXPECT_LT(step.passes.runs, 50);
  }
}

TEST(Shapes, AGraphThatIsStillHeldKeepsItsSizes) {
  const Session session(AttentionModel(), {.devices = "cpu:0"});
  SymbolicStep step(session.placed(), false);
  const std::shared_ptr<const GraphDef> held = step.For(3, 71);
  step.For(3, 73);
  EXPECT_EQ(step.passes.runs, 1);
  EXPECT_TRUE(AreSameGraphs(*held, *SymbolicStep(session.placed(), false).For(3, 71)));
}

TEST(Shapes, LengthsInRotationGiveTheBitsOfFreshSessions) {
  std::vector<Feeds> batches;
  for (const int64_t length : ShuffledLengths(40)) {
    batches.push_back(Sequences(length % 4 == 0 ? 1 : 5, 2 * length));
  }
  batches.push_back(batches[0]);
  for (const Graph& model : FreeLengthModels()) {
    ExpectTheBitsOfFreshSessions(
        [&] { return Session(model, {.towers = 2, .devices = "cpu:0", .threads = 2}); }, batches);
  }
}

TEST(Shapes, StepsThatNeedTheirCarefulFormGiveThoseBitsToo) {
  Graph g;
  const Value y = nn::Dense("dense", g.Input("x", kFloat32, {kBatch, kAnyDim, 4}), 8);
  g.Output("y", y);
  nn::Adam().Minimize(g.Metric("loss", nn::MeanOverRows(ReduceMean(y, {1, 2}))), {.clip_norm = 1});
  std::vector<Feeds> batches;
  for (const int64_t length : ShuffledLengths(40)) {
    batches.push_back(Sequences(5, length));
    // The gradient is finite, but its square is not.
    if (length % 3 != 0) batches.back()[0].value.Set(0, 1e30);
  }
  ExpectTheBitsOfFreshSessions([&] { return Session(g, {.devices = "cpu:0"}); }, batches);
}

TEST(Shapes, AFailureAtAnyLengthNamesItsNodeAndChangesNothing) {
  Session session(AttentionModel(), {.devices = "cpu:0"});
  for (const int64_t length : {71, 73, 75}) session.Train(Sequences(3, length));
  const TensorMap weights = session.Weights();
  for (const int64_t length : {73, 77}) {
    Feeds bad = Sequences(3, length);
    bad[0].value.Set(5, NAN);
    EXPECT_TRUE(Refuses<NumericsError>([&] { session.Train(bad); }, {"step 4", "/x' (Input)"}));
  }
  // There are only 100 places.
  EXPECT_TRUE(Refuses([&] { session.Train(Sequences(3, 101)); }, {"places", "100"}));
  EXPECT_TRUE(session.Weights() == weights);
  session.Train(Sequences(3, 79));
}

TEST(Shapes, SizesThatDoNotFitAreRefusedAfterOthersThatDid) {
  Graph g;
  const NameScope scope(g, "pairs");
  g.Output("y", Reshape(Tanh(g.Input("x", kFloat32, {kAnyDim})), {kAnyDim, 2}));
  Session session(g, {.devices = "cpu:0"});
  const auto run = [&](int64_t size) { return session.Run({{"x", Tensor(kFloat32, {size})}}); };
  run(10);
  EXPECT_TRUE(Refuses([&] { run(11); }, {"pairs", "[11]"}));
  EXPECT_EQ(run(12).at("y").shape(), Shape({6, 2}));
}

TEST(Shapes, PlansTakeBoundedMemory) {
  Graph g;
  Value x = g.Input("x", kFloat32, {kAnyDim});
  // Each length has constants of its own, as well as kernels.
  const Value places = Cast(Iota(g, SizeAlong(x, 0)), kFloat32);
  for (int i = 0; i < 20; ++i) x = CumSum(Tanh(x + places / (i + 2)), 0);
  g.Output("y", x);
  Session session(g, {.devices = "cpu:0"});
  const auto run = [&](int64_t size) { session.Run({{"x", Tensor(kFloat32, {size})}}); };
  run(4000);
  const int64_t before = LiveHeapBytes();
  // Together these plans would take over 300 MB.
  for (int64_t size = 3000; size < 4000; ++size) run(size);
  EXPECT_LT(LiveHeapBytes() - before, PlanCache::kMostBytes);
}

TEST(Shapes, PlansForLargeImagesTakeBoundedMemory) {
  Graph g;
  const Value x = g.Input("x", kFloat32, {1, kAnyDim, kAnyDim, 1});
  g.Output("y", ReduceSum(MaxPool(Relu(nn::Conv2D("conv", x, 1, 3)))));
  Session session(g, {.devices = "cpu:0"});
  const auto run = [&](int64_t size) {
    session.Run({{"x", Tensor(kFloat32, {1, size, 1200, 1})}});
  };
  run(1200);
  const int64_t before = LiveHeapBytes();
  // Each has a table of over 1 MB.
  for (int64_t size = 1000; size < 1130; ++size) run(size);
  EXPECT_LT(LiveHeapBytes() - before, PlanCache::kMostBytes);
}

TEST(Shapes, ServesMoreKindsOfCallThanItKeeps) {
  Graph g;
  const Value x = g.Input("x", kFloat32, {kBatch});
  const int count = PlanCache::kMostCalls + 3;
  for (int i = 0; i < count; ++i) g.Output("y" + std::to_string(i), x + i);
  Session session(g, {.devices = "cpu:0"});
  for (int call = 0; call < 3 * count; ++call) {
    const std::string name = "y" + std::to_string(call % count);
    const Tensor y = session.Run({{"x", Tensor(kFloat32, {call % 2 + 2})}}, {name}).at(name);
    EXPECT_EQ(y.ToDoubles(), std::vector<double>(call % 2 + 2, call % count));
  }
}

}  // namespace
}  // namespace gr::testing
