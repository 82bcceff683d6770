// .npy files, and .npz archives of them.
#include "tests/data/makers/file_bytes.h"
#include "tests/fuzz/targets/arrays.h"
#include "tests/fuzz/targets/target.h"

namespace gr::fuzz {
namespace {

using testing::Npy;
using testing::Zip;

bool IsNpz(std::string_view bytes) { return bytes.starts_with("PK"); }

void ReadNumpy(std::string_view bytes) {
  ReadBothWays(IsNpz(bytes) ? WriteScratch("a.npz", bytes) : "x=" + WriteScratch("a.npy", bytes));
}

Texts NumpySamples() {
  Texts samples = {Npy("<f8", "()", "12345678"), Npy("|u1", "(0, 3)", "")};
  for (const std::string type : {"<f2", ">f4", "|i1", ">i2", "<u4", "<u8", "<i8", "|b1"}) {
    samples.push_back(Npy(type, "(3, 2)", std::string(6 * (type[2] - '0'), 1)));
  }
  const std::string by_column = "{'descr': '|u1', 'fortran_order': True, 'shape': (70, 1, 2)}";
  samples.push_back(Npy(by_column, std::string(139, 'a') + 'b'));
  samples.push_back(testing::Gzipped(samples.back()));
  const std::map<std::string, std::string> members = {{"x.npy", samples[3]}, {"y.npy", samples[0]}};
  for (const bool deflate : {false, true}) {
    for (const bool zip64 : {false, true}) samples.push_back(Zip(members, deflate, zip64));
  }
  return samples;
}

// Says that the header ends where its line does.
std::string WithHeaderLength(std::string npy) {
  constexpr size_t kHeaderStart = 10;
  const size_t end = npy.find('\n', kHeaderStart);
  if (end == std::string::npos || npy[6] != 1) return npy;
  return npy.replace(kHeaderStart - 2, 2, testing::Bytes(end + 1 - kHeaderStart, 2));
}

std::string MutateNumpy(std::string bytes, Mutation& how) {
  if (IsNpz(bytes)) return how.Change(std::move(bytes));
  bytes = WithHeaderLength(how.Change(std::move(bytes)));
  // The way for a changed member to get a right checksum.
  return how.OneIn(8) ? Zip({{"x.npy", bytes}}, how.OneIn(2), how.OneIn(2)) : bytes;
}

}  // namespace

Target NumpyTarget() {
  return {.name = "numpy",
          .read = ReadNumpy,
          .samples = NumpySamples,
          .words = {"\x93NUMPY", "'descr': ", "'fortran_order': ", "'shape': ", "True", "False",
                    "1, ", "0, ", "L", "[", "|O", "<U3", "PK\1\2", "PK\3\4", "PK\5\6", "PK\6\6",
                    "PK\6\7", "\xff\xff\xff\xff", ".npy"},
          .mutate = MutateNumpy};
}

}  // namespace gr::fuzz
