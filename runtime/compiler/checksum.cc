#include "graphrun/runtime/compiler/checksum.h"

namespace gr {

void RunningChecksum::Add(int64_t number) {
  value_ = Checksum({reinterpret_cast<const char*>(&number), sizeof number}, value_);
}

void RunningChecksum::Add(std::string_view text) {
  Add(std::ssize(text));
  value_ = Checksum(text, value_);
}

void RunningChecksum::Add(const TensorType& type) {
  Add(static_cast<int64_t>(type.dtype));
  Add(type.shape.rank());
  for (const int64_t size : type.shape) Add(size);
}

}  // namespace gr
