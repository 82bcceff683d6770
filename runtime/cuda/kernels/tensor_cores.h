// A warp's products of bfloat16 matrices, in the register layouts of PTX's mma.m16n8k16 and
// ldmatrix. Of an 8x8 block, a lane holds the two neighbours at row LaneRow() from column
// LaneColumn() on.
#pragma once

#include "graphrun/graph/half.h"
#include "graphrun/runtime/cuda/kernels/threads.h"

namespace gr::cuda {

GR_DEVICE int LaneRow() { return Lane() / 4; }
GR_DEVICE int LaneColumn() { return Lane() % 4 * 2; }

// A lane's share of a 16x16 matrix: its top left, bottom left, top right and bottom right block.
struct Fragment {
  uint32_t at[4];
};

GR_DEVICE float WidenedBfloat16(uint32_t bits) {
  bits <<= 16;
  float value = 0;
  memcpy(&value, &bits, sizeof value);
  return value;
}

#ifdef __CUDACC__

// Rounds both, and puts the first into the low half.
GR_DEVICE uint32_t PackBfloat16(float first, float second) {
  uint32_t pair;
  asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(second), "f"(first));
  return pair;
}

// From shared memory, whose rows are aligned to 16 bytes. With kTransposed, each block is.
template <bool kTransposed>
GR_DEVICE Fragment LoadFragment(const uint16_t* corner, int stride) {
  const auto row = static_cast<uint32_t>(
      __cvta_generic_to_shared(corner + Lane() % 16 * stride + Lane() / 16 * 8));
  Fragment f;
  if constexpr (kTransposed) {
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0, %1, %2, %3}, [%4];"
                 : "=r"(f.at[0]), "=r"(f.at[1]), "=r"(f.at[2]), "=r"(f.at[3])
                 : "r"(row)
                 : "memory");
  } else {
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
                 : "=r"(f.at[0]), "=r"(f.at[1]), "=r"(f.at[2]), "=r"(f.at[3])
                 : "r"(row)
                 : "memory");
  }
  return f;
}

// sums [16, 8] += a bᵀ, where b is [8, 16] and given as its left and right block. A lane's first
// two sums are of the top block. All lanes must call it.
GR_DEVICE void AddFragmentProduct(float (&sums)[4], const Fragment& a, uint32_t left,
                                  uint32_t right) {
  asm volatile(
      "mma.sync.aligned.m16n8k16.row.col.f32.bf16.bf16.f32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, "
      "{%8, %9}, {%0, %1, %2, %3};"
      : "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3])
      : "r"(a.at[0]), "r"(a.at[1]), "r"(a.at[2]), "r"(a.at[3]), "r"(left), "r"(right));
}

// Good to about 20 bits.
GR_DEVICE float RoughExp(float x) { return __expf(x); }

#else

inline uint32_t PackBfloat16(float first, float second) {
  const auto bits = [](float x) { return uint32_t{std::bit_cast<uint16_t>(BFloat16(x))}; };
  return bits(first) | bits(second) << 16;
}

template <bool kTransposed>
Fragment LoadFragment(const uint16_t* corner, int stride) {
  CheckAligned(corner + Lane() % 16 * stride + Lane() / 16 * 8);
  Fragment f = {};
  for (int block = 0; block < 4; ++block) {
    for (int half = 0; half < 2; ++half) {
      const int row = block % 2 * 8 + (kTransposed ? LaneColumn() + half : LaneRow());
      const int column = block / 2 * 8 + (kTransposed ? LaneRow() : LaneColumn() + half);
      f.at[block] |= uint32_t{corner[row * stride + column]} << 16 * half;
    }
  }
  return f;
}

inline void AddFragmentProduct(float (&sums)[4], const Fragment& a, uint32_t left, uint32_t right) {
  const auto joined = [](uint32_t low, uint32_t high) { return low | uint64_t{high} << 32; };
  const auto term = [](uint64_t four, int i) { return WidenedBfloat16(four >> 16 * i & 0xffff); };
  for (int holder = 0; holder < 4; ++holder) {
    const uint64_t rows[] = {FromLane(joined(a.at[0], a.at[2]), LaneRow() * 4 + holder),
                             FromLane(joined(a.at[1], a.at[3]), LaneRow() * 4 + holder)};
    const uint64_t columns[] = {FromLane(joined(left, right), LaneColumn() * 4 + holder),
                                FromLane(joined(left, right), LaneColumn() * 4 + 4 + holder)};
    for (int sum = 0; sum < 4; ++sum) {
      for (int i = 0; i < 4; ++i) sums[sum] += term(rows[sum / 2], i) * term(columns[sum % 2], i);
    }
  }
}

inline float RoughExp(float x) { return std::exp(x); }

#endif

}  // namespace gr::cuda
