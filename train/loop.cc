#include "graphrun/train/loop.h"

#include <algorithm>
#include <chrono>

#include "graphrun/base/messages.h"
#include "graphrun/data/input_recipe.h"
#include "graphrun/runtime/failures.h"
#include "graphrun/runtime/session_internal.h"
#include "graphrun/train/checkpoint/run_folder.h"
#include "graphrun/train/tensorboard.h"

namespace gr {
namespace {

using Clock = std::chrono::steady_clock;

void CheckOptions(const Session& session, const FitOptions& options) {
  if (options.epochs.value_or(0) < 0 || options.steps.value_or(0) < 0) {
    Fail("the numbers of epochs and steps cannot be negative");
  }
  if (options.checkpoint_every < 0) Fail("the steps between checkpoints cannot be negative");
  if (options.run_folder == nullptr) {
    if (options.checkpoint_every > 0) Fail("checkpoints need a run folder");
    return;
  }
  ExpectBestMetric(session, *options.run_folder);
}

constexpr const char* kDataSetting = "data";

// Where to stop, or kMostSteps if only the steps say it.
int64_t LastEpoch(const Session& session, const FitOptions& options) {
  const int64_t default_epochs = std::max<int64_t>(session.placed().defaults.epochs, 1);
  return options.epochs.value_or(options.steps ? kMostSteps : default_epochs);
}

// The progress before the first step, with the end of the run worked out. `saved_step_in_epoch` is
// a checkpoint's, or 0.
Progress PlanRun(const Session& session, const FitOptions& options, int64_t steps_per_epoch,
                 int64_t saved_step_in_epoch) {
  const int64_t most_epochs = kMostSteps / steps_per_epoch;
  const auto steps_in = [&](int64_t epochs) {
    return std::clamp<int64_t>(epochs, 0, most_epochs) * steps_per_epoch;
  };
  Progress progress{.step = session.step(), .steps_per_epoch = steps_per_epoch};
  progress.epoch = session.epoch() + 1;
  // Earlier steps on other data or another batch size leave no place to go on from.
  const int64_t into_epoch =
      saved_step_in_epoch > 0 ? saved_step_in_epoch : progress.step - steps_in(session.epoch());
  progress.step_in_epoch = into_epoch >= 0 && into_epoch < steps_per_epoch ? into_epoch : 0;

  int64_t steps_left =
      steps_in(LastEpoch(session, options) - session.epoch()) - progress.step_in_epoch;
  if (options.steps) steps_left = std::min(steps_left, *options.steps - progress.step);
  steps_left = std::max<int64_t>(steps_left, 0);
  progress.last_step = progress.step + steps_left;
  progress.last_epoch =
      progress.epoch + (progress.step_in_epoch + steps_left - 1) / steps_per_epoch;
  return progress;
}

class Loop {
 public:
  Loop(Session& session, const Dataset& data, const FitOptions& options)
      : session_(session),
        options_(options),
        folder_(options.run_folder),
        batch_(ChooseBatch(session, options.batch)),
        examples_(TrainingExamples(session, data)) {
    CheckOptions(session, options);
    if (!options.eval_data.empty()) eval_examples_ = EvaluationExamples(session, options.eval_data);
    Recipe recipe;
    if (folder_ != nullptr || session.workers() > 1) {
      recipe = LoopRecipe(examples_, batch_, options.shuffle);
    }
    if (session.workers() > 1) CompareWorkers(recipe);
    if (folder_ != nullptr) {
      const Recipe stored = AsStored(recipe);
      state_ = Together(session.options().communicator.get(), [&] {
                 return folder_->Resume(session, stored);
               }).value_or(LoopState());
    }
    for (const auto& [name, value] : recipe) state_.recipe[name] = value;
    InputRecipe inputs = ParseInputRecipe(session.input_recipe());
    inputs.Record(examples_.used, session.inputs());
    session.set_input_recipe(ToText(inputs));
    progress_ = PlanRun(session, options, examples_.CountBatches(batch_), state_.step_in_epoch);
    if (folder_ != nullptr && session.is_chief() && progress_.step < progress_.last_step) {
      tensorboard_ = WriteTensorBoard(folder_->path(), session);
    }
  }

  FitResult Run(const MakeStepper& make_stepper) {
    const bool was_past_stop = IsPastStop();
    const std::unique_ptr<Stepper> stepper =
        make_stepper(examples_, {.batch = batch_,
                                 .shuffle = options_.shuffle,
                                 .seed = session_.options().seed,
                                 .epoch = session_.epoch(),
                                 .batch_in_epoch = progress_.step_in_epoch});
    while (!stopped_ && progress_.step < progress_.last_step) {
      const int64_t step_before = progress_.step;
      TrainEpoch(*stepper);
      if (progress_.step == step_before) break;
      EndEpoch();
      ++progress_.epoch;
      progress_.step_in_epoch = 0;
    }
    return {state_.train, state_.eval, was_past_stop};
  }

 private:
  // With the sampled fingerprint, if that is the one that the folder has of this data.
  Recipe AsStored(Recipe recipe) const {
    const auto stored = folder_->recipe().find(kDataSetting);
    if (stored != folder_->recipe().end() && stored->second != recipe.at(kDataSetting) &&
        stored->second == Fingerprint(examples_.used, Coverage::kSampled)) {
      recipe[kDataSetting] = stored->second;
    }
    return recipe;
  }

  bool IsPastStop() const {
    const int64_t epochs_begun = session_.epoch() + (progress_.step_in_epoch > 0 ? 1 : 0);
    return epochs_begun > LastEpoch(session_, options_) ||
           progress_.step > options_.steps.value_or(kMostSteps);
  }

