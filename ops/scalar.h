// What each elementwise op does to one element, on every back end. Not part of the public API.
#pragma once

#include <cmath>
#include <cstdint>
#include <type_traits>

#include "graphrun/ops/host_device.h"

namespace gr {

// In the order of the table in scalar_ops.cc.
enum class ScalarOp : uint8_t {
  kIdentity,
  kCast,
  kNeg,
  kAbs,
  kSign,
  kRelu,
  kFloor,
  kCeil,
  kRound,
  kSqrt,
  kExp,
  kLog,
  kLog1p,
  kSin,
  kCos,
  kTanh,
  kSigmoid,
  kErf,
  kIsFinite,
  kNot,
  kAdd,
  kSub,
  kMul,
  kDiv,
  kMod,
  kMaximum,
  kMinimum,
  kPow,
  kReluGrad,
  kEqual,
  kLess,
  kLessEqual,
  kAnd,
  kOr,
  kWhere,
  kGelu,
  kGeluGrad,
  kAtan,
  kBitwiseAnd,
};
inline constexpr int kScalarOpCount = static_cast<int>(ScalarOp::kBitwiseAnd) + 1;

namespace scalar {

template <typename T>
GRAPHRUN_HOST_DEVICE bool IsNan(T x) {
  if constexpr (std::is_floating_point_v<T>) return std::isnan(x);
  return false;
}

template <typename To, typename From>
GRAPHRUN_HOST_DEVICE To Cast(From x) {
  if constexpr (std::is_floating_point_v<From> && std::is_integral_v<To> &&
                !std::is_same_v<To, bool>) {
    constexpr int kBits = 8 * sizeof(To) - std::is_signed_v<To>;
    constexpr To kHighest = static_cast<To>((uint64_t{1} << kBits) - 1);
    constexpr To kLowest = std::is_signed_v<To> ? -kHighest - 1 : 0;
    if (std::isnan(x)) return 0;
    if (x <= static_cast<From>(kLowest)) return kLowest;
    if (x >= static_cast<From>(kHighest)) return kHighest;
  }
  return static_cast<To>(x);
}

// 1 / √2, and the standard normal density at 0.
inline constexpr double kRootHalf = 0.70710678118654752;
inline constexpr double kNormalPeak = 0.39894228040143268;

template <typename T>
GRAPHRUN_HOST_DEVICE T NormalCdf(T x) {
  return (std::erf(x * static_cast<T>(kRootHalf)) + 1) / 2;
}

template <typename T>
GRAPHRUN_HOST_DEVICE T FloatArithmetic(ScalarOp op, T a, T b) {
  switch (op) {
    case ScalarOp::kNeg:
      return -a;
    case ScalarOp::kAbs:
      return std::fabs(a);
    case ScalarOp::kFloor:
      return std::floor(a);
    case ScalarOp::kCeil:
      return std::ceil(a);
    case ScalarOp::kRound:
      return std::rint(a);
    case ScalarOp::kSqrt:
      return std::sqrt(a);
    case ScalarOp::kExp:
      return std::exp(a);
    case ScalarOp::kLog:
      return std::log(a);
    case ScalarOp::kLog1p:
      return std::log1p(a);
    case ScalarOp::kSin:
      return std::sin(a);
    case ScalarOp::kCos:
      return std::cos(a);
    case ScalarOp::kAtan:
      return std::atan(a);
    case ScalarOp::kTanh:
      return std::tanh(a);
    case ScalarOp::kSigmoid:
      return 1 / (1 + std::exp(-a));
    case ScalarOp::kErf:
      return std::erf(a);
    case ScalarOp::kGelu:
      return a * NormalCdf(a);
    case ScalarOp::kGeluGrad:
      return a * (NormalCdf(b) + b * static_cast<T>(kNormalPeak) * std::exp(-b * b / 2));
    case ScalarOp::kAdd:
      return a + b;
    case ScalarOp::kSub:
      return a - b;
    case ScalarOp::kMul:
      return a * b;
    case ScalarOp::kDiv:
      return a / b;
    case ScalarOp::kMod:
      return std::fmod(a, b);
    case ScalarOp::kPow:
      return std::pow(a, b);
    default:
      return a;
  }
}

// Works in unsigned numbers, whose overflow is defined.
template <typename T>
GRAPHRUN_HOST_DEVICE T IntegerArithmetic(ScalarOp op, T a, T b) {
  const auto x = static_cast<uint64_t>(a);  // NOLINT(bugprone-signed-char-misuse)
  const auto y = static_cast<uint64_t>(b);  // NOLINT(bugprone-signed-char-misuse)
  const bool by_minus_one = static_cast<int64_t>(b) == -1;
  switch (op) {
    case ScalarOp::kNeg:
      return static_cast<T>(0 - x);
    case ScalarOp::kAbs:
      return static_cast<T>(a > 0 ? x : 0 - x);
    case ScalarOp::kAdd:
      return static_cast<T>(x + y);
    case ScalarOp::kSub:
      return static_cast<T>(x - y);
    case ScalarOp::kMul:
      return static_cast<T>(x * y);
    case ScalarOp::kDiv:
      if (by_minus_one) return static_cast<T>(0 - x);
      return static_cast<T>(b == 0 ? 0 : a / b);
    case ScalarOp::kBitwiseAnd:
      return static_cast<T>(x & y);
    case ScalarOp::kMod:
      return static_cast<T>(b == 0 || by_minus_one ? 0 : a % b);
    default:
      return a;
  }
}

// The ops whose result has the type of their operands. Those with one operand ignore `b`.
template <typename T>
GRAPHRUN_HOST_DEVICE T Compute(ScalarOp op, T a, T b) {
  if constexpr (std::is_same_v<T, bool>) {
    if (op == ScalarOp::kAnd) return a && b;
    if (op == ScalarOp::kOr) return a || b;
    return op == ScalarOp::kNot ? !a : a;
  } else {
    switch (op) {
      case ScalarOp::kSign:
        return a == 0 || IsNan(a) ? a : static_cast<T>(a > 0 ? 1 : -1);
      case ScalarOp::kRelu:
        return a > 0 || IsNan(a) ? a : T{0};
      case ScalarOp::kReluGrad:
        return b > 0 ? a : T{0};
      case ScalarOp::kMaximum:
        return a >= b || IsNan(a) ? a : b;
      case ScalarOp::kMinimum:
        return a <= b || IsNan(a) ? a : b;
      default:
        if constexpr (std::is_floating_point_v<T>) {
          return FloatArithmetic(op, a, b);
        } else {
          return IntegerArithmetic(op, a, b);
        }
    }
  }
}

GRAPHRUN_HOST_DEVICE constexpr bool IsTest(ScalarOp op) {
  return op == ScalarOp::kIsFinite || op == ScalarOp::kEqual || op == ScalarOp::kLess ||
         op == ScalarOp::kLessEqual;
}

// The ops for which IsTest() holds. kCast and kWhere are neither these nor Compute()'s.
template <typename T>
GRAPHRUN_HOST_DEVICE bool Test(ScalarOp op, T a, T b) {
  if (op == ScalarOp::kEqual) return a == b;
  if (op == ScalarOp::kLess) return a < b;
  if (op == ScalarOp::kLessEqual) return a <= b;
  if constexpr (std::is_floating_point_v<T>) return std::isfinite(a);
  return true;
}

}  // namespace scalar
}  // namespace gr
