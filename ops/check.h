// Ops that look for bad values. kernel_errors.h holds what they throw. The first three are views of
// their input: their kernels only read, and copy if the output has another address.
//
//   CheckNumerics{message: string}(x)   A NumericsError if a float is NaN or infinite.
//   Check{message: string}(condition)   A NumericsError if the bool scalar is false.
//   CheckWeights(x)                     An InputError for the first float that is negative, NaN or
//                                       infinite.
//   AllFinite(xs...)                    A bool scalar. The inputs may be of any types and shapes.
#pragma once

#include "graphrun/graph/builder.h"

#pragma GCC visibility push(default)
namespace gr {

// These return their input. A check runs only if something uses its result.
Value CheckNumerics(const Value& x, const std::string& message);
Value Check(const Value& condition, const std::string& message);
Value CheckWeights(const Value& x);

Value AllFinite(const std::vector<Value>& xs);

}  // namespace gr
#pragma GCC visibility pop
