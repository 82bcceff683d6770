// A graph's outputs for a whole data set.
#pragma once

#include <map>
#include <string>
#include <vector>

#include "graphrun/data/dataset.h"
#include "graphrun/runtime/session.h"

#pragma GCC visibility push(default)
namespace gr {

struct PredictOptions {
  // Outputs or nodes. By default, all outputs.
  std::vector<std::string> fetches;
  // Rows per call. Zero means DefaultBatch() if the graph KeepsRowsApart(), and otherwise all rows
  // at once.
  int64_t batch = 0;
  // The model's classes. A table then gets a column with each row's class.
  std::vector<std::string> classes;
};

// Whether, in evaluation mode, each of these outputs or nodes has one row for each row of the
// batch, which depends on no other row and not on their number. In doubt the answer is no, as it is
// for an op without a sharding rule. No fetches stands for all outputs.
bool KeepsRowsApart(const GraphDef& graph, const std::vector<std::string>& fetches);

// In evaluation mode, and in the order of the rows.
TensorMap Predict(Session& session, const Dataset& data, const PredictOptions& options = {});

struct PredictionSummary {
  std::map<std::string, TensorType> types;
  int64_t batches = 0;
};

// The same into a .safetensors, .npy, .csv or .tsv file, batch by batch. An existing file is
// replaced whole or not at all. In a job of several workers, all call it and the chief writes.
PredictionSummary PredictToFile(Session& session, const Dataset& data, const std::string& path,
                                const PredictOptions& options = {});

}  // namespace gr
#pragma GCC visibility pop
