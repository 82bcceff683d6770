// A head for a model that ends in features, such as a bare encoder. Not part of the public API.
#pragma once

#include "graphrun/onnx/model_file.h"

namespace gr {

// After the batch, or last.
enum class Channels : uint8_t { kFirst, kLast };

// Makes the output a Gemm, for one class and with weights of 0, of each channel's mean. The input
// that has "mask" in its name says which places of a sequence count. It changes nothing if the file
// does not declare the channels.
void AppendPooledHead(onnx_proto::GraphProto& graph, const std::string& output, Channels channels);

}  // namespace gr
