// Ops that work element by element. Operands broadcast as in NumPy and must have one element type.
// "Numbers" are all types but bool. Arithmetic on integers wraps.
//
// Of any type:
//   Identity(x)              A view, which plans drop unless it has `after` nodes.
//   Cast{dtype: string}(x)   Floats to integers truncate and saturate, and NaN gives 0. To bool, it
//                            is x != 0.
//   BroadcastLike(x, like)   x stretched to the shape of `like`, which lends only its type.
//   Where(condition, a, b)   The condition is a bool.
//   Equal Less LessEqual     To bool.
//
// Of numbers:
//   Neg Abs Add Sub Mul
//   Sign Relu                They keep NaN.
//   Div Mod                  Integers truncate, and by 0 give 0. Mod(a, b) has the sign of a.
//   Maximum Minimum          NaN wins. On a tie the gradient goes to the first operand.
//
// Of floats:
//   Floor Ceil Round         Round takes halves to even.
//   Sqrt Pow Exp Log Log1p
//   Sin Cos Atan Erf
//   Tanh Sigmoid Gelu
//   IsFinite                 To bool.
//   ReluGrad(gradient, x)    The gradient times the slope at x, which at 0 is 0.
//   GeluGrad(gradient, x)    The gradient times the slope at x.
//
// Of integers:
//   BitwiseAnd
//
// Of bools:
//   Not And Or
#pragma once

#include <type_traits>

#include "graphrun/graph/builder.h"

#pragma GCC visibility push(default)
namespace gr {

// A Value, or a plain number that takes the element type of the Value beside it.
class Operand {
 public:
  Operand(Value value) : value_(std::move(value)), is_number_(false) {}
  template <typename Number, typename = std::enable_if_t<std::is_arithmetic_v<Number>>>
  Operand(Number number) : number_(static_cast<double>(number)) {}

  bool is_number() const { return is_number_; }
  const Value& value() const { return value_; }
  // Throws if the number is not one that `dtype` can hold.
  Value In(Graph graph, DType dtype) const;

 private:
  Value value_;
  double number_ = 0;
  bool is_number_ = true;
};

Value Identity(const Value& x);
Value Cast(const Value& x, DType dtype);
Value BroadcastLike(const Value& x, const Value& like);

Value operator-(const Value& x);
Value Abs(const Value& x);
Value Sign(const Value& x);
Value Floor(const Value& x);
Value Ceil(const Value& x);
Value Round(const Value& x);
Value Square(const Value& x);
Value Sqrt(const Value& x);
Value Exp(const Value& x);
Value Log(const Value& x);
Value Log1p(const Value& x);
Value Sin(const Value& x);
Value Cos(const Value& x);
Value Atan(const Value& x);
Value Erf(const Value& x);

Value Relu(const Value& x);
Value LeakyRelu(const Value& x, double slope = 0.01);
Value Sigmoid(const Value& x);
Value Tanh(const Value& x);
// The exact form, with Erf.
Value Gelu(const Value& x);
// The approximation with Tanh.
Value GeluTanh(const Value& x);
Value Silu(const Value& x);
Value Softplus(const Value& x);

Value operator+(const Operand& a, const Operand& b);
Value operator-(const Operand& a, const Operand& b);
Value operator*(const Operand& a, const Operand& b);
Value operator/(const Operand& a, const Operand& b);
Value Mod(const Operand& a, const Operand& b);
Value Pow(const Operand& a, const Operand& b);
Value Maximum(const Operand& a, const Operand& b);
Value Minimum(const Operand& a, const Operand& b);
Value BitwiseAnd(const Operand& a, const Operand& b);
Value Clip(const Value& x, const Operand& low, const Operand& high);

Value Equal(const Operand& a, const Operand& b);
Value NotEqual(const Operand& a, const Operand& b);
Value operator<(const Operand& a, const Operand& b);
Value operator<=(const Operand& a, const Operand& b);
Value operator>(const Operand& a, const Operand& b);
Value operator>=(const Operand& a, const Operand& b);
Value IsFinite(const Value& x);
Value IsNan(const Value& x);
Value IsInf(const Value& x);
Value Not(const Value& x);
Value And(const Value& a, const Value& b);
Value Or(const Value& a, const Value& b);
// If both choices are plain numbers, the result is float32.
Value Where(const Value& condition, const Operand& a, const Operand& b);

}  // namespace gr
#pragma GCC visibility pop
