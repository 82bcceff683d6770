// The readers as a fuzzer sees them. Nothing here needs libFuzzer, so the tests run it too.
#pragma once

#include <functional>
#include <random>
#include <string>
#include <string_view>
#include <vector>

namespace gr::fuzz {

using Texts = std::vector<std::string>;

// What a target has for changing an input.
struct Mutation {
  std::minstd_rand random;
  // Knows no format.
  std::function<std::string(std::string bytes, size_t most_size)> change_bytes;
  const Texts& words;
  size_t most_size = 0;

  size_t Below(size_t count) { return random() % count; }
  bool OneIn(size_t count) { return Below(count) == 0; }
  // A small number, or one at which arithmetic is likely to go wrong.
  int64_t Number();
  // Changes some bytes, or one of the decimal numbers in them.
  std::string Change(std::string bytes);
};

struct Target {
  std::string name;
  // Returns, or refuses with an InputError or for want of memory. Anything else is a finding.
  std::function<void(std::string_view bytes)> read;
  // Inputs that it accepts, to start from.
  std::function<Texts()> samples;
  // For the fuzzer's dictionary.
  Texts words;
  // For a format whose lengths or checksums would stop most changes at the door.
  std::function<std::string(std::string bytes, Mutation& how)> mutate;
};

Target CheckpointTarget();
Target ClusterTarget();
Target CsvTarget();
Target GraphTarget();
Target IdxTarget();
Target ImageTarget();
Target NumpyTarget();
Target OnnxTarget();
Target ProtocolTarget();
Target SafetensorsTarget();
const std::vector<Target>& Targets();

// False if it refuses the bytes.
bool Accepts(const Target& target, std::string_view bytes);
std::string Mutate(const Target& target, std::string bytes, Mutation& how);

// Makes a finding of a broken promise.
void Require(bool holds, std::string_view promise);
// Runs a step whose refusal should not keep the next ones from being tried.
bool Attempt(const std::function<void()>& step);

// In a folder that lasts as long as the process.
std::string ScratchPath(const std::string& name);
// Returns the file's path.
std::string WriteScratch(const std::string& name, std::string_view bytes);

}  // namespace gr::fuzz
