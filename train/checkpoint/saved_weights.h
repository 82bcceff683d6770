// Weights with their input recipe, from a safetensors file, a checkpoint or a run folder. Not part
// of the public API.
#pragma once

#include "graphrun/graph/on_demand.h"
#include "graphrun/train/checkpoint/checkpoint.h"

namespace gr {

struct SavedWeights {
  TensorsOnDemand weights;
  std::string input_recipe;
};

// Here and below, the recipe has the names of a classes file if it has none of its own.
SavedWeights ReadSavedWeights(const std::string& path);
// The recipe alone. Empty if there is no such file, as on a worker other than the chief.
std::string ReadInputRecipe(const std::string& path);

// The `recipe` of the file or run folder `model`, checked, with the names of its classes file.
std::string WithClassesFile(const std::string& recipe, const std::string& model);

}  // namespace gr
