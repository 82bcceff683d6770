#include "graphrun/data/other_formats.h"

#include <algorithm>
#include <filesystem>
#include <fstream>

#include "graphrun/base/files.h"
#include "graphrun/base/messages.h"

namespace gr {
namespace {

struct OtherFormat {
  std::string_view name;
  // Bytes that lie near the start of such a file, if any tell it.
  std::string_view mark;
  std::vector<std::string_view> endings;
  std::string_view remedy;
};

constexpr std::string_view kAsArrays = "save its arrays as .safetensors or .npz";
constexpr std::string_view kAsTable = "save it as CSV, or its columns as .npz";

std::string StartOf(const std::string& path) {
  // Room for a zip file's first name, which for PyTorch begins with the file's own.
  std::string start(512, '\0');
  start.resize(std::ifstream(path, std::ios::binary).read(start.data(), 512).gcount());
  return start;
}

}  // namespace

void RefuseOtherFormat(const std::string& path) {
  if (std::error_code ignored; !std::filesystem::is_regular_file(path, ignored)) return;
  const OtherFormat formats[] = {
      {"a PyTorch file",
       "/data.pkl",
       {".pt", ".pth"},
       "save its tensors with safetensors.torch.save_file, or export the model to ONNX"},
      {"a Parquet file", "PAR1\x15", {".parquet"}, kAsTable},
      {"an HDF5 file",
       "\x89HDF\r\n",
       {},
       "it takes one only as data, and under a name that ends in .h5 or .hdf5"},
      {"an Arrow or Feather file", "ARROW1", {".arrow", ".feather"}, kAsTable},
      {"a MATLAB file", "MAT-file", {".mat"}, kAsArrays},
      {"an SQLite database", "SQLite format 3", {}, kAsTable},
      {"a Python pickle", "", {".pkl", ".pickle", ".joblib"}, kAsArrays},
      {"a Keras model", "", {".keras"}, "export the model to ONNX"},
      {"a TFRecord file", "", {".tfrecord", ".tfrecords"}, kAsArrays},
      {"a JSON file", "", {".json", ".jsonl"}, kAsTable}};
  const std::string start = StartOf(path);
  const auto* found = std::ranges::find_if(formats, [&](const OtherFormat& format) {
    return !format.mark.empty() && start.find(format.mark) != std::string::npos;
  });
  if (found == std::end(formats)) {
    found = std::ranges::find_if(formats, [&](const OtherFormat& format) {
      return std::ranges::count(format.endings, Extension(path)) > 0;
    });
  }
  if (found == std::end(formats)) return;
  Fail("{}: this is {}, which graphrun does not read; {}", path, found->name, found->remedy);
}

}  // namespace gr
