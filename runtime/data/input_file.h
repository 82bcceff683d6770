// Reads a file from start to end, straight into the caller's memory. Not part of the public API.
#pragma once

#include <cstddef>
#include <limits>
#include <optional>
#include <string>
#include <string_view>

struct gzFile_s;

namespace gr {

// Its errors give the cause, and leave it to the caller to name the file.
class InputFile {
 public:
  enum class Gzip : bool { kNever, kIfMarked };

  InputFile(const std::string& path, Gzip gzip);
  InputFile(const InputFile&) = delete;
  InputFile& operator=(const InputFile&) = delete;
  ~InputFile();

  // The next byte, or nothing at the end of the file.
  std::optional<unsigned char> ReadByte();
  // `what` names the part of the file, such as "the header".
  void Read(void* to, size_t bytes, std::string_view what);
  std::string ReadString(size_t bytes, std::string_view what);

  // Throws if the file is too small to hold that much more, so that a damaged header cannot make
  // the caller allocate without bound.
  void ExpectAtLeast(size_t bytes, std::string_view what) const;
  // Also verifies a gzipped file's checksum.
  void ExpectEnd();

 private:
  size_t ReadUpTo(char* to, size_t bytes);
  size_t ReadOnce(char* to, size_t bytes);

  int descriptor_ = -1;
  gzFile_s* gzip_ = nullptr;
  size_t most_bytes_left_ = std::numeric_limits<size_t>::max();
};

}  // namespace gr
