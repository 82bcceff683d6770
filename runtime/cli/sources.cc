#include "graphrun/runtime/cli/sources.h"

#include <algorithm>

#include "graphrun/runtime/cli/flags.h"
#include "graphrun/runtime/cli/options.h"
#include "graphrun/runtime/data/dataset.h"

namespace gr::cli {
namespace {

constexpr const char* kSources = R"(
SRC is one of:
  FILE.safetensors   arrays named after the graph's inputs
  INPUT=FILE         one IDX or .npy file, gzipped or not
  FOLDER             an MNIST-style folder, for 'images' and 'labels':
                     --data takes its training set, --eval-data its test set)";

}  // namespace

void AddData(Flags& flags, Options& options, const std::string& help) {
  flags.Group("Data");
  flags.List("--data SRC", options.data, help + "; repeatable");
  flags.Footer(kSources);
}

void AddTrainingData(Flags& flags, Options& options) {
  flags.Number("--eval-fraction X", options.sources.eval_fraction, 0.0,
               "Evaluate on this share of --data, and train on the rest");
}

Dataset OpenSources(const Options& /*options*/, const Session& /*session*/,
                    const std::vector<std::string>& sources, DataSplit split) {
  return LoadData(sources, split);
}

TrainingData OpenTrainingData(const Options& options, const Session& session) {
  ExpectData(session, options.data);
  const Dataset data = OpenSources(options, session, options.data);
  if (options.sources.eval_fraction == 0) {
    return {data, OpenSources(options, session, EvalSources(options), DataSplit::kTest)};
  }
  auto [train, eval] = data.HoldOut(options.sources.eval_fraction, session.options().seed);
  return {std::move(train), std::move(eval)};
}

std::vector<std::string> EvalSources(const Options& options) {
  if (!options.eval_data.empty()) return options.eval_data;
  std::vector<std::string> sources;
  std::copy_if(options.data.begin(), options.data.end(), std::back_inserter(sources), HasTestSet);
  return sources;
}

void ExpectData(const Session& session, const std::vector<std::string>& sources) {
  if (!sources.empty() || session.inputs().empty()) return;
  std::vector<std::string> names;
  for (const auto& [name, type] : session.inputs()) names.push_back("'" + name + "'");
  Fail("expected --data for the graph's input{} {}", names.size() > 1 ? "s" : "", Join(names));
}

}  // namespace gr::cli
