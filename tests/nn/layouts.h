// What the tests of this folder share.
#pragma once

#include <gmock/gmock.h>

#include <cmath>
#include <functional>
#include <string>
#include <vector>

#include "graphrun/nn/nn.h"
#include "graphrun/ops/ops.h"
#include "graphrun/runtime/session.h"
#include "tests/support/errors.h"

namespace gr::testing {

using Floats = std::vector<float>;
using Doubles = std::vector<double>;

inline SessionOptions Towers(int towers, int micro_batches = 1) {
  return {.towers = towers, .devices = "cpu:0", .micro_batches = micro_batches};
}

// Each tower on a device with its own copy of the variables.
inline SessionOptions SeparateTowers(int towers) {
  SessionOptions options{.towers = towers, .devices = "cpu:0-" + std::to_string(towers - 1)};
  options.placer.separate_cpu_memories = true;
  return options;
}

enum MicroBatches : bool { kWholeBatches, kMicroBatchesToo };

// Gives `test` a new session for each of several layouts, some with more towers than a test has
// rows.
inline void OnEachLayout(const Graph& graph, const std::function<void(Session&)>& test,
                         MicroBatches micro_batches = kMicroBatchesToo) {
  std::vector<SessionOptions> layouts = {Towers(1), Towers(2), Towers(4), Towers(7),
                                         SeparateTowers(3)};
  SessionOptions frugal = SeparateTowers(2);
  frugal.placer.shard_optimizer = frugal.placer.recompute = true;
  layouts.push_back(frugal);
  SessionOptions sharded = SeparateTowers(3);
  sharded.placer.shard_weights = true;
  layouts.push_back(sharded);
  SessionOptions split = SeparateTowers(4);
  split.towers = split.devices_per_split = 2;
  layouts.push_back(split);
  if (micro_batches) {
    split.micro_batches = 2;
    layouts.insert(layouts.end(), {Towers(1, 2), Towers(2, 3), split});
  }
  for (const SessionOptions& options : layouts) {
    SCOPED_TRACE(std::to_string(options.towers) + " towers on " + options.devices + ", " +
                 std::to_string(options.micro_batches) + " micro-batches");
    Session session(graph, options);
    test(session);
  }
}

inline Value ScalarVariable(Graph& graph, const std::string& name, double start,
                            DType dtype = kFloat32) {
  return graph.Variable(name, {}, Initializer::Constant(start), {dtype});
}

inline double Read(Session& session, const std::string& variable) {
  return session.Variable(variable).At(0);
}

// Optimizer slots and metrics too.
inline TensorMap AllVariables(const Graph& graph, Session& session) {
  TensorMap values;
  for (const Value& variable : graph.Variables()) {
    values[variable.name()] = session.Variable(variable.name()).Clone();
  }
  return values;
}

// Irregular numbers in [-1, 1].
inline Floats Wavy(size_t count, double phase = 0) {
  Floats values(count);
  for (size_t i = 0; i < count; ++i) values[i] = static_cast<float>(std::sin(phase + 0.7 * i * i));
  return values;
}

inline auto Near(const Doubles& expected, double tolerance = 1e-6) {
  return ::testing::Pointwise(::testing::DoubleNear(tolerance), expected);
}

}  // namespace gr::testing
