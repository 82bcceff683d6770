// Counter-based random numbers, the same on every back end. Not part of the public API.
#pragma once

#include <Random123/philox.h>

#include <cmath>
#include <cstdint>

#include "graphrun/ops/host_device.h"

namespace gr {

inline constexpr int64_t kRandomStreams = int64_t{1} << 24;

struct RandomKey {
  // The two elements of the reserved input "$random".
  uint64_t seed;
  uint32_t counter;
  uint32_t stream;
};

// Element `index` of a row takes word index % 4 of block index / 4.
struct RandomBlock {
  uint32_t words[4];
};

GRAPHRUN_HOST_DEVICE inline RandomBlock DrawBlock(const RandomKey& key, int64_t row,
                                                  int64_t block) {
  const auto high = static_cast<uint32_t>(block >> 32);
  const philox4x32_ctr_t counter = {{static_cast<uint32_t>(block), static_cast<uint32_t>(row),
                                     key.counter, key.stream ^ (high << 24)}};
  const philox4x32_key_t seed = {
      {static_cast<uint32_t>(key.seed), static_cast<uint32_t>(key.seed >> 32)}};
  const philox4x32_ctr_t bits = philox4x32_R(10, counter, seed);
  return {{bits.v[0], bits.v[1], bits.v[2], bits.v[3]}};
}

// In [0, 1). A float takes the upper 24 bits, and a double all 32.
template <typename T>
GRAPHRUN_HOST_DEVICE T UniformOf(uint32_t word) {
  if (sizeof(T) == sizeof(float)) return static_cast<T>(word >> 8) * T(0x1p-24);
  return static_cast<T>(word) * T(0x1p-32);
}

// Box-Muller: words 0 and 1 give lanes 0 and 1, and words 2 and 3 the others.
template <typename T>
GRAPHRUN_HOST_DEVICE T NormalOf(const RandomBlock& block, int lane) {
  const T radius = std::sqrt(T(-2) * std::log(1 - UniformOf<T>(block.words[lane & 2])));
  const T angle = T(6.283185307179586) * UniformOf<T>(block.words[lane | 1]);
  return radius * (lane % 2 == 0 ? std::cos(angle) : std::sin(angle));
}

GRAPHRUN_HOST_DEVICE inline uint32_t DropThreshold(double rate) {
  return static_cast<uint32_t>(rate * 0x1p32);
}

}  // namespace gr
