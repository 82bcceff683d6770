#include "tests/data/makers/file_bytes.h"

#include <zlib.h>

#include <algorithm>

namespace gr::testing {
namespace {

using namespace std::string_literals;

std::string Deflated(const std::string& bytes) {
  uLongf size = compressBound(bytes.size());
  std::string packed(size, '\0');
  compress(reinterpret_cast<Bytef*>(packed.data()), &size,
           reinterpret_cast<const Bytef*>(bytes.data()), bytes.size());
  // Without zlib's own header and checksum.
  return packed.substr(2, size - 6);
}

}  // namespace

uint32_t Crc32(std::string_view bytes) {
  return crc32_z(0, reinterpret_cast<const Bytef*>(bytes.data()), bytes.size());
}

std::string Gzipped(const std::string& bytes) {
  return "\x1f\x8b\x08\0\0\0\0\0\0\x03"s + Deflated(bytes) + Bytes(Crc32(bytes), 4) +
         Bytes(bytes.size(), 4);
}

std::string Npy(std::string header, const std::string& data) {
  header.resize(std::max<size_t>(header.size(), 117), ' ');
  return "\x93NUMPY\x01\0"s + Bytes(header.size() + 1, 2) + header + "\n" + data;
}

std::string Npy(const std::string& type, const std::string& shape, const std::string& data) {
  return Npy("{'descr': '" + type + "', 'fortran_order': False, 'shape': " + shape + ", }", data);
}

std::string Safetensors(const std::string& header, const std::string& data) {
  return Bytes(header.size(), 8) + header + data;
}

std::string Bytes(uint64_t number, size_t count) {
  return {reinterpret_cast<const char*>(&number), count};
}

std::string Zip(const std::map<std::string, std::string>& members, bool deflate, bool zip64) {
  std::string body;
  std::string directory;
  const auto narrow = [&](uint64_t number) { return Bytes(zip64 ? 0xffffffff : number, 4); };
  for (const auto& [name, bytes] : members) {
    const std::string packed = deflate ? Deflated(bytes) : bytes;
    const std::string extra = !zip64 ? ""
                                     : Bytes(1, 2) + Bytes(24, 2) + Bytes(bytes.size(), 8) +
                                           Bytes(packed.size(), 8) + Bytes(body.size(), 8);
    const std::string shared = Bytes(45, 4) + Bytes(deflate ? 8 : 0, 6) + Bytes(Crc32(bytes), 4) +
                               narrow(packed.size()) + narrow(bytes.size()) + Bytes(name.size(), 2);
    directory += "PK\1\2" + Bytes(45, 2) + shared + Bytes(extra.size(), 8) + Bytes(0, 4);
    directory.append(narrow(body.size())).append(name).append(extra);
    body.append("PK\3\4").append(shared).append(Bytes(0, 2)).append(name).append(packed);
  }
  std::string end;
  if (zip64) {
    end = "PK\6\6" + Bytes(44, 8) + Bytes(45, 4) + Bytes(0, 8) + Bytes(members.size(), 8) +
          Bytes(members.size(), 8) + Bytes(directory.size(), 8) + Bytes(body.size(), 8) + "PK\6\7" +
          Bytes(0, 4) + Bytes(body.size() + directory.size(), 8) + Bytes(1, 4);
  }
  return body + directory + end + "PK\5\6" + Bytes(0, 4) + Bytes(members.size(), 2) +
         Bytes(members.size(), 2) + narrow(directory.size()) + narrow(body.size()) + Bytes(0, 2);
}

}  // namespace gr::testing
