// Tells apart bytes that differ by accident. Not part of the public API.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>

namespace gr {

// `before` is the checksum of the bytes before these. It is zlib's CRC-32. Checkpoints store it, so
// it must stay that.
uint32_t Checksum(std::string_view bytes, uint32_t before = 0);
// Spelt as "#0123abcd".
std::string Digest(std::string_view bytes);

}  // namespace gr
