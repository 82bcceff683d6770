#include "tests/data/makers/file_bytes.h"
#include "tests/fuzz/targets/arrays.h"
#include "tests/fuzz/targets/target.h"

namespace gr::fuzz {
namespace {

Texts IdxSamples() {
  using namespace std::string_literals;
  Texts samples = {"\0\0\x08\0\x07"s, "\0\0\x08\x03\0\0\0\x02\0\0\0\0\0\0\0\x05"s};
  for (const auto& [code, bytes] :
       {std::pair('\x08', 1), {'\x09', 1}, {'\x0b', 2}, {'\x0c', 4}, {'\x0d', 4}, {'\x0e', 8}}) {
    const std::string file =
        "\0\0"s + code + "\x02\0\0\0\x02\0\0\0\x03"s + std::string(6 * bytes, 9);
    samples.push_back(file);
    samples.push_back(testing::Gzipped(file));
  }
  return samples;
}

}  // namespace

Target IdxTarget() {
  return {.name = "idx",
          .read = [](std::string_view bytes) { ReadBothWays("x=" + WriteScratch("idx", bytes)); },
          .samples = IdxSamples,
          .words = {"\x1f\x8b\x08", "\xff\xff\xff\xff", std::string("\0\0\0\x01", 4)},
          // Changes to packed bytes rarely leave a stream that unpacks.
          .mutate =
              [](std::string bytes, Mutation& how) {
                bytes = how.Change(std::move(bytes));
                return how.OneIn(16) ? testing::Gzipped(bytes) : bytes;
              }};
}

}  // namespace gr::fuzz
