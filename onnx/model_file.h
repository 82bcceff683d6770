// ONNX's files and messages. Not part of the public API.
#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "graphrun/onnx/training.h"
#include "graphrun/onnx/training_record.h"
#include "graphrun/proto/onnx.pb.h"

namespace gr {

// Adds B A to a stored matrix, with A [rank, in] and B [out, rank].
struct Adapter {
  std::string matrix;
  // The matrix's name, without ".weight" if it `is_named` as PyTorch does.
  std::string layer;
  bool is_named = false;
  // Whether the matrix is stored as [out, in].
  bool out_first = false;

  // Of a value that it adds before the layer's `output`. The part "base" is the layer's own result.
  static std::string ValueName(const std::string& output, const std::string& part) {
    return output + "/" + part + kTag;
  }
  static constexpr const char* kTag = "/graphrun_lora";

  std::string a() const { return layer + ".lora_A.weight"; }
  std::string b() const { return layer + ".lora_B.weight"; }
};

// A model as it was imported: the file's, but with all data inside, and with an initialiser of its
// own for each parameter that an exporter had merged with an equal one. Once it is imported, the
// data of its variables is in the graph alone.
struct OnnxSource {
  // For messages.
  std::string path;
  onnx_proto::ModelProto proto;
  // The initialisers of a new last layer and of adapters, which are trained whatever the options
  // say.
  std::vector<std::string> fresh;
  std::vector<Adapter> adapters;
  // Absent until it has been worked out, and in version 1 of the import.
  std::optional<TrainingRecord> training;
};

// Works `training` out, unless that is done or the options' version has none.
void RecoverTraining(OnnxSource& source, const OnnxImportOptions& options);

// Parses the file and loads its external data, which must lie inside its folder. With `leave`, the
// large initialisers' data stays in the files; see data_in_file.h.
OnnxSource ReadModel(const std::string& path, bool leave = false);
// The same for a file's content. It reads nothing, so an import refuses external data.
OnnxSource ParseModel(const std::string& path, std::string_view bytes);

// The forms of ImportOnnx, for a model in memory.
OnnxModel ImportModel(OnnxSource source, const OnnxImportOptions& options = {});
OnnxModel ImportModel(Graph graph, OnnxSource source, const OnnxImportOptions& options = {});
OnnxModel ImportModelWithNewHead(OnnxSource source, const NewHead& head,
                                 const OnnxImportOptions& options = {});
OnnxModel ImportModelWithLora(OnnxSource source, const LoraOptions& lora,
                              OnnxImportOptions options = {});
// Returns the name of the head's output.
std::string AddNewHead(OnnxSource& source, const NewHead& head);
void ExpectClasses(const OnnxModel& model, const std::string& output, int64_t classes);

bool IsDefaultDomain(std::string_view domain);

// Empty for an element type that tensors cannot hold.
std::optional<DType> DTypeFromOnnx(int64_t data_type);
int DTypeToOnnx(DType dtype);
// Such as "float16".
std::string OnnxTypeName(int64_t data_type);

// Checks the data against the shape before it allocates.
Tensor TensorFromOnnx(const onnx_proto::TensorProto& proto);
// Replaces the type, shape and data, and keeps the name.
void TensorToOnnx(const Tensor& tensor, onnx_proto::TensorProto& proto);

}  // namespace gr
