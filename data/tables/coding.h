// Turns a table's cells into a model's features. Not part of the public API.
#pragma once

#include "graphrun/data/dataset.h"
#include "graphrun/data/tables/layout.h"

namespace gr {

// How the picked columns are read and coded for one input: as its model knows them, or else as the
// options ask, fitted on the training rows.
class TableCoder {
 public:
  TableCoder(const std::string& input, const TableLayout& layout,
             const std::vector<int64_t>& picked, const DataOptions& options);

  // By the place among the picked columns.
  bool IsCategorical(size_t place) const { return categorical_[place]; }
  bool MayBeMissing() const { return fills_; }
  bool changes_values() const;

  // Takes NaN for what is missing, and for a category its place in the column's `words`.
  void Code(const std::vector<std::vector<std::string>>& words, Dataset::Array& array) const;

 private:
  ColumnCodings Fit(const std::vector<std::vector<std::string>>& words,
                    const Dataset::Array& array) const;

  const DataOptions& options_;
  const ColumnCodings* known_ = nullptr;
  std::vector<bool> categorical_;
  std::vector<std::string> named_;
  bool fills_ = false;
  bool standardizes_ = false;
};

}  // namespace gr
