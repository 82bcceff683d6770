#pragma once

#include <array>
#include <cstdint>

#include "graphrun/graph/type.h"

namespace gr::testing::reference {

using Words = std::array<uint32_t, 4>;

// Philox4x32-10 of Salmon, Moraes, Dror and Shaw, "Parallel random numbers: as easy as 1, 2, 3".
Words Philox(Words counter, std::array<uint32_t, 2> key);
// By Box and Muller, from the words' leading bits, as many as `dtype` holds.
long double NormalOf(const Words& words, int lane, DType dtype);

}  // namespace gr::testing::reference
