// Where the values of an array from a table came from. Not part of the public API.
#pragma once

#include <map>
#include <string>
#include <vector>

#include "graphrun/data/data_options.h"
#include "graphrun/graph/tensor.h"

namespace gr {

struct TableOrigin {
  // For each row, its line in the file.
  std::vector<int64_t> lines;
  // Such as "3 ('price')".
  std::vector<std::string> columns;
  // Those columns' names, or none if the table has no header.
  std::vector<std::string> names;
  // One for each of the names, if the values are coded. `columns` then names the features.
  ColumnCodings codings;
  // Those of TableOptions::categorical that name one of its columns.
  std::vector<std::string> categorical;
  // The user has said which columns to take, and not just which to leave out.
  bool listed = false;

  // The first cell, if its column was taken for class names without the user having said so.
  std::string first_name;
  // Those names read like sentences, and seldom come again.
  bool holds_sentences = false;
  // The first row was taken for data, but could be the numbers that pandas has for names.
  bool may_start_with_header = false;
  // Empty rows among the data, which may stand for rows without values: for each row that follows
  // one, the empty one's line.
  std::map<int64_t, int64_t> gaps;
  // The line of the one among those that is not empty, but was taken for a title, or 0.
  int64_t doubtful_title = 0;

  // Such as "row 7, column 3 ('price')".
  std::string Place(int64_t row, int64_t column) const;
  // The columns as a list, which leaves out the middle of a long one.
  std::string ListColumns() const;
  // Throws if the column holds words, and the input does not take a class for each row.
  void CheckWords(const TensorType& input) const;
  // The values, ready to be converted to that type. Throws, naming the cell, if one does not fit.
  Tensor ValuesFor(const Tensor& values, DType dtype) const;
};

// Leaves out the middle of a long list.
std::string ShortList(std::vector<std::string> names);

// Such as "2 categorical, standardised".
std::string Describe(const ColumnCodings& codings);

// Unlike ConvertedTo(), it rounds large integers.
Tensor AsFloat64(const Tensor& values);

}  // namespace gr
