// Prints the GFLOP/s of two threads that do nothing but independent float32 multiply-adds.
#include <fmt/core.h>

#include <chrono>
#include <future>

#include "graphrun/runtime/cpu/kernels/simd_targets.h"

// Highway includes this file again for each target.
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "benchmarks/engine/fma_benchmark.cc"
#include <hwy/foreach_target.h>
// This must follow it.
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace gr::HWY_NAMESPACE {

namespace hn = hwy::HWY_NAMESPACE;

// Returns its FLOPs. The compiler cannot know `*factor`, and must write the sums there.
double Spin(volatile float* factor) {
  constexpr int kSums = 12;
  constexpr int64_t kRounds = 400'000'000;
  const hn::ScalableTag<float> d;
  const auto x = hn::Set(d, *factor);
  hn::Vec<decltype(d)> sums[kSums];
  GRAPHRUN_UNROLL for (auto& sum : sums) sum = hn::Set(d, *factor);
  for (int64_t round = 0; round < kRounds; ++round) {
    GRAPHRUN_UNROLL for (auto& sum : sums) sum = hn::MulAdd(x, x, sum);
  }
  GRAPHRUN_UNROLL for (const auto& sum : sums) { *factor = hn::GetLane(sum); }
  return 2.0 * kRounds * kSums * static_cast<double>(hn::Lanes(d));
}

}  // namespace gr::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace gr {

HWY_EXPORT(Spin);

double GigaflopsOfOneThread() {
  volatile float factor = 0.001F;
  const auto start = std::chrono::steady_clock::now();
  const double flops = HWY_DYNAMIC_DISPATCH(Spin)(&factor);
  return flops /
         std::chrono::duration<double, std::nano>(std::chrono::steady_clock::now() - start).count();
}

}  // namespace gr

int main() {
  std::future<double> other = std::async(std::launch::async, gr::GigaflopsOfOneThread);
  const double own = gr::GigaflopsOfOneThread();
  fmt::print("{:.1f}\n", own + other.get());
}
#endif
