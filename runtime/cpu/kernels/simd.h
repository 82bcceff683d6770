// The hot float32 loops, in the widest vectors that the processor has. An element's result never
// depends on its address, or on whether it falls in a loop's tail.
#pragma once

#include "graphrun/ops/update_rules.h"
#include "graphrun/runtime/cpu/kernels/pool.h"

namespace gr::cpu {

// One elementwise step over `count` elements. `out` may be one of the three operands.
using StepLoop = void (*)(const void* const* operands, void* out, int64_t count);

struct VectorLoops {
  // Null if the op has no vector form.
  StepLoop (*step)(ScalarOp op);
  StepLoop bytes_to_floats;
  // rows[r * stride + i] += bias[i]
  void (*add_bias)(const float* bias, int64_t width, float* rows, int64_t count, int64_t stride);
  // y[i] = (x[i] + shift) * scale
  void (*shift_and_scale)(const float* x, float shift, float scale, float* y, int64_t count);

  // The largest of one or more values. If one is NaN, it may be any of them.
  float (*peak)(const float* x, int64_t count);
  float (*sum)(const float* x, int64_t count);
  // y[i] = exp(x[i] + shift), which is at most 1. Returns their sum.
  float (*exponentials)(const float* x, float shift, float* y, int64_t count);
  // Takes the slopes of p * factors back to the input of the softmax p, and then multiplies p too.
  void (*softmax_gradient)(const float* factors, float* p, float* slopes, int64_t count);
  // out[i] = the sum of rows[r * stride + i], in the order of r. There is at least one row.
  void (*sum_rows)(const float* rows, int64_t count, int64_t stride, float* out, int64_t width);
  bool (*all_finite)(const float* x, int64_t count);

  // Of one image. Handles whole vectors of channels, and returns how many channels that was.
  int64_t (*max_pool)(const WindowGeometry& pool, const float* x, float* y, int32_t* choice);

  void (*sgd)(const SgdStep<float>& step, float* variable, float* velocity, const float* gradient,
              int64_t count);
  void (*adam)(const AdamStep<float>& step, float* variable, float* mean, float* square,
               const float* gradient, int64_t count);
};

const VectorLoops& Vectors();

// The loop for any op but kCast, in vectors where it can. `dtype` is ElementwiseStep::from.
StepLoop LoopFor(ScalarOp op, DType dtype);

// An optimizer's step on `count` elements.
template <typename T>
void TakeStep(const SgdStep<T>& step, T* variable, T* velocity, const T* gradient, int64_t count) {
  if constexpr (std::is_same_v<T, float>)
    return Vectors().sgd(step, variable, velocity, gradient, count);
  for (int64_t i = 0; i < count; ++i) {
    step(variable[i], velocity != nullptr ? velocity + i : nullptr, gradient[i]);
  }
}

template <typename T>
void TakeStep(const AdamStep<T>& step, T* variable, T* mean, T* square, const T* gradient,
              int64_t count) {
  if constexpr (std::is_same_v<T, float>)
    return Vectors().adam(step, variable, mean, square, gradient, count);
  for (int64_t i = 0; i < count; ++i) step(variable[i], mean[i], square[i], gradient[i]);
}

// Adds `bias`, if there is one, to each of `count` rows, and applies the activation.
template <typename T>
void FinishRows(const T* bias, ScalarOp activation, T* rows, int64_t count, int64_t width,
                int64_t stride) {
  if constexpr (std::is_same_v<T, float>) {
    if (bias != nullptr) Vectors().add_bias(bias, width, rows, count, stride);
  } else if (bias != nullptr) {
    const StepLoop add = LoopFor(ScalarOp::kAdd, DTypeOf<T>());
    for (int64_t row = 0; row < count; ++row) {
      const void* operands[] = {rows + row * stride, bias};
      add(operands, rows + row * stride, width);
    }
  }
  if (activation == ScalarOp::kIdentity) return;
  const StepLoop loop = LoopFor(activation, DTypeOf<T>());
  const int64_t together = stride == width ? count : 1;
  for (int64_t row = 0; row < count; row += together) {
    T* values = rows + row * stride;
    const void* operands[] = {values, values, values};
    loop(operands, values, together * width);
  }
}

}  // namespace gr::cpu
