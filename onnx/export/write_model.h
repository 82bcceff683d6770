// What the two ways of saving share. Not part of the public API.
#pragma once

#include "graphrun/graph/on_demand.h"
#include "graphrun/onnx/export.h"
#include "graphrun/proto/onnx.pb.h"

namespace gr {

// The value of a variable in `weights`, as `type`.
TensorOnDemand WeightAs(const TensorsOnDemand& weights, const std::string& variable,
                        const TensorType& type);

// The initialisers that `values` names get those, and are fetched one at a time.
void WriteModel(onnx_proto::ModelProto model, const TensorsOnDemand& values,
                const std::string& path, const OnnxFileOptions& options);

// Those of export.h, for weights that are not all in memory.
void SaveOnnx(const OnnxModel& model, const TensorsOnDemand& weights, const std::string& path,
              const OnnxFileOptions& options);
void ExportOnnx(const Graph& graph, const TensorsOnDemand& weights, const std::string& path,
                const OnnxFileOptions& options);

}  // namespace gr
