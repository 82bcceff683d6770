#pragma once

#include <string>
#include <vector>

namespace gr::testing {

struct Outcome {
  // The exit status, or 128 plus the signal that ended the program.
  int status = -1;
  std::string out;
  std::string err;
};

enum class Stdout { kCaptured, kClosed, kPipeWithoutReader, kTerminal };

struct ProcessOptions {
  // The working folder; by default the test's own.
  std::string folder;
  Stdout out = Stdout::kCaptured;
  // Replaces PATH.
  std::string path;
};

// Runs a program that was built beside the running test, and waits for it.
Outcome RunProgram(const std::string& name, const std::vector<std::string>& arguments,
                   const ProcessOptions& options = {});

}  // namespace gr::testing
