// The data that a command works on.
#pragma once

#include <string>
#include <vector>

#include "graphrun/train/model_data.h"

namespace gr::cli {

struct Options;

// What the flags say about the data and the model. Its notes are printed.
ModelDataOptions DataOptionsOf(const Options& options);

// From --data, or else from --eval-data.
Dataset OpenEvalData(const Options& options, const Session& session);
// From --data, and --eval-data or --eval-fraction.
TrainingData OpenTrainingData(const Options& options, const Session& session);

// Throws if the graph has inputs, and there are no sources.
void ExpectData(const Session& session, const std::vector<std::string>& sources);

}  // namespace gr::cli
