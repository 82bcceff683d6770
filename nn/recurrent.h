// Recurrent layers, on Scan. Each makes NAME/kernel [in, gates * units], NAME/state_kernel
// [units, gates * units], NAME/bias and NAME/state_bias, which start as in PyTorch. The gates lie
// in ONNX's order: input, output, forget and cell; or update, reset and candidate.
#pragma once

#include <string>

#include "graphrun/graph/builder.h"

#pragma GCC visibility push(default)
namespace gr::nn {

struct RecurrentOptions {
  // Optional, integers [batch]. Beyond its length a row keeps its state and gives zeros.
  Value lengths;
  // Optional, [batch, units]; else zeros.
  Value first_state;
  Value first_cell;
  bool reverse = false;
  // See ScanOptions.
  bool recompute = false;
};

struct RecurrentResult {
  // [batch, time, units]
  Value sequence;
  // [batch, units], after the last step. Only an LSTM has a cell.
  Value state;
  Value cell;
};

// Of x [batch, time, in].
RecurrentResult Lstm(const std::string& name, const Value& x, int64_t units,
                     const RecurrentOptions& options = {});
RecurrentResult Gru(const std::string& name, const Value& x, int64_t units,
                    const RecurrentOptions& options = {});

}  // namespace gr::nn
#pragma GCC visibility pop
