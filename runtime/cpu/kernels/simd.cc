#include "graphrun/runtime/cpu/kernels/simd.h"

#include <algorithm>

#include "graphrun/runtime/cpu/kernels/simd_targets.h"

// Highway includes this file again for each target.
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "graphrun/runtime/cpu/kernels/simd.cc"
#include <hwy/foreach_target.h>
// These must follow it.
#include <hwy/contrib/math/math-inl.h>
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace gr::cpu::HWY_NAMESPACE {
namespace {

#include "graphrun/runtime/cpu/kernels/simd_floats.inc"

// Highway's exponentials lose NaN, and go wrong far beyond the range of a float.
HWY_INLINE Vec KeepNan(Vec x, Vec y) { return hn::IfThenElse(hn::IsNaN(x), x, y); }
HWY_INLINE Vec Exp(Vec x) { return KeepNan(x, hn::Exp(kD, hn::Min(x, All(100)))); }

template <size_t kTerms>
HWY_INLINE Vec Polynomial(Vec x, const float (&highest_first)[kTerms]) {
  Vec sum = All(highest_first[0]);
  GRAPHRUN_UNROLL for (size_t k = 1; k < kTerms; ++k) sum =
      hn::MulAdd(sum, x, All(highest_first[k]));
  return sum;
}

// x P(x²) / Q(x²), a minimax fit on [0, 4] with a relative error under 4e-7. Beyond 4 it is ±1.
HWY_INLINE Vec Erf(Vec x) {
  constexpr float kP[] = {1.9867884e-6, 2.8456483e-4, 3.8833017e-3,
                          0.053101614,  0.19354409,   1.1283791};
  constexpr float kQ[] = {3.742018e-5, 1.1855606e-3, 0.015207167, 0.1153496, 0.5048565, 1};
  const Vec size = hn::Abs(x);
  const Vec square = hn::Mul(x, x);
  const Vec fit = hn::Div(hn::Mul(size, Polynomial(square, kP)), Polynomial(square, kQ));
  const auto saturates = hn::Or(hn::Ge(size, All(4)), hn::Gt(fit, All(1)));
  return hn::CopySign(hn::IfThenElse(saturates, All(1), fit), x);
}

HWY_INLINE Vec NormalCdf(Vec x) {
  return hn::MulAdd(Erf(hn::Mul(x, All(scalar::kRootHalf))), All(0.5), All(0.5));
}

HWY_INLINE Vec GeluSlope(Vec x) {
  const Vec bell = hn::Exp(kD, hn::Mul(hn::Mul(x, x), All(-0.5)));
  return hn::MulAdd(hn::Mul(x, All(scalar::kNormalPeak)), bell, NormalCdf(x));
}

template <ScalarOp kOp>
HWY_INLINE Vec Compute(Vec a, Vec b) {
  if constexpr (kOp == ScalarOp::kNeg) return hn::Neg(a);
  if constexpr (kOp == ScalarOp::kAbs) return hn::Abs(a);
  if constexpr (kOp == ScalarOp::kRelu) return hn::IfThenZeroElse(hn::Le(a, All(0)), a);
  if constexpr (kOp == ScalarOp::kSqrt) return hn::Sqrt(a);
  if constexpr (kOp == ScalarOp::kExp) return Exp(a);
  if constexpr (kOp == ScalarOp::kErf) return Erf(a);
  if constexpr (kOp == ScalarOp::kGelu) return hn::Mul(a, NormalCdf(a));
  if constexpr (kOp == ScalarOp::kGeluGrad) return hn::Mul(a, GeluSlope(b));
  if constexpr (kOp == ScalarOp::kTanh) return KeepNan(a, hn::Tanh(kD, a));
  if constexpr (kOp == ScalarOp::kSigmoid) return hn::Div(All(1), hn::Add(All(1), Exp(hn::Neg(a))));
  if constexpr (kOp == ScalarOp::kAdd) return hn::Add(a, b);
  if constexpr (kOp == ScalarOp::kSub) return hn::Sub(a, b);
  if constexpr (kOp == ScalarOp::kMul) return hn::Mul(a, b);
  if constexpr (kOp == ScalarOp::kDiv) return hn::Div(a, b);
  if constexpr (kOp == ScalarOp::kMaximum) return KeepNan(a, hn::IfThenElse(hn::Ge(a, b), a, b));
  if constexpr (kOp == ScalarOp::kMinimum) return KeepNan(a, hn::IfThenElse(hn::Le(a, b), a, b));
  if constexpr (kOp == ScalarOp::kReluGrad) return hn::IfThenElseZero(hn::Gt(b, All(0)), a);
  return a;
}

template <ScalarOp kOp>
void Loop(const void* const* operands, void* result, int64_t count) {
  const auto* a = static_cast<const float*>(operands[0]);
  const auto* b = static_cast<const float*>(operands[1]);
  auto* out = static_cast<float*>(result);
  // Scalars are common, and a partial vector's way through memory would take longer than the op.
  if (count == 1) {
    *out = hn::GetLane(Compute<kOp>(All(*a), All(*b)));
    return;
  }
  int64_t i = 0;
#pragma GCC unroll 2
  for (; i + kLanes <= count; i += kLanes) Store(Compute<kOp>(Load(a + i), Load(b + i)), out + i);
  if (const int64_t rest = count - i; rest > 0) {
    StoreSome(Compute<kOp>(LoadSome(a + i, rest), LoadSome(b + i, rest)), out + i, rest);
  }
}

void Where(const void* const* operands, void* result, int64_t count) {
  const hn::Rebind<uint8_t, Floats> bytes;
  const auto* holds = static_cast<const uint8_t*>(operands[0]);
  const auto* a = static_cast<const float*>(operands[1]);
  const auto* b = static_cast<const float*>(operands[2]);
  auto* out = static_cast<float*>(result);
  int64_t i = 0;
  for (; i + kLanes <= count; i += kLanes) {
    const auto fails = hn::Eq(hn::PromoteTo(kInts, hn::LoadU(bytes, holds + i)), hn::Zero(kInts));
    Store(hn::IfThenElse(hn::RebindMask(kD, fails), Load(b + i), Load(a + i)), out + i);
  }
  for (; i < count; ++i) out[i] = holds[i] != 0 ? a[i] : b[i];
}

template <ScalarOp... kOps>
StepLoop LoopAmong(ScalarOp op) {
  StepLoop found = nullptr;
  ((found = op == kOps ? Loop<kOps> : found), ...);
  return found;
}

StepLoop Step(ScalarOp op) {
  using Op = ScalarOp;
  if (op == Op::kWhere) return Where;
  return LoopAmong<Op::kIdentity, Op::kNeg, Op::kAbs, Op::kRelu, Op::kSqrt, Op::kExp, Op::kErf,
                   Op::kTanh, Op::kSigmoid, Op::kAdd, Op::kSub, Op::kMul, Op::kDiv, Op::kMaximum,
                   Op::kMinimum, Op::kReluGrad, Op::kGelu, Op::kGeluGrad>(op);
}

void BytesToFloats(const void* const* operands, void* result, int64_t count) {
  const hn::Rebind<uint8_t, Floats> bytes;
  const auto* x = static_cast<const uint8_t*>(operands[0]);
  auto* out = static_cast<float*>(result);
  int64_t i = 0;
  for (; i + kLanes <= count; i += kLanes) {
    Store(hn::ConvertTo(kD, hn::PromoteTo(kInts, hn::LoadU(bytes, x + i))), out + i);
  }
  for (; i < count; ++i) out[i] = x[i];
}

void AddBias(const float* bias, int64_t width, float* rows, int64_t count, int64_t stride) {
  for (float* row = rows; count > 0; --count, row += stride) {
    int64_t i = 0;
    for (; i + kLanes <= width; i += kLanes) {
      Store(hn::Add(Load(row + i), Load(bias + i)), row + i);
    }
    for (; i < width; ++i) row[i] += bias[i];
  }
}

float Sum(const float* x, int64_t count) {
  Vec even = All(0);
  Vec odd = All(0);
  int64_t i = 0;
  for (; i + 2 * kLanes <= count; i += 2 * kLanes) {
    even = hn::Add(even, Load(x + i));
    odd = hn::Add(odd, Load(x + i + kLanes));
  }
  float sum = hn::GetLane(hn::SumOfLanes(kD, hn::Add(even, odd)));
  for (; i < count; ++i) sum += x[i];
  return sum;
}

float Peak(const float* x, int64_t count) {
  Vec peaks = All(x[0]);
  int64_t i = 0;
  for (; i + kLanes <= count; i += kLanes) peaks = hn::Max(peaks, Load(x + i));
  float peak = hn::GetLane(hn::MaxOfLanes(kD, peaks));
  for (; i < count; ++i) peak = std::max(peak, x[i]);
  return peak;
}

void ShiftAndScale(const float* x, float shift, float scale, float* y, int64_t count) {
  int64_t i = 0;
  for (; i + kLanes <= count; i += kLanes) {
    Store(hn::Mul(hn::Add(Load(x + i), All(shift)), All(scale)), y + i);
  }
  for (; i < count; ++i) y[i] = (x[i] + shift) * scale;
}

// For x up to 0, or NaN. With x = n log(2) + r, it is 2ⁿ times a least-squares fit of exp(r).
HWY_INLINE Vec ExpOfNegative(Vec x) {
  constexpr float kFit[] = {1.3748823e-3, 8.3696284e-3, 0.041669646, 0.16666512, 0.49999988, 1, 1};
  // Adding this leaves the nearest whole number in the last bits.
  constexpr float kRounder = 0x1.8p23F + 127;
  const Vec raised = hn::MulAdd(x, All(1.44269504F), All(kRounder));
  const Vec n = hn::Sub(raised, All(kRounder));
  const Vec r = hn::MulAdd(n, All(2.12194440e-4F), hn::MulAdd(n, All(-0.693359375F), x));
  const Vec power = hn::BitCast(kD, hn::ShiftLeft<23>(hn::BitCast(kInts, raised)));
  return hn::IfThenZeroElse(hn::Lt(x, All(-87)), hn::Mul(Polynomial(r, kFit), power));
}

float Exponentials(const float* x, float shift, float* y, int64_t count) {
  Vec sums = All(0);
  int64_t i = 0;
  for (; i + kLanes <= count; i += kLanes) {
    const Vec value = ExpOfNegative(hn::Add(Load(x + i), All(shift)));
    Store(value, y + i);
    sums = hn::Add(sums, value);
  }
  float sum = hn::GetLane(hn::SumOfLanes(kD, sums));
  if (i < count)
    StoreSome(ExpOfNegative(hn::Add(LoadSome(x + i, count - i), All(shift))), y + i, count - i);
  for (; i < count; ++i) sum += y[i];
  return sum;
}

void SoftmaxGradient(const float* factors, float* p, float* slopes, int64_t count) {
  const int64_t whole = count / kLanes * kLanes;
  Vec dots = All(0);
  for (int64_t i = 0; i < whole; i += kLanes) {
    dots = hn::MulAdd(hn::Mul(Load(slopes + i), Load(factors + i)), Load(p + i), dots);
  }
  float dot = hn::GetLane(hn::SumOfLanes(kD, dots));
  for (int64_t i = whole; i < count; ++i) dot += slopes[i] * factors[i] * p[i];
  for (int64_t i = 0; i < whole; i += kLanes) {
    const Vec centered = hn::Sub(hn::Mul(Load(slopes + i), Load(factors + i)), All(dot));
    Store(hn::Mul(Load(p + i), centered), slopes + i);
    Store(hn::Mul(Load(p + i), Load(factors + i)), p + i);
  }
  for (int64_t i = whole; i < count; ++i) {
    slopes[i] = p[i] * (slopes[i] * factors[i] - dot);
    p[i] *= factors[i];
  }
}

void SumRows(const float* rows, int64_t count, int64_t stride, float* out, int64_t width) {
  int64_t i = 0;
  for (; i + 4 * kLanes <= width; i += 4 * kLanes) {
    const float* row = rows + i;
    Vec a = Load(row);
    Vec b = Load(row + kLanes);
    Vec c = Load(row + 2 * kLanes);
    Vec d = Load(row + 3 * kLanes);
    for (int64_t r = 1; r < count; ++r) {
      row += stride;
      a = hn::Add(a, Load(row));
      b = hn::Add(b, Load(row + kLanes));
      c = hn::Add(c, Load(row + 2 * kLanes));
      d = hn::Add(d, Load(row + 3 * kLanes));
    }
    Store(a, out + i);
    Store(b, out + i + kLanes);
    Store(c, out + i + 2 * kLanes);
    Store(d, out + i + 3 * kLanes);
  }
  for (; i + kLanes <= width; i += kLanes) {
    Vec sum = Load(rows + i);
    for (int64_t r = 1; r < count; ++r) sum = hn::Add(sum, Load(rows + r * stride + i));
    Store(sum, out + i);
  }
  for (; i < width; ++i) {
    float sum = rows[i];
    for (int64_t r = 1; r < count; ++r) sum += rows[r * stride + i];
    out[i] = sum;
  }
}

bool AllFinite(const float* x, int64_t count) {
  // A finite number less itself is 0, and any other NaN, whose bits survive an Or.
  Vec seen = All(0);
  int64_t i = 0;
  for (; i + kLanes <= count; i += kLanes) seen = hn::Or(seen, hn::Sub(Load(x + i), Load(x + i)));
  return hn::AllFalse(kD, hn::IsNaN(seen)) &&
         std::all_of(x + i, x + count, [](float value) { return std::isfinite(value); });
}

int64_t MaxPool(const WindowGeometry& pool, const float* x, float* y, int32_t* choice) {
  const int64_t channels = pool.in_channels;
  const int64_t handled = channels / kLanes * kLanes;
  for (int64_t row = 0; row < pool.height.out; ++row) {
    const Taps down = TapsInside(pool.height, row);
    for (int64_t column = 0; column < pool.width.out; ++column) {
      const Taps across = TapsInside(pool.width, column);
      for (int64_t c = 0; c < handled; c += kLanes) {
        Vec best = All(-HUGE_VALF);
        auto cell =
            hn::Set(kInts, static_cast<int32_t>(down.first * pool.width.taps + across.first));
        for (int64_t i = down.first; i < down.last; ++i) {
          for (int64_t j = across.first; j < across.last; ++j) {
            const int64_t pixel = (down.origin + i) * pool.width.in + across.origin + j;
            const Vec value = Load(x + pixel * channels + c);
            const auto wins = hn::Or(hn::Gt(value, best), hn::IsNaN(value));
            const auto here = hn::Set(kInts, static_cast<int32_t>(i * pool.width.taps + j));
            best = hn::IfThenElse(wins, value, best);
            cell = hn::IfThenElse(hn::RebindMask(kInts, wins), here, cell);
          }
        }
        Store(best, y + c);
        hn::StoreU(cell, kInts, choice + c);
      }
      y += channels;
      choice += channels;
    }
  }
  return handled;
}

// These two follow update_rules.h operation by operation, so that its scalar code can be the tail.
void Sgd(const SgdStep<float>& settings, float* variable, float* velocity, const float* gradient,
         int64_t count) {
  const SgdStep<float> step = settings;  // A copy, which the stores cannot alias.
  int64_t i = 0;
  for (; i + kLanes <= count; i += kLanes) {
    const Vec value = Load(variable + i);
    Vec direction = hn::Mul(Load(gradient + i), All(step.scale));
    if (step.decay != 0) direction = hn::Add(direction, hn::Mul(All(step.decay), value));
    if (velocity != nullptr) {
      const Vec moved = hn::Add(hn::Mul(All(step.momentum), Load(velocity + i)), direction);
      Store(moved, velocity + i);
      direction = step.nesterov ? hn::Add(direction, hn::Mul(All(step.momentum), moved)) : moved;
    }
    Store(hn::Sub(value, hn::Mul(All(step.rate), direction)), variable + i);
  }
  for (; i < count; ++i) {
    step(variable[i], velocity != nullptr ? velocity + i : nullptr, gradient[i]);
  }
}

void Adam(const AdamStep<float>& settings, float* variable, float* mean, float* square,
          const float* gradient, int64_t count) {
  const AdamStep<float> step = settings;
  const auto lazy = hn::FirstN(kD, step.lazy ? kLanes : 0);
  int64_t i = 0;
  for (; i + kLanes <= count; i += kLanes) {
    const Vec value = Load(variable + i);
    Vec g = hn::Mul(Load(gradient + i), All(step.scale));
    if (step.decay != 0) g = hn::Add(g, hn::Mul(All(step.decay), value));
    const Vec m = hn::Add(hn::Mul(All(step.beta1), Load(mean + i)), hn::Mul(All(step.rest1), g));
    const Vec v = hn::Add(hn::Mul(All(step.beta2), Load(square + i)),
                          hn::Mul(All(step.rest2), hn::Mul(g, g)));
    const Vec move = hn::Div(hn::Mul(All(step.size), m), hn::Add(hn::Sqrt(v), All(step.epsilon)));
    const auto rests = hn::And(hn::Eq(Load(gradient + i), All(0)), lazy);
    Store(hn::IfThenElse(rests, Load(mean + i), m), mean + i);
    Store(hn::IfThenElse(rests, Load(square + i), v), square + i);
    Store(hn::IfThenElse(rests, value, hn::Sub(hn::Mul(All(step.shrink), value), move)),
          variable + i);
  }
  for (; i < count; ++i) step(variable[i], mean[i], square[i], gradient[i]);
}

}  // namespace

VectorLoops MakeVectorLoops() {
  return {Step,    BytesToFloats, AddBias, ShiftAndScale, Peak, Sum, Exponentials, SoftmaxGradient,
          SumRows, AllFinite,     MaxPool, Sgd,           Adam};
}

}  // namespace gr::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace gr::cpu {

HWY_EXPORT(MakeVectorLoops);

const VectorLoops& Vectors() {
  static const VectorLoops loops = HWY_DYNAMIC_DISPATCH(MakeVectorLoops)();
  return loops;
}

}  // namespace gr::cpu
#endif
