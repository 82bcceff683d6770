// Reads what each exporter's files tell about training, and undoes the simplifications that can be
// undone for certain. The files have not been checked yet. Not part of the public API.
#pragma once

#include "graphrun/onnx/training_record.h"

namespace gr::onnx_exporters {

// The model's stored record, or else what its exporter tells. May add initialisers and nodes, but
// leaves what the model computes in training as it is.
TrainingRecord RecoverTraining(onnx_proto::ModelProto& model);

// Whether PyTorch's default exporter wrote it, and not the older one.
bool IsFromDynamo(const onnx_proto::GraphProto& graph);

TrainingRecord ReadDynamo(onnx_proto::GraphProto& graph);
void RecoverDropouts(onnx_proto::GraphProto& graph, TrainingRecord& record);
TrainingRecord ReadTorchScript(onnx_proto::GraphProto& graph);
TrainingRecord ReadTf2onnx(onnx_proto::GraphProto& graph);

}  // namespace gr::onnx_exporters
