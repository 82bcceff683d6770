#pragma once

#include <cstdint>
#include <vector>

#include "graphrun/data/dataset.h"

namespace gr {

// The order in which an epoch, counted from 0, visits the rows. It depends on the arguments alone.
std::vector<int64_t> ShuffledRows(int64_t rows, uint64_t seed, int64_t epoch);

// Of so many rows, those of one part, in order.
std::vector<int64_t> RowsOfPart(int64_t count, const Dataset::Part& part);

}  // namespace gr
