// NumPy's .npy: a magic string, a version, the header's length, the header, and the elements.
// The header is a Python literal: {'descr': '<f4', 'fortran_order': False, 'shape': (2, 3), }
#include <algorithm>
#include <charconv>

#include "graphrun/base/files.h"
#include "graphrun/base/messages.h"
#include "graphrun/data/array_formats.h"
#include "graphrun/data/elements.h"
#include "graphrun/data/tensor_files.h"

namespace gr {
namespace {

constexpr std::string_view kMagic = "\x93NUMPY";
constexpr size_t kHeaderAlignment = 64;
constexpr size_t kLargestNpyHeader = 1 << 20;

void Skip(std::string_view& text, std::string_view characters) {
  text.remove_prefix(std::min(text.find_first_not_of(characters), text.size()));
}

// The rest of the header, from the value of `key` on.
std::string_view ValueOf(std::string_view header, std::string_view key) {
  const size_t at = header.find(key);
  if (at == std::string_view::npos) Fail("the .npy header lacks '{}'", key);
  header.remove_prefix(at + key.size());
  Skip(header, "'\"");
  Skip(header, ": ");
  return header;
}

Encoding ParseEncoding(std::string_view text) {
  if (text.starts_with('[')) Fail("the array has named fields; save one plain array per input");
  Skip(text, "'\"");
  text = text.substr(0, std::min<size_t>(text.find_first_of("'\""), 16));
  if (text.size() == 3 && std::string_view("<>|=").find(text[0]) != std::string_view::npos) {
    const Encoding encoding{static_cast<Encoding::Kind>(text[1]), text[2] - '0', text[0] == '>'};
    if (encoding.kind != Encoding::Kind::kBrainFloat && IsReadable(encoding)) return encoding;
  }
  Fail("the element type is '{}'; expected floats, integers or booleans", text);
}

bool ParseFortranOrder(std::string_view text) {
  if (!text.starts_with("True") && !text.starts_with("False")) {
    Fail("the .npy header's 'fortran_order' is neither True nor False");
  }
  return text.starts_with("True");
}

Shape ParseSizes(std::string_view text) {
  if (!text.starts_with('(')) Fail("the .npy header's 'shape' is not a tuple of sizes");
  Shape shape;
  // Python 2 wrote an L after each size.
  for (Skip(text, "( "); !text.starts_with(')'); Skip(text, "L, ")) {
    int64_t size = 0;
    const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), size);
    if (error != std::errc() || size < 0) Fail("the .npy header's 'shape' is not a tuple of sizes");
    shape.push_back(size);
    text.remove_prefix(end - text.data());
  }
  return shape;
}

}  // namespace

ArrayHeader ReadNpyHeader(ByteStream& file) {
  if (file.ReadString(kMagic.size() - 1, "the header") != kMagic.substr(1)) {
    Fail("expected a .npy file, but it does not start as one");
  }
  unsigned char version[2];
  file.Read(version, sizeof version, "the header");
  if (version[0] < 1 || version[0] > 3) {
    Fail("the .npy version is {}.{}; expected 1, 2 or 3", version[0], version[1]);
  }
  uint32_t length = 0;
  file.Read(&length, version[0] == 1 ? 2 : 4, "the header");
  if (length > kLargestNpyHeader) Fail("the file is damaged: its header claims {} bytes", length);
  const std::string header = file.ReadString(length, "the header");

  const Encoding encoding = ParseEncoding(ValueOf(header, "descr"));
  const bool fortran_order = ParseFortranOrder(ValueOf(header, "fortran_order"));
  return {encoding, ParseSizes(ValueOf(header, "shape")), fortran_order};
}

std::string NpyHeader(const TensorType& type) {
  if (type.dtype == kBFloat16) Fail("NumPy has no bfloat16; write a .safetensors file");
  const Encoding encoding = EncodingOf(type.dtype);
  std::vector<std::string> sizes;
  for (const int64_t size : type.shape) sizes.push_back(std::to_string(size));
  std::string header =
      fmt::format("{{'descr': '{}{}{}', 'fortran_order': False, 'shape': ({}{}), }}",
                  encoding.bytes == 1 ? '|' : '<', static_cast<char>(encoding.kind), encoding.bytes,
                  Join(sizes), sizes.size() == 1 ? "," : "");

  // Version 1.0, and the header's length.
  char start[] = {1, 0, 0, 0};
  while ((kMagic.size() + sizeof start + header.size() + 1) % kHeaderAlignment != 0) header += ' ';
  header += '\n';
  start[2] = static_cast<char>(header.size() % 256);
  start[3] = static_cast<char>(header.size() / 256);
  return std::string(kMagic) + std::string(start, sizeof start) + header;
}

void WriteNpy(const Tensor& array, const std::string& path) {
  ReplaceFile(path, {NpyHeader(array.type()), BytesOf(array)});
}

}  // namespace gr
