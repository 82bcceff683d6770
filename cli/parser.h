// Parses the command line. The library behind it is slow to compile, and stays out of sight.
#pragma once

#include "graphrun/train/options/flags.h"

namespace gr::cli {

using FlagTable = std::vector<CommandInfo>;

struct Command {
  std::string name;
  std::string summary;
  std::function<void(Flags&)> declare;
};

struct NoCommand : InputError {
  explicit NoCommand(std::string text) : InputError("expected a command"), help(std::move(text)) {}
  std::string help;
};

// Has "help" too.
FlagTable TableOf(const std::vector<Command>& commands);

// Stores the flags' values, and returns the index of the command that was named; or -1, once it has
// answered --help or --version. Throws an InputError on bad usage.
int ParseCommandLine(int argc, const char* const* argv, const std::vector<Command>& commands);

}  // namespace gr::cli
