// NumPy's .npz: a zip archive with a .npy file for each array.
#include <algorithm>

#include "graphrun/base/messages.h"
#include "graphrun/data/file_rows.h"
#include "graphrun/data/other_formats.h"
#include "graphrun/data/zip.h"

namespace gr {
namespace {

void ReadToEnd(ByteStream& stream, int64_t bytes) {
  constexpr int64_t kPiece = 1 << 20;
  for (; bytes > 0; bytes -= kPiece) stream.ReadString(std::min(bytes, kPiece), "the array");
  stream.ExpectEnd();
}

Dataset::Array OpenMember(const std::shared_ptr<const RandomAccessFile>& file,
                          const ZipArchive& archive, const ZipMember& member,
                          const DataOptions& options) {
  const std::unique_ptr<ByteStream> stream = archive.Open(member);
  ArrayHeader header;
  try {
    header = ReadArrayHeader(*stream);
  } catch (const InputError& error) {
    return UnreadableArray(member.name, error.what());
  }
  if (member.deflated || !StaysInFile(header, options)) {
    return {ReadArrayValues(*stream, header)};
  }
  const auto start = static_cast<int64_t>(stream->position());
  if (start + header.bytes() != member.bytes) {
    Fail("it has {} bytes, but its shape needs {}", member.bytes - start, header.bytes());
  }
  // For its checksum, and to learn where it ends.
  ReadToEnd(*stream, header.bytes());
  return {.source = RowsInFile(file, archive.position() - header.bytes(), header)};
}

}  // namespace

NamedArrays OpenNpz(const std::string& path, const DataOptions& options) {
  std::string place = path;
  try {
    const auto file = std::make_shared<const RandomAccessFile>(path);
    ZipArchive archive(*file);
    NamedArrays arrays;
    size_t unpacked_bytes = 0;
    for (const ZipMember& member : archive.Members()) {
      std::string name = member.name;
      if (name.ends_with(".npy")) name.resize(name.size() - 4);
      place = fmt::format("{}: array '{}'", path, name);
      if (member.deflated) {
        unpacked_bytes += member.bytes;
        ExpectWithinLimit(unpacked_bytes, options.most_unpacked_bytes);
      }
      if (arrays.contains(name)) Fail("the file has two of that name");
      arrays[name] = OpenMember(file, archive, member, options);
    }
    return arrays;
  } catch (const Error&) {
    RefuseOtherFormat(path);
    RethrowAt(place, std::current_exception());
  }
}

}  // namespace gr
