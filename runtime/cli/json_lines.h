// The lines that --json prints. Scripts rely on their spelling.
#pragma once

#include "graphrun/runtime/train/bench.h"
#include "graphrun/runtime/train/fit.h"

namespace gr::cli {

// JSON has no NaN or infinity, so those become null.
std::string JsonNumber(double value);

// Prints every `log_every`-th step, each complete epoch and each evaluation.
FitCallbacks PrintJsonLines(int64_t log_every);

std::string EvalLine(const Metrics& metrics);
std::string CheckpointEvalLine(int64_t step, const Metrics& metrics);
std::string BenchLine(const BenchResult& result);

}  // namespace gr::cli
