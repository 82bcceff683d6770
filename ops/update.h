// Ops that read and write variables. A writer's outputs are the variables that it writes, in order
// and at their own addresses: kernels write through the outputs. If the bool scalar `gate` is
// false, nothing changes.
//
//   ReadVariable(variable)           A copy, which later writes leave alone.
//   Assign AssignAdd AssignSub (variable, value, [gate])
//                                    `value` has the variable's type; only Assign takes bools.
//   ApplySgd{momentum = 0, nesterov = false, weight_decay = 0}(gate, rate, scale, groups...)
//                                    A group is (variable, velocity, gradient), or
//                                    (variable, gradient) if the momentum is 0.
//   ApplyAdam{beta1 = 0.9, beta2 = 0.999, epsilon = 1e-8, keras_epsilon = false, weight_decay = 0,
//             decoupled_decay = false, lazy = false}(gate, rate, scale, t, groups...)
//                                    A group is (variable, mean, square, gradient).
//
// `rate` and `scale`, which multiplies the gradients, are float64 scalars. The int64 scalar `t`
// counts this update too, so it starts at 1. All groups have one float type. update_rules.h holds
// the formulas.
#pragma once

#include "graphrun/graph/builder.h"
#include "graphrun/ops/update_rules.h"

#pragma GCC visibility push(default)
namespace gr {

Value ReadVariable(const Value& variable);

// The writers return the variable's new value. Give that to Graph::Update(), or fetch it.
Value Assign(const Value& variable, const Value& value, const Value& gate = {});
Value AssignAdd(const Value& variable, const Value& value, const Value& gate = {});
Value AssignSub(const Value& variable, const Value& value, const Value& gate = {});

// Scalars. Updates that share them and their rule run as one kernel.
struct UpdateScalars {
  // Absent means true.
  Value gate;
  Value rate;
  // Absent means 1.
  Value gradient_scale;
};

// `velocity` is absent if the rule has no momentum.
Value ApplySgd(const SgdRule& rule, const UpdateScalars& scalars, const Value& variable,
               const Value& velocity, const Value& gradient);
Value ApplyAdam(const AdamRule& rule, const UpdateScalars& scalars, const Value& t,
                const Value& variable, const Value& mean, const Value& square,
                const Value& gradient);

}  // namespace gr
#pragma GCC visibility pop
