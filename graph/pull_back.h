// The sweep of autodiff.h from any values. Not part of the public API.
#pragma once

#include "graphrun/graph/builder.h"

namespace gr {

// For each of `xs`, the gradient of Σ ys·seeds with the seeds held fixed, or an absent value if it
// is 0. An absent seed is 0.
std::vector<Value> PullBack(const std::vector<Value>& ys, const std::vector<Value>& seeds,
                            const std::vector<Value>& xs);

}  // namespace gr
