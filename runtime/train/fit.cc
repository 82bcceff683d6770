#include "graphrun/runtime/train/fit.h"

#include <algorithm>
#include <chrono>
#include <limits>

#include "graphrun/graph/messages.h"
#include "graphrun/runtime/train/steps.h"

namespace gr {
namespace {

using Clock = std::chrono::steady_clock;

// Far beyond any run, and far from overflow.
constexpr int64_t kMostSteps = std::numeric_limits<int64_t>::max() / 4;

Metrics EvaluateAll(Session& session, const Examples& examples, int64_t batch) {
  Metrics total;
  for (int64_t index = 0; index < examples.CountBatches(batch); ++index) {
    const int64_t first = index * batch;
    const int64_t count = std::min(batch, examples.rows - first);
    Accumulate(total, session.Evaluate(examples.Slice(first, count)));
  }
  return total;
}

// The progress before the first step, with the end of the run worked out.
Progress PlanRun(const Session& session, const FitOptions& options, int64_t steps_per_epoch) {
  if (options.epochs.value_or(0) < 0 || options.steps.value_or(0) < 0) {
    Fail("the numbers of epochs and steps cannot be negative");
  }
  const int64_t most_epochs = kMostSteps / steps_per_epoch;
  const auto steps_in = [&](int64_t epochs) {
    return std::clamp<int64_t>(epochs, 0, most_epochs) * steps_per_epoch;
  };
  Progress progress{.step = session.step(), .steps_per_epoch = steps_per_epoch};
  progress.epoch = session.epoch() + 1;
  // Earlier steps on other data or another batch size leave no place to go on from.
  const int64_t into_epoch = progress.step - steps_in(session.epoch());
  progress.step_in_epoch = into_epoch >= 0 && into_epoch < steps_per_epoch ? into_epoch : 0;

  const int64_t default_epochs = std::max<int64_t>(session.placed().defaults.epochs, 1);
  const int64_t epochs = options.epochs.value_or(options.steps ? most_epochs : default_epochs);
  int64_t steps_left = steps_in(epochs - session.epoch()) - progress.step_in_epoch;
  if (options.steps) steps_left = std::min(steps_left, *options.steps - progress.step);
  steps_left = std::max<int64_t>(steps_left, 0);
  progress.last_step = progress.step + steps_left;
  progress.last_epoch =
      progress.epoch + (progress.step_in_epoch + steps_left - 1) / steps_per_epoch;
  return progress;
}

class Trainer {
 public:
  Trainer(Session& session, const Dataset& data, const FitOptions& options)
      : session_(session),
        options_(options),
        batch_(ChooseBatch(session, options.batch)),
        examples_(TrainingExamples(session, data)),
        progress_(PlanRun(session, options, examples_.CountBatches(batch_))) {
    if (!options.eval_data.empty()) eval_examples_ = EvaluationExamples(session, options.eval_data);
  }

  FitResult Run() {
    Prefetcher batches(examples_,
                       {.batch = batch_,
                        .shuffle = options_.shuffle,
                        .seed = session_.options().seed,
                        .epoch = session_.epoch(),
                        .batch_in_epoch = progress_.step_in_epoch},
                       &session_);
    FitResult result;
    while (!stopped_ && progress_.step < progress_.last_step) {
      const int64_t step_before = progress_.step;
      Metrics total = TrainEpoch(batches);
      if (progress_.step == step_before) break;
      if (progress_.epoch_is_complete()) session_.set_epoch(progress_.epoch);
      result.train = std::move(total);
      Report(&FitCallbacks::on_epoch, result.train);
      if (eval_examples_) {
        result.eval = EvaluateAll(session_, *eval_examples_, batch_);
        Report(&FitCallbacks::on_eval, result.eval);
      }
      ++progress_.epoch;
      progress_.step_in_epoch = 0;
    }
    return result;
  }

 private:
  // Ends early if the run does.
  Metrics TrainEpoch(Prefetcher& batches) {
    int64_t to_start = std::min(progress_.steps_per_epoch - progress_.step_in_epoch,
                                progress_.last_step - progress_.step);
    const Clock::time_point start = Clock::now();
    progress_.examples = 0;
    Metrics total;
    const auto finished = [&](const Metrics& metrics) {
      progress_.examples += std::min(batch_, examples_.rows - progress_.step_in_epoch * batch_);
      progress_.seconds = std::chrono::duration<double>(Clock::now() - start).count();
      ++progress_.step;
      ++progress_.step_in_epoch;
      Accumulate(total, metrics);
      Report(&FitCallbacks::on_step, metrics);
    };
    const auto start_another = [&] { return to_start-- > 0 && !ShouldStop(); };
    RunSteps(session_, batches, options_.overlap_steps, start_another, finished);
    return total;
  }

  bool ShouldStop() {
    for (const FitCallbacks& callbacks : options_.callbacks) {
      stopped_ = stopped_ || (callbacks.should_stop && callbacks.should_stop());
    }
    return stopped_;
  }

  void Report(FitCallbacks::Report FitCallbacks::*event, const Metrics& metrics) const {
    for (const FitCallbacks& callbacks : options_.callbacks) {
      if (callbacks.*event) (callbacks.*event)(progress_, metrics);
    }
  }

  Session& session_;
  const FitOptions& options_;
  const int64_t batch_;
  const Examples examples_;
  std::optional<Examples> eval_examples_;
  Progress progress_;
  bool stopped_ = false;
};

}  // namespace

FitResult Fit(Session& session, const Dataset& data, const FitOptions& options) {
  return Trainer(session, data, options).Run();
}

Metrics Evaluate(Session& session, const Dataset& data, int64_t batch) {
  return EvaluateAll(session, EvaluationExamples(session, data), ChooseBatch(session, batch));
}

int64_t DefaultBatch(const GraphDef& graph) {
  return graph.defaults.batch > 0 ? graph.defaults.batch : 128;
}

}  // namespace gr
