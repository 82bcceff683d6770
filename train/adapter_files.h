// Low-rank adapters as the files that Hugging Face's peft reads. Not part of the public API.
#pragma once

#include "graphrun/data/array_formats.h"
#include "graphrun/onnx/import.h"

namespace gr {

// Whether the model has adapters, and the file the one name under which peft looks for them.
bool SavesAsAdapter(const std::optional<OnnxModel>& model, const std::string& path);

// Throws unless peft would give the exported module these weights.
void ExpectPeftToPlace(const OnnxModel& model, const TensorsOnDemand& weights,
                       const std::string& path);

// Writes the adapters and all else that differs from the ONNX file, and adapter_config.json beside
// them.
void WriteAdapter(const OnnxModel& model, const TensorsOnDemand& weights, Metadata metadata,
                  const std::string& path);

// As InitialWeights().
TensorsOnDemand StartingWeights(const GraphDef& graph);

// All of the graph's weights, where the file that `saved` came from has only adapters, or none.
TensorsOnDemand CompletedWeights(const GraphDef& graph, TensorsOnDemand saved,
                                 const std::string& path);

}  // namespace gr
