// Not part of the public API.
#pragma once

#include "graphrun/graph/builder.h"

namespace gr {

// The weight of a WeightedMean, behind a check that fails the step if it is negative or not finite.
// It needs none if it was made from sizes and checked weights alone. It gets none if it follows a
// write to a variable, which a check could not undo.
Value CheckedMeanWeight(const Value& weight);

// The graph's metrics, each with such a weight. Those of a file written by hand may lack the check.
std::vector<MetricDef> MetricsWithCheckedWeights(const Graph& graph);

}  // namespace gr
