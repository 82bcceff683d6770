#include "graphrun/train/checkpoint/saved_weights.h"

#include <filesystem>

#include "graphrun/base/messages.h"
#include "graphrun/data/array_formats.h"
#include "graphrun/data/classes.h"
#include "graphrun/data/input_recipe.h"
#include "graphrun/train/checkpoint/folder_files.h"

namespace gr {
namespace {

namespace fs = std::filesystem;

ClassNames ClassesBeside(const std::string& model) {
  std::string folder = model;
  if (!IsFolder(model)) {
    ClassNames own = LoadClasses(model);
    // A checkpoint's lie in its run folder.
    const fs::path file = fs::absolute(model);
    if (!own.empty() || !file.filename().string().starts_with("checkpoint-")) return own;
    folder = file.parent_path();
  }
  return HasClassesFile(folder) ? LoadClasses(folder) : ClassNames();
}

}  // namespace

SavedWeights ReadSavedWeights(const std::string& path) {
  const auto from = [&](const Checkpoint& checkpoint) -> SavedWeights {
    return {WeightsOf(checkpoint), WithClassesFile(checkpoint.input_recipe, path)};
  };
  if (IsFolder(path) || IsCheckpointFile(path)) return from(ReadNewest(path).checkpoint);
  Metadata metadata;
  TensorsOnDemand arrays = SafetensorsOnDemand(path, &metadata);
  return {std::move(arrays), WithClassesFile(metadata[kInputRecipeKey], path)};
}

std::string ReadInputRecipe(const std::string& path) {
  std::string file = path;
  if (IsFolder(path)) {
    const std::vector<int64_t> steps = CheckpointSteps(path);
    if (!steps.empty()) file = CheckpointPath(path, steps.back());
  }
  std::error_code ignored;
  return WithClassesFile(fs::is_regular_file(file, ignored) ? PeekInputRecipe(file) : "", path);
}

std::string WithClassesFile(const std::string& recipe, const std::string& model) {
  InputRecipe parsed;
  try {
    parsed = ParseInputRecipe(recipe);
  } catch (const Error&) {
    RethrowAt(model, std::current_exception());
  }
  if (parsed.classes.empty()) parsed.classes = ClassesBeside(model);
  return ToText(parsed);
}

}  // namespace gr
