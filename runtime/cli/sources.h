// The data that a command works on.
#pragma once

#include <string>
#include <vector>

#include "graphrun/runtime/data/dataset.h"
#include "graphrun/runtime/session.h"

namespace gr::cli {

class Flags;
struct Options;

struct SourceFlags {
  double eval_fraction = 0;
};

void AddData(Flags& flags, Options& options, const std::string& help);

// After AddData(), for train.
void AddTrainingData(Flags& flags, Options& options);

// Opens the sources as the flags say, and tells the user how they were understood.
Dataset OpenSources(const Options& options, const Session& session,
                    const std::vector<std::string>& sources, DataSplit split = DataSplit::kTrain);

struct TrainingData {
  Dataset train;
  // May be empty.
  Dataset eval;
};
// From --data, and --eval-data or --eval-fraction.
TrainingData OpenTrainingData(const Options& options, const Session& session);

// Those of --eval-data, or else the test sets that come with --data.
std::vector<std::string> EvalSources(const Options& options);

// Throws if the graph has inputs, and there are no sources.
void ExpectData(const Session& session, const std::vector<std::string>& sources);

}  // namespace gr::cli
