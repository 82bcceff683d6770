// Arrays that stay in their files. Not part of the public API.
#pragma once

#include "graphrun/data/array_formats.h"
#include "graphrun/data/random_access_file.h"
#include "graphrun/data/row_source.h"

namespace gr {

// The number of consecutive rows from rows[first] on.
int64_t RunLength(std::span<const int64_t> rows, int64_t first);

bool StaysInFile(const ArrayHeader& header, const DataOptions& options);

// The caller sees to it that the file holds the array's bytes from `offset` on.
std::shared_ptr<const RowSource> RowsInFile(std::shared_ptr<const RandomAccessFile> file,
                                            int64_t offset, const ArrayHeader& header);

// In Fortran order, an array is a run of shape[0] elements for each place in a row. This gives the
// number of each place's run, with the places in row-major order.
std::vector<int64_t> FortranColumns(const Shape& shape);

}  // namespace gr
