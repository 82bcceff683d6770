// What generated elementwise loops are made of. NVRTC compiles it, with the headers that cuda.cmake
// embeds and the few names of the standard library that vendor/rtc.cc gives it.
#pragma once

#include <cstdint>

#include "graphrun/graph/half.h"
#include "graphrun/ops/scalar.h"
#include "graphrun/runtime/cuda/kernels/indexing.h"

namespace gr::cuda {

// Sizes are arguments, so that a new shape needs no new kernel.
struct LoopArguments {
  static constexpr int kMaxInputs = 16;
  static constexpr int kMaxOutputs = 8;
  static constexpr int kThreads = 256;

  int elements;
  const void* inputs[kMaxInputs];
  void* outputs[kMaxOutputs];
  IndexMap maps[kMaxInputs];
};

// A thread's neighbouring elements.
template <typename T>
struct alignas(sizeof(T) < 4 ? 4 * sizeof(T) : 16) Four {
  T at[4];
};

// How those lie in an input.
enum class Spread : uint8_t {
  kDense,
  kScalar,
  // Within a row of a broadcast input, or all at one element of it.
  kAlongRow,
  kOnePerRow,
  kScattered,
};

template <typename T>
bool IsWholeFour(const T* data, int count) {
  return count >= 4 && reinterpret_cast<uint64_t>(data) % alignof(Four<T>) == 0;
}

template <typename T, Spread kSpread>
Four<T> LoadFour(const LoopArguments& a, int input, int first) {
  const T* data = static_cast<const T*>(a.inputs[input]);
  const int count = a.elements - first;
  if constexpr (kSpread == Spread::kDense) data += first;
  if constexpr (kSpread == Spread::kAlongRow || kSpread == Spread::kOnePerRow)
    data += a.maps[input](first);
  if constexpr (kSpread == Spread::kScalar || kSpread == Spread::kOnePerRow) {
    return {{*data, *data, *data, *data}};
  } else {
    if (kSpread != Spread::kScattered && IsWholeFour(data, count))
      return *reinterpret_cast<const Four<T>*>(data);
    const auto at = [&](int j) {
      const int own = j < count ? j : 0;
      return data[kSpread == Spread::kScattered ? a.maps[input](first + own) : own];
    };
    return {{at(0), at(1), at(2), at(3)}};
  }
}

template <typename T>
void StoreFour(const LoopArguments& a, int output, int first, const Four<T>& values) {
  T* const data = static_cast<T*>(a.outputs[output]) + first;
  const int count = a.elements - first;
  if (IsWholeFour(data, count)) {
    *reinterpret_cast<Four<T>*>(data) = values;
    return;
  }
  data[0] = values.at[0];
  if (count > 1) data[1] = values.at[1];
  if (count > 2) data[2] = values.at[2];
  if (count > 3) data[3] = values.at[3];
}

// The floats of 16 bits are computed with as float.
template <typename T>
T Computable(T x) {
  return x;
}
template <int kFractionBits>
float Computable(HalfFloat<kFractionBits> x) {
  return x;
}

template <ScalarOp kOp, typename To, typename A, typename B, typename C>
To ApplyToOne(A a, B b, C c) {
  if constexpr (kOp == ScalarOp::kWhere) {
    return a ? b : c;
  } else if constexpr (kOp == ScalarOp::kCast) {
    return scalar::Cast<To>(Computable(a));
  } else if constexpr (scalar::IsTest(kOp)) {
    return scalar::Test(kOp, Computable(a), Computable(b));
  } else {
    return static_cast<To>(scalar::Compute(kOp, Computable(a), Computable(b)));
  }
}

template <int kOp, typename To, typename A, typename B, typename C>
Four<To> Apply(const Four<A>& a, const Four<B>& b, const Four<C>& c) {
  const auto at = [&](int j) {
    return ApplyToOne<static_cast<ScalarOp>(kOp), To>(a.at[j], b.at[j], c.at[j]);
  };
  return {{at(0), at(1), at(2), at(3)}};
}

}  // namespace gr::cuda
