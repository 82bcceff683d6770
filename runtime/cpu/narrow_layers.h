// Runs narrow layers, their gradients and all that works row by row between them on a block of rows
// at a time, so that the activations never leave the cache. Not part of the public API.
//
//   NarrowLayers{body: graph, sums: ints}(arguments...)
//       The body's results. The rows are those of the first argument, and any argument with as
//       many is cut with it. The results in `sums` are added up over the blocks; the others have
//       the rows.
#pragma once

#include "graphrun/runtime/compiler/fusion/fusion.h"

namespace gr {

// All axes but the last make the rows. Indices and vectors have one element to a row.
inline int RowAxes(const TensorType& type) {
  const int rank = type.shape.rank();
  return rank > 1 && (IsFloat(type.dtype) || type.dtype == kBool) ? rank - 1 : rank;
}
inline int64_t FlatRows(const TensorType& type) { return type.shape.elements(0, RowAxes(type)); }

// A layout may change which nodes share a loop. But whether a node runs in blocks, and in which,
// follows from shapes alone, and so do the bits.
FusionPass NarrowLayersPass();

}  // namespace gr
