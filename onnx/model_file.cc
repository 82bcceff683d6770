#include "graphrun/onnx/model_file.h"

#include <google/protobuf/io/coded_stream.h>

#include <algorithm>
#include <array>
#include <charconv>
#include <cstring>
#include <filesystem>
#include <fstream>

#include "graphrun/base/files.h"
#include "graphrun/base/limits.h"
#include "graphrun/base/memory.h"
#include "graphrun/base/messages.h"
#include "graphrun/graph/dtypes.h"
#include "graphrun/onnx/data_in_file.h"

namespace gr {
namespace {

namespace fs = std::filesystem;
using onnx_proto::TensorProto;

// By their numbers in TensorProto.DataType.
constexpr std::array<std::string_view, 27> kTypeNames = {
    "undefined",      "float32",  "uint8",        "int8",           "uint16",
    "int16",          "int32",    "int64",        "string",         "bool",
    "float16",        "float64",  "uint32",       "uint64",         "complex64",
    "complex128",     "bfloat16", "float8e4m3fn", "float8e4m3fnuz", "float8e5m2",
    "float8e5m2fnuz", "uint4",    "int4",         "float4e2m1",     "float8e8m0",
    "uint2",          "int2"};

// How many strings and messages the bytes may hold. Each that could be a message is taken for one.
int64_t CountParts(std::string_view bytes, int depth) {
  enum WireType : uint8_t { kVarint = 0, kEightBytes = 1, kWithLength = 2, kFourBytes = 5 };
  google::protobuf::io::CodedInputStream in(reinterpret_cast<const uint8_t*>(bytes.data()),
                                            static_cast<int>(bytes.size()));
  int64_t parts = 0;
  // A tag is 8 times the number of a field, which is not 0, plus its wire type.
  for (uint32_t tag = in.ReadTag(); tag >= 8; tag = in.ReadTag()) {
    const uint32_t type = tag % 8;
    uint64_t length = type == kEightBytes ? 8 : type == kFourBytes ? 4 : 0;
    if ((type == kVarint || type == kWithLength) && !in.ReadVarint64(&length)) break;
    if (type == kVarint) continue;
    const std::string_view rest = bytes.substr(in.CurrentPosition());
    if (type > kFourBytes || length > rest.size() || !in.Skip(static_cast<int>(length))) break;
    if (type != kWithLength) continue;
    parts += 1 + (depth < kMaxNesting ? CountParts(rest.substr(0, length), depth + 1) : 0);
  }
  return parts;
}

void Parse(const std::string& path, std::string_view bytes, google::protobuf::MessageLite& message,
           std::string_view what) {
  if (bytes.empty()) Fail("{}: the file is empty", path);
  if (bytes.starts_with("version https://git-lfs")) {
    Fail("{}: this is a Git LFS pointer, not {}; run git lfs pull", path, what);
  }
  if (std::ssize(bytes) > kMaxProtoBytes) {
    Fail("{}: {} holds at most 2 GiB; larger data belongs in external files", path, what);
  }
  // An empty message is two bytes in the file, but a whole object in memory.
  constexpr int64_t kBytesOfAPart = 160;
  ExpectMemory(static_cast<double>(std::ssize(bytes) + kBytesOfAPart * CountParts(bytes, 0)), path);
  if (!message.ParseFromArray(bytes.data(), static_cast<int>(bytes.size()))) {
    Fail("{}: this is not {}, or it is damaged or cut short", path, what);
  }
}

TensorType TypeOf(const TensorProto& proto) {
  const std::optional<DType> dtype = DTypeFromOnnx(proto.data_type());
  if (!dtype) Fail("its element type {} is not supported", OnnxTypeName(proto.data_type()));
  if (proto.dims_size() > kMaxRank) Fail("it has more than {} axes", kMaxRank);
  const Shape shape(std::vector<int64_t>(proto.dims().begin(), proto.dims().end()));
  if (!shape.is_static()) Fail("it has a negative size");
  return {*dtype, shape};
}

uint64_t ByteCount(const onnx_proto::StringStringEntryProto& entry) {
  const std::string& text = entry.value();
  uint64_t count = 0;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), count);
  if (error != std::errc() || end != text.data() + text.size()) {
    Fail("the {} of its external data, '{}', is not a number of bytes", entry.key(), text);
  }
  return count;
}

// Hugging Face's cache keeps each file of a model in CACHE/MODEL/blobs/, or in a folder of
// CACHE/blobs/, and has folders of links to them. A model that is such a link may name the others.
bool IsBlobBeside(const fs::path& owner, const fs::path& file) {
  std::error_code no_link;
  const fs::path target = owner.parent_path() / fs::read_symlink(owner, no_link);
  if (no_link) return false;
  const fs::path blobs = fs::canonical(target.parent_path(), no_link);
  return blobs.filename() == "blobs" &&
         (file.parent_path() == blobs ||
          file.parent_path().parent_path() == blobs.parent_path().parent_path() / "blobs");
}

