// Low-rank adapters as the files that Hugging Face's peft reads. Not part of the public API.
#pragma once

#include "graphrun/data/array_formats.h"
#include "graphrun/onnx/import.h"

namespace gr {

// Whether the file has the one name under which peft looks for an adapter.
bool IsAdapterFile(const std::string& path);

// Writes the adapters and whatever else has trained, and adapter_config.json beside them.
void WriteAdapter(const OnnxModel& model, const TensorMap& weights, Metadata metadata,
                  const std::string& path);

// A model's `weights`, with what the file has in their place.
TensorMap WithAdapter(TensorMap weights, const std::string& path);

}  // namespace gr
