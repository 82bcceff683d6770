// Tells what kind of data a source names, and opens it.
#include <sys/stat.h>

#include <algorithm>
#include <cerrno>
#include <cstring>

#include "graphrun/base/files.h"
#include "graphrun/base/float_mode.h"
#include "graphrun/base/messages.h"
#include "graphrun/data/array_formats.h"
#include "graphrun/data/images/folder.h"
#include "graphrun/data/table_origin.h"
#include "graphrun/data/tables/table.h"
#include "graphrun/onnx/import.h"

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

// Gives "images", and "labels" if there are any.
NamedArrays OpenFolder(const std::string& folder, const DataOptions& options, DataSplit split) {
  NamedArrays arrays;
  if (FindMnistFile(folder, split, "images").empty()) {
    arrays = OpenImageFolder(folder, options, split);
    if (!arrays.empty()) return arrays;
  }
  for (const char* array : {"images", "labels"}) {
    const std::string path = FindMnistFile(folder, split, array);
    if (path.empty()) {
      Fail(
          "{}: expected JPEG or PNG files or an MNIST-style folder, but it has no {}, gzipped or "
          "not",
          folder, MnistName(split, array));
    }
    arrays[array] = OpenArray(path, options);
  }
  return arrays;
}

bool IsHdf5(const std::string& path) {
  return Extension(path) == ".h5" || Extension(path) == ".hdf5";
}

NamedArrays OpenArchive(const std::string& path, const DataOptions& options) {
  NamedArrays arrays = IsHdf5(path)                ? OpenHdf5(path, options)
                       : Extension(path) == ".npz" ? OpenNpz(path, options)
                                                   : OpenSafetensors(path, options);
  for (auto& [name, array] : arrays) array.file = path;
  return arrays;
}

// Splits FILE:PART, where the file is an archive, or else a table. Paths may hold colons too.
std::pair<std::string, std::string> SplitOffPart(const std::string& text) {
  if (Exists(text)) return {text, ""};
  for (size_t at = text.find(':'); at != std::string::npos; at = text.find(':', at + 1)) {
    const std::string path = text.substr(0, at);
    if (IsTable(path) || IsArchive(path) || (Exists(path) && !IsFolder(path)))
      return {path, text.substr(at + 1)};
  }
  return {text, ""};
}

Dataset::Array OpenFile(const std::string& name, const std::string& text,
                        const DataOptions& options) {
  const auto [path, part] = SplitOffPart(text);
  const bool has_columns = !part.empty() && !IsArchive(path);
  if (has_columns && Extension(path) == ".npy") {
    Fail("{}: columns can be picked only from a table", text);
  }
  if (IsTable(path) || has_columns) return ReadTable(path, part, name, options);
  if (IsImage(path)) return OpenImage(path, options);
  if (Extension(path) == ".pb") return {ReadOnnxTensor(path), path};
  if (Extension(path).starts_with(".xls") || Extension(path) == ".ods") {
    Fail("{}: spreadsheets cannot be read; save the sheet as CSV", path);
  }
  if (!IsArchive(path)) return OpenArray(path, options);
  const NamedArrays arrays = OpenArchive(path, options);
  if (arrays.size() == 1 && part.empty()) return arrays.begin()->second;
  const std::string wanted =
      part.empty() ? name : part.substr(IsHdf5(path) && part.starts_with('/') ? 1 : 0);
  if (!arrays.contains(wanted)) {
    std::vector<std::string> names;
    for (const auto& entry : arrays) names.push_back(entry.first);
    Fail(
        "{}: expected one array, or one named '{}', but it has {}: {}; pick one as INPUT=FILE:NAME",
        path, wanted, arrays.size(), Join(names));
  }
  return arrays.at(wanted);
}

void AddAll(Dataset& data, const NamedArrays& arrays) {
  for (auto [name, array] : arrays) {
    array.may_be_unused = true;
    data.Add(name, std::move(array));
  }
}

NamedArrays OpenGroup(const std::string& path, std::string group, const DataOptions& options) {
  if (!group.ends_with('/')) group += '/';
  if (group.starts_with('/')) group.erase(0, 1);
  NamedArrays members;
  for (auto& [name, array] : OpenArchive(path, options)) {
    if (name.starts_with(group)) members[name.substr(group.size())] = std::move(array);
  }
  if (members.empty())
    Fail("{0}: it has no data sets in a group '{1}'; one data set is given as INPUT={0}:NAME", path,
         group);
  return members;
}

