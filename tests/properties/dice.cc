#include "tests/properties/dice.h"

#include <gtest/gtest.h>

#include <bit>
#include <cmath>

namespace gr::testing {

double Dice::Finite() {
  constexpr double kHard[] = {0.0, -0.0, 0.1, 1e23, 5e-324, 1.7976931348623157e308, 0x1p53, -1};
  const auto any = std::bit_cast<double>(Bits());
  return Toss() && std::isfinite(any) ? any : kHard[Bits() % std::size(kHard)];
}

std::string Dice::Bytes(int most) {
  std::string bytes(From(0, most), '\0');
  for (char& byte : bytes) byte = static_cast<char>(Bits());
  return bytes;
}

std::string Dice::Text() {
  constexpr const char* kPieces[] = {"a",  "Z",  "7",  " ",    "\"",     "'",      "\\",
                                     "/",  "..", ",",  ";",    "#",      "{",      "]",
                                     "%s", "\n", "\t", "\x1b", "\u00e4", "\u65e5", "\U0001f600"};
  std::string text;
  for (int left = From(1, 6); left > 0; --left) text += kPieces[Bits() % std::size(kPieces)];
  return text;
}

Shape Dice::AnyShape() {
  Shape shape;
  for (int left = From(0, Toss() ? 3 : kMaxRank); left > 0; --left) {
    shape.push_back(From(0, 15) == 0 ? 0 : From(1, 3));
  }
  return shape;
}

Tensor Dice::Values(const TensorType& type) {
  Tensor tensor(type);
  auto* bytes = static_cast<uint8_t*>(tensor.raw());
  const size_t count = tensor.bytes();
  for (size_t at = 0; at < count; ++at) bytes[at] = Bits() & (type.dtype == kBool ? 1 : 0xff);
  return tensor;
}

Tensor Dice::AnyTensor() { return Values({AnyDType(), AnyShape()}); }

void ForSeeds(int count, const std::function<void(Dice&)>& check) {
  for (int seed = 0; seed < count && !::testing::Test::HasFailure(); ++seed) {
    SCOPED_TRACE("seed " + std::to_string(seed));
    Dice dice(seed);
    EXPECT_NO_THROW(check(dice));
  }
}

}  // namespace gr::testing