// Follows links before it decides, so that none leads out of the owner's folder.
fs::path FileInside(const fs::path& owner, const std::string& location) {
  const fs::path folder = owner.has_parent_path() ? owner.parent_path() : ".";
  const fs::path relative = location;
  if (location.empty() || location.find('\0') != std::string::npos) {
    Fail("its external data has no valid location");
  }
  const auto refuse = [&] {
    Fail("its external data '{}' lies outside the model's folder", location);
  };
  if (relative.is_absolute() || *relative.lexically_normal().begin() == "..") refuse();
  std::error_code error;
  const fs::path root = fs::canonical(folder, error);
  fs::path file = error ? root : fs::canonical(root / relative, error);
  if (error) {
    Fail("cannot read its external data {}: {}", (folder / relative).string(), error.message());
  }
  if (std::mismatch(root.begin(), root.end(), file.begin(), file.end()).first != root.end() &&
      !IsBlobBeside(owner, file)) {
    refuse();
  }
  if (!fs::is_regular_file(file, error)) Fail("its external data '{}' is not a file", location);
  return file;
}

// Moves tensors' external data into the tensors.
class ExternalData {
 public:
  explicit ExternalData(const std::string& owner) : owner_(owner) {}

  void Load(TensorProto& tensor, bool leave = false) {
    // Other types are listed with all else that is not supported.
    if (tensor.data_location() != TensorProto::EXTERNAL || !DTypeFromOnnx(tensor.data_type())) {
      return;
    }
    try {
      Locate(tensor);
      if (leave && TypeOf(tensor).bytes() >= kLeastBytesInFile) return;
      *tensor.mutable_raw_data() = RawDataOf(tensor);
    } catch (const Error&) {
      RethrowAt(fmt::format("tensor '{}'", tensor.name()), std::current_exception());
    }
    tensor.clear_external_data();
  }

  void Load(google::protobuf::RepeatedPtrField<onnx_proto::NodeProto>& nodes) {
    for (onnx_proto::NodeProto& node : nodes) {
      for (onnx_proto::AttributeProto& attribute : *node.mutable_attribute()) {
        if (attribute.has_t()) Load(*attribute.mutable_t());
        if (!attribute.has_g()) continue;
        for (TensorProto& tensor : *attribute.mutable_g()->mutable_initializer()) Load(tensor);
        Load(*attribute.mutable_g()->mutable_node());
      }
    }
  }

 private:
  // Tensors may share bytes, but a small model must not fill the memory with copies of them.
  static constexpr uint64_t kMostReadsOfAFile = 16;

  void Locate(TensorProto& tensor) {
    const TensorType type = TypeOf(tensor);
    const uint64_t bytes = type.bytes();
    std::string location;
    uint64_t offset = 0;
    for (const auto& entry : tensor.external_data()) {
      if (entry.key() == "location") location = entry.value();
      if (entry.key() == "offset") offset = ByteCount(entry);
      if (entry.key() == "length" && ByteCount(entry) != bytes) {
        Fail("its external data has {} bytes, but {} needs {}", entry.value(), ToString(type),
             bytes);
      }
    }
    const fs::path path = FileInside(owner_, location);
    std::ifstream file(path, std::ios::binary | std::ios::ate);
    if (!file) Fail("cannot read its external data {}", path.string());
    const auto size = static_cast<uint64_t>(std::max<std::streamoff>(file.tellg(), 0));
    if (offset > size || bytes > size - offset) {
      Fail("its external data is {} bytes from byte {} of '{}', which has only {}", bytes, offset,
           location, size);
    }
    if ((bytes_read_[path] += bytes) / kMostReadsOfAFile > size) {
      Fail("too many tensors share the same bytes of '{}'", location);
    }
    tensor.clear_external_data();
    tensor.clear_data_location();
    LeaveInFile(tensor, path, offset, bytes);
  }

  fs::path owner_;
  std::map<std::string, uint64_t> bytes_read_;
};

template <typename T, typename Field>
Tensor FromField(const TensorType& type, const Field& field) {
  if (field.size() != type.shape.elements()) {
    Fail("it has {} values, but {} needs {}", field.size(), ToString(type), type.shape.elements());
  }
  Tensor tensor(type);
  std::transform(field.begin(), field.end(), static_cast<T*>(tensor.raw()), [&](auto value) {
    if (std::is_integral_v<T> && !std::is_same_v<T, bool> && static_cast<T>(value) != value) {
      Fail("{} cannot hold {}", ToString(type.dtype), value);
    }
    return static_cast<T>(value);
  });
  return tensor;
}

Tensor FromBytes(const TensorType& type, const std::string& bytes) {
  if (bytes.size() != type.bytes()) {
    Fail("it has {} bytes, but {} needs {}", bytes.size(), ToString(type), type.bytes());
  }
  Tensor tensor(type);
  if (type.dtype == kBool) {
    std::ranges::transform(bytes, tensor.data<bool>(), [](char byte) { return byte != 0; });
  } else if (!bytes.empty()) {
    std::memcpy(tensor.raw(), bytes.data(), bytes.size());
  }
  return tensor;
}

