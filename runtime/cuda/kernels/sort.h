// Sorting on a GPU, for ArgSort and for the ops that scatter.
#pragma once

#include "graphrun/runtime/cuda/kernels/kernels.h"
#include "graphrun/runtime/cuda/kernels/threads.h"

namespace gr::cuda {

// By key, and then by index, so that ties keep their order.
struct alignas(16) SortEntry {
  uint64_t key;
  int index;
};
inline constexpr uint64_t kLastKey = ~uint64_t{0};

// A line takes a power of two of entries. Those that fill it up have kLastKey.
inline int SortedLength(int64_t entries) { return PowerOfTwoFor(entries, 1 << 30); }

// Sorts each of the lines, which lie one after the other.
void SortLines(const KernelArgs& args, SortEntry* entries, int64_t lines, int length);

}  // namespace gr::cuda
