#include "graphrun/runtime/cpu/kernels/normals.h"

#include <algorithm>

#include "graphrun/runtime/cpu/kernels/simd_targets.h"

// Highway includes this file again for each target.
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "graphrun/runtime/cpu/kernels/normals.cc"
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

// DrawBlock() and NormalOf() in each lane.
HWY_FLATTEN void DrawGroup(const RandomKey& key, int64_t row, int64_t block, float* out) {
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

}  // namespace gr::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace gr::cpu {

HWY_EXPORT(DrawFloats);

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
