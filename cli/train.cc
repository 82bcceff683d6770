// graphrun train
#include <algorithm>
#include <iostream>

#include "graphrun/cli/commands.h"
#include "graphrun/cli/json_lines.h"
#include "graphrun/cli/output.h"
#include "graphrun/cli/overwrite.h"
#include "graphrun/cli/run_dir.h"
#include "graphrun/cli/setup.h"
#include "graphrun/cli/stop_signals.h"
#include "graphrun/runtime/comm/communicator.h"
#include "graphrun/train/async/async.h"
#include "graphrun/train/model_files.h"
#include "graphrun/train/progress.h"

namespace gr::cli {
namespace {

AsyncOptions AsyncOf(const Options& options) {
  return {options.workers.communicator, options.workers.ps_tasks, options.staleness};
}

bool IsPsTask(const WorkerFlags& job) {
  return job.ps_tasks > 0 && job.communicator->rank() >= job.communicator->size() - job.ps_tasks;
}

void RunEvaluator(const LoadedModel& model, const Options& options) {
  if (options.run_dir.empty()) Fail("the evaluator needs --run-dir, to find the checkpoints");
  Session session(model.graph, options.session);
  const bool has_data = !options.eval_data.empty() || options.sources.eval_fraction > 0 ||
                        std::ranges::any_of(options.data, HasTestSet);
  if (!has_data && !session.inputs().empty()) Fail("the evaluator needs --eval-data");
  FollowRunDir(options, options.run_dir, session, [&] {
    return options.data.empty() ? OpenEvalData(options, session)
                                : OpenTrainingData(options, session).eval;
  });
}

void RunWorker(const LoadedModel& model, Options options) {
  std::optional<RunFolder> folder = OpenRunDir(options);
  const bool resumes = folder && folder->step() > 0;
  const int ps_tasks = options.workers.ps_tasks;
  // The checkpoint has later ones, and in async mode only the chief's count.
  if (resumes) options.weights.clear();
  Options start = options;
  if (ps_tasks > 0 && !options.workers.chief) start.weights.clear();
  Session session = OpenSession(model.graph, start);
  // Async mode makes further sessions of the graph.
  if (ps_tasks == 0) session.ForgetInitialValues(model.graph);
  if (resumes && !folder->input_recipe().empty()) session.set_input_recipe(folder->input_recipe());
  const auto [data, eval_data] = OpenTrainingData(options, session);
  std::optional<Progress> last;
  const FitCallbacks watch = {.on_step = [&](const Progress& at, const Metrics&) { last = at; },
                              .should_stop = CatchStopSignals()};
  FitOptions fit = FitOptionsOf(options, session.placed());
  fit.eval_data = eval_data;
  fit.callbacks = {watch, options.json ? PrintJsonLines(std::max<int64_t>(options.log_every, 1))
                                       : ShowProgress(std::cout, {.log_every = options.log_every})};
  fit.run_folder = folder ? &*folder : nullptr;

  Note("{}", DescribeTraining(model.graph.def()));
  if (ps_tasks > 0) {
    Note("async mode, with {} and {}; the weights will depend on timing",
         Count(options.workers.communicator->size() - ps_tasks, "worker"),
         Count(ps_tasks, "ps task"));
  }
  Note("training {}, batch {}, seed {}", DescribeLayout(session), fit.batch, options.session.seed);
  if (resumes) Note("resuming {} after step {}", folder->path(), folder->step());
  const FitResult result =
      ps_tasks > 0 ? FitAsync(session, data, fit, AsyncOf(options)) : Fit(session, data, fit);
  if (result.was_past_stop && !options.save.empty()) {
    Fail(
        "{0}: the run is at step {1}, past where this command stops, so --save would write later "
        "weights than it asks for; give --steps {1}, or for an earlier checkpoint, --weights "
        "CHECKPOINT --steps 0 without --run-dir",
        options.run_dir, session.step());
  }
  if (last && last->step < last->last_step) {
    Note("stopped after step {} of {}{}", last->step, last->last_step,
         folder ? "; the same command goes on from there" : "");
  } else if (!last && resumes) {
    Note("took no further step");
  }

  SaveResult(options, session, folder, model.onnx);
  if (options.workers.chief) ReportObservations(options);
}

}  // namespace

void DeclareTrain(Flags& flags, Options& options) {
  AddGraph(flags, options);
  AddDataAndStop(flags, options);
  AddRecipe(flags, options);
  AddStart(flags, options);
  AddTraining(flags, options);
  AddLayout(flags, options);
  AddWorkerFlags(flags, options);
  flags.Number<int64_t>("--staleness N", options.staleness, 0,
                        "In async mode, the earlier steps that a step\nmay miss [4 per worker]");
  AddRunDirFlags(flags, options);
  AddJson(flags, options);
  flags.Number<int64_t>("--log-every STEPS", options.log_every, 1,
                        "Steps between lines [1 with --json]");
  flags.Text("--save FILE", options.save, "Write the trained model (.safetensors or .onnx)");
  AddObserveFlags(flags, options);
  AddPlacer(flags, options);
  AddEngine(flags, options);
}

void TrainCommand(const Options& given) {
  Options options = given;
  const WorkerFlags& job = options.workers;
  // Only the chief needs a place to write.
  if (!job.chief || job.evaluator) options.save.clear();
  if (options.staleness && job.ps_tasks == 0 && !job.evaluator) {
    Fail("--staleness is for async mode, but the job has no ps tasks");
  }
  RefuseToOverwrite(options);
  const LoadedModel model = LoadTrainable(options);
  if (job.evaluator) {
    RunEvaluator(model, options);
  } else if (IsPsTask(job)) {
    ServeVariables(model.graph, options.session, AsyncOf(options), CatchStopSignals());
  } else {
    RunWorker(model, options);
  }
}

}  // namespace gr::cli
