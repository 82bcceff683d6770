// The formats behind ReadArray(). Not part of the public API.
#pragma once

#include "graphrun/graph/tensor.h"
#include "graphrun/runtime/data/input_file.h"

namespace gr {

inline constexpr unsigned char kIdxFirstByte = 0;
inline constexpr unsigned char kNpyFirstByte = 0x93;

// Both start after the first byte, which told the format.
Tensor ReadIdx(InputFile& file);
Tensor ReadNpy(InputFile& file);

}  // namespace gr
