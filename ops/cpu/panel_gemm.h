// A float32 product that reads `a` where it lies, and copies `b` a panel at a time while it fetches
// the next. It covers oneDNN's two weak spots: thin products, which do not repay packing both
// operands, and a `b` with long rows, which oneDNN reads down its columns at half speed.
#pragma once

#include "graphrun/ops/cpu/matrix.h"
#include "graphrun/ops/geometry.h"

namespace gr::cpu {

inline constexpr int64_t kPanelFloats = 8192;

struct PanelGemm {
  // The width of `b` must be a multiple of this. It is 0 if the processor has no wide vectors.
  int64_t block;
  // c = a b, where b is not transposed and no size is 0. `panel` is scratch.
  void (*multiply)(const MatMulGeometry& shape, Matrix<const float> a, Matrix<const float> b,
                   Matrix<float> c, float* panel);
};

const PanelGemm& ThePanelGemm();

}  // namespace gr::cpu
