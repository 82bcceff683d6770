// libFuzzer's entry points. It passes over flags that start with two dashes.
//
// Usage: fuzzer --list
//        fuzzer --target=NAME --prepare=FOLDER    writes FOLDER/corpus/ and FOLDER/words
//        fuzzer --target=NAME [LIBFUZZER_FLAG...] [FILE_OR_FOLDER...]
#include <fmt/core.h>

#include <algorithm>
#include <cstdlib>
#include <filesystem>
#include <fstream>

#include "tests/fuzz/targets/target.h"

extern "C" size_t LLVMFuzzerMutate(uint8_t* data, size_t size, size_t most_size);

namespace gr::fuzz {
namespace {

const Target* chosen = nullptr;

void Prepare(const std::string& folder) {
  std::filesystem::create_directories(folder + "/corpus");
  int number = 0;
  for (const std::string& sample : chosen->samples()) {
    std::ofstream(fmt::format("{}/corpus/sample-{}", folder, number++), std::ios::binary) << sample;
  }
  std::ofstream words(folder + "/words");
  for (const std::string& word : chosen->words) {
    words << '"';
    for (const unsigned char byte : word) words << fmt::format("\\x{:02x}", byte);
    words << "\"\n";
  }
}

void ReadFlags(const Texts& flags) {
  for (const std::string& flag : flags) {
    const std::string value = flag.substr(flag.find('=') + 1);
    for (const Target& target : Targets()) {
      if (flag == "--list") fmt::print("{}\n", target.name);
      if (flag == "--target=" + target.name) chosen = &target;
    }
    if (flag == "--list") std::exit(0);
    if (flag.starts_with("--prepare=") && chosen != nullptr) {
      Prepare(value);
      std::exit(0);
    }
  }
  if (chosen != nullptr) return;
  fmt::print(stderr, "expected --target=NAME; --list shows the names\n");
  std::exit(2);
}

std::string ChangeBytes(std::string bytes, size_t most_size) {
  const size_t size = std::min(bytes.size(), most_size);
  bytes.resize(most_size);
  bytes.resize(LLVMFuzzerMutate(reinterpret_cast<uint8_t*>(bytes.data()), size, most_size));
  return bytes;
}

}  // namespace

extern "C" int LLVMFuzzerInitialize(int* argc, char*** argv) {
  ReadFlags({*argv + 1, *argv + *argc});
  return 0;
}

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  Accepts(*chosen, {reinterpret_cast<const char*>(data), size});
  return 0;
}

extern "C" size_t LLVMFuzzerCustomMutator(uint8_t* data, size_t size, size_t most_size,
                                          unsigned seed) {
  Mutation how = {.random = std::minstd_rand(seed),
                  .change_bytes = ChangeBytes,
                  .words = chosen->words,
                  .most_size = most_size};
  const std::string changed = Mutate(*chosen, {reinterpret_cast<const char*>(data), size}, how);
  return changed.copy(reinterpret_cast<char*>(data), most_size);
}

}  // namespace gr::fuzz
