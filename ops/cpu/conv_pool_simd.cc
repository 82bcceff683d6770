#include "graphrun/ops/cpu/conv_pool_simd.h"

#include <algorithm>
#include <utility>

#include "graphrun/ops/cpu/simd_targets.h"

// Highway includes this file again for each target.
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "graphrun/ops/cpu/conv_pool_simd.cc"
#include <hwy/foreach_target.h>
// This must follow it.
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace gr::cpu::HWY_NAMESPACE {
namespace {

#include "graphrun/ops/cpu/simd_floats.inc"

// Pools one vector of channels, and stores the first `count` of them.
HWY_INLINE void Pool(const Vec (&cells)[4], Vec bias, float* y, int32_t* choice, int64_t count) {
  Vec best = hn::Add(cells[0], bias);
  auto chosen = hn::Zero(kInts);
#pragma GCC unroll 3
  for (int cell = 1; cell < 4; ++cell) {
    const Vec value = hn::Add(cells[cell], bias);
    const auto wins = hn::Or(hn::Gt(value, best), hn::IsNaN(value));
    best = hn::IfThenElse(wins, value, best);
    chosen = hn::IfThenElse(hn::RebindMask(kInts, wins), hn::Set(kInts, cell), chosen);
  }
  if (HWY_LIKELY(count >= kLanes)) {
    Store(best, y);
    hn::StoreU(chosen, kInts, choice);
  } else {
    int32_t lanes[kLanes];
    hn::StoreU(chosen, kInts, lanes);
    std::copy_n(lanes, count, choice);
    StoreSome(best, y, count);
  }
}

// The four cells of a window stay in registers until they are pooled.
void Forward(const PooledConvTask& task, const float* image, float* y, int32_t* choice) {
  const int64_t channels = task.channels;
  const std::span<const int32_t> patch = task.patch;
  const float* block = task.packed;
  for (int64_t c = 0; c < channels; c += 2 * kLanes, block += (patch.size() + 1) * 2 * kLanes) {
    int64_t out = c;
    for (const int32_t window : task.windows) {
      const float* top = image + window;
      const float* cells[] = {top, top + task.right, top + task.down, top + task.down + task.right};
      Vec low[] = {All(0), All(0), All(0), All(0)};
      Vec high[] = {All(0), All(0), All(0), All(0)};
      const float* weights = block;
      for (const int64_t offset : patch) {
        const Vec low_weights = Load(weights);
        const Vec high_weights = Load(weights + kLanes);
        weights += 2 * kLanes;
#pragma GCC unroll 4
        for (int cell = 0; cell < 4; ++cell) {
          const Vec x = All(cells[cell][offset]);
          low[cell] = hn::MulAdd(x, low_weights, low[cell]);
          high[cell] = hn::MulAdd(x, high_weights, high[cell]);
        }
      }
      Pool(low, Load(weights), y + out, choice + out, channels - c);
      if (const int64_t rest = channels - c - kLanes; rest > 0) {
        Pool(high, Load(weights + kLanes), y + out + kLanes, choice + out + kLanes, rest);
      }
      out += channels;
    }
  }
}

template <int kVectors, bool kContiguous>
void AccumulateIn(const SparseProduct<float>& product) {
  const int64_t stride = kContiguous ? kLanes : product.in_stride;
  const float* base = product.in;
  for (const SparseRow row : product.rows) {
    float* out = product.out + row.out;
    Vec sums[kVectors];
#pragma GCC unroll 16
    for (int v = 0; v < kVectors; ++v) sums[v] = Load(out + v * kLanes);
    for (const auto [offset, value] : std::span(product.entries + row.first, row.count)) {
      const float* in = base + offset;
      const Vec factor = All(value);
#pragma GCC unroll 16
      for (int v = 0; v < kVectors; ++v)
        sums[v] = hn::MulAdd(factor, Load(in + v * stride), sums[v]);
    }
#pragma GCC unroll 16
    for (int v = 0; v < kVectors; ++v) Store(sums[v], out + v * kLanes);
  }
}

template <int... kIndex>
void AccumulateAmong(const SparseProduct<float>& product, std::integer_sequence<int, kIndex...>) {
  using Loop = void (*)(const SparseProduct<float>&);
  static constexpr Loop kContiguous[] = {AccumulateIn<kIndex + 1, true>...};
  static constexpr Loop kStrided[] = {AccumulateIn<kIndex + 1, false>...};
  (product.in_stride == kLanes ? kContiguous : kStrided)[product.vectors - 1](product);
}

void Accumulate(const SparseProduct<float>& product) {
  AccumulateAmong(product, std::make_integer_sequence<int, kMaxSparseVectors>());
}

}  // namespace

ConvPoolLoops MakeConvPoolLoops() { return {kLanes, Forward, Accumulate}; }

}  // namespace gr::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace gr::cpu {

HWY_EXPORT(MakeConvPoolLoops);

const ConvPoolLoops& ConvPoolVectors() {
  static const ConvPoolLoops loops = HWY_DYNAMIC_DISPATCH(MakeConvPoolLoops)();
  return loops;
}

}  // namespace gr::cpu
#endif
