// Each command writes its result to standard output, and throws if it fails.
#pragma once

#include "graphrun/runtime/cli/options.h"

namespace gr::cli {

// run_commands.cc
void TrainCommand(const Options& options);
void EvalCommand(const Options& options);
void RunCommand(const Options& options);
void BenchCommand(const Options& options);

// place.cc
void PlaceCommand(const Options& options);
void DevicesCommand(const Options& options);

// inspect.cc
void InspectCommand(const Options& options);
void ConvertCommand(const Options& options);

}  // namespace gr::cli
