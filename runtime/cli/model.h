// The model that a command works on.
#pragma once

#include <string>
#include <vector>

#include "graphrun/graph/builder.h"

namespace gr::cli {

class Flags;
struct Options;

struct ModelFlags {};

void AddGraph(Flags& flags, Options& options);

Graph LoadModel(const Options& options);
// Throws unless it has updates.
Graph LoadTrainable(const Options& options);

void WarnOfInitialWeights(const Options& options, const Graph& graph);

}  // namespace gr::cli
