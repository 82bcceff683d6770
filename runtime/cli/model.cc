#include "graphrun/runtime/cli/model.h"

#include <algorithm>

#include "graphrun/graph/graph_file.h"
#include "graphrun/runtime/cli/flags.h"
#include "graphrun/runtime/cli/options.h"
#include "graphrun/runtime/cli/output.h"

namespace gr::cli {

void AddGraph(Flags& flags, Options& options) {
  flags.Argument("GRAPH", options.file, "A .pbtxt or .pb file, placed or not");
}

Graph LoadModel(const Options& options) { return Load(options.file); }

Graph LoadTrainable(const Options& options) {
  Graph graph = LoadModel(options);
  if (graph.def().updates.empty()) {
    Fail("{}: the graph cannot be trained: it has no optimizer, nor any other update",
         options.file);
  }
  return graph;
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
