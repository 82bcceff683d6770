// The command line as plain data. Each part declares its own flags.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "graphrun/cli/eval.h"
#include "graphrun/cli/model.h"
#include "graphrun/cli/observe.h"
#include "graphrun/cli/parser.h"
#include "graphrun/cli/sources.h"
#include "graphrun/cli/workers.h"
#include "graphrun/runtime/forecast.h"
#include "graphrun/train/options/settings.h"

namespace gr::cli {

struct Options : TrainingSettings {
  void (*command)(const Options&) = nullptr;
  // What `run`, `place` or `convert` writes.
  std::string out;
  // The file of --cluster, for `place`.
  std::string place_cluster;
  // For `place`, if any of its numbers is given.
  std::optional<Hardware> hardware;
  bool fit = false;
  // For `completion`.
  std::string shell;

  std::vector<std::string> feeds;
  std::vector<std::string> fetches;
  double seconds = 4;
  std::optional<int64_t> staleness;
  std::string save;

  bool json = false;
  int64_t log_every = 0;

  WorkerFlags workers;
  EvalFlags eval;
  ObserveFlags observe;
};

void AddJson(Flags& flags, Options& options);

// Throws an InputError on bad usage. Has no command if it has answered --help or --version.
Options ParseOptions(int argc, const char* const* argv);

FlagTable AllFlags();

}  // namespace gr::cli
