#include "graphrun/base/checksum.h"

#include <zlib.h>

#include "graphrun/base/messages.h"

namespace gr {

uint32_t Checksum(std::string_view bytes, uint32_t before) {
  if (bytes.empty()) return before;
  return crc32_z(before, reinterpret_cast<const Bytef*>(bytes.data()), bytes.size());
}

std::string Digest(std::string_view bytes) { return fmt::format("#{:08x}", Checksum(bytes)); }

}  // namespace gr
