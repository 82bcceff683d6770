#include <cmath>
#include <numbers>

#include "tests/ops/reference/array.h"
#include "tests/ops/reference/philox.h"

namespace gr::testing::reference {

Words Philox(Words counter, std::array<uint32_t, 2> key) {
  for (int round = 0; round < 10; ++round) {
    const uint64_t first = uint64_t{0xD2511F53} * counter[0];
    const uint64_t second = uint64_t{0xCD9E8D57} * counter[2];
    counter = {
        static_cast<uint32_t>(second >> 32) ^ counter[1] ^ key[0], static_cast<uint32_t>(second),
        static_cast<uint32_t>(first >> 32) ^ counter[3] ^ key[1], static_cast<uint32_t>(first)};
    key = {key[0] + 0x9E3779B9, key[1] + 0xBB67AE85};
  }
  return counter;
}

namespace {

// Replaces each element of `y` by draw(its value, its block of words, its lane in the block).
Arrays Draw(const Attrs& attrs, const Array& random, const Array& first_row, Array y,
            const std::function<Number(Number, const Words&, int)>& draw) {
  const auto seed = static_cast<uint64_t>(static_cast<int64_t>(random.values[0]));
  const auto call = static_cast<uint32_t>(static_cast<int64_t>(random.values[1]));
  const auto stream = static_cast<uint32_t>(attrs.GetInt("stream"));
  const int64_t batch_axis = attrs.GetInt("batch_axis");
  ForEachIndex(y.shape, [&](const Ints& index) {
    auto row = static_cast<int64_t>(first_row.scalar());
    int64_t place = 0;
    for (int axis = 0; axis < y.shape.rank(); ++axis) {
      if (axis == batch_axis) {
        row += index[axis];
      } else {
        place = place * y.shape[axis] + index[axis];
      }
    }
    const Words words =
        Philox({static_cast<uint32_t>(place / 4), static_cast<uint32_t>(row), call, stream},
               {static_cast<uint32_t>(seed), static_cast<uint32_t>(seed >> 32)});
    y[index] = draw(y[index], words, static_cast<int>(place % 4));
  });
  return {y};
}

// As many of the word's leading bits as the type can hold, as a fraction.
Number Fraction(uint32_t word, DType dtype) {
  return std::ldexp(Number(dtype == kFloat32 ? word & 0xFFFFFF00 : word), -32);
}

Arrays Uniform(const Attrs& attrs, const Arrays& in) {
  return Draw(attrs, in[0], in[1], in[2], [&](Number, const Words& words, int lane) {
    return Fraction(words[lane], in[2].dtype);
  });
}

Arrays Normal(const Attrs& attrs, const Arrays& in) {
  return Draw(attrs, in[0], in[1], in[2], [&](Number, const Words& words, int lane) {
    return NormalOf(words, lane, in[2].dtype);
  });
}

Arrays Dropout(const Attrs& attrs, const Arrays& in) {
  if (in[3].scalar() == 0) return {in[0]};
  const double rate = attrs.GetFloat("rate");
  return Draw(attrs, in[1], in[2], in[0], [&](Number x, const Words& words, int lane) {
    return words[lane] < std::floor(std::ldexp(rate, 32)) ? 0 : x / (1 - rate);
  });
}

}  // namespace

Number NormalOf(const Words& words, int lane, DType dtype) {
  const int pair = lane / 2 * 2;
  const Number radius = std::sqrt(-2 * std::log1p(-Fraction(words[pair], dtype)));
  const Number angle = 2 * std::numbers::pi_v<Number> * Fraction(words[pair + 1], dtype);
  return radius * (lane == pair ? std::cos(angle) : std::sin(angle));
}

void AddRandom(Formulas& formulas) {
  formulas["RandomUniform"] = Uniform;
  formulas["RandomNormal"] = Normal;
  formulas["Dropout"] = Dropout;
}

}  // namespace gr::testing::reference
