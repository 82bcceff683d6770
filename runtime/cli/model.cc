#include "graphrun/runtime/cli/model.h"

#include <algorithm>

#include "graphrun/graph/graph_file.h"
#include "graphrun/runtime/cli/flags.h"
#include "graphrun/runtime/cli/options.h"
#include "graphrun/runtime/cli/output.h"
#include "graphrun/runtime/cli/setup.h"
#include "graphrun/runtime/data/tensor_files.h"

namespace gr::cli {

void AddGraph(Flags& flags, Options& options) {
  flags.Argument("GRAPH", options.file, "A .pbtxt or .pb file, placed or not");
}

void AddLoss(Flags&, Options&) {}
void AddTraining(Flags&, Options&) {}

Model LoadModel(const Options& options, const TensorMap&) { return {Load(options.file)}; }

void SaveModel(const Model&, const TensorMap& weights, const std::string& path) {
  WriteSafetensors(weights, path);
}

Model LoadTrainable(const Options& options) {
  CheckOutput(options.save, {".safetensors"});
  Model model = LoadModel(options);
  if (model.graph.def().updates.empty()) {
    Fail("{}: the graph cannot be trained: it has no optimizer, nor any other update",
         options.file);
  }
  return model;
}

void WarnOfInitialWeights(const Options& options, const Graph& graph) {
  const auto starts_at_random = [](const Value& variable) {
    return InitializerOf(variable.node()).kind != "constant";
  };
  const std::vector<Value> variables = graph.Variables();
  if (options.weights.empty() &&
      std::any_of(variables.begin(), variables.end(), starts_at_random)) {
    Note("warning: without --weights, the variables have their random initial values");
  }
}

}  // namespace gr::cli
