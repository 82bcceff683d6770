#include "graphrun/runtime/data/dataset.h"

#include <sys/stat.h>

#include <cerrno>
#include <cstring>

#include "graphrun/graph/files.h"
#include "graphrun/graph/messages.h"
#include "graphrun/runtime/data/tensor_files.h"

namespace gr {
namespace {

bool Exists(const std::string& path) {
  struct stat status {};
  return stat(path.c_str(), &status) == 0;
}

bool IsFolder(const std::string& path) {
  struct stat status {};
  return stat(path.c_str(), &status) == 0 && S_ISDIR(status.st_mode);
}

// Such as "train-images-idx3-ubyte". Some copies of MNIST have a dot before "idx".
std::string MnistName(DataSplit split, std::string_view array, char separator = '-') {
  return fmt::format("{}-{}{}idx{}-ubyte", split == DataSplit::kTrain ? "train" : "t10k", array,
                     separator, array == "images" ? 3 : 1);
}

// "" if there is none.
std::string FindMnistFile(const std::string& folder, DataSplit split, std::string_view array) {
  const std::string prefix = folder.ends_with('/') ? folder : folder + '/';
  for (const char* ending : {"", ".gz"}) {
    for (const char separator : {'-', '.'}) {
      std::string path = prefix + MnistName(split, array, separator) + ending;
      if (Exists(path) && !IsFolder(path)) return path;
    }
  }
  return "";
}

void AddFolder(Dataset& data, const std::string& folder, DataSplit split) {
  for (const char* array : {"images", "labels"}) {
    const std::string path = FindMnistFile(folder, split, array);
    if (path.empty()) {
      Fail("{}: expected an MNIST-style folder, but it has no {}, gzipped or not", folder,
           MnistName(split, array));
    }
    data.Add(array, {ReadArray(path), path, true});
  }
}

Tensor ReadOneArray(const std::string& name, const std::string& path) {
  if (Extension(path) != ".safetensors") return ReadArray(path);
  const TensorMap arrays = ReadSafetensors(path);
  if (arrays.size() == 1) return arrays.begin()->second;
  if (!arrays.contains(name)) {
    Fail("{}: expected one array, or one named '{}', but it has {}", path, name, arrays.size());
  }
  return arrays.at(name);
}

void AddSource(Dataset& data, const std::string& source, DataSplit split) {
  const size_t equals = source.find('=');
  if (IsFolder(source)) {
    AddFolder(data, source, split);
  } else if (Exists(source) && Extension(source) == ".safetensors") {
    for (auto& [name, values] : ReadSafetensors(source)) {
      data.Add(name, {std::move(values), source, true});
    }
  } else if (Exists(source)) {
    ReadArray(source);  // An unreadable file has a more useful error than the one below.
    Fail("{0}: say which input this array is for, as INPUT={0}", source);
  } else if (equals == std::string::npos) {
    Fail("{}: cannot read: {}", source, std::strerror(errno));
  } else {
    const std::string name = source.substr(0, equals);
    const std::string path = source.substr(equals + 1);
    if (name.empty() || path.empty()) Fail("'{}': expected INPUT=FILE", source);
    data.Add(name, {ReadOneArray(name, path), path});
  }
}

}  // namespace

Dataset::Dataset(const TensorMap& arrays) {
  for (const auto& [name, values] : arrays) Add(name, {values, "", true});
}

void Dataset::Add(const std::string& name, Array array) {
  if (const auto taken = arrays_.find(name); taken != arrays_.end()) {
    const std::string& first = taken->second.file;
    const bool from_files = !first.empty() && !array.file.empty();
    Fail("the array '{}' is given twice{}", name,
         from_files ? fmt::format(", by {} and by {}", first, array.file) : "");
  }
  arrays_.emplace(name, std::move(array));
}

std::pair<Dataset, Dataset> Dataset::HoldOut(double fraction, uint64_t seed) const {
  if (!(fraction > 0 && fraction < 1)) {
    Fail("the fraction of rows to hold out is {}; expected more than 0 and less than 1", fraction);
  }
  std::pair parts(*this, *this);
  parts.first.parts_.push_back({fraction, seed, false});
  parts.second.parts_.push_back({fraction, seed, true});
  return parts;
}

Dataset LoadData(const std::vector<std::string>& sources, DataSplit split) {
  Dataset data;
  for (const std::string& source : sources) AddSource(data, source, split);
  return data;
}

bool HasTestSet(const std::string& source) {
  return !FindMnistFile(source, DataSplit::kTest, "images").empty();
}

}  // namespace gr
