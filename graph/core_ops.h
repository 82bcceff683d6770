// The ops that the graph layer itself knows. None has a kernel: a plan gives them their memory.
//
//   Input{type, rows}    Fed by name. Split if its first size is kBatch. `rows` may name an earlier
//                        input that always has as many.
//   Constant{value}
//   Variable{type, ...}  See VariableOptions and Initializer. A node that takes it sees the value
//                        from before the step's writes, unless the node depends on a write.
//   Blank{type}          Stands in, in plans, for an input that lends only its type.
#pragma once

#include <string_view>

#include "graphrun/graph/graph_def.h"

#pragma GCC visibility push(default)
namespace gr {

// Inputs that the session feeds by itself. No other input's name may start with '$'.
namespace reserved {
inline constexpr std::string_view kStep = "$step";          // int64: training steps so far.
inline constexpr std::string_view kEpoch = "$epoch";        // int64: whole epochs so far.
inline constexpr std::string_view kRate = "$rate";          // float64: the base learning rate.
inline constexpr std::string_view kTraining = "$training";  // bool; a constant in each plan.
// int64[2]: the seed, and a 32-bit counter that differs for every step and every other call.
inline constexpr std::string_view kRandom = "$random";
// Per-tower int64: the rows of this tower, and the place of the first in the global batch. Then the
// rows of that batch, shared. All are constants in each plan. They count the first input that has
// rows, or the input X if "/X" follows the name.
inline constexpr std::string_view kRows = "$rows";
inline constexpr std::string_view kFirstRow = "$first_row";
inline constexpr std::string_view kAllRows = "$all_rows";
// int64, and a constant in each plan: "$size/N" stands for the DataSize node N.
inline constexpr std::string_view kSize = "$size";
// Not an input but a sum metric, which the caller never sees. While it is not 0, a step runs again.
inline constexpr std::string_view kAgain = "$again";

// "$rows" and "X" of "$rows/X", and back. The input may be empty.
std::string_view BaseName(std::string_view name);
std::string_view InputOf(std::string_view name);
std::string NameFor(std::string_view base, std::string_view input);

// Throws if `name` is none of the above.
TensorType TypeOf(std::string_view name);
}  // namespace reserved

// The name by which the user knows an Input or a Variable, in a placed graph too.
const std::string& PublicName(const Node& node);
bool IsReservedInput(const Node& node);

// How a variable starts. Random values depend on the seed and the variable's name alone.
struct Initializer {
  // "constant", "uniform", "normal" or "truncated_normal".
  std::string kind = "constant";
  // A constant's value, a uniform's bounds, or a normal's mean and standard deviation.
  double a = 0;
  double b = 0;
  // If not empty, the elements themselves.
  Tensor values;
  // If given, it reads those again, and the graph does not keep them.
  std::function<Tensor()> read_values;

  static Initializer Constant(double value) { return {"constant", value}; }
  static Initializer Values(Tensor values) { return {"constant", 0, 0, std::move(values)}; }
  static Initializer Uniform(double low, double high) { return {"uniform", low, high}; }
  static Initializer Normal(double mean, double stddev) { return {"normal", mean, stddev}; }
  // Draws again beyond two standard deviations.
  static Initializer TruncatedNormal(double mean, double stddev) {
    return {"truncated_normal", mean, stddev};
  }
};

enum class VariableUse : uint8_t {
  kTrainable,  // Part of the model, and updated by optimizers.
  kState,      // Part of the model, but not trained: running statistics.
  kInternal,   // Not saved with the model: the state of an optimizer or a metric.
};

enum class VariableSync : uint8_t {
  kMirrored,    // One value for all towers.
  kPerTower,    // Each tower has its own; read from outside, they are stacked.
  kSumOnRead,   // Each tower has its own; read from outside, they are added.
  kMeanOnRead,  // Each tower has its own; read from outside, they are averaged.
};

struct VariableOptions {
  DType dtype = kFloat32;
  VariableUse use = VariableUse::kTrainable;
  VariableSync sync = VariableSync::kMirrored;
  // If not empty, training it would be a mistake, and taking its gradient throws with these words.
  std::string refusal;
};

// A Variable node's attributes, and back.
Attrs VariableAttrs(const Shape& shape, const Initializer& start, const VariableOptions& options);
Initializer InitializerOf(const Node& variable);
// Those of a variable that has only their digest. Throws if they are gone, or have changed.
Tensor ReadInitialValues(const Node& variable);
VariableOptions OptionsOf(const Node& variable);

}  // namespace gr
#pragma GCC visibility pop
