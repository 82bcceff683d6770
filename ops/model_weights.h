// Moves weights into and out of a graph, without a session.
#pragma once

#include "graphrun/graph/builder.h"

#pragma GCC visibility push(default)
namespace gr {

// What the model's variables start as. It leaves out those of optimizers and metrics, and those of
// which each tower has its own.
TensorMap InitialWeights(const Graph& graph, uint64_t seed = 0);

// A copy of the graph whose variables start as `weights`, so that its file holds them. They must be
// exactly the model's.
Graph WithInitialWeights(const Graph& graph, const TensorMap& weights);

}  // namespace gr
#pragma GCC visibility pop
