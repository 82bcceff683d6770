// The summaries of data.
#include <sys/stat.h>

#include <algorithm>
#include <cmath>

#include "graphrun/base/files.h"
#include "graphrun/data/array_formats.h"
#include "graphrun/data/classes.h"
#include "graphrun/data/images/folder.h"
#include "graphrun/data/images/image.h"
#include "graphrun/data/row_source.h"
#include "graphrun/data/tables/table.h"
#include "graphrun/train/checkpoint/saved_weights.h"
#include "graphrun/train/inspect/page.h"

namespace gr::inspect {
namespace {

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
void AddClasses(Page& page, const Dataset::Array& labels) {
  std::vector<int64_t> counts(labels.classes.size());
  for (const double label : labels.values.ToDoubles()) ++counts[static_cast<size_t>(label)];
  TextTable rows;
  for (size_t number = 0; number < counts.size(); ++number) {
    rows.push_back(
        {std::to_string(number), labels.classes[number], Count(counts[number], "image")});
  }
  page.Table(rows);
}

void AddArrays(Page& page, const std::string& title, const Dataset& data) {
  TextTable rows;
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
  page.Line("{}: {}, {}, {}", title, Count(std::ssize(rows), "array"), Count(elements, "value"),
            HumanBytes(bytes));
  page.Table(rows);
}

void AddFolder(Page& page, const std::string& folder, DataSplit split) {
  const Dataset data = OpenData({folder}, {}, split);
  const std::string title = split == DataSplit::kTrain ? "training set" : "test set";
  const Dataset::Array& images = data.arrays().at("images");
  if (TypeOf(images).shape.is_static()) return AddArrays(page, title, data);
  page.Line("{}: {}", images.file, images.note);
  if (data.arrays().contains("labels")) AddClasses(page, data.arrays().at("labels"));
}

void AddTable(Page& page, const std::string& path, const DataOptions& options) {
  const TableColumns table = ReadEachColumn(path, options);
  TextTable rows;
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
  page.Line("{}: {}", path, table.summary);
  page.Table(rows);
}

}  // namespace

void AddData(Page& page, const std::string& path, const DataOptions& options) {
  if (struct stat status{}; stat(path.c_str(), &status) == 0 && S_ISDIR(status.st_mode)) {
    AddFolder(page, path, DataSplit::kTrain);
    if (HasTestSet(path)) AddFolder(page, path, DataSplit::kTest);
  } else if (IsArchive(path)) {
    AddArrays(page, path, OpenData({path}));
    if (Extension(path) == ".safetensors") AddInputRecipe(page, ReadInputRecipe(path), path);
  } else if (IsTable(path)) {
    AddTable(page, path, options);
  } else if (IsImage(path)) {
    const Shape shape = ReadImage(path, 1, options.most_pixels).shape();
    page.Line("{}: an image, {} high and {} wide", path, shape[0], shape[1]);
  } else {
    const Dataset::Array array = OpenArray(path, {});
    page.Line("{}: {}  {}", path, ToString(TypeOf(array)), Statistics(array));
  }
}

}  // namespace gr::inspect
