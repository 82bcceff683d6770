#include "graphrun/runtime/cpu/kernels/simd_float64.h"

#include <algorithm>

#include "graphrun/runtime/cpu/kernels/simd_targets.h"

// Highway includes this file again for each target.
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "graphrun/runtime/cpu/kernels/simd_float64.cc"
#include <hwy/foreach_target.h>
// These must follow it.
#include <hwy/contrib/math/math-inl.h>
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace gr::cpu::HWY_NAMESPACE {
namespace {

namespace hn = hwy::HWY_NAMESPACE;
constexpr hn::ScalableTag<double> kD;
using Vec = hn::Vec<decltype(kD)>;
constexpr int64_t kLanes = hn::MaxLanes(kD);

template <ScalarOp kOp>
HWY_INLINE Vec Compute(Vec a, Vec b) {
  if constexpr (kOp == ScalarOp::kNeg) return hn::Neg(a);
  if constexpr (kOp == ScalarOp::kSqrt) return hn::Sqrt(a);
  // Highway's loses NaN.
  if constexpr (kOp == ScalarOp::kTanh) return hn::IfThenElse(hn::IsNaN(a), a, hn::Tanh(kD, a));
  if constexpr (kOp == ScalarOp::kAdd) return hn::Add(a, b);
  if constexpr (kOp == ScalarOp::kSub) return hn::Sub(a, b);
  if constexpr (kOp == ScalarOp::kMul) return hn::Mul(a, b);
  if constexpr (kOp == ScalarOp::kDiv) return hn::Div(a, b);
  return a;
}

template <ScalarOp kOp>
void Loop(const void* const* operands, void* result, int64_t count) {
  const auto* a = static_cast<const double*>(operands[0]);
  const auto* b = static_cast<const double*>(operands[1]);
  auto* out = static_cast<double*>(result);
  if (count == 1) {
    *out = hn::GetLane(Compute<kOp>(hn::Set(kD, *a), hn::Set(kD, *b)));
    return;
  }
  int64_t i = 0;
#pragma GCC unroll 2
  for (; i + kLanes <= count; i += kLanes) {
    hn::StoreU(Compute<kOp>(hn::LoadU(kD, a + i), hn::LoadU(kD, b + i)), kD, out + i);
  }
  for (; i < count; ++i) out[i] = hn::GetLane(Compute<kOp>(hn::Set(kD, a[i]), hn::Set(kD, b[i])));
}

template <ScalarOp... kOps>
StepLoop LoopAmong(ScalarOp op) {
  StepLoop found = nullptr;
  ((found = op == kOps ? Loop<kOps> : found), ...);
  return found;
}

}  // namespace

StepLoop FindFloat64Loop(ScalarOp op) {
  using Op = ScalarOp;
  return LoopAmong<Op::kIdentity, Op::kNeg, Op::kSqrt, Op::kTanh, Op::kAdd, Op::kSub, Op::kMul,
                   Op::kDiv>(op);
}

}  // namespace gr::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace gr::cpu {

HWY_EXPORT(FindFloat64Loop);

StepLoop Float64LoopFor(ScalarOp op) { return HWY_DYNAMIC_DISPATCH(FindFloat64Loop)(op); }

}  // namespace gr::cpu
#endif
