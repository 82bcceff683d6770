#include "graphrun/runtime/cli/inspect_data.h"

#include <sys/stat.h>

#include <algorithm>
#include <cmath>

#include "graphrun/graph/files.h"
#include "graphrun/graph/messages.h"
#include "graphrun/runtime/cli/output.h"
#include "graphrun/runtime/data/dataset.h"
#include "graphrun/runtime/data/tensor_files.h"

namespace gr::cli {
namespace {

std::string Statistics(const Tensor& array) {
  double least = INFINITY;
  double most = -INFINITY;
  double sum = 0;
  int64_t finite = 0;
  VisitDType(array.dtype(), [&](auto zero) {
    for (const double value : array.values<decltype(zero)>()) {
      if (!std::isfinite(value)) continue;
      least = std::min(least, value);
      most = std::max(most, value);
      sum += value;
      ++finite;
    }
  });
  std::vector<std::string> parts;
  if (finite > 0) {
    parts.push_back(fmt::format("from {:.6g} to {:.6g}, mean {:.6g}", least, most,
                                sum / static_cast<double>(finite)));
  }
  if (finite < array.elements()) {
    parts.push_back(Count(array.elements() - finite, "value") + " not finite");
  }
  return Join(parts);
}

void InspectArrays(const std::string& title, const TensorMap& arrays) {
  std::vector<std::vector<std::string>> rows;
  int64_t elements = 0;
  double bytes = 0;
  for (const auto& [name, array] : arrays) {
    rows.push_back({name, ToString(array.type()), Statistics(array)});
    elements += array.elements();
    bytes += static_cast<double>(array.bytes());
  }
  Print("{}: {}, {}, {}", title, Count(std::ssize(arrays), "array"), Count(elements, "value"),
        HumanBytes(bytes));
  PrintTable(rows);
}

void InspectFolder(const std::string& folder, DataSplit split) {
  const Dataset data = LoadData({folder}, split);
  TensorMap arrays;
  for (const auto& [name, array] : data.arrays()) arrays[name] = array.values;
  InspectArrays(split == DataSplit::kTrain ? "training set" : "test set", arrays);
}

}  // namespace

void InspectData(const std::string& path) {
  if (struct stat status{}; stat(path.c_str(), &status) == 0 && S_ISDIR(status.st_mode)) {
    InspectFolder(path, DataSplit::kTrain);
    if (HasTestSet(path)) InspectFolder(path, DataSplit::kTest);
  } else if (Extension(path) == ".safetensors") {
    InspectArrays(path, ReadSafetensors(path));
  } else {
    const Tensor array = ReadArray(path);
    Print("{}: {}  {}", path, ToString(array.type()), Statistics(array));
  }
}

}  // namespace gr::cli
