// Rows of different lengths: the array X holds them one after the other, and X_offsets says where
// each starts, and where the last ends. Not part of the public API.
#pragma once

#include "graphrun/data/examples.h"

namespace gr {

struct RaggedRows {
  std::vector<int64_t> offsets;
  // With a row for each place. Absent for a mask, which is 1 wherever a row has a value.
  std::optional<Examples::Column> places;
  // A scalar of the input's type.
  Tensor padding;

  int64_t length(int64_t row) const { return offsets[row + 1] - offsets[row]; }
  // Fills `to`, which is [rows, width, ...].
  void Gather(std::span<const int64_t> rows, const ReadContext& context, Tensor& to) const;
};

// Whether the array of this name is ragged, for a graph with these inputs.
bool IsRagged(const std::string& name, const Dataset& data,
              const std::map<std::string, TensorType>& inputs);

using ColumnFitter =
    std::function<Examples::Column(const std::string&, const Dataset::Array&, const TensorType&)>;

// The columns of a ragged array X: its own, and those for the inputs X_mask and X_lengths.
std::vector<Examples::Column> RaggedColumns(const std::string& name, const Dataset& data,
                                            const std::map<std::string, TensorType>& inputs,
                                            const ColumnFitter& fit);

}  // namespace gr
