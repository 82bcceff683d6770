// What other kernels take from the reductions.
#pragma once

#include <cstdint>

namespace gr::cpu {

// As ArgMax, of one or more values.
int64_t PlaceOfMaximum(const float* x, int64_t count);

}  // namespace gr::cpu
