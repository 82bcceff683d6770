// What the files of the case table are written with.
#pragma once

#include <limits>

#include "tests/ops/op_cases.h"

namespace gr::testing {

using Cases = std::vector<OpCase>;
using Numbers = std::vector<long double>;

inline constexpr double kNan = std::numeric_limits<double>::quiet_NaN();
inline constexpr double kInf = std::numeric_limits<double>::infinity();

inline constexpr DType kFloats[] = {kFloat32, kFloat64};
inline constexpr DType kNumbers[] = {kFloat32, kFloat64, kInt32, kInt64, kUInt8};
inline constexpr DType kAllTypes[] = {kFloat32, kFloat64, kInt32, kInt64, kUInt8, kBool};

// Enough elements for a kernel to cut its work into pieces, and a prime, so that every piece size
// and vector width leaves a tail.
inline constexpr int64_t kLong = 150001;

// Random floats in (-2, 2), integers in [-100, 100], or any bytes or bools.
CaseInput Any(DType dtype, const Shape& shape);
// Random; the upper bound is included for integers.
CaseInput Between(DType dtype, const Shape& shape, double low, double high);
// Random multiples of 1/4 in [-1, 1]: their products and sums are exact, and ties are common.
CaseInput Coarse(DType dtype, const Shape& shape);
// The values, each `repeat` times, over and over.
CaseInput Listed(DType dtype, const Shape& shape, const Numbers& values, int64_t repeat = 1);
CaseInput One(DType dtype, long double value);
// With the elements at some row-major places replaced. A negative place counts from the end.
CaseInput With(CaseInput input, const std::vector<std::pair<int64_t, double>>& changes);
CaseInput AsVariable(CaseInput input);
CaseInput AsConstant(CaseInput input);

// Zeros, halves, extremes, infinities and NaN, as far as the type has them.
Numbers EdgeValues(DType dtype);

// A case with ties, jumps or non-finite values.
OpCase Rough(OpCase test);
OpCase Failing(OpCase test);

void AddAnalogCases(Cases& cases);
void AddAttentionCases(Cases& cases);
void AddElementwiseCases(Cases& cases);
void AddShapeCases(Cases& cases);
void AddReductionCases(Cases& cases);
void AddProductCases(Cases& cases);
void AddGatherCases(Cases& cases);
void AddNormCases(Cases& cases);
void AddStateCases(Cases& cases);

}  // namespace gr::testing
