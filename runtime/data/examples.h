// A data set, matched with a graph's inputs. Not part of the public API.
#pragma once

#include <map>
#include <string>
#include <vector>

#include "graphrun/runtime/data/dataset.h"
#include "graphrun/runtime/session.h"

namespace gr {

struct Examples {
  struct Column {
    std::string input;
    // Of the input's type, or else uint8: bytes are widened only batch by batch.
    Tensor values;
    DType input_dtype = kFloat32;
  };

  // For the inputs that start with kBatch. All have `rows` rows.
  std::vector<Column> columns;
  int64_t rows = 0;
  // For the other inputs.
  Feeds whole;

  // Views of consecutive rows.
  Feeds Slice(int64_t first, int64_t count) const;
  // In one pass over the rows; without columns, 1.
  int64_t CountBatches(int64_t batch) const;
};

// Checks names, row counts, shapes and values, with errors that name the file. Each of the inputs
// in `needed` must have an array.
Examples MatchInputs(const Dataset& data, const std::map<std::string, TensorType>& inputs,
                     const std::vector<std::string>& needed);

}  // namespace gr
