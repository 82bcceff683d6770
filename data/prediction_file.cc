#include "graphrun/data/prediction_file.h"

// With core.h alone, Clang 14 asks the library of fmt for format_to() under a name that it lacks.
#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <set>

#include "graphrun/base/limits.h"
#include "graphrun/base/messages.h"
#include "graphrun/data/array_formats.h"
#include "graphrun/data/table_cells.h"

namespace gr {
namespace {

class NpyFile : public PredictionFile {
 public:
  using PredictionFile::PredictionFile;

  void Start(const std::map<std::string, TensorType>& types) override {
    file_.Write(NpyHeader(types.begin()->second));
  }
  void Add(const TensorMap& results) override { file_.Write(BytesOf(results.begin()->second)); }
};

class SafetensorsFile : public PredictionFile {
 public:
  using PredictionFile::PredictionFile;

  void Start(const std::map<std::string, TensorType>& types) override {
    const SafetensorsLayout layout = LayOutSafetensors(types, path_);
    file_.Write(layout.header);
    size_t position = layout.header.size();
    for (const std::string& name : layout.order) {
      ends_.emplace_back(name, position);
      position += types.at(name).bytes();
    }
  }

  void Add(const TensorMap& results) override {
    for (auto& [name, end] : ends_) {
      const std::string_view bytes = BytesOf(results.at(name));
      file_.MoveTo(end);
      file_.Write(bytes);
      end += std::ssize(bytes);
    }
  }

 private:
  // How far each array is written.
  std::vector<std::pair<std::string, int64_t>> ends_;
};

int64_t RowsOf(const Shape& shape) { return shape.empty() ? 1 : shape[0]; }
int64_t WidthOf(const Shape& shape) { return shape.empty() ? 1 : RowElements(shape); }

class TableFile : public PredictionFile {
 public:
  TableFile(const std::string& path, char separator, PredictionLabels labels)
      : PredictionFile(path), separator_(separator), labels_(std::move(labels)) {}

  void Start(const std::map<std::string, TensorType>& types) override {
    const std::string& first = labels_.names[0];
    const int64_t rows = RowsOf(types.at(first).shape);
    for (const Examples::Column& column : labels_.examples->columns) {
      if (rows == labels_.examples->rows && rows > 0 && column.source &&
          !column.source->RowName(0).empty()) {
        named_rows_ = column.source.get();
      }
    }
    if (named_rows_ != nullptr) AddText("file");
    for (const std::string& name : labels_.names) {
      const TensorType& type = types.at(name);
      if (RowsOf(type.shape) != rows) {
        Fail("{}: a table needs results with equally many rows, but '{}' is {} and '{}' is {}",
             path_, first, ToString(types.at(first)), name, ToString(type));
      }
      const int64_t width = WidthOf(type.shape);
      if (width > static_cast<int64_t>(kMaxColumns)) {
        Fail("{}: '{}' is {}, but a table has at most {} columns; write .safetensors or .npy",
             path_, name, ToString(type), kMaxColumns);
      }
      if (HasClass(type)) AddText(types.size() == 1 ? "class" : name + "_class");
      for (int64_t k = 0; k < width; ++k) {
        AddText(width == 1       ? name
                : HasClass(type) ? name + "_" + labels_.classes[k]
                                 : fmt::format("{}_{}", name, k));
      }
      for (int64_t k = 0; k < width && HasProbabilities(name, type); ++k) {
        AddText((types.size() == 1 ? "p_" : name + "_p_") + labels_.classes[k]);
      }
    }
    if (text_.empty()) Fail("{}: the results are empty, so the table would have no columns", path_);
    text_.back() = '\n';
  }

