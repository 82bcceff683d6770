// The model that a command works on: a graph file or an ONNX model, with what the flags add to it.
#pragma once

#include <string>
#include <vector>

#include "graphrun/train/load_model.h"
#include "graphrun/train/options/flags.h"

namespace gr::cli {

struct Options;

std::vector<std::string> GraphEndings();

// GRAPH, and AddHead's flags.
void AddGraph(Flags& flags, Options& options);

// Has the loss of --loss, and an optimizer if a flag asks for one. An ONNX model is imported for
// `feeds` alone, if there are any.
LoadedModel LoadModel(const Options& options, const TensorMap& feeds = {});
// Throws unless it can be trained, and saved as --save asks.
LoadedModel LoadTrainable(const Options& options);

void WarnOfInitialWeights(const Options& options, const Graph& graph);

}  // namespace gr::cli
