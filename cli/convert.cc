// graphrun convert
#include "graphrun/base/files.h"
#include "graphrun/cli/commands.h"
#include "graphrun/cli/overwrite.h"
#include "graphrun/cli/setup.h"
#include "graphrun/graph/graph_file.h"
#include "graphrun/ops/model_weights.h"
#include "graphrun/train/model_files.h"

namespace gr::cli {
namespace {

Graph WithGivenWeights(const Graph& graph, const std::string& path) {
  if (path.empty()) return graph;
  const TensorMap weights = ReadWeightsFor(graph, path);
  try {
    return WithInitialWeights(graph, weights);
  } catch (const Error&) {
    RethrowAt(path, std::current_exception());
  }
}

}  // namespace

void DeclareConvert(Flags& flags, Options& options) {
  flags.Argument("IN", options.file, "A .pbtxt, .pb or .onnx file").OffersFiles(GraphEndings());
  flags.Argument("OUT", options.out, "The file to write; its ending picks the form")
      .OffersFiles(GraphEndings());
  AddStart(flags, options);
  AddHead(flags, options);
}

void ConvertCommand(const Options& options) {
  RefuseToOverwrite(options);
  CheckOutput(options.out, GraphEndings());
  const LoadedModel model = LoadModel(options);
  Graph graph = WithGivenWeights(model.graph, options.weights);
  std::string& recipe = graph.defaults().input_recipe;
  recipe = FindInputRecipe(recipe, {.weights = options.weights});
  if (Extension(options.out) != ".onnx") {
    Save(graph, options.out);
    return;
  }
  SaveModel(model.graph.def(), InitialWeights(graph, options.session.seed), recipe, options.out,
            model.onnx);
  WarnOfInitialWeights(options, graph);
}

}  // namespace gr::cli
