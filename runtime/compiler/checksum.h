// Tells apart values that differ by accident. Not part of the public API.
#pragma once

#include <cstdint>
#include <string_view>

#include "graphrun/graph/type.h"

namespace gr {

// `before` is the checksum of the bytes before these. It is zlib's CRC-32. Checkpoints store it, so
// it must stay that.
uint32_t Checksum(std::string_view bytes, uint32_t before = 0);
// Spelt as "#0123abcd".
std::string Digest(std::string_view bytes);

// The checksum of a series of values. Lengths count too, so "ab", "c" differs from "a", "bc".
class RunningChecksum {
 public:
  void Add(int64_t number);
  void Add(std::string_view text);
  void Add(const TensorType& type);

  uint32_t value() const { return value_; }

 private:
  uint32_t value_ = 0;
};

}  // namespace gr