Tensor Decode(const TensorProto& proto) {
  const TensorType type = TypeOf(proto);
  if (proto.has_segment()) Fail("it is a segment of a tensor, which is not supported");
  if (proto.data_location() == TensorProto::EXTERNAL) Fail("its external data was not loaded");
  if (IsInFile(proto)) return FromBytes(type, RawDataOf(proto));
  if (!proto.raw_data().empty()) return FromBytes(type, proto.raw_data());
  switch (type.dtype) {
    case kFloat32:
      return FromField<float>(type, proto.float_data());
    case kFloat64:
      return FromField<double>(type, proto.double_data());
    case kInt64:
      return FromField<int64_t>(type, proto.int64_data());
    case kInt32:
      return FromField<int32_t>(type, proto.int32_data());
    case kUInt8:
      return FromField<uint8_t>(type, proto.int32_data());
    case kInt8:
      return FromField<int8_t>(type, proto.int32_data());
    case kInt16:
      return FromField<int16_t>(type, proto.int32_data());
    case kFloat16:
    case kBFloat16:  // The field holds their bits.
      return FromField<uint16_t>(type, proto.int32_data());
    case kBool:
      break;
  }
  return FromField<bool>(type, proto.int32_data());
}

}  // namespace

OnnxSource ParseModel(const std::string& path, std::string_view bytes) {
  OnnxSource source{path};
  Parse(path, bytes, source.proto, "an ONNX model");
  if (!source.proto.has_graph()) Fail("{}: this is not an ONNX model: it has no graph", path);
  return source;
}

OnnxSource ReadModel(const std::string& path, bool leave) {
  const std::optional<std::string> outline = leave ? ReadOutline(path) : std::nullopt;
  OnnxSource source =
      outline ? ParseModel(path, *outline) : ParseModel(path, ReadFile(path, kMaxProtoBytes));
  try {
    ExternalData data(path);
    onnx_proto::GraphProto& graph = *source.proto.mutable_graph();
    for (TensorProto& tensor : *graph.mutable_initializer()) data.Load(tensor, leave);
    data.Load(*graph.mutable_node());
    for (auto& function : *source.proto.mutable_functions()) data.Load(*function.mutable_node());
  } catch (const Error&) {
    RethrowAt(path, std::current_exception());
  }
  return source;
}

Tensor ReadOnnxTensor(const std::string& path) {
  TensorProto proto;
  Parse(path, ReadFile(path, kMaxProtoBytes), proto, "an ONNX tensor");
  if (proto.data_type() == TensorProto::UNDEFINED) {
    Fail("{}: this is not an ONNX tensor: it has no element type", path);
  }
  try {
    ExternalData(path).Load(proto);
    return TensorFromOnnx(proto);
  } catch (const Error&) {
    RethrowAt(path, std::current_exception());
  }
}

bool IsDefaultDomain(std::string_view domain) { return domain.empty() || domain == "ai.onnx"; }

std::optional<DType> DTypeFromOnnx(int64_t data_type) {
  for (const DType dtype : kDTypes) {
    if (DTypeToOnnx(dtype) == data_type) return dtype;
  }
  return std::nullopt;
}

int DTypeToOnnx(DType dtype) {
  switch (dtype) {
    case kFloat32:
      return TensorProto::FLOAT;
    case kFloat64:
      return TensorProto::DOUBLE;
    case kInt32:
      return TensorProto::INT32;
    case kInt64:
      return TensorProto::INT64;
    case kUInt8:
      return TensorProto::UINT8;
    case kInt8:
      return TensorProto::INT8;
    case kInt16:
      return TensorProto::INT16;
    case kFloat16:
      return TensorProto::FLOAT16;
    case kBFloat16:
      return TensorProto::BFLOAT16;
    case kBool:
      break;
  }
  return TensorProto::BOOL;
}

std::string OnnxTypeName(int64_t data_type) {
  if (data_type < 0 || data_type >= std::ssize(kTypeNames)) {
    return fmt::format("number {}", data_type);
  }
  return std::string(kTypeNames[data_type]);
}

Tensor TensorFromOnnx(const TensorProto& proto) {
  try {
    return Decode(proto);
  } catch (const InputError&) {
    RethrowAt(proto.name().empty() ? "the tensor" : fmt::format("tensor '{}'", proto.name()),
              std::current_exception());
  }
}

void TensorToOnnx(const Tensor& tensor, TensorProto& proto) {
  const std::string name(proto.name());
  proto.Clear();
  if (!name.empty()) proto.set_name(name);
  proto.set_data_type(DTypeToOnnx(tensor.dtype()));
  for (const int64_t size : tensor.shape()) proto.add_dims(size);
  if (tensor.bytes() > 0) proto.set_raw_data(tensor.raw(), tensor.bytes());
}

}  // namespace gr
