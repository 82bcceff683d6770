// The elementwise loops of float64, as simd.h has those of float32.
#pragma once

#include "graphrun/runtime/cpu/kernels/simd.h"

namespace gr::cpu {

// Null if the op has no vector form.
StepLoop Float64LoopFor(ScalarOp op);

}  // namespace gr::cpu
