// Limits on the values that training may give a variable.
#pragma once

#include <functional>

#include "graphrun/graph/builder.h"

namespace gr::nn {

// Makes every optimizer that is added later replace the variable's updated value w by allowed(w),
// as in `Constrain(kernel, [](const Value& w) { return Clip(w, -1, 1); })`. The rule is built at
// once, so a graph file keeps it.
void Constrain(const Value& variable, const std::function<Value(const Value&)>& allowed);

// For optimizers: enforces the variable's constraint on `updated`, the result of a write to it, in
// each training step whose `gate` is true. Returns the final value.
Value ApplyConstraint(const Value& variable, const Value& updated, const Value& gate);

}  // namespace gr::nn
