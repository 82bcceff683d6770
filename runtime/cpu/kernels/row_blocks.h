// Runs a kernel on blocks of rows, each on one thread.
#pragma once

#include "graphrun/runtime/cpu/kernels/support.h"

namespace gr::cpu {

struct RowBlocks {
  int64_t rows = 0;
  int64_t rows_per_block = 0;
  int64_t blocks_per_piece = 1;
  // For each of the node's inputs and then its results; 0 if it has no rows.
  std::vector<size_t> row_bytes;
  // The results that are added up: over the blocks of each piece, and then over the pieces.
  Ints sums;
};

// `make` gives the kernel for so many rows. In its arguments the outputs follow the inputs.
Kernel InBlocksOfRows(const OpContext& context, const RowBlocks& blocks,
                      const std::function<Kernel(int64_t)>& make);

}  // namespace gr::cpu
