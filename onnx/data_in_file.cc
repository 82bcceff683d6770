#include "graphrun/onnx/data_in_file.h"

#include <google/protobuf/io/zero_copy_stream_impl.h>
#include <google/protobuf/io/zero_copy_stream_impl_lite.h>
#include <google/protobuf/wire_format_lite.h>

#include <array>
#include <filesystem>
#include <fstream>
#include <random>
#include <sstream>

#include "graphrun/base/limits.h"
#include "graphrun/base/memory.h"
#include "graphrun/base/messages.h"

namespace gr {
namespace {

namespace io = google::protobuf::io;
using onnx_proto::TensorProto;
using WireFormat = google::protobuf::internal::WireFormatLite;

// A model that could guess it could have any file read.
const std::string& KeyOfNotes() {
  static const std::string key = [] {
    std::random_device draw;
    return fmt::format("{:08x}{:08x}{:08x}{:08x}", draw(), draw(), draw(), draw());
  }();
  return key;
}

struct FileRange {
  uint64_t offset = 0;
  uint64_t bytes = 0;
  std::string path;
};

std::optional<FileRange> RangeOf(const TensorProto& tensor) {
  for (const auto& entry : tensor.external_data()) {
    if (entry.key() != KeyOfNotes()) continue;
    std::istringstream note(entry.value());
    FileRange range;
    (note >> range.offset >> range.bytes).ignore();
    std::getline(note, range.path, '\0');
    return range;
  }
  return std::nullopt;
}

class OutlineReader {
 public:
  OutlineReader(std::string path, std::istream& file)
      : path_(std::move(path)), stream_(&file), in_(&stream_) {}

  // Copies the message of the next `bytes` bytes, which is `depth` steps along the way.
  bool Copy(size_t depth, int bytes, std::string& copy) {
    // From the model to its graph, to an initialiser, and to that one's data.
    constexpr std::array<int, 3> kWay = {onnx_proto::ModelProto::kGraphFieldNumber,
                                         onnx_proto::GraphProto::kInitializerFieldNumber,
                                         TensorProto::kRawDataFieldNumber};
    io::StringOutputStream stream(&copy);
    io::CodedOutputStream out(&stream);
    TensorProto note;
    const io::CodedInputStream::Limit outer = in_.PushLimit(bytes);
    while (in_.BytesUntilLimit() > 0) {
      const uint32_t tag = in_.ReadTag();
      if (tag != WireFormat::MakeTag(kWay[depth], WireFormat::WIRETYPE_LENGTH_DELIMITED)) {
        if (!WireFormat::SkipField(&in_, tag, &out)) return false;
        continue;
      }
      int length = 0;
      if (!in_.ReadVarintSizeAsInt(&length) || length > in_.BytesUntilLimit()) return false;
      const bool is_data = depth + 1 == kWay.size();
      note.Clear();
      std::string inner;
      if (is_data && static_cast<uint64_t>(length) >= kLeastBytesInFile) {
        LeaveInFile(note, path_, in_.CurrentPosition(), length);
        if (!in_.Skip(length)) return false;
      } else if (is_data ? !in_.ReadString(&inner, length) : !Copy(depth + 1, length, inner)) {
        return false;
      }
      WireFormat::WriteBytes(kWay[depth], inner, &out);
    }
    in_.PopLimit(outer);
    return note.SerializeToCodedStream(&out);
  }

 private:
  const std::string path_;
  io::IstreamInputStream stream_;
  io::CodedInputStream in_;
};

}  // namespace

void LeaveInFile(TensorProto& tensor, const std::string& path, uint64_t offset, uint64_t bytes) {
  auto& note = *tensor.add_external_data();
  note.set_key(KeyOfNotes());
  note.set_value(fmt::format("{} {} {}", offset, bytes, std::filesystem::absolute(path).string()));
}

bool IsInFile(const TensorProto& tensor) { return RangeOf(tensor).has_value(); }

std::string RawDataOf(const TensorProto& tensor, uint64_t most) {
  const std::optional<FileRange> range = RangeOf(tensor);
  if (!range) return tensor.raw_data().substr(0, most);
  const uint64_t bytes = std::min(range->bytes, most);
  ExpectMemory(static_cast<double>(bytes), "its data");
  std::string data(bytes, '\0');
  std::ifstream file(range->path, std::ios::binary);
  file.seekg(static_cast<std::streamoff>(range->offset));
  if (!file.read(data.data(), std::ssize(data)))
    Fail("cannot read its data in {}; has that file been changed or removed?", range->path);
  return data;
}

size_t BytesWithData(const TensorProto& tensor) {
  return tensor.ByteSizeLong() + RangeOf(tensor).value_or(FileRange()).bytes;
}

std::optional<std::string> ReadOutline(const std::string& path) {
  std::error_code error;
  const uintmax_t bytes = std::filesystem::file_size(path, error);
  const std::string real = std::filesystem::canonical(path, error);
  if (error || bytes > kMaxProtoBytes) return std::nullopt;
  std::ifstream file(real, std::ios::binary);
  std::string outline;
  if (!OutlineReader(real, file).Copy(0, static_cast<int>(bytes), outline)) return std::nullopt;
  return outline;
}

}  // namespace gr
