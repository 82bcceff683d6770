// Training and evaluation over a whole data set.
#pragma once

#include <functional>
#include <optional>
#include <vector>

#include "graphrun/data/dataset.h"
#include "graphrun/runtime/session.h"

#pragma GCC visibility push(default)
namespace gr {

class RunFolder;

// Where a run stands after a step. Steps and epochs count from 1, and from the start of training.
struct Progress {
  int64_t step = 0;
  int64_t last_step = 0;
  int64_t epoch = 0;
  int64_t last_epoch = 0;
  int64_t step_in_epoch = 0;
  int64_t steps_per_epoch = 0;
  // Since this call of Fit() began or resumed the epoch.
  int64_t examples = 0;
  double seconds = 0;

  bool epoch_is_complete() const { return step_in_epoch == steps_per_epoch; }
};

// Any may be empty. All run on the thread that called Fit(), and an exception from one ends it.
struct FitCallbacks {
  using Report = std::function<void(const Progress&, const Metrics&)>;

  // Gets the metrics from before the step's update. See FitOptions::overlap_steps.
  Report on_step;
  // Gets the totals of an epoch, or of its first part if the run ends there. May use the session.
  Report on_epoch;
  // Follows on_epoch if there is evaluation data. May use the session.
  Report on_eval;
  // Asked before each step is started. Steps already started are finished and reported. In a job,
  // one worker's wish travels with the next step, and stops all. To cancel from another thread, let
  // it read an atomic flag.
  std::function<bool()> should_stop;
  // For callbacks that print or write: in a job, only the chief gets the reports. They may then
  // make no call of the session that needs the other workers.
  bool chief_only = false;
};

struct FitOptions {
  // Where to stop, counted from the start of training: at whichever comes first. With neither,
  // after the graph's own number of epochs, else after one.
  std::optional<int64_t> epochs;
  std::optional<int64_t> steps;
  // The global batch. Zero means DefaultBatch().
  int64_t batch = 0;
  // Visits the rows in an order that depends on the session's seed and the epoch alone.
  bool shuffle = true;
  // If not empty, it is evaluated after each epoch, and where the run ends.
  Dataset eval_data;
  std::vector<FitCallbacks> callbacks;
  // Starts each step before the last is reported, so that a GPU never waits. Turn it off if on_step
  // or should_stop uses the session, or must stop the run at an exact step.
  bool overlap_steps = true;
  // The run resumes from this folder. It gets TensorBoard's events, and a checkpoint after each
  // epoch, where the run stops, and every `checkpoint_every` steps unless that is 0.
  RunFolder* run_folder = nullptr;
  int64_t checkpoint_every = 0;
  // If set, it gives each checkpoint its LoopState::own.
  std::function<TensorMap()> own;
};

struct FitResult {
  // Of the last epoch. Empty if no step was left, unless a run folder has them.
  Metrics train;
  Metrics eval;
  // The session, or the run folder's newest checkpoint, was already beyond where to stop.
  bool was_past_stop = false;
};

// Trains from where the session stands, so a second call with a later stop goes on as if there had
// been no break. An epoch's last batch may be short. If no input has rows, an epoch is one step.
// The session's input recipe records how the tables and images in `data` were read.
//
// In a job, every worker calls it, and Evaluate(), with the same data and options, which they
// compare. Each reads only its own rows. An error on one alone ends the job.
FitResult Fit(Session& session, const Dataset& data, const FitOptions& options = {});

// The metrics in evaluation mode, over each row once. Zero means DefaultBatch().
Metrics Evaluate(Session& session, const Dataset& data, int64_t batch = 0);

// The graph's own batch size, else 128.
int64_t DefaultBatch(const GraphDef& graph);

}  // namespace gr
#pragma GCC visibility pop
