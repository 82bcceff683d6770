#include "graphrun/cli/model.h"

#include <algorithm>

#include "graphrun/base/files.h"
#include "graphrun/base/messages.h"
#include "graphrun/cli/output.h"
#include "graphrun/cli/setup.h"
#include "graphrun/onnx/export.h"
#include "graphrun/train/model_files.h"

namespace gr::cli {
namespace {

LoadedModel Prepare(const Options& options, const TensorMap& feeds, bool to_train) {
  ModelOptions how = ModelOptionsOf(options);
  how.to_train = to_train;
  how.feeds = feeds;
  how.weights_stay_in_file = true;
  if (!options.eval.follow.empty()) how.weights = options.eval.follow;
  how.communicator = options.workers.communicator.get();
  how.on_warning = Warn;
  return gr::LoadModel(options.file, how);
}

}  // namespace

std::vector<std::string> GraphEndings() { return {".pb", ".pbtxt", ".onnx"}; }

void AddGraph(Flags& flags, Options& options) {
  flags.Argument("GRAPH", options.file, "A .pbtxt or .pb file, placed or not, or an .onnx file")
      .OffersFiles(GraphEndings());
  AddHead(flags, options);
}

LoadedModel LoadModel(const Options& options, const TensorMap& feeds) {
  return Prepare(options, feeds, /*to_train=*/false);
}

LoadedModel LoadTrainable(const Options& options) {
  CheckOutput(options.save, {".safetensors", ".onnx"});
  LoadedModel model = Prepare(options, {}, /*to_train=*/true);
  const GraphDef& graph = model.graph.def();
  const char* remedy = graph.metrics.empty() ? "--loss cross-entropy or --loss mse" : "--optimizer";
  if (model.onnx && options.model.loss.empty()) {
    Fail("{}: an ONNX model has no loss and no optimizer; add {}", options.file, remedy);
  }
  if (graph.updates.empty()) {
    Fail("{}: the graph cannot be trained: it has no optimizer, nor any other update; add {}",
         options.file, remedy);
  }
  if (graph.metrics.empty() && !graph.outputs.empty() && !HasOptimizer(model.graph)) {
    Note("warning: the graph has no loss and no optimizer; to train its weights, add {}", remedy);
  }
  CheckAdapterFile(model.onnx, options.workers.chief ? options.weights : "", options.save);
  if (!model.onnx && Extension(options.save) == ".onnx") {
    try {
      CheckOnnxExport(model.graph);
    } catch (const Error&) {
      RethrowAt(options.save, std::current_exception());
    }
  }
  return model;
}

void WarnOfInitialWeights(const Options& options, const Graph& graph) {
  if (!options.weights.empty()) return;
  const auto starts_at_random = [](const Value& variable) {
    return InitializerOf(variable.node()).kind != "constant";
  };
  if (std::ranges::any_of(graph.Variables(), starts_at_random)) {
    Note("warning: without --weights, the variables have their random initial values");
  } else if (options.model.new_head > 0) {
    Note("warning: without --weights, the new head has its random initial values");
  }
}

}  // namespace gr::cli
