#pragma once

#include <string>

#include "graphrun/graph/builder.h"

#pragma GCC visibility push(default)
namespace gr::nn {

// The defaults are PyTorch's. Keras has rate 0.01, epsilon 1e-3 and the biased variance.
struct BatchNormOptions {
  // How far each training step moves the running statistics towards the batch's.
  double rate = 0.1;
  double epsilon = 1e-5;
  // Whether the running variance follows the batch's with divisor n - 1, not n.
  bool unbiased = true;
  // Normalises the rows of each tower and micro-batch by their own statistics, as it does in a
  // PerTower scope. That saves waiting for the others, but the result then depends on their number.
  bool per_tower = false;
  // Uses the running statistics in training too, and leaves them as they are.
  bool frozen = false;
  // Normalises each micro-batch by its own statistics, over all towers. Otherwise the micro-batches
  // wait for each other here, and so save no memory.
  bool per_micro_batch = false;
};

// Normalises each channel (the last axis) of `x`, then applies NAME/scale and NAME/bias. Training
// uses the statistics of the global batch. Evaluation uses NAME/mean and
// NAME/variance, which follow the statistics of the whole global batch, once a step.
Value BatchNorm(const std::string& name, const Value& x, const BatchNormOptions& options = {});

// Each is [channels]. The running statistics must be variables, unless they are frozen.
struct BatchNormValues {
  Value scale;
  Value bias;
  Value mean;
  Value variance;
};
// The same, with values that the caller has made.
Value BatchNorm(const Value& x, const BatchNormValues& values,
                const BatchNormOptions& options = {});

}  // namespace gr::nn
#pragma GCC visibility pop
