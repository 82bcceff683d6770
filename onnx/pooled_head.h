// A head for a model that ends in features, such as a bare encoder. Not part of the public API.
#pragma once

#include "graphrun/onnx/model_file.h"

namespace gr {

// Makes the output a Gemm, for one class and with weights of 0, of its mean over the places of
// [batch, time, width] or [batch, width, rows, columns]. An input "attention_mask" says which
// places of a sequence count. Returns false, and changes nothing, if the file declares no such
// shape.
bool AppendPooledHead(onnx_proto::GraphProto& graph, const std::string& output);

}  // namespace gr
