// Saves a model with low-rank adapters as one without. Not part of the public API.
#pragma once

#include "graphrun/graph/on_demand.h"
#include "graphrun/onnx/model_file.h"

namespace gr {

// Adds B A to each adapted matrix, and takes the adapters out again.
void MergeAdapters(const std::vector<Adapter>& adapters, onnx_proto::GraphProto& graph,
                   TensorsOnDemand& values);

}  // namespace gr
