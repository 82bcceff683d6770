#include "graphrun/graph/files.h"
#include "graphrun/graph/messages.h"
#include "graphrun/runtime/data/array_formats.h"
#include "graphrun/runtime/data/tensor_files.h"

namespace gr {
namespace {

[[noreturn]] void RefuseFormat(const std::string& extension) {
  if (extension == ".npz") {
    Fail("this version cannot read .npz files; unzip it and give each .npy file as INPUT=FILE");
  }
  if (extension == ".csv" || extension == ".tsv") {
    Fail("this version cannot read tables; save each input as a .npy file");
  }
  Fail("expected an IDX or .npy file, but it starts as neither does");
}

}  // namespace

Tensor ReadArray(const std::string& path) {
  try {
    InputFile file(path, InputFile::Gzip::kIfMarked);
    const std::optional<unsigned char> first = file.ReadByte();
    if (!first) Fail("the file is empty; expected an IDX or .npy file");
    if (*first != kIdxFirstByte && *first != kNpyFirstByte) RefuseFormat(Extension(path));
    Tensor array = *first == kIdxFirstByte ? ReadIdx(file) : ReadNpy(file);
    file.ExpectEnd();
    return array;
  } catch (const Error&) {
    RethrowAt(path, std::current_exception());
  }
}

}  // namespace gr
