#include "graphrun/onnx/export/write_model.h"

#include <google/protobuf/io/coded_stream.h>
#include <zlib.h>

#include <array>
#include <filesystem>

#include "graphrun/base/files.h"
#include "graphrun/base/limits.h"
#include "graphrun/base/messages.h"
#include "graphrun/graph/tensor_bytes.h"
#include "graphrun/onnx/model_edits.h"
#include "graphrun/onnx/model_file.h"

namespace gr {
namespace {

// Shape inference reads small tensors, and only finds them inside the model.
constexpr size_t kLeastExternalBytes = 1024;
// A page, so that a runtime can map the tensors.
constexpr size_t kAlignment = 4096;

void AddEntry(onnx_proto::TensorProto& tensor, const std::string& key, const std::string& value) {
  auto& entry = *tensor.add_external_data();
  entry.set_key(key);
  entry.set_value(value);
}

// An initialiser, whose data is fetched when it is written if it has a `value`.
struct Stored {
  onnx_proto::TensorProto proto;
  const TensorOnDemand* value = nullptr;

  size_t data_bytes() const {
    return value != nullptr ? value->type.bytes() : proto.raw_data().size();
  }
  void WithData(const std::function<void(std::string_view)>& use) const {
    value != nullptr ? use(BytesOf(value->get())) : use(proto.raw_data());
  }
};

std::vector<Stored> TakeInitializers(onnx_proto::GraphProto& graph, const TensorsOnDemand& values) {
  std::vector<Stored> all;
  for (onnx_proto::TensorProto& tensor : *graph.mutable_initializer()) {
    const auto found = values.find(tensor.name());
    Stored& stored = all.emplace_back(Stored{std::move(tensor)});
    if (found == values.end()) continue;
    const TensorType& type = found->second.type;
    TensorToOnnx(Tensor(type.dtype, {0}), stored.proto);
    stored.proto.mutable_dims()->Assign(type.shape.begin(), type.shape.end());
    if (type.bytes() > 0) stored.value = &found->second;
  }
  graph.clear_initializer();
  return all;
}

// The data of the large initialisers, in a file that is named after it.
class ExternalData {
 public:
  explicit ExternalData(std::vector<Stored>& initializers) {
    for (Stored& stored : initializers) {
      if (stored.data_bytes() >= kLeastExternalBytes) large_.push_back(&stored);
    }
  }

  void MoveBeside(const std::string& model_path) {
    if (large_.empty()) return;
    uLong crc = 0;
    uLong adler = 1;
    const std::vector<size_t> offsets = Walk([&](std::string_view part) {
      const auto* bytes = reinterpret_cast<const Bytef*>(part.data());
      crc = crc32_z(crc, bytes, part.size());
      adler = adler32_z(adler, bytes, part.size());
    });
    const std::string name = fmt::format("weights-{:08x}{:08x}.data", crc, adler);
    const std::string path = model_path.substr(0, model_path.rfind('/') + 1) + name;
    // Whoever made the model can work this name out, and send a link of that name along.
    std::error_code absent;
    const std::filesystem::file_status status = std::filesystem::symlink_status(path, absent);
    if (exists(status) && !is_regular_file(status)) {
      Fail("{}: cannot write: something other than a plain file has that name", path);
    }
    FileReplacement file(path);
    Walk([&](std::string_view part) { file.Write(part); });
    file.Commit();
    for (size_t i = 0; i < large_.size(); ++i) {
      onnx_proto::TensorProto& tensor = large_[i]->proto;
      // The source may have left a location here that it did not use.
      tensor.clear_external_data();
      tensor.set_data_location(onnx_proto::TensorProto::EXTERNAL);
      AddEntry(tensor, "offset", std::to_string(offsets[i]));
      AddEntry(tensor, "length", std::to_string(large_[i]->data_bytes()));
      AddEntry(tensor, "location", name);
      tensor.clear_raw_data();
      large_[i]->value = nullptr;
    }
  }

