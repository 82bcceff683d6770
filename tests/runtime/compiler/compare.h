// Runs a graph with and without fusion.
#pragma once

#include <gtest/gtest.h>

#include <map>
#include <string>
#include <vector>

#include "graphrun/runtime/session.h"

namespace gr::testing {

// A variable of random values in [-1, 1), which plans cannot fold as they would a constant.
Value Unknown(Graph& graph, const std::string& name, const Shape& shape, DType dtype = kFloat32);

// Makes outputs of `y`, and of the gradients of a random sum over it for all the variables.
void OutputWithGradients(const Value& y);

struct Outcome {
  // The outputs, or after training steps the weights.
  TensorMap values;
  // How many kernels were made, by op.
  std::map<std::string, int> kernels;
  // Of the largest plan.
  size_t arena_bytes = 0;
};

struct Trial {
  SessionOptions options;
  Feeds feeds;
  // With none, it runs the outputs.
  int steps = 0;
  // The back end claims to have no kernel for these.
  std::vector<std::string> lacking;
};

Outcome RunFused(const Graph& graph, const Trial& trial = {});
Outcome RunUnfused(const Graph& graph, Trial trial = {});

// The tolerance is relative to a tensor's largest magnitude; 0 asks for the same bits.
::testing::AssertionResult Agree(const Outcome& a, const Outcome& b, double tolerance = 0);

}  // namespace gr::testing
