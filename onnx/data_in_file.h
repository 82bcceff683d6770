// Initialisers whose bytes stay in their file until they are needed, so that an import holds one at
// a time. Not part of the public API.
#pragma once

#include <optional>
#include <string>

#include "graphrun/proto/onnx.pb.h"

namespace gr {

// Smaller ones are read at once.
inline constexpr uint64_t kLeastBytesInFile = 64 << 10;

// Notes in the tensor where its raw data lies. No file can hold such a note that counts.
void LeaveInFile(onnx_proto::TensorProto& tensor, const std::string& path, uint64_t offset,
                 uint64_t bytes);
bool IsInFile(const onnx_proto::TensorProto& tensor);

// The first bytes of the raw data, wherever it lies.
std::string RawDataOf(const onnx_proto::TensorProto& tensor, uint64_t most = UINT64_MAX);
// As a message, with that data.
size_t BytesWithData(const onnx_proto::TensorProto& tensor);

// A model's file with such notes in place of its graph's large initialisers' data. None if it is
// no plain file of a model, for which a full read gives the cause.
std::optional<std::string> ReadOutline(const std::string& path);

}  // namespace gr
