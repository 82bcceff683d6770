// Not part of the public API.
#pragma once

#include "graphrun/graph/builder.h"

namespace gr {

// The weight of a WeightedMean, behind a check that fails the step if it is negative or not finite.
// It needs none if it was made from sizes and checked weights alone. It gets none if it follows a
// write to a variable, which a check could not undo.
Value CheckedMeanWeight(const Value& weight);

}  // namespace gr
