// The gradients of an objective over the global batch, as shared values.
#pragma once

#include <vector>

#include "graphrun/nn/objective.h"

#pragma GCC visibility push(default)
namespace gr::nn {

// One variable's gradient: `unscaled` times `scale`. Updates multiply as they go, so averaging and
// clipping by norm cost no pass over memory.
struct VariableGradient {
  Value variable;
  Value unscaled;
  // A float64 scalar; absent means 1.
  Value scale;

  // Adds the multiplication to the graph.
  Value value() const;
};

struct GradientSet {
  std::vector<VariableGradient> gradients;
  // A bool scalar that is false when the batch has no weight at all; absent means true.
  Value has_weight;
  // Values that must be finite besides the gradients: the objective's terms, and whatever
  // clipping may have hidden.
  std::vector<Value> checked;
};

// In order of creation.
std::vector<Value> TrainableVariables(const Graph& graph);

// The gradients for `variables`, by default all trainable ones. Those that the objective does not
// reach are left out; it is an error if it reaches none.
GradientSet AverageGradients(const Objective& objective, const std::vector<Value>& variables = {});

// The float64 scalar whose gradients those are.
Value ValueOf(const Objective& objective);

// The square root of the sum of the squares of all the gradients, as a float64 scalar.
Value GlobalNorm(const GradientSet& set);
// Scales all gradients alike, so that their global norm is at most `limit`.
GradientSet ClipByGlobalNorm(GradientSet set, double limit);
// Limits each element to ±limit.
GradientSet ClipByValue(GradientSet set, double limit);

}  // namespace gr::nn
#pragma GCC visibility pop
