#include "tests/support/heap.h"

#include <malloc.h>

#include "tests/support/sanitizers.h"

#if GRAPHRUN_SANITIZED
// GCC installs no header for it.
extern "C" size_t __sanitizer_get_current_allocated_bytes();  // NOLINT
#endif

namespace gr::testing {

int64_t LiveHeapBytes() {
#if GRAPHRUN_SANITIZED
  return static_cast<int64_t>(__sanitizer_get_current_allocated_bytes());
#else
  // Large blocks are mapped one by one, and counted apart.
  const struct mallinfo2 heap = mallinfo2();
  return static_cast<int64_t>(heap.uordblks + heap.hblkhd);
#endif
}

}  // namespace gr::testing
