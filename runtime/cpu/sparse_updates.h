// Updates only the rows of a large table that the batch has looked up. Not part of the public API.
//
//   TouchedRows{from_end}(like table, indices...) -> (rows, places...)
//       The rows that any index names, in order, and then -1 up to the number of indices. For each
//       input, the places of its indices among those.
//   ApplySgdToRows(gate, rate, scale, variable, rows, gradient)
//       ApplySgd without momentum or decay, for the gradient of those rows.
//   ApplyAdamToRows(gate, rate, scale, t, variable, mean, square, rows, gradient)
//       The same for a lazy ApplyAdam, whose attributes it has.
#pragma once

#include "graphrun/runtime/compiler/fusion/fusion.h"

namespace gr {

// The same terms are added in the same order as in the dense gradient, so no bit changes.
FusionPass SparseUpdatePass();

}  // namespace gr
