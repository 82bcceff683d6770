#include "graphrun/cli/sources.h"

#include "graphrun/base/messages.h"
#include "graphrun/cli/options.h"
#include "graphrun/cli/output.h"

namespace gr::cli {

ModelDataOptions DataOptionsOf(const Options& options) {
  ModelDataOptions data = ModelDataOptionsOf(options);
  if (!options.eval.follow.empty()) data.weights = options.eval.follow;
  if (options.workers.evaluator && !options.run_dir.empty()) {
    data.weights = options.run_dir;
  }
  data.on_note = NoteLine;
  return data;
}

Dataset OpenEvalData(const Options& options, const Session& session) {
  if (!options.data.empty()) return OpenToEvaluate(session, options.data, DataOptionsOf(options));
  if (options.sources.eval_fraction > 0) Fail("--eval-fraction takes its rows from --data");
  return OpenToEvaluate(session, options.eval_data, DataOptionsOf(options), DataSplit::kTest);
}

TrainingData OpenTrainingData(const Options& options, const Session& session) {
  ExpectData(session, options.data);
  return OpenToTrain(session, options.data, options.eval_data, DataOptionsOf(options));
}

void ExpectData(const Session& session, const std::vector<std::string>& sources) {
  if (!sources.empty() || session.inputs().empty()) return;
  std::vector<std::string> names;
  for (const auto& [name, type] : session.inputs()) names.push_back("'" + name + "'");
  Fail("expected --data for the graph's input{} {}", names.size() > 1 ? "s" : "", Join(names));
}

}  // namespace gr::cli
