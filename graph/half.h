// The two floats of 16 bits. They only hold values: arithmetic on them is done in float.
#pragma once

#include <algorithm>
#include <bit>
#include <cstdint>

#pragma GCC visibility push(default)
namespace gr {

template <int kFractionBits>
class HalfFloat {
 public:
  HalfFloat() = default;
  // Rounds to the nearest, ties to even, whatever the processor's rounding mode.
  constexpr explicit HalfFloat(double value) {
    const auto bits = std::bit_cast<uint64_t>(value);
    bits_ = static_cast<uint16_t>((bits >> 63 << 15) | Magnitude(bits << 1 >> 1));
  }

  constexpr operator float() const {
    if constexpr (kBias == 127) return std::bit_cast<float>(uint32_t{bits_} << 16);
    const uint32_t size = bits_ & 0x7fff;
    const uint32_t rebias = size >= kInfinity ? 255 - (2 * kBias + 1) : 127 - kBias;
    const float value = size >> kFractionBits == 0
                            ? static_cast<float>(size) * 0x1p-24F
                            : std::bit_cast<float>((size << (23 - kFractionBits)) + (rebias << 23));
    return size == bits_ ? value : -value;
  }

 private:
  static constexpr int kBias = (1 << (14 - kFractionBits)) - 1;
  static constexpr uint32_t kInfinity = (2 * kBias + 1) << kFractionBits;

  static constexpr uint64_t Magnitude(uint64_t bits) {
    constexpr uint64_t kOne = uint64_t{1} << 52;
    if (bits > 0x7ff * kOne) return kInfinity | 1U << (kFractionBits - 1);
    const int exponent = static_cast<int>(bits / kOne) - 1023 + kBias;
    // A denormal result keeps fewer bits.
    const int dropped = std::min(52 - kFractionBits + std::max(1 - exponent, 0), 54);
    const uint64_t digits = bits % kOne + kOne;
    const uint64_t to_even = (uint64_t{1} << (dropped - 1)) - 1 + (digits >> dropped & 1);
    // The leading digit, and a carry out of it, add to the exponent.
    const uint64_t scale = static_cast<uint64_t>(std::max(exponent - 1, 0)) << kFractionBits;
    return std::min<uint64_t>(scale + ((digits + to_even) >> dropped), kInfinity);
  }

  uint16_t bits_;
};

using Float16 = HalfFloat<10>;
using BFloat16 = HalfFloat<7>;

}  // namespace gr
#pragma GCC visibility pop
