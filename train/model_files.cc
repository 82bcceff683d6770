#include "graphrun/train/model_files.h"

#include <filesystem>
#include <set>

#include "graphrun/base/files.h"
#include "graphrun/base/messages.h"
#include "graphrun/data/array_formats.h"
#include "graphrun/data/classes.h"
#include "graphrun/data/input_recipe.h"
#include "graphrun/onnx/data_in_file.h"
#include "graphrun/onnx/export.h"
#include "graphrun/onnx/export/write_model.h"
#include "graphrun/onnx/model_file.h"
#include "graphrun/runtime/failures.h"
#include "graphrun/runtime/session_internal.h"
#include "graphrun/train/adapter_files.h"
#include "graphrun/train/checkpoint/checkpoint.h"
#include "graphrun/train/checkpoint/folder_files.h"
#include "graphrun/train/checkpoint/saved_weights.h"

namespace gr {
namespace {

std::set<std::string> ExternalDataOf(const std::string& path) {
  std::set<std::string> files;
  const auto add = [&](const onnx_proto::TensorProto& tensor) {
    for (const auto& entry : tensor.external_data()) {
      if (entry.key() != "location") continue;
      files.insert(std::filesystem::path(path).parent_path() / entry.value());
    }
  };
  const auto add_attributes = [&](const auto& nodes) {
    for (const onnx_proto::NodeProto& node : nodes) {
      for (const auto& attribute : node.attribute()) add(attribute.t());
    }
  };
  const std::optional<std::string> outline = ReadOutline(path);
  const onnx_proto::ModelProto model =
      ParseModel(path, outline ? *outline : ReadFile(path, kMaxProtoBytes)).proto;
  for (const auto& tensor : model.graph().initializer()) add(tensor);
  add_attributes(model.graph().node());
  for (const auto& function : model.functions()) add_attributes(function.node());
  return files;
}

void WriteModel(const GraphDef& graph, const TensorsOnDemand& weights,
                const std::string& input_recipe, const std::string& path,
                const std::optional<OnnxModel>& imported) {
  const bool has_classes = !ParseInputRecipe(input_recipe).classes.empty();
  std::error_code ignored;
  const bool replaces_model = std::filesystem::exists(path, ignored);
  const Metadata metadata = {{kInputRecipeKey, input_recipe}};
  const std::string ending = Extension(path);
  if (SavesAsAdapter(imported, path)) {
    WriteAdapter(*imported, weights, input_recipe.empty() ? Metadata() : metadata, path);
  } else if (ending == ".safetensors") {
    WriteSafetensors(weights, input_recipe.empty() ? Metadata() : metadata, path);
  } else if (ending != ".onnx") {
    Fail("{}: expected a name that ends in .safetensors or .onnx", path);
  } else if (imported) {
    SaveOnnx(*imported, weights, path, {.metadata = metadata});
  } else {
    ExportOnnx(Graph(graph), weights, path, {.metadata = metadata});
  }
  // The classes file of the model that was here would pass for the new one's.
  if (replaces_model && !has_classes) SaveClasses({}, path);
}

}  // namespace

void SaveModel(Session& session, const std::string& path,
               const std::optional<OnnxModel>& imported) {
  Session::Internal::LendVariables(
      session, /*model_only=*/true, [&](const TensorsOnDemand& weights) {
        WriteModel(session.graph(), weights, session.input_recipe(), path, imported);
      });
}

void LoadWeights(Session& session, const std::string& path) {
  SavedWeights saved;
  const std::string recipe = OnChief(session.options().communicator.get(), [&] {
    saved = ReadSavedWeights(path);
    saved.weights = CompletedWeights(session.graph(), std::move(saved.weights), path);
    return saved.input_recipe;
  });
  try {
    Session::Internal::SetWeights(session, saved.weights);
  } catch (const InputError&) {
    RethrowAt(path, std::current_exception());
  }
  if (!recipe.empty()) session.set_input_recipe(recipe);
}

void SaveModel(const GraphDef& graph, const TensorMap& weights, const std::string& input_recipe,
               const std::string& path, const std::optional<OnnxModel>& imported) {
  WriteModel(graph, OnDemand(weights), input_recipe, path, imported);
}

void SaveModelFrom(const std::string& checkpoint, const Session& session, const std::string& path,
                   const std::optional<OnnxModel>& imported) {
  WriteModel(session.graph(), ReadSavedWeights(checkpoint).weights, session.input_recipe(), path,
             imported);
}

TensorMap ReadWeightsFor(const Graph& graph, const std::string& path) {
  return GetAll(CompletedWeights(graph.def(), OnDemand(ReadWeights(path)), path));
}

void CheckAdapterFile(const std::optional<OnnxModel>& model, const std::string& start,
                      const std::string& path) {
  if (!model || !SavesAsAdapter(model, path)) return;
  const Graph graph = model->graph();
  ExpectPeftToPlace(*model,
                    start.empty()
                        ? StartingWeights(graph.def())
                        : CompletedWeights(graph.def(), ReadSavedWeights(start).weights, start),
                    path);
}

std::vector<std::string> FilesOfModel(const std::string& path) {
  std::vector<std::string> files = {path, ClassesFile(path)};
  std::error_code ignored;
  if (IsFolder(path)) {
    for (const int64_t step : CheckpointSteps(path)) files.push_back(CheckpointPath(path, step));
  } else if (Extension(path) == ".onnx" && std::filesystem::is_regular_file(path, ignored)) {
    std::ranges::copy(ExternalDataOf(path), std::back_inserter(files));
  }
  return files;
}

}  // namespace gr
