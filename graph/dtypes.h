// Picks code by element type. Each Visit function calls `visit` with a zero of the C++ type, and
// throws for a type that is not of its kind. Not part of the public API.
#pragma once

#include "graphrun/base/error.h"
#include "graphrun/graph/type.h"

namespace gr {

inline constexpr DType kDTypes[] = {kFloat32, kFloat64, kInt32, kInt64,   kUInt8,
                                    kBool,    kInt8,    kInt16, kFloat16, kBFloat16};

[[noreturn]] inline void FailDType(DType dtype, const std::string& expected) {
  throw InputError("the kernel takes " + expected + ", not " + ToString(dtype));
}

template <typename Visit>
decltype(auto) VisitFloat(DType dtype, const Visit& visit) {
  if (dtype == kFloat32) return visit(float{});
  if (dtype == kFloat64) return visit(double{});
  FailDType(dtype, "float32 or float64");
}

template <typename Visit>
decltype(auto) VisitInteger(DType dtype, const Visit& visit) {
  if (dtype == kInt32) return visit(int32_t{});
  if (dtype == kInt64) return visit(int64_t{});
  if (dtype == kUInt8) return visit(uint8_t{});
  if (dtype == kInt8) return visit(int8_t{});
  if (dtype == kInt16) return visit(int16_t{});
  FailDType(dtype, "integers");
}

// The numbers that GPU kernels compute with.
template <typename Visit>
decltype(auto) VisitNumber(DType dtype, const Visit& visit) {
  if (dtype == kInt32) return visit(int32_t{});
  if (dtype == kInt64) return visit(int64_t{});
  if (dtype == kUInt8) return visit(uint8_t{});
  return VisitFloat(dtype, visit);
}

// What C++ itself computes with, which is all but the floats of 16 bits. See half_kernels.h.
template <typename Visit>
decltype(auto) VisitArithmetic(DType dtype, const Visit& visit) {
  if (dtype == kBool) return visit(bool{});
  return IsFloat(dtype) ? VisitFloat(dtype, visit) : VisitInteger(dtype, visit);
}

// Visits an unsigned type as wide as `dtype`, for kernels that only move elements. They copy with
// memcpy, which may alias any type.
template <typename Visit>
decltype(auto) VisitWidth(DType dtype, const Visit& visit) {
  if (SizeOf(dtype) == 1) return visit(uint8_t{});
  if (SizeOf(dtype) == 2) return visit(uint16_t{});
  if (SizeOf(dtype) == 4) return visit(uint32_t{});
  return visit(uint64_t{});
}

}  // namespace gr
