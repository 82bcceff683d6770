// Files of arrays, put together byte by byte and without the library's writers.
#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <string_view>

namespace gr::testing {

// The lowest `count` bytes, little-endian.
std::string Bytes(uint64_t number, size_t count);
uint32_t Crc32(std::string_view bytes);

// With the padding that NumPy gives a short header.
std::string Npy(std::string header, const std::string& data);
std::string Npy(const std::string& type, const std::string& shape, const std::string& data);
std::string Safetensors(const std::string& header, const std::string& data);

std::string Gzipped(const std::string& bytes);
std::string Zip(const std::map<std::string, std::string>& members, bool deflate, bool zip64);

}  // namespace gr::testing
