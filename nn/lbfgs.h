// L-BFGS with a line search for the strong Wolfe conditions.
#pragma once

#include "graphrun/nn/objective.h"

#pragma GCC visibility push(default)
namespace gr::nn {

// The defaults are those of PyTorch's LBFGS.
struct LbfgsOptions {
  // The first length that a line search tries.
  double rate = 1;
  // The most in one step, which evaluates the loss up to 1.25 times as often.
  int64_t iterations = 20;
  // Each entry takes two float64 copies of the weights.
  int64_t history = 100;
  // A step ends once no element of the gradient is larger, or once it changes the weights or the
  // loss by less than `least_change`.
  double least_gradient = 1e-7;
  double least_change = 1e-9;
};

// A training step evaluates the objective on its batch again and again, and reports the metrics of
// the first time. The method needs the same objective in every step, so give it all the data as one
// batch. Its state is in variables, so it is saved in checkpoints like any optimizer's.
class Lbfgs {
 public:
  explicit Lbfgs(const LbfgsOptions& options = {}) : options_(options) {}

  // By default for all trainable variables. A graph can have this only once.
  void Minimize(const Objective& objective, const std::vector<Value>& variables = {}) const;

 private:
  LbfgsOptions options_;
};

}  // namespace gr::nn
#pragma GCC visibility pop
