// Reverse-mode differentiation, as more nodes in the same graph.
#pragma once

#include <vector>

#include "graphrun/graph/builder.h"

#pragma GCC visibility push(default)
namespace gr {

// What OpDef::gradient is given. It returns one Value per input, of that input's type, or an
// absent Value where there is no gradient. Trailing absent ones may be left out.
struct GradientContext {
  Attrs attrs;
  std::vector<Value> inputs;
  std::vector<Value> outputs;
  // One per output; absent for an output that the objective does not use.
  std::vector<Value> gradients;
  // Per input: whether anyone asks for its gradient.
  std::vector<bool> wanted;

  const Value& input(int i) const { return inputs[i]; }
  const Value& output() const { return outputs[0]; }
  const Value& gradient() const { return gradients[0]; }
};

// The gradient with respect to one value. For a shared value the whole of it is
// `shared` + the sum of `per_tower` over the towers. Either may be absent, which means zero.
struct GradientParts {
  Value per_tower;
  Value shared;
};

struct Backward {
  std::vector<GradientParts> gradients;
  // Whether one tower's gradient takes in another's, as under batch norm.
  bool crosses_towers = false;
};

// Differentiates the scalar `y` with respect to each of `xs`. A per-tower `y` stands for its sum
// over the towers; a shared one counts once.
Backward Differentiate(const Value& y, const std::vector<Value>& xs);

// The gradient of the scalar `y` for each of `xs`: zeros where `y` does not depend on the value. In
// a graph that uses towers by hand it is each tower's own, unreduced.
std::vector<Value> Gradients(const Value& y, const std::vector<Value>& xs);

}  // namespace gr
#pragma GCC visibility pop
