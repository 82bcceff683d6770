#pragma once

#include <array>
#include <cstdint>

namespace gr::testing::reference {

using Words = std::array<uint32_t, 4>;

// Philox4x32-10 of Salmon, Moraes, Dror and Shaw, "Parallel random numbers: as easy as 1, 2, 3".
Words Philox(Words counter, std::array<uint32_t, 2> key);

}  // namespace gr::testing::reference
