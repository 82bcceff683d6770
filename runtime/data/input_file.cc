#include "graphrun/runtime/data/input_file.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>
#include <zlib.h>

#include <algorithm>
#include <cerrno>
#include <cstring>

#include "graphrun/graph/messages.h"

namespace gr {
namespace {

constexpr size_t kBestDeflateRatio = 1032;
constexpr unsigned kGzipBufferBytes = 128 << 10;
// Both read() and gzread() count in less than 64 bits.
constexpr size_t kLargestRead = size_t{1} << 30;

}  // namespace

InputFile::InputFile(const std::string& path, Gzip gzip)
    : descriptor_(open(path.c_str(), O_RDONLY | O_CLOEXEC)) {
  if (descriptor_ < 0) Fail("cannot read: {}", std::strerror(errno));
  struct stat status {};
  const bool sized = fstat(descriptor_, &status) == 0 && S_ISREG(status.st_mode);
  if (sized) most_bytes_left_ = status.st_size;
  if (gzip == Gzip::kNever || S_ISDIR(status.st_mode)) return;

  gzip_ = gzdopen(descriptor_, "rb");
  if (gzip_ == nullptr) {
    close(descriptor_);
    Fail<RunError>("out of memory");
  }
  gzbuffer(gzip_, kGzipBufferBytes);
  if (sized && gzdirect(gzip_) == 0) most_bytes_left_ *= kBestDeflateRatio;
}

InputFile::~InputFile() {
  if (gzip_ != nullptr) {
    gzclose(gzip_);
  } else {
    close(descriptor_);
  }
}

size_t InputFile::ReadOnce(char* to, size_t bytes) {
  if (gzip_ == nullptr) {
    ssize_t count = 0;
    do {
      count = read(descriptor_, to, bytes);
    } while (count < 0 && errno == EINTR);
    if (count < 0) Fail("cannot read: {}", std::strerror(errno));
    return count;
  }
  const int count = gzread(gzip_, to, bytes);
  int status = Z_OK;
  gzerror(gzip_, &status);
  if (status == Z_ERRNO) Fail("cannot read: {}", std::strerror(errno));
  if (status == Z_BUF_ERROR) Fail("the file is cut off: its gzip stream has no end");
  if (status != Z_OK) Fail("the file is damaged: its gzip stream fails to unpack or to check");
  return count;
}

size_t InputFile::ReadUpTo(char* to, size_t bytes) {
  size_t done = 0;
  while (done < bytes) {
    const size_t count = ReadOnce(to + done, std::min(bytes - done, kLargestRead));
    if (count == 0) break;
    done += count;
  }
  most_bytes_left_ -= std::min(done, most_bytes_left_);
  return done;
}

std::optional<unsigned char> InputFile::ReadByte() {
  char byte = 0;
  if (ReadUpTo(&byte, 1) == 0) return std::nullopt;
  return static_cast<unsigned char>(byte);
}

void InputFile::Read(void* to, size_t bytes, std::string_view what) {
  const size_t count = ReadUpTo(static_cast<char*>(to), bytes);
  if (count < bytes) {
    Fail("the file is cut off: expected {} bytes for {}, found {}", bytes, what, count);
  }
}

std::string InputFile::ReadString(size_t bytes, std::string_view what) {
  ExpectAtLeast(bytes, what);
  std::string text(bytes, '\0');
  Read(text.data(), bytes, what);
  return text;
}

void InputFile::ExpectAtLeast(size_t bytes, std::string_view what) const {
  if (bytes > most_bytes_left_) {
    Fail("the file is cut off: expected {} bytes for {}, but it has at most {} left", bytes, what,
         most_bytes_left_);
  }
}

void InputFile::ExpectEnd() {
  if (ReadByte()) Fail("the file is longer than its header says");
}

}  // namespace gr
