// Fit()'s loop over epochs, evaluations and checkpoints, apart from how its steps are run. Not part
// of the public API.
#pragma once

#include <memory>

#include "graphrun/train/checkpoint/checkpoint.h"
#include "graphrun/train/fit.h"
#include "graphrun/train/steps.h"

namespace gr {

class Stepper {
 public:
  virtual ~Stepper() = default;

  // Takes the session `count` steps on from `at`, within one epoch, and reports them in order.
  // Returns whether `should_stop`, here or on another worker, has ended the run.
  virtual bool Run(const Progress& at, int64_t count, const std::function<bool()>& should_stop,
                   const std::function<void(const Metrics&)>& finished) = 0;
};

// `order` says where the first step starts.
using MakeStepper =
    std::function<std::unique_ptr<Stepper>(const Examples& examples, const BatchOrder& order)>;

FitResult RunLoop(Session& session, const Dataset& data, const FitOptions& options,
                  const MakeStepper& make_stepper);

// The loop's part of the recipe. It reads the data.
Recipe LoopRecipe(const Examples& examples, int64_t batch, bool shuffle);

// Asks the callbacks until one says so.
bool AnyWantsToStop(const std::vector<FitCallbacks>& all);

// Throws if the folder is to keep the best by a metric that the graph lacks.
void ExpectBestMetric(const Session& session, const RunFolder& folder);

}  // namespace gr
