// Makes the graph for one call: real shapes, nothing unused, simplified and fused.
#pragma once

#include <functional>
#include <string>
#include <vector>

#include "graphrun/runtime/compiler/planner.h"

namespace gr {

class SizeRules;

struct InputBinding {
  // The real type.
  TensorType type;
  // Whether the caller gives values. If not, the input can still lend its type.
  bool fed = true;
  // The value, if it is the same on every run of the plan.
  std::optional<Tensor> constant;
};

using Binder = std::function<InputBinding(const Node& input)>;

struct Specialization {
  Binder bind;
  // What the graph will run on. If null, it is the CPU's kernels, and nothing is fused.
  const KernelSource* backend = nullptr;
  // Names from OptionalPassNames().
  std::vector<std::string> disabled_passes;
  // In a job of several workers: drops the others' nodes, once all shapes are known.
  std::function<void(GraphDef&)> keep_own_part;
  // If given, it learns how the result depends on the sizes. It refers to `backend` from then on.
  SizeRules* rules = nullptr;
};

// Those of the compiler and of a back end's `own` passes, in the order in which they run.
std::vector<std::string> OptionalPassNames(const std::vector<FusionPass>& own = {});

// `call` has no collectives, and only the outputs and updates that are wanted. All the result's
// shapes are static. Throws if a needed input is not fed.
GraphDef Specialize(GraphDef call, const Specialization& how);

}  // namespace gr
