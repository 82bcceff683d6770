// A steady training step, the gathering of its batch included, allocates nothing of its own.
#include <dlfcn.h>
#include <gtest/gtest.h>

#include <atomic>
#include <cstdlib>
#include <cstring>

#include "graphrun/graphrun.h"
#include "tests/runtime/free_lengths.h"
#include "tests/support/files.h"
#include "tests/support/sanitizers.h"

namespace {

std::atomic<bool> counting = false;
std::atomic<int64_t> allocations = 0;

bool IsInOneDnn(void* code) {
  Dl_info info{};
  return dladdr(code, &info) != 0 && std::strstr(info.dli_fname, "libdnnl") != nullptr;
}

}  // namespace

// The sanitizers have their own, and would object to a mixture.
#if !GRAPHRUN_SANITIZED
void* operator new(size_t bytes) {
  if (counting && !IsInOneDnn(__builtin_return_address(0))) ++allocations;
  if (void* memory = std::malloc(std::max<size_t>(bytes, 1))) return memory;
  throw std::bad_alloc();
}
void operator delete(void* memory) noexcept { std::free(memory); }
void operator delete(void* memory, size_t /*bytes*/) noexcept { std::free(memory); }
#endif

namespace gr::testing {
namespace {

// In the steps from `first` to the last of one long epoch.
int64_t AllocationsFrom(int64_t first, const std::string& example, int towers) {
  constexpr int64_t kRows = 60'000;
  constexpr int64_t kSteps = 150;
  const Dataset data(
      {{"images", Tensor(kUInt8, {kRows, 28, 28})}, {"labels", Tensor(kUInt8, {kRows})}});
  Session session(Load(SourcePath("examples/graphs/" + example + ".pbtxt")),
                  {.towers = towers, .devices = "cpu:0"});
  const FitCallbacks watch = {.on_step = [&](const Progress& at, const Metrics&) {
    counting = at.step >= first && at.step < kSteps;
  }};
  allocations = 0;
  counting = first == 0;
  Fit(session, data, {.steps = kSteps, .batch = 128, .callbacks = {watch}});
  return allocations;
}

TEST(Allocations, EndOnceStepsAreSteady) {
  if (kSanitized) GTEST_SKIP() << "a sanitizer has its own operator new";
  ASSERT_GT(AllocationsFrom(0, "mnist_mlp", 1), 0);
  EXPECT_EQ(AllocationsFrom(100, "mnist_mlp", 1), 0);
  EXPECT_EQ(AllocationsFrom(100, "fashion_cnn", 3), 0);
}

TEST(Allocations, AreNoMoreForHundredsOfKnownLengthsThanForOne) {
  if (kSanitized) GTEST_SKIP() << "a sanitizer has its own operator new";
  const auto in_second_pass = [](int lengths) {
    Session session(SlicedModel(), {.towers = 2, .devices = "cpu:0", .threads = 1});
    for (const bool counted : {false, true}) {
      allocations = 0;
      for (int step = 0; step < 300; ++step) {
        const Feeds batch = Sequences(3, 1 + step % lengths);
        counting = counted;
        session.Train(batch);
        counting = false;
      }
    }
    return allocations.load();
  };
  EXPECT_EQ(in_second_pass(300), in_second_pass(1));
}

}  // namespace
}  // namespace gr::testing
