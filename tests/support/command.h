// What the tests of the real `graphrun` program share.
#pragma once

#include <gtest/gtest.h>

#include <string>
#include <vector>

#include "tests/support/files.h"
#include "tests/support/process.h"

namespace gr::testing {

// Runs commands in a fresh folder that holds mlp.pbtxt, start.safetensors and rows.safetensors.
class Command : public ::testing::Test {
 protected:
  Command();

  // `line` is split at spaces.
  Outcome Run(const std::string& line, ProcessOptions options = {}) const;
  // Fails the test unless the status is 0. Returns standard output.
  std::string Succeed(const std::string& line) const;
  // The command must end with `status` and one message that holds all the `parts`.
  ::testing::AssertionResult Fails(int status, const std::string& line,
                                   const std::vector<std::string>& parts) const;

  std::string Read(const std::string& name) const;

  TempDir dir_;
};

inline const std::string kTrain = "train mlp.pbtxt --devices cpu:0 --data rows.safetensors ";

}  // namespace gr::testing
