#include "graphrun/runtime/cpu/kernels/random_simd.h"

#include <algorithm>

#include "graphrun/runtime/cpu/kernels/simd_targets.h"

// Highway includes this file again for each target.
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "graphrun/runtime/cpu/kernels/random_simd.cc"
#include <hwy/foreach_target.h>
// These must follow it.
#include <hwy/contrib/math/math-inl.h>
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace gr::cpu::HWY_NAMESPACE {
namespace {

#include "graphrun/runtime/cpu/kernels/simd_floats.inc"

// Each lane draws one block. A group of blocks starts at a multiple of kLanes.
constexpr int64_t kGroup = 4 * kLanes;

#if HWY_TARGET == HWY_SCALAR

void DrawGroup(const RandomKey& key, int64_t row, int64_t block, float* out) {
  const RandomBlock words = DrawBlock(key, row, block);
  for (int lane = 0; lane < 4; ++lane) out[lane] = NormalOf<float>(words, lane);
}

void DrawGroupOfWords(const RandomKey& key, int64_t row, int64_t block, uint32_t* out) {
  std::ranges::copy(DrawBlock(key, row, block).words, out);
}

#else

constexpr hn::RebindToUnsigned<Floats> kWords;
using Words = hn::Vec<decltype(kWords)>;

HWY_INLINE Words AllWords(uint32_t word) { return hn::Set(kWords, word); }

// The two halves of each lane's 64-bit product.
HWY_INLINE void MultiplyWide(Words a, uint32_t factor, Words& high, Words& low) {
  const hn::RepartitionToWide<decltype(kWords)> pairs;
  const Words a_odd = hn::BitCast(kWords, hn::ShiftRight<32>(hn::BitCast(pairs, a)));
  const auto even = hn::MulEven(a, AllWords(factor));
  const auto odd = hn::MulEven(a_odd, AllWords(factor));
  high = hn::OddEven(hn::BitCast(kWords, odd), hn::BitCast(kWords, hn::ShiftRight<32>(even)));
  low = hn::OddEven(hn::BitCast(kWords, hn::ShiftLeft<32>(odd)), hn::BitCast(kWords, even));
}

HWY_INLINE Vec Uniform(Words words) {
  return hn::Mul(hn::ConvertTo(kD, hn::BitCast(kInts, hn::ShiftRight<8>(words))), All(0x1p-24F));
}

HWY_INLINE void BoxMuller(Words first, Words second, Vec& cosine, Vec& sine) {
  const Vec radius = hn::Sqrt(hn::Mul(All(-2), hn::Log(kD, hn::Sub(All(1), Uniform(first)))));
  const Vec angle = hn::Mul(All(6.283185307179586F), Uniform(second));
  cosine = hn::Mul(radius, hn::Cos(kD, angle));
  sine = hn::Mul(radius, hn::Sin(kD, angle));
}

struct Blocks {
  Words a, b, c, d;
};

// DrawBlock() in each lane.
HWY_INLINE Blocks DrawBlocks(const RandomKey& key, int64_t row, int64_t block) {
  Words a = hn::Add(AllWords(static_cast<uint32_t>(block)), hn::Iota(kWords, 0));
  Words b = AllWords(static_cast<uint32_t>(row));
  Words c = AllWords(key.counter);
  Words d = AllWords(key.stream ^ (static_cast<uint32_t>(block >> 32) << 24));
  auto key_low = static_cast<uint32_t>(key.seed);
  auto key_high = static_cast<uint32_t>(key.seed >> 32);
  GRAPHRUN_UNROLL for (int round = 0; round < 10; ++round) {
    Words a_high, a_low, c_high, c_low;
    MultiplyWide(a, PHILOX_M4x32_0, a_high, a_low);
    MultiplyWide(c, PHILOX_M4x32_1, c_high, c_low);
    a = hn::Xor(c_high, hn::Xor(b, AllWords(key_low)));
    c = hn::Xor(a_high, hn::Xor(d, AllWords(key_high)));
    b = c_low;
    d = a_low;
    key_low += PHILOX_W32_0;
    key_high += PHILOX_W32_1;
  }
  return {a, b, c, d};
}

HWY_INLINE void DrawGroupOfWords(const RandomKey& key, int64_t row, int64_t block, uint32_t* out) {
  const auto [a, b, c, d] = DrawBlocks(key, row, block);
  hn::StoreInterleaved4(a, b, c, d, kWords, out);
}

HWY_FLATTEN void DrawGroup(const RandomKey& key, int64_t row, int64_t block, float* out) {
  const auto [a, b, c, d] = DrawBlocks(key, row, block);
  Vec values[4];
  BoxMuller(a, b, values[0], values[1]);
  BoxMuller(c, d, values[2], values[3]);
  hn::StoreInterleaved4(values[0], values[1], values[2], values[3], kD, out);
}

#endif

}  // namespace

void DrawFloats(const RandomKey& key, int64_t row, int64_t first, int64_t count, float* out) {
  while (count > 0) {
    const int64_t skipped = first % kGroup;
    const int64_t taken = std::min(count, kGroup - skipped);
    float group[kGroup];
    DrawGroup(key, row, (first - skipped) / 4, taken == kGroup ? out : group);
    if (taken < kGroup) std::copy_n(group + skipped, taken, out);
    first += taken;
    count -= taken;
    out += taken;
  }
}

void DropFloats(const RandomKey& key, int64_t row, int64_t first, int64_t count, double rate,
                const float* x, float* y) {
  // The groups of a stretch do not wait for each other, so their long chains of products overlap.
  constexpr int64_t kStretch = 8 * kGroup;
  const auto scale = static_cast<float>(1 / (1 - rate));
  const uint32_t threshold = DropThreshold(rate);
  // Signed, as not every processor compares unsigned lanes.
  const auto flip = hn::Set(kInts, INT32_MIN);
  const auto least_kept = hn::Xor(hn::Set(kInts, static_cast<int32_t>(threshold)), flip);
  while (count > 0) {
    const int64_t skipped = first % kGroup;
    const int64_t taken = std::min(count, kStretch - skipped);
    uint32_t words[kStretch];
    for (int64_t i = 0; i < skipped + taken; i += kGroup) {
      DrawGroupOfWords(key, row, (first - skipped + i) / 4, words + i);
    }
    int64_t i = 0;
    for (; i + kLanes <= taken; i += kLanes) {
      const auto word = hn::LoadU(kInts, reinterpret_cast<const int32_t*>(words) + skipped + i);
      const auto drops = hn::RebindMask(kD, hn::Lt(hn::Xor(word, flip), least_kept));
      Store(hn::IfThenZeroElse(drops, hn::Mul(Load(x + i), All(scale))), y + i);
    }
    for (; i < taken; ++i) y[i] = words[skipped + i] < threshold ? 0 : x[i] * scale;
    first += taken;
    count -= taken;
    x += taken;
    y += taken;
  }
}

}  // namespace gr::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace gr::cpu {

HWY_EXPORT(DrawFloats);
HWY_EXPORT(DropFloats);

void Drop(const RandomKey& key, int64_t row, int64_t first, int64_t count, double rate,
          const float* x, float* y) {
  HWY_DYNAMIC_DISPATCH(DropFloats)(key, row, first, count, rate, x, y);
}

void DrawNormals(const RandomKey& key, int64_t row, int64_t first, int64_t count, float* out) {
  HWY_DYNAMIC_DISPATCH(DrawFloats)(key, row, first, count, out);
}

void DrawNormals(const RandomKey& key, int64_t row, int64_t first, int64_t count, double* out) {
  RandomBlock block{};
  for (int64_t index = first; index < first + count; ++index) {
    if (index == first || index % 4 == 0) block = DrawBlock(key, row, index / 4);
    *out++ = NormalOf<double>(block, static_cast<int>(index % 4));
  }
}

}  // namespace gr::cpu
#endif
