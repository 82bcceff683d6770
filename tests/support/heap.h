#pragma once

#include <cstdint>

namespace gr::testing {

// What all threads have allocated and not yet freed.
int64_t LiveHeapBytes();

}  // namespace gr::testing