  void Add(const TensorMap& results) override {
    for (int64_t row = 0; row < RowsOf(results.begin()->second.shape()); ++row, ++rows_written_) {
      if (named_rows_ != nullptr)
        AddText(named_rows_->RowName(labels_.examples->RowOf(rows_written_)));
      for (const std::string& name : labels_.names) {
        const Tensor& values = results.at(name);
        AddCells(values, row);
        if (HasProbabilities(name, values.type()))
          AddProbabilities(values.Rows(row, 1).ToDoubles());
      }
      text_.back() = '\n';
    }
    file_.Write(text_);
    text_.clear();
  }

 private:
  // A score for each class, or a class's number.
  bool HasClass(const TensorType& type) const {
    const int64_t classes = std::ssize(labels_.classes);
    if (IsFloat(type.dtype))
      return classes > 1 && type.shape.rank() == 2 && type.shape[1] == classes;
    return classes > 0 && WidthOf(type.shape) == 1;
  }

  bool HasProbabilities(const std::string& name, const TensorType& type) const {
    return IsFloat(type.dtype) && HasClass(type) && labels_.logits.contains(name);
  }

  void AddProbabilities(std::vector<double> scores) {
    const double peak = std::ranges::max(scores);
    double sum = 0;
    for (double& score : scores) sum += score = std::exp(score - peak);
    for (const double score : scores)
      fmt::format_to(std::back_inserter(text_), "{:.6g}{}", score / sum, separator_);
  }

  void AddCells(const Tensor& values, int64_t row) {
    const int64_t width = WidthOf(values.shape());
    VisitDType(values.dtype(), [&]<typename T>(T) {
      const T* cells = values.data<T>() + row * width;
      if (HasClass(values.type())) {
        const int64_t number = IsFloat(values.dtype())
                                   ? std::max_element(cells, cells + width) - cells
                                   : static_cast<int64_t>(cells[0]);
        const bool known =
            number >= 0 && number < std::ssize(labels_.classes) &&
            std::none_of(cells, cells + width, [](T cell) { return std::isnan(+cell); });
        AddText(known ? labels_.classes[number] : "");
      }
      for (int64_t k = 0; k < width; ++k) {
        fmt::format_to(std::back_inserter(text_), "{}{}", +cells[k], separator_);
      }
    });
  }

  void AddText(std::string cell) {
    // A spreadsheet would run it as a formula, perhaps after dropping blanks.
    const std::string_view start =
        std::string_view(cell).substr(std::min(cell.find_first_not_of(' '), cell.size()));
    if (start.find_first_of("=+-@\t\r\n") == 0 && !ParseCell(cell)) cell.insert(0, 1, '\'');
    const bool quoted = cell.find_first_of(",;\t\"\r\n") != std::string::npos;
    if (quoted) text_ += '"';
    for (const char letter : cell) text_.append(letter == '"' ? 2 : 1, letter);
    if (quoted) text_ += '"';
    text_ += separator_;
  }

  const char separator_;
  const PredictionLabels labels_;
  const RowSource* named_rows_ = nullptr;
  int64_t rows_written_ = 0;
  // Not yet written. Each cell is followed by a separator, until its line ends.
  std::string text_;
};

}  // namespace

std::unique_ptr<PredictionFile> CreatePredictionFile(const std::string& path,
                                                     const PredictionLabels& labels) {
  const std::string ending = Extension(path);
  const size_t count = std::set(labels.names.begin(), labels.names.end()).size();
  if (count == 0) Fail("{}: the graph has no outputs to write; name a node to fetch", path);
  if (ending == ".safetensors") return std::make_unique<SafetensorsFile>(path);
  if (ending == ".csv" || ending == ".tsv") {
    return std::make_unique<TableFile>(path, ending == ".csv" ? ',' : '\t', labels);
  }
  if (ending != ".npy")
    Fail("{}: expected a name that ends in .safetensors, .npy, .csv or .tsv", path);
  if (count > 1)
    Fail("{}: a .npy file holds one array, not {}; pick one with --fetch", path, count);
  return std::make_unique<NpyFile>(path);
}

}  // namespace gr
