#include "graphrun/runtime/forecast.h"

#include "graphrun/runtime/planned_memory.h"
#include "tests/placer/support.h"

namespace gr::testing {
namespace {

constexpr double kUnits = 512;
constexpr int kDepth = 16;
constexpr double kStackBytes = kDepth * (kUnits + 1) * kUnits * 4;

Graph DenseStack() {
  Graph g;
  const auto units = static_cast<int64_t>(kUnits);
  Value x = g.Input("x", kFloat32, {kBatch, units});
  for (int layer = 0; layer < kDepth; ++layer)
    x = Tanh(nn::Dense("dense" + std::to_string(layer), x, units));
  nn::Adam().Minimize(nn::MeanOverRows(ReduceSum(x, {1})));
  return g;
}

SessionOptions OnCluster(int workers, int gpus) {
  return {.placer = {.cluster =
                         ClusterSpec{.mode = ClusterMode::kSync,
                                     .job = "trainer_client",
                                     .worker = {.replicas = workers, .gpus_per_replica = gpus}}}};
}

TEST(Forecast, OneReplicaStandsForTheWholeJob) {
  const Graph graph = DenseStack();
  for (const bool sharded : {false, true}) {
    SessionOptions options = OnCluster(8, 1);
    options.placer.shard_weights = sharded;
    const int64_t batch = 8 * 1024;
    const auto whole =
        static_cast<double>(std::ranges::max(PlannedMemory(PlaceFor(graph, options), batch)));
    EXPECT_NEAR(Predict(graph, options, batch, {}).peak_bytes / whole, 1, 0.1) << sharded;
  }
}

TEST(Forecast, ADeviceThatAddsEverythingGrowsWithTheJob) {
  SessionOptions options = OnCluster(1, 8);
  options.placer.routing = Routing::kOneDevice;
  const auto whole =
      static_cast<double>(std::ranges::max(PlannedMemory(PlaceFor(DenseStack(), options), 8)));
  EXPECT_NEAR(Predict(DenseStack(), options, 8, {}).peak_bytes / whole, 1, 1e-3);
}

TEST(Forecast, FitsThousandsOfDevices) {
  const Hardware small = {.memory_gib = 2 * kStackBytes / (1 << 30)};
  EXPECT_LE(FitLayout(DenseStack(), OnCluster(256, 8), 1 << 18, small).forecast.peak_bytes,
            2 * kStackBytes);
}

TEST(Forecast, AStepIsItsProductsAndItsAllReduce) {
  const Graph graph = DenseStack();
  // Three products for each layer, but for the gradient of the input.
  const double flops = (3 * kDepth - 1) * 2 * kUnits * kUnits * 100;
  const double seconds = flops / 1e12 + 2 * kStackBytes * 3 / 4 / 1e10;
  const Forecast forecast =
      Predict(graph, OnCluster(4, 1), 400, {.teraflops = 1, .network_speed = 10});
  EXPECT_NEAR(forecast.seconds / seconds, 1, 0.02);
  EXPECT_TRUE(Refuses([&] { Predict(graph, OnCluster(4, 1), 400, {.teraflops = 0}); },
                      {"FLOP rate", "above 0"}));
}

TEST(Forecast, TheLayoutThatIsProposedFits) {
  const Graph graph = DenseStack();
  const auto fit = [&](double bytes) {
    return FitLayout(graph, OnCluster(2, 4), 4096,
                     {.memory_gib = bytes / (1 << 30), .teraflops = 0.001});
  };
  const Fitting roomy = fit(20 * kStackBytes);
  EXPECT_FALSE(roomy.options.placer.recompute);
  // Less than the weights, their gradients and Adam's moments.
  const Fitting tight = fit(2 * kStackBytes);
  EXPECT_GT(tight.forecast.seconds, roomy.forecast.seconds);
  EXPECT_LT(std::ranges::max(PlannedMemory(PlaceFor(graph, tight.options), 4096)),
            1.1 * 2 * kStackBytes);
  EXPECT_TRUE(Refuses([&] { fit(kStackBytes / 4); }, {"no layout fits", "more devices"}));
}

}  // namespace
}  // namespace gr::testing
