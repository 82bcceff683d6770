// A model's files: its weights together with its input recipe.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "graphrun/onnx/import.h"
#include "graphrun/runtime/session.h"

#pragma GCC visibility push(default)
namespace gr {

// In a job, every worker calls these two, and only the chief touches the file.

// Writes a .safetensors or an .onnx file. For the latter, an `imported` model is written as
// SaveOnnx() does, and any other as ExportOnnx() does. Equal weights and recipes give equal bytes.
// Under the name adapter_model.safetensors, a model with adapters is written as peft reads it.
void SaveModel(Session& session, const std::string& path,
               const std::optional<OnnxModel>& imported = std::nullopt);

// From a .safetensors file, a checkpoint or a run folder. If that has no input recipe, the session
// keeps its own.
void LoadWeights(Session& session, const std::string& path);

// Writes the weights of a checkpoint in place of the session's. Only one worker calls it.
void SaveModelFrom(const std::string& checkpoint, const Session& session, const std::string& path,
                   const std::optional<OnnxModel>& imported = std::nullopt);

// Without a session. The recipe is such as Session::input_recipe() gives.
void SaveModel(const GraphDef& graph, const TensorMap& weights, const std::string& input_recipe,
               const std::string& path, const std::optional<OnnxModel>& imported = std::nullopt);

// What LoadWeights() would give a session of this graph.
TensorMap ReadWeightsFor(const Graph& graph, const std::string& path);

// Throws what SaveModel() would for adapters that peft could not place, so that a long run can fail
// first. `start` is the file of weights that the run starts from, or "".
void CheckAdapterFile(const std::optional<OnnxModel>& model, const std::string& start,
                      const std::string& path);

// The files that are read for a graph, an ONNX model, weights or a run folder.
std::vector<std::string> FilesOfModel(const std::string& path);

}  // namespace gr
#pragma GCC visibility pop