  void CompareWorkers(const Recipe& recipe) const {
    const auto spelled = [](std::optional<int64_t> limit) {
      return limit ? std::to_string(*limit) : "not given";
    };
    NamedValues values = {
        {"number of epochs", spelled(options_.epochs)},
        {"number of steps", spelled(options_.steps)},
        {"graph's number of epochs", std::to_string(session_.placed().defaults.epochs)},
        {"current epoch", std::to_string(session_.epoch())},
        {"evaluation data", eval_examples_ ? Fingerprint(eval_examples_->used) : "absent"},
        {"run folder", folder_ != nullptr ? "given" : "not given"},
        {"steps between checkpoints", std::to_string(options_.checkpoint_every)},
        {"overlap of steps", options_.overlap_steps ? "on" : "off"}};
    values.insert(values.begin(), recipe.begin(), recipe.end());
    ExpectAlike(*session_.options().communicator, values);
  }

  // Ends early if the run does.
  void TrainEpoch(Stepper& stepper) {
    const int64_t end = std::min(
        progress_.step + progress_.steps_per_epoch - progress_.step_in_epoch, progress_.last_step);
    const Clock::time_point start = Clock::now();
    progress_.examples = 0;
    const auto finished = [&](const Metrics& metrics) {
      // Until now, the totals were those of the epoch before, and the evaluation was current.
      if (progress_.step_in_epoch == 0) state_.train.clear();
      state_.eval.clear();
      progress_.examples += std::min(batch_, examples_.rows - progress_.step_in_epoch * batch_);
      progress_.seconds = std::chrono::duration<double>(Clock::now() - start).count();
      ++progress_.step;
      ++progress_.step_in_epoch;
      Accumulate(state_.train, metrics);
      // So that a checkpoint that a callback saves does not have the epoch repeated.
      if (progress_.epoch_is_complete()) session_.set_epoch(progress_.epoch);
      Report(&FitCallbacks::on_step, metrics);
    };
    const auto should_stop = [&] {
      wants_to_stop_ = wants_to_stop_ || AnyWantsToStop(options_.callbacks);
      return wants_to_stop_;
    };
    const int64_t every = options_.checkpoint_every > 0 ? options_.checkpoint_every : kMostSteps;
    while (!stopped_ && progress_.step < end) {
      const int64_t count = std::min(end - progress_.step, every - progress_.step % every);
      stopped_ = stepper.Run(progress_, count, should_stop, finished);
      // A stop is saved before the evaluation, as whoever asked for it may not wait long.
      if (folder_ != nullptr && progress_.step < end && progress_.step > folder_->step()) Save();
    }
  }

  // Or the part of it with which the run ends.
  void EndEpoch() {
    const bool complete = progress_.epoch_is_complete();
    if (complete) session_.set_epoch(progress_.epoch);
    const int64_t other_calls = Session::Internal::other_calls(session_);
    Report(&FitCallbacks::on_epoch, state_.train);
    if (eval_examples_) {
      state_.eval = EvaluateAll(session_, *eval_examples_, batch_);
      Report(&FitCallbacks::on_eval, state_.eval);
    }
    if (folder_ == nullptr) return;
    // An unbroken run would not have evaluated here. Its later evaluations, which may choose the
    // best weights, must draw the same random numbers as ours.
    if (!complete) Session::Internal::set_other_calls(session_, other_calls);
    if (complete || progress_.step == progress_.last_step) Save();
  }

  void Save() {
    state_.step_in_epoch = progress_.epoch_is_complete() ? 0 : progress_.step_in_epoch;
    if (options_.own) state_.own = options_.own();
    Together(session_.options().communicator.get(), [&] { folder_->Save(session_, state_); });
  }

  void Report(FitCallbacks::Report FitCallbacks::*event, const Metrics& metrics) const {
    if (tensorboard_.*event) (tensorboard_.*event)(progress_, metrics);
    for (const FitCallbacks& callbacks : options_.callbacks) {
      if (callbacks.chief_only && !session_.is_chief()) continue;
      if (callbacks.*event) (callbacks.*event)(progress_, metrics);
    }
  }

  Session& session_;
  const FitOptions& options_;
  RunFolder* const folder_;
  const int64_t batch_;
  const Examples examples_;
  std::optional<Examples> eval_examples_;
  FitCallbacks tensorboard_;
  LoopState state_;
  Progress progress_;
  // This worker's wish, and what all have agreed on.
  bool wants_to_stop_ = false;
  bool stopped_ = false;
};

}  // namespace

FitResult RunLoop(Session& session, const Dataset& data, const FitOptions& options,
                  const MakeStepper& make_stepper) {
  return Loop(session, data, options).Run(make_stepper);
}

void ExpectBestMetric(const Session& session, const RunFolder& folder) {
  const std::string& wanted = folder.best_metric();
  std::vector<std::string> names;
  for (const MetricDef& metric : session.graph().metrics) names.push_back(metric.name);
  if (!wanted.empty() && std::ranges::count(names, wanted) == 0) {
    Fail("cannot keep the best: the graph has no metric '{}'{}", wanted, Suggestion(wanted, names));
  }
}

Recipe LoopRecipe(const Examples& examples, int64_t batch, bool shuffle) {
  return {{"batch size", std::to_string(batch)},
          {"shuffle", shuffle ? "on" : "off"},
          {kDataSetting, examples.used.empty() ? "absent" : Fingerprint(examples.used)}};
}

bool AnyWantsToStop(const std::vector<FitCallbacks>& all) {
  return std::ranges::any_of(all, [](const FitCallbacks& callbacks) {
    return callbacks.should_stop && callbacks.should_stop();
  });
}

}  // namespace gr
