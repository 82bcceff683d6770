// ThreadSanitizer is told how TBB orders its tasks. It must not be told so much that it goes blind.
#include <gtest/gtest.h>

#include <atomic>
#include <thread>

#include "graphrun/graph/kernel.h"
#include "graphrun/runtime/session.h"
#include "tests/support/sanitizers.h"

namespace gr::testing {
namespace {

// Waits for a second thread, without an order between the two.
void Race() {
  static std::atomic<int> arrived;
  static volatile int unguarded;
  arrived.fetch_add(1, std::memory_order_relaxed);
  for (int round = 0; round < 60'000; ++round) {
    unguarded = unguarded + 1;
    if (round > 10 && arrived.load(std::memory_order_relaxed) > 1) return;
    std::this_thread::sleep_for(std::chrono::milliseconds(1));
  }
}

void RunRacingKernels(int nodes, int pieces) {
  RegisterOp({.name = "Race",
              .infer = [](const OpContext& c) { return std::vector{c.input(0)}; },
              .flops = [](const OpContext&) { return 1e9; },
              .impure = true});
  CpuKernels().Register("Race", [pieces](const OpContext&) -> Kernel {
    return {[pieces](const KernelArgs& args) {
      args.ParallelFor(pieces, [](int64_t, void*) { Race(); });
    }};
  });
  Graph g;
  for (int n = 0; n < nodes; ++n) g.Output(std::to_string(n), g.Add("Race", {g.Scalar(n)}));
  Session(g, {.devices = "cpu:0"}).Run();
  std::exit(0);
}

TEST(ThreadSanitizer, SeesARaceBetweenKernelsAndBetweenPieces) {
  if (!kThreadSanitized) GTEST_SKIP() << "needs a build with it";
  if (Session(Graph(), {.devices = "cpu:0"}).options().threads < 2)
    GTEST_SKIP() << "needs two cores";
  GTEST_FLAG_SET(death_test_style, "threadsafe");
  EXPECT_DEATH(RunRacingKernels(2, 1), "data race");
  EXPECT_DEATH(RunRacingKernels(1, 2), "data race");
}

}  // namespace
}  // namespace gr::testing
