// Trades the precision of products for speed.
#pragma once

#include "graphrun/graph/builder.h"

#pragma GCC visibility push(default)
namespace gr {

// A copy in which float32 matmuls, convolutions and attention may round their operands to bfloat16.
// Weights, sums and updates stay float32. Call it last, so that it reaches the gradients too.
Graph WithBfloat16Products(const Graph& graph);

}  // namespace gr
#pragma GCC visibility pop
