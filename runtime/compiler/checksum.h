// Tells apart values that differ by accident. Not part of the public API.
#pragma once

#include <cstdint>
#include <string_view>

#include "graphrun/base/checksum.h"
#include "graphrun/graph/type.h"

namespace gr {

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
