#include "graphrun/train/follow.h"

#include <algorithm>
#include <chrono>
#include <thread>

#include "graphrun/base/messages.h"
#include "graphrun/runtime/session_internal.h"
#include "graphrun/train/checkpoint/folder_files.h"
#include "graphrun/train/checkpoint/folder_lock.h"
#include "graphrun/train/checkpoint/saved_weights.h"
#include "graphrun/train/steps.h"

namespace gr {
namespace {

using Clock = std::chrono::steady_clock;

constexpr auto kLookInterval = std::chrono::milliseconds(100);

void LoadCheckpoint(Session& session, const Checkpoint& checkpoint) {
  Session::Internal::SetWeights(session, WeightsOf(checkpoint));
  // Evaluation may read internal variables too, such as moving averages.
  for (const Node& node : session.graph().nodes) {
    if (!node.is_variable()) continue;
    const VariableOptions options = OptionsOf(node);
    const auto saved = checkpoint.variables.find(PublicName(node));
    if (options.use == VariableUse::kInternal && options.sync == VariableSync::kMirrored &&
        saved != checkpoint.variables.end()) {
      session.SetVariable(saved->first, saved->second.get());
    }
  }
  Session::Internal::set_step(session, checkpoint.state.step);
  session.set_epoch(checkpoint.state.epoch);
  // So that a checkpoint's result does not depend on which others were evaluated.
  Session::Internal::set_other_calls(session, checkpoint.state.other_calls);
}

// Returns false if the checkpoint is damaged, or gone.
bool TryToLoad(Session& session, const std::string& folder, int64_t step,
               const FollowOptions& options) {
  Checkpoint checkpoint;
  try {
    checkpoint = ReadCheckpointAt(folder, step);
  } catch (const DamagedCheckpoint& error) {
    if (options.on_warning && std::ranges::binary_search(CheckpointSteps(folder), step)) {
      options.on_warning(fmt::format("{}; passing over it", error.what()));
    }
    return false;
  }
  try {
    LoadCheckpoint(session, checkpoint);
  } catch (const Error&) {
    RethrowAt(CheckpointPath(folder, step), std::current_exception());
  }
  const std::string recipe = WithClassesFile(checkpoint.input_recipe, folder);
  if (!recipe.empty()) session.set_input_recipe(recipe);
  return true;
}

}  // namespace

void FollowRun(Session& session, const std::string& folder, const Dataset& data,
               const FollowOptions& options) {
  // So that bad data need not wait for a checkpoint.
  EvaluationExamples(session, data);
  FollowRun(
      session, folder, [&] { return data; }, options);
}

void FollowRun(Session& session, const std::string& folder, const std::function<Dataset()>& open,
               const FollowOptions& options) {
  if (session.workers() > 1) Fail("an evaluator is one process, not {}", session.workers());
  if (!(options.timeout_seconds >= 0)) Fail("the timeout cannot be {}", options.timeout_seconds);
  std::optional<Examples> examples;
  const int64_t batch = ChooseBatch(session, options.batch);

  int64_t last_step = -1;
  bool awaits_run = options.awaits_run;
  const std::vector<int64_t> steps_at_start = CheckpointSteps(folder);
  Clock::time_point last_sign_of_life = Clock::now();
  while (!(options.should_stop && options.should_stop())) {
    // In this order, no checkpoint can slip in between the listing and the run's end.
    const RunStatus status = StatusOf(folder);
    const std::vector<int64_t> steps = CheckpointSteps(folder);
    awaits_run = awaits_run && status != RunStatus::kRunning && steps == steps_at_start;
    if (const auto next = std::ranges::upper_bound(steps, last_step); next != steps.end()) {
      last_step = *next;
      if (TryToLoad(session, folder, last_step, options)) {
        if (!examples) examples = EvaluationExamples(session, open());
        const Metrics metrics = EvaluateAll(session, *examples, batch);
        if (options.on_eval) options.on_eval(metrics);
      }
      last_sign_of_life = Clock::now();
      continue;
    }
    if (status == RunStatus::kRunning) last_sign_of_life = Clock::now();
    const std::chrono::duration<double> silence = Clock::now() - last_sign_of_life;
    const bool timed_out =
        status != RunStatus::kRunning && silence.count() > options.timeout_seconds;
    if (status == RunStatus::kEnded && (timed_out || !awaits_run)) return;
    if (timed_out) {
      Fail<RunError>("{}: {} within {} s", folder,
                     status == RunStatus::kNotStarted
                         ? "no run has started in this folder"
                         : "the run failed or was killed, and has not come back",
                     options.timeout_seconds);
    }
    std::this_thread::sleep_for(kLookInterval);
  }
}

}  // namespace gr
