// Ops that work element by element. Operands broadcast as in NumPy and must have one element type;
// "numbers" are all types but bool. scalar.h holds the formulas.
//
//   Identity(x)                     Any type. A view, which plans drop unless it has `after` nodes.
//   Cast{dtype: string}(x)          Floats to integers truncate and saturate, and NaN gives 0.
//                                   Integers wrap. To bool, it is x != 0.
//   BroadcastLike(x, like)          x stretched to the shape of `like`, which lends only its type.
//   Neg Abs Sign Relu (x)           Numbers. Sign and Relu keep NaN.
//   Floor Ceil Round Sqrt Exp Log Log1p Sin Cos Tanh Sigmoid Erf Gelu (x)
//                                   Floats. Round takes halves to even.
//   IsFinite(x)                     Floats, to bool.
//   Add Sub Mul Div Mod (a, b)      Numbers. Integers wrap; their Div truncates; Mod has the sign
//                                   of `a`; an integer divided by 0, or modulo 0, is 0.
//   Maximum Minimum (a, b)          Numbers. NaN wins. On a tie the gradient goes to `a`.
//   Pow(a, b)                       Floats.
//   ReluGrad GeluGrad (gradient, x) Floats: the gradient times the slope at x; Relu's at 0 is 0.
//   Equal Less LessEqual (a, b)     Any type, to bool.
//   Not(x), And Or (a, b)           Bools.
//   Where(condition, a, b)          A bool and any type.
//   FusedElementwise{steps, outputs, shape}(inputs...)
//                                   A chain of the above; see elementwise_program.h.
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