void AddSource(Dataset& data, const std::string& source, const DataOptions& options,
               DataSplit split) {
  if (IsFolder(source)) return AddAll(data, OpenFolder(source, options, split));
  if (Exists(source) && IsArchive(source)) return AddAll(data, OpenArchive(source, options));
  if (Exists(source) && IsImage(source)) {
    return AddAll(data, {{"images", OpenImage(source, options)}});
  }
  if (const auto [path, part] = SplitOffPart(source); Exists(path)) {
    if (IsHdf5(path)) return AddAll(data, OpenGroup(path, part, options));
    // An unreadable file has a more useful error than the one below.
    const bool is_table = IsTable(path) || OpenFile("", source, options).table;
    Fail("{0}: say which input this {1} is for, as INPUT={0}{2}", source,
         is_table ? "table" : "array",
         IsTable(source) ? fmt::format(" or INPUT={}:COLUMNS", source) : "");
  }
  const size_t equals = source.find('=');
  if (equals == std::string::npos) Fail("{}: cannot read: {}", source, std::strerror(errno));
  const std::string name = source.substr(0, equals);
  const std::string path = source.substr(equals + 1);
  if (name.empty() || path.empty()) Fail("'{}': expected INPUT=FILE", source);
  if (!IsFolder(path)) return data.Add(name, OpenFile(name, path, options));
  NamedArrays arrays = OpenFolder(path, options, split);
  data.Add(name, std::move(arrays.extract("images").mapped()));
  AddAll(data, arrays);
}

// A misspelt name would otherwise train on columns as they stand.
void ExpectCodingsUsed(const Dataset& data, const TableOptions& options) {
  for (const auto* inputs : {&options.fill_missing, &options.standardize}) {
    for (const std::string& input : *inputs) {
      if (data.arrays().contains(input) && data.arrays().at(input).table) continue;
      Fail("{}: no table is given for an input '{}'",
           inputs == &options.standardize ? "--standardize" : "--fill-missing", input);
    }
  }
  for (const std::string& name : options.categorical) {
    const auto has_it = [&](const auto& entry) {
      return entry.second.table && std::ranges::count(entry.second.table->categorical, name) > 0;
    };
    if (std::ranges::none_of(data.arrays(), has_it))
      Fail("--categorical: no column '{}' is among those taken", name);
  }
}

}  // namespace

bool IsArchive(const std::string& path) {
  return Extension(path) == ".safetensors" || Extension(path) == ".npz" || IsHdf5(path);
}

Dataset OpenData(const std::vector<std::string>& sources, const DataOptions& options,
                 DataSplit split) {
  const DefaultFloatMode float_mode;
  Dataset data;
  for (const std::string& source : sources) AddSource(data, source, options, split);
  if (!sources.empty() && options.fitting.allowed) ExpectCodingsUsed(data, options.tables);
  return data;
}

Dataset LoadData(const std::vector<std::string>& sources, DataSplit split) {
  return OpenData(sources, AllInMemory(), split);
}

std::vector<std::string> FilesOfData(const std::string& source) {
  const bool is_path = Exists(SplitOffPart(source).first);
  const std::string path =
      SplitOffPart(is_path ? source : source.substr(source.find('=') + 1)).first;
  if (!IsFolder(path)) return {path};
  std::vector<std::string> files;
  for (const DataSplit split : {DataSplit::kTrain, DataSplit::kTest}) {
    for (const char* array : {"images", "labels"}) {
      std::string file = FindMnistFile(path, split, array);
      if (!file.empty()) files.push_back(std::move(file));
    }
  }
  return files.empty() ? ImagesIn(path) : files;
}

bool HasTestSet(const std::string& source) {
  const std::string folder = IsFolder(source) ? source : source.substr(source.find('=') + 1);
  return IsFolder(folder) &&
         (!FindMnistFile(folder, DataSplit::kTest, "images").empty() || HasTestImages(folder));
}

}  // namespace gr
