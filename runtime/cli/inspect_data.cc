#include "graphrun/runtime/cli/inspect_data.h"

#include <sys/stat.h>

#include <algorithm>
#include <cmath>

#include "graphrun/graph/files.h"
#include "graphrun/graph/messages.h"
#include "graphrun/runtime/cli/output.h"
#include "graphrun/runtime/data/array_formats.h"
#include "graphrun/runtime/data/classes.h"
#include "graphrun/runtime/data/images/folder.h"
#include "graphrun/runtime/data/images/image.h"
#include "graphrun/runtime/data/row_source.h"
#include "graphrun/runtime/data/tables/table.h"

namespace gr::cli {
namespace {

using Table = std::vector<std::vector<std::string>>;

std::string Statistics(const Dataset::Array& array) {
  double least = INFINITY;
  double most = -INFINITY;
  double sum = 0;
  int64_t finite = 0;
  const auto add = [&](const Tensor& rows) {
    VisitDType(rows.dtype(), [&](auto zero) {
      for (const double value : rows.values<decltype(zero)>()) {
        if (!std::isfinite(value)) continue;
        least = std::min(least, value);
        most = std::max(most, value);
        sum += value;
        ++finite;
      }
    });
  };
  const Shape shape = TypeOf(array).shape;
  array.source ? VisitRows(array, 0, shape[0], add) : add(array.values);
  std::vector<std::string> parts;
  if (finite > 0) {
    parts.push_back(fmt::format("from {:.6g} to {:.6g}, mean {:.6g}", least, most,
                                sum / static_cast<double>(finite)));
  }
  if (finite < shape.elements()) {
    parts.push_back(Count(shape.elements() - finite, "value") + " not finite");
  }
  return Join(parts);
}

// Each with its number and its rows.
void PrintClasses(const Dataset::Array& labels) {
  std::vector<int64_t> counts(labels.classes.size());
  for (const double label : labels.values.ToDoubles()) ++counts[static_cast<size_t>(label)];
  Table rows;
  for (size_t number = 0; number < counts.size(); ++number) {
    rows.push_back(
        {std::to_string(number), labels.classes[number], Count(counts[number], "image")});
  }
  PrintTable(rows);
}

void InspectArrays(const std::string& title, const Dataset& data) {
  Table rows;
  int64_t elements = 0;
  double bytes = 0;
  for (const auto& [name, array] : data.arrays()) {
    const TensorType type = TypeOf(array);
    if (!type.shape.is_static()) {
      rows.push_back({name, "", array.note});
      continue;
    }
    rows.push_back({name, ToString(type), Statistics(array)});
    elements += type.shape.elements();
    bytes += static_cast<double>(type.bytes());
  }
  Print("{}: {}, {}, {}", title, Count(std::ssize(rows), "array"), Count(elements, "value"),
        HumanBytes(bytes));
  PrintTable(rows);
}

void InspectFolder(const std::string& folder, DataSplit split) {
  const Dataset data = OpenData({folder}, {}, split);
  const std::string title = split == DataSplit::kTrain ? "training set" : "test set";
  const Dataset::Array& images = data.arrays().at("images");
  if (TypeOf(images).shape.is_static()) return InspectArrays(title, data);
  Print("{}: {}", images.file, images.note);
  if (data.arrays().contains("labels")) PrintClasses(data.arrays().at("labels"));
}

void InspectTable(const std::string& path, const DataOptions& options) {
  const TableColumns table = ReadEachColumn(path, options);
  Table rows;
  for (const auto& [name, array, problem] : table.columns) {
    if (!problem.empty()) {
      rows.push_back({name, "unusable", problem});
    } else if (!array.classes.empty()) {
      rows.push_back(
          {name, Count(std::ssize(array.classes), "class", "es"), ListClasses(array.classes)});
    } else {
      rows.push_back({name, "numbers", Statistics(array)});
    }
  }
  Print("{}: {}", path, table.summary);
  PrintTable(rows);
}

}  // namespace

void InspectData(const std::string& path, const DataOptions& options) {
  if (struct stat status{}; stat(path.c_str(), &status) == 0 && S_ISDIR(status.st_mode)) {
    InspectFolder(path, DataSplit::kTrain);
    if (HasTestSet(path)) InspectFolder(path, DataSplit::kTest);
  } else if (Extension(path) == ".safetensors" || Extension(path) == ".npz") {
    InspectArrays(path, OpenData({path}));
  } else if (IsTable(path)) {
    InspectTable(path, options);
  } else if (IsImage(path)) {
    const Shape shape = ReadImage(path, 1, options.most_pixels).shape();
    Print("{}: an image, {} high and {} wide", path, shape[0], shape[1]);
  } else {
    const Dataset::Array array = OpenArray(path, {});
    Print("{}: {}  {}", path, ToString(TypeOf(array)), Statistics(array));
  }
}

}  // namespace gr::cli
