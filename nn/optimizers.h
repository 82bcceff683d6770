// Optimizers: `nn::Adam({.rate = 1e-3}).Minimize(loss)` makes each training step update the model.
#pragma once

#include <memory>

#include "graphrun/nn/gradients.h"
#include "graphrun/nn/schedules.h"

#pragma GCC visibility push(default)
namespace gr::nn {

// What happens around the optimizer's own rule. Zero means off.
struct UpdateOptions {
  // Limits each element of the averaged gradients, and then their global norm.
  double clip_value = 0;
  double clip_norm = 0;
  // A non-finite loss or gradient fails the step, unless this is set. The step then writes nothing:
  // that includes the assignments, such as batch norm's, that the graph had before this call.
  bool skip_non_finite = false;
  // Keeps a moving average of each updated variable; see moving_average.h.
  double average_decay = 0;
};

// Shared scalars that tell what a step did, for metrics and for updates of your own.
struct UpdateInfo {
  // bool: false if the batch had no weight or the step was skipped.
  Value applied;
  // float64: the scheduled learning rate.
  Value rate;
};

// As in PyTorch: g += weight_decay·θ; buffer = momentum·buffer + g; θ -= rate·buffer.
struct SgdOptions {
  double rate = 0.01;
  double momentum = 0;
  bool nesterov = false;
  double weight_decay = 0;
  Schedule schedule;
};

// The forms differ in where epsilon is added: to √v, or to √v after its bias correction.
enum class AdamForm : uint8_t { kKeras, kTorch };

struct AdamOptions {
  double rate = 1e-3;
  double beta1 = 0.9;
  double beta2 = 0.999;
  // Zero means the form's own: 1e-7 for Keras, 1e-8 for PyTorch.
  double epsilon = 0;
  AdamForm form = AdamForm::kKeras;
  Schedule schedule;
  // In a table that is only looked up, an element without a gradient keeps its value and its
  // moments, so that a step's cost follows the batch.
  bool lazy = false;
};

// PyTorch's Adam after θ -= rate·weight_decay·θ.
struct AdamWOptions {
  double rate = 1e-3;
  double beta1 = 0.9;
  double beta2 = 0.999;
  double epsilon = 1e-8;
  double weight_decay = 0.01;
  Schedule schedule;
  // As for Adam. Such an element does not decay either.
  bool lazy = false;
};

// Made by Sgd(), Adam() or AdamW(). The first optimizer of a graph gives it its base rate, which a
// session may replace; the rates of later ones keep their ratio to it.
class Optimizer {
 public:
  // Updates every trainable variable that the objective reaches. For some of them only, call
  // `Apply(AverageGradients(objective, variables))`.
  UpdateInfo Minimize(const Objective& objective, const UpdateOptions& options = {}) const;
  // Updates with gradients from AverageGradients(), or with shared values of your own.
  UpdateInfo Apply(const GradientSet& set, const UpdateOptions& options = {}) const;

  struct [[gnu::visibility("hidden")]] Rule;
  explicit Optimizer(std::shared_ptr<const Rule> rule) : rule_(std::move(rule)) {}

 private:
  std::shared_ptr<const Rule> rule_;
};

Optimizer Sgd(const SgdOptions& options = {});
Optimizer Adam(const AdamOptions& options = {});
Optimizer AdamW(const AdamWOptions& options = {});

}  // namespace gr::nn
#pragma GCC visibility pop
