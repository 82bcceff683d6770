#include "graphrun/runtime/compiler/checksum.h"

#include <zlib.h>

#include "graphrun/base/messages.h"

namespace gr {

uint32_t Checksum(std::string_view bytes, uint32_t before) {
  if (bytes.empty()) return before;
  return crc32_z(before, reinterpret_cast<const Bytef*>(bytes.data()), bytes.size());
}

std::string Digest(std::string_view bytes) { return fmt::format("#{:08x}", Checksum(bytes)); }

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
