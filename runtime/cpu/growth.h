// How memory grows that all plans share. Not part of the public API.
#pragma once

#include <cstddef>

#include "graphrun/base/memory.h"

namespace gr {

// Fresh pages are slow to touch, so sizes that keep rising must not each get new ones. The spare
// pages cost nothing until a plan uses them, unless the address space is limited.
inline size_t GrownSize(size_t had, size_t needed) {
  const size_t ample = 2 * had;
  return ample > needed && HasMemory(4 * static_cast<double>(ample)) ? ample : needed;
}

}  // namespace gr
