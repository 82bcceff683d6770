#pragma once

#include "graphrun/graph/graph_def.h"

namespace gr {

// What a Variable node starts as. `tower` is -1 for a mirrored variable.
Tensor InitialValue(const Node& variable, uint64_t seed, int tower);

}  // namespace gr
