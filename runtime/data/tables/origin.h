// Where the values of an array from a table came from. Not part of the public API.
#pragma once

#include <string>
#include <vector>

#include "graphrun/graph/tensor.h"

namespace gr {

struct TableOrigin {
  // For each row, its line in the file.
  std::vector<int64_t> lines;
  // Such as "3 ('price')".
  std::vector<std::string> columns;
  // Those columns' names in lower case, or none if the table has no header.
  std::vector<std::string> names;
  // The first cell, if its column was taken for class names without the user having said so.
  std::string first_name;

  // Such as "row 7, column 3 ('price')".
  std::string Place(int64_t row, int64_t column) const;
  // The columns as a list, which leaves out the middle of a long one.
  std::string ListColumns() const;
  // Throws, naming the cell, unless an input of this type can take the values.
  void Check(const Tensor& values, const TensorType& input) const;
};

}  // namespace gr
