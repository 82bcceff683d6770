// safetensors: the header's length in 64 bits, a JSON header that gives each array's type, shape
// and byte range, and then the arrays without gaps.
#include <algorithm>

#include "graphrun/base/characters.h"
#include "graphrun/base/files.h"
#include "graphrun/base/limits.h"
#include "graphrun/base/messages.h"
#include "graphrun/data/array_formats.h"
#include "graphrun/data/file_rows.h"
#include "graphrun/data/input_file.h"
#include "graphrun/data/json.h"
#include "graphrun/data/other_formats.h"
#include "graphrun/data/tensor_files.h"

namespace gr {
namespace {

using Json = nlohmann::json;
using Kind = Encoding::Kind;

constexpr const char* kMetadataKey = "__metadata__";

struct NamedEncoding {
  std::string_view name;
  Encoding encoding;
};

constexpr NamedEncoding kEncodings[] = {
    {"F64", {Kind::kFloat, 8}},       {"F32", {Kind::kFloat, 4}},    {"F16", {Kind::kFloat, 2}},
    {"BF16", {Kind::kBrainFloat, 2}}, {"I64", {Kind::kSigned, 8}},   {"I32", {Kind::kSigned, 4}},
    {"I16", {Kind::kSigned, 2}},      {"I8", {Kind::kSigned, 1}},    {"U64", {Kind::kUnsigned, 8}},
    {"U32", {Kind::kUnsigned, 4}},    {"U16", {Kind::kUnsigned, 2}}, {"U8", {Kind::kUnsigned, 1}},
    {"BOOL", {Kind::kBool, 1}},
};

struct Entry {
  std::string name;
  Encoding encoding;
  Shape shape;
  int64_t begin = 0;
  int64_t end = 0;
};

Encoding ParseEncoding(const Json& fields) {
  const auto field = fields.find("dtype");
  if (field == fields.end() || !field->is_string()) Fail("expected a string as \"dtype\"");
  const auto& name = field->get_ref<const std::string&>();
  for (const NamedEncoding& known : kEncodings) {
    if (known.name == name) return known.encoding;
  }
  Fail("the element type is '{}'; expected floats of 16 bits or more, integers or booleans", name);
}

std::vector<int64_t> ParseCounts(const Json& fields, const char* key) {
  const auto is_count = [](const Json& item) {
    return item.is_number_unsigned() && item.get<int64_t>() >= 0;
  };
  const auto field = fields.find(key);
  if (field == fields.end() || !field->is_array() ||
      !std::all_of(field->begin(), field->end(), is_count)) {
    Fail("expected a list of whole numbers as \"{}\"", key);
  }
  return field->get<std::vector<int64_t>>();
}

Entry ParseEntry(const std::string& name, const Json& fields) {
  try {
    Entry entry{name, ParseEncoding(fields), Shape(ParseCounts(fields, "shape"))};
    ExpectRankWithinLimit(entry.shape);
    const std::vector<int64_t> offsets = ParseCounts(fields, "data_offsets");
    const int64_t bytes = entry.shape.elements() * entry.encoding.bytes;
    if (offsets.size() != 2 || offsets[1] - offsets[0] != bytes) {
      Fail("expected two \"data_offsets\" that are {} bytes apart, for the shape {}", bytes,
           ToString(entry.shape));
    }
    entry.begin = offsets[0];
    entry.end = offsets[1];
    return entry;
  } catch (const Error&) {
    RethrowAt(fmt::format("array '{}'", name), std::current_exception());
  }
}

// In the order of their data.
std::vector<Entry> ReadHeader(InputFile& file, Metadata* metadata) {
  const std::optional<unsigned char> low_byte = file.ReadByte();
  if (!low_byte) Fail("the file is empty; expected a safetensors file");
  uint64_t length = 0;
  file.Read(&length, sizeof length - 1, "the rest of the header's length");
  length = length << 8 | *low_byte;
  if (length > kMaxHeaderBytes) Fail("expected a safetensors file, but it does not start as one");
  const Json header = ParseJson(file.ReadString(length, "the header"));
  if (!header.is_object()) Fail("expected a safetensors file, but its header is no JSON object");

  if (metadata != nullptr && header.contains(kMetadataKey)) {
    for (const auto& item : header[kMetadataKey].items()) {
      if (item.value().is_string()) metadata->emplace(item.key(), item.value());
    }
  }
  std::vector<Entry> entries;
  for (auto item = header.begin(); item != header.end(); ++item) {
    if (item.key() != kMetadataKey) entries.push_back(ParseEntry(item.key(), item.value()));
  }
  std::sort(entries.begin(), entries.end(), [](const Entry& a, const Entry& b) {
    return std::pair(a.begin, a.end) < std::pair(b.begin, b.end);
  });
  return entries;
}

void ExpectStart(const Entry& entry, int64_t position) {
  if (entry.begin == position) return;
  Fail("array '{}' starts at offset {}; expected {}, with no gap or overlap", entry.name,
       entry.begin, position);
}

TensorType ExactType(const Entry& entry) {
  for (const DType narrow : {kFloat16, kBFloat16, kInt8, kInt16}) {
    if (EncodingOf(narrow) == entry.encoding) return {narrow, entry.shape};
  }
  return {DTypeFor(entry.encoding), entry.shape};
}

Tensor ReadExactly(const Entry& entry, const std::function<void(char*)>& read) {
  Tensor array(ExactType(entry));
  if (array.dtype() == DTypeFor(entry.encoding)) {
    DecodeElements(entry.encoding, read, array);
  } else {
    read(static_cast<char*>(array.raw()));
  }
  return array;
}

std::string_view NameOf(DType dtype) {
  const auto matches = [&](const NamedEncoding& known) {
    return known.encoding == EncodingOf(dtype);
  };
  return std::find_if(std::begin(kEncodings), std::end(kEncodings), matches)->name;
}

void ExpectStorableName(const std::string& name, const std::string& path) {
  if (name == kMetadataKey) Fail("{}: safetensors keeps the name '{}' for itself", path, name);
  if (!IsUtf8(name)) Fail("{}: the name '{}' is not valid UTF-8", path, name);
}

}  // namespace

NamedArrays OpenSafetensors(const std::string& path, const DataOptions& options,
                            Metadata* metadata) {
  try {
    InputFile file(path, InputFile::Gzip::kNever);
    std::shared_ptr<const RandomAccessFile> shared;
    NamedArrays arrays;
    int64_t position = 0;
    for (const Entry& entry : ReadHeader(file, metadata)) {
      const std::string what = fmt::format("array '{}'", entry.name);
      ExpectStart(entry, position);
      const ArrayHeader header = {entry.encoding, entry.shape};
      Dataset::Array& array = arrays[entry.name];
      if (file.is_plain() && StaysInFile(header, options)) {
        if (!shared) shared = std::make_shared<RandomAccessFile>(path);
        array.source = RowsInFile(shared, file.position(), header);
        file.Skip(header.bytes(), what);
      } else {
        array.values = ReadElements(file, entry.encoding, entry.shape, what);
      }
      position = entry.end;
    }
    file.ExpectEnd();
    return arrays;
  } catch (const Error&) {
    RefuseOtherFormat(path);
    RethrowAt(path, std::current_exception());
  }
}

TensorsOnDemand SafetensorsOnDemand(const std::string& path, Metadata* metadata) {
  try {
    InputFile file(path, InputFile::Gzip::kNever);
    const auto shared = file.is_plain() ? std::make_shared<RandomAccessFile>(path) : nullptr;
    TensorsOnDemand arrays;
    int64_t position = 0;
    for (const Entry& entry : ReadHeader(file, metadata)) {
      const std::string what = fmt::format("array '{}'", entry.name);
      const int64_t bytes = entry.end - entry.begin;
      ExpectStart(entry, std::exchange(position, entry.end));
      if (!shared) {
        arrays.merge(OnDemand(
            {{entry.name, ReadExactly(entry, [&](char* to) { file.Read(to, bytes, what); })}}));
        continue;
      }
      const auto get = [=, start = file.position()] {
        try {
          Tensor array = ReadExactly(entry, [&](char* to) { shared->Read(start, bytes, to); });
          shared->ExpectUnchanged();
          return array;
        } catch (const Error&) {
          RethrowAt(path, std::current_exception());
        }
      };
      arrays[entry.name] = {ExactType(entry), get};
      file.Skip(bytes, what);
    }
    file.ExpectEnd();
    return arrays;
  } catch (const Error&) {
    RefuseOtherFormat(path);
    RethrowAt(path, std::current_exception());
  }
}

TensorMap ReadSafetensors(const std::string& path) {
  Metadata unused;
  return ReadSafetensors(path, unused);
}

TensorMap ReadSafetensors(const std::string& path, Metadata& metadata) {
  TensorMap arrays;
  for (auto& [name, array] : OpenSafetensors(path, AllInMemory(), &metadata)) {
    arrays[name] = array.values;
  }
  return arrays;
}

SafetensorsLayout LayOutSafetensors(const std::map<std::string, TensorType>& types,
                                    const std::string& path, const Metadata& metadata) {
  SafetensorsLayout layout;
  using nlohmann::ordered_json;
  // Filled as the vector that it is, since adding by name searches all the earlier names.
  ordered_json::object_t entries;
  entries.reserve(types.size() + 1);
  if (!metadata.empty()) entries.emplace_back(kMetadataKey, metadata);
  size_t position = 0;
  // With the widest elements first, every array is aligned for readers that map the file.
  for (const size_t element_bytes : {8, 4, 2, 1}) {
    for (const auto& [name, type] : types) {
      if (SizeOf(type.dtype) != element_bytes) continue;
      ExpectStorableName(name, path);
      entries.emplace_back(
          name, ordered_json{{"dtype", NameOf(type.dtype)},
                             {"shape", std::vector<int64_t>(type.shape.begin(), type.shape.end())},
                             {"data_offsets", {position, position + type.bytes()}}});
      layout.order.push_back(name);
      position += type.bytes();
    }
  }
  std::string header = ordered_json(std::move(entries)).dump();
  while (header.size() % 8 != 0) header += ' ';
  const uint64_t length = header.size();
  if (length > kMaxHeaderBytes) {
    Fail("{}: the names and shapes take {} bytes; the limit is {}", path, length, kMaxHeaderBytes);
  }
  layout.header = std::string(reinterpret_cast<const char*>(&length), sizeof length) + header;
  return layout;
}

void WriteSafetensors(const TensorMap& arrays, const std::string& path) {
  WriteSafetensors(arrays, {}, path);
}

void WriteSafetensors(const TensorMap& arrays, const Metadata& metadata, const std::string& path) {
  WriteSafetensors(OnDemand(arrays), metadata, path);
}

void WriteSafetensors(const TensorsOnDemand& arrays, const Metadata& metadata,
                      const std::string& path, const std::vector<std::string>& order) {
  std::map<std::string, TensorType> types;
  for (const auto& [name, array] : arrays) types[name] = array.type;
  const SafetensorsLayout layout = LayOutSafetensors(types, path, metadata);
  std::map<std::string, int64_t> starts;
  size_t end = layout.header.size();
  for (const std::string& name : layout.order) {
    starts[name] = static_cast<int64_t>(std::exchange(end, end + types[name].bytes()));
  }
  FileReplacement file(path);
  file.Write(layout.header);
  for (const std::string& name : order.empty() ? layout.order : order) {
    const Tensor array = arrays.at(name).get();
    file.MoveTo(starts[name]);
    file.Write(BytesOf(array));
  }
  file.Commit();
}

}  // namespace gr
