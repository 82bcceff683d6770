// Many of philox.h's values at once.
#pragma once

#include "graphrun/ops/philox.h"

namespace gr::cpu {

// Writes the values with the indices [first, first + count) of a row. Floats are drawn in vectors,
// within a few units in the last place of NormalOf(), and the same however a row is cut.
void DrawNormals(const RandomKey& key, int64_t row, int64_t first, int64_t count, float* out);
void DrawNormals(const RandomKey& key, int64_t row, int64_t first, int64_t count, double* out);

// Dropout of those elements of a row. `y` may be `x`.
void Drop(const RandomKey& key, int64_t row, int64_t first, int64_t count, double rate,
          const float* x, float* y);

}  // namespace gr::cpu
