// Runs the example graphs as tests/reference/README.md describes.
#pragma once

#include <gtest/gtest.h>

#include <string>
#include <vector>

#include "graphrun/runtime/session.h"

namespace gr::testing {

struct Trajectory {
  std::vector<Metrics> steps;
  TensorMap weights;
};

// Trains examples/graphs/<example>.pbtxt from the start weights of `reference`, which is
// "fashion_cnn" or "mnist_mlp".
Trajectory RunTrajectory(const std::string& example, const std::string& reference,
                         const SessionOptions& options);
Trajectory RunTrajectory(Session& session, const std::string& reference);

::testing::AssertionResult FollowsReference(const Trajectory& run, const std::string& reference);

// Both in one, for an example that has a reference of its own.
::testing::AssertionResult FollowsReference(const std::string& example,
                                            const SessionOptions& options);

}  // namespace gr::testing
