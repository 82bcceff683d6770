// graphrun eval
#include <algorithm>

#include "graphrun/cli/commands.h"
#include "graphrun/cli/json_lines.h"
#include "graphrun/cli/output.h"
#include "graphrun/cli/overwrite.h"
#include "graphrun/cli/run_dir.h"
#include "graphrun/cli/setup.h"
#include "graphrun/train/progress.h"

namespace gr::cli {

void DeclareEval(Flags& flags, Options& options) {
  AddGraph(flags, options);
  AddData(flags, options, "What to evaluate on");
  flags.List("--eval-data SRC", options.eval_data, "The same, but a FOLDER gives its test set");
  AddEvalFraction(flags, options, "Only the rows that train held out, by the same --seed");
  AddBatch(flags, options);
  flags.Group("Model");
  AddStart(flags, options);
  flags.Text("--follow DIR", options.eval.follow,
             "Evaluate each checkpoint of a run folder, until its run ends");
  AddLoss(flags, options);
  AddDriftFlags(flags, options.eval.drift);
  AddLayout(flags, options);
  AddWorkerFlags(flags, options);
  AddJson(flags, options);
  AddObserveFlags(flags, options);
  AddEngine(flags, options);
}

void EvalCommand(const Options& options) {
  RefuseToOverwrite(options);
  if (!options.data.empty() && !options.eval_data.empty()) {
    Fail("eval takes --data or --eval-data, not both");
  }
  const std::string& follow = options.eval.follow;
  if (!follow.empty() && (options.eval.drift.wanted || !options.weights.empty())) {
    Fail("--follow takes neither --weights nor --drift");
  }
  const Graph graph = LoadModel(options).graph;
  if (graph.def().metrics.empty()) {
    Fail("{}: the graph has no metrics; 'graphrun run' computes its outputs", options.file);
  }
  Session session = OpenSession(graph, options);
  ExpectData(session, options.data.empty() ? options.eval_data : options.data);
  const auto open = [&] { return OpenEvalData(options, session); };
  const Dataset data = follow.empty() ? open() : Dataset();

  const int64_t batch = GlobalBatch(options, session.placed());
  Note("evaluating {}, batch {}", DescribeLayout(session), batch);
  if (follow.empty()) WarnOfInitialWeights(options, graph);
  if (std::any_of(options.data.begin(), options.data.end(), HasTestSet)) {
    Note("note: --data takes a folder's training set, and --eval-data its test set");
  }
  if (!follow.empty()) {
    FollowRunDir(options, follow, session, open);
  } else if (options.eval.drift.wanted) {
    DriftOptions drift = options.eval.drift.options;
    drift.batch = batch;
    PrintDrift(session, data, drift, options.json);
  } else {
    const Metrics metrics = Evaluate(session, data, batch);
    PrintLine(options.json ? EvalLine(metrics) : ToString(metrics));
  }
  if (options.workers.chief) ReportObservations(options);
}

}  // namespace gr::cli
