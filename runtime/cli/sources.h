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
  // Without the classes, whose input may be known only from the graph.
  DataOptions reading;
  std::vector<std::string> classes;
  double eval_fraction = 0;
};

// --data, and the flags of AddReading().
void AddData(Flags& flags, Options& options, const std::string& help);
// How tables and images are read.
void AddReading(Flags& flags, Options& options);
void AddTableFlags(Flags& flags, TableOptions& tables);
void AddEvalFraction(Flags& flags, Options& options, const std::string& help);
// After AddData(), for train.
void AddTrainingData(Flags& flags, Options& options);

// Those of --classes, or else those kept beside the weights or the model.
ClassNames ModelClasses(const Options& options, const std::map<std::string, TensorType>& inputs);

// Tells the user how the files were understood. Throws if flags for images meet no images.
void DescribeData(const Dataset& data, const Options& options);

// Opens sources for a model that is trained already, and describes them. With --eval-fraction,
// it gives the rows that training held out.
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