 private:
  // Gives `use` the file's bytes, and returns where each tensor starts.
  std::vector<size_t> Walk(const std::function<void(std::string_view)>& use) const {
    std::vector<size_t> offsets;
    size_t size = 0;
    for (const Stored* stored : large_) {
      const std::string padding((kAlignment - size % kAlignment) % kAlignment, '\0');
      use(padding);
      stored->WithData(use);
      offsets.push_back(size + padding.size());
      size = offsets.back() + stored->data_bytes();
    }
    return offsets;
  }

  std::vector<Stored*> large_;
};

// What comes before `bytes` bytes of a message or a string.
std::string FieldStart(int field, size_t bytes) {
  using Coded = google::protobuf::io::CodedOutputStream;
  constexpr uint32_t kWithLength = 2;
  std::array<uint8_t, 16> start{};
  uint8_t* end = Coded::WriteVarint32ToArray(field * 8 + kWithLength, start.data());
  return {start.data(), Coded::WriteVarint64ToArray(bytes, end)};
}

// The file as pieces, each of which may be followed by a value that is still to be fetched.
struct Pieces {
  Pieces(const std::string& without_graph, const onnx_proto::GraphProto& graph,
         const std::vector<Stored>& initializers) {
    bytes = graph.ByteSizeLong();
    all.emplace_back();
    for (const Stored& stored : initializers) {
      const size_t later = stored.value != nullptr ? stored.data_bytes() : 0;
      std::string piece = stored.proto.SerializeAsString();
      if (later > 0) piece += FieldStart(onnx_proto::TensorProto::kRawDataFieldNumber, later);
      piece.insert(
          0, FieldStart(onnx_proto::GraphProto::kInitializerFieldNumber, piece.size() + later));
      bytes += piece.size() + later;
      all.emplace_back(std::move(piece), stored.value);
    }
    all[0].first = without_graph + FieldStart(onnx_proto::ModelProto::kGraphFieldNumber, bytes);
    bytes += all[0].first.size();
    if (bytes <= kMaxProtoBytes) all[0].first += graph.SerializeAsString();
  }

  std::vector<std::pair<std::string, const TensorOnDemand*>> all;
  size_t bytes = 0;
};

}  // namespace

TensorOnDemand WeightAs(const TensorsOnDemand& weights, const std::string& variable,
                        const TensorType& type) {
  const auto found = weights.find(variable);
  if (found == weights.end()) Fail("the weights lack the variable '{}'", variable);
  if (found->second.type.shape != type.shape) {
    Fail("the variable '{}' is {}, but its weights are {}", variable, ToString(type),
         ToString(found->second.type));
  }
  return {type, [get = found->second.get, dtype = type.dtype] { return get().ConvertedTo(dtype); }};
}

void WriteModel(onnx_proto::ModelProto model, const TensorsOnDemand& values,
                const std::string& path, const OnnxFileOptions& options) {
  CheckWritable(path);
  for (const auto& [key, value] : options.metadata) SetMetadata(model, key, value);
  onnx_proto::GraphProto graph = std::move(*model.mutable_graph());
  model.clear_graph();
  const std::string without_graph = model.SerializeAsString();
  std::vector<Stored> initializers = TakeInitializers(graph, values);
  Pieces pieces(without_graph, graph, initializers);
  if (options.external_data || pieces.bytes > kMaxProtoBytes) {
    // First, so that the model never names a file that is not there.
    ExternalData(initializers).MoveBeside(path);
    pieces = Pieces(without_graph, graph, initializers);
  }
  if (pieces.bytes > kMaxProtoBytes) {
    Fail("{}: even without its weights the model takes {}, but an ONNX file holds at most 2 GiB",
         path, HumanBytes(static_cast<double>(pieces.bytes)));
  }
  FileReplacement file(path);
  for (const auto& [piece, value] : pieces.all) {
    file.Write(piece);
    if (value != nullptr) file.Write(BytesOf(value->get()));
  }
  file.Commit();
}

}  // namespace gr
