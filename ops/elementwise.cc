// The builder functions. The ops themselves are in scalar_ops.cc.
#include "graphrun/ops/elementwise.h"

#include <limits>
#include <numbers>

#include "graphrun/base/float_mode.h"
#include "graphrun/ops/scalar.h"
#include "graphrun/ops/type_rules.h"

namespace gr {
namespace {

Value Unary(std::string_view op, const Value& x) { return x.graph().Add(op, {x}); }

Value Binary(std::string_view op, const Operand& a, const Operand& b) {
  if (a.is_number() && b.is_number()) Fail("{} needs at least one operand that is a Value", op);
  const Value& typed = a.is_number() ? b.value() : a.value();
  Graph graph = typed.graph();
  return graph.Add(op, {a.In(graph, typed.dtype()), b.In(graph, typed.dtype())});
}

}  // namespace

Value Operand::In(Graph graph, DType dtype) const {
  if (!is_number_) return value_;
  const DefaultFloatMode float_mode;
  const double held = VisitDType(
      dtype, [&](auto zero) { return static_cast<double>(scalar::Cast<decltype(zero)>(number_)); });
  if (!IsFloat(dtype) && held != number_) {
    Fail("the number {} does not fit {}; Cast the other operand", number_, ToString(dtype));
  }
  return graph.Scalar(number_, dtype);
}

Value Cast(const Value& x, DType dtype) {
  if (x.dtype() == dtype) return x;
  return x.graph().Add("Cast", {x}, {{"dtype", ToString(dtype)}});
}

Value BroadcastLike(const Value& x, const Value& like) {
  if (SurelyEqual(x.shape(), like.shape())) return x;
  return x.graph().Add("BroadcastLike", {x, like});
}

Value operator-(const Value& x) { return Unary("Neg", x); }
Value Identity(const Value& x) { return Unary("Identity", x); }
Value Abs(const Value& x) { return Unary("Abs", x); }
Value Sign(const Value& x) { return Unary("Sign", x); }
Value Floor(const Value& x) { return Unary("Floor", x); }
Value Ceil(const Value& x) { return Unary("Ceil", x); }
Value Round(const Value& x) { return Unary("Round", x); }
Value Sqrt(const Value& x) { return Unary("Sqrt", x); }
Value Exp(const Value& x) { return Unary("Exp", x); }
Value Log(const Value& x) { return Unary("Log", x); }
Value Log1p(const Value& x) { return Unary("Log1p", x); }
Value Sin(const Value& x) { return Unary("Sin", x); }
Value Cos(const Value& x) { return Unary("Cos", x); }
Value Atan(const Value& x) { return Unary("Atan", x); }
Value Erf(const Value& x) { return Unary("Erf", x); }
Value Relu(const Value& x) { return Unary("Relu", x); }
Value Sigmoid(const Value& x) { return Unary("Sigmoid", x); }
Value Tanh(const Value& x) { return Unary("Tanh", x); }
Value IsFinite(const Value& x) { return Unary("IsFinite", x); }
Value Not(const Value& x) { return Unary("Not", x); }

Value operator+(const Operand& a, const Operand& b) { return Binary("Add", a, b); }
Value operator-(const Operand& a, const Operand& b) { return Binary("Sub", a, b); }
Value operator*(const Operand& a, const Operand& b) { return Binary("Mul", a, b); }
Value operator/(const Operand& a, const Operand& b) { return Binary("Div", a, b); }
Value Mod(const Operand& a, const Operand& b) { return Binary("Mod", a, b); }
Value Pow(const Operand& a, const Operand& b) { return Binary("Pow", a, b); }
Value Maximum(const Operand& a, const Operand& b) { return Binary("Maximum", a, b); }
Value Minimum(const Operand& a, const Operand& b) { return Binary("Minimum", a, b); }
Value BitwiseAnd(const Operand& a, const Operand& b) { return Binary("BitwiseAnd", a, b); }
Value Equal(const Operand& a, const Operand& b) { return Binary("Equal", a, b); }
Value operator<(const Operand& a, const Operand& b) { return Binary("Less", a, b); }
Value operator<=(const Operand& a, const Operand& b) { return Binary("LessEqual", a, b); }
Value operator>(const Operand& a, const Operand& b) { return b < a; }
Value operator>=(const Operand& a, const Operand& b) { return b <= a; }
Value NotEqual(const Operand& a, const Operand& b) { return Not(Equal(a, b)); }
Value And(const Value& a, const Value& b) { return Binary("And", a, b); }
Value Or(const Value& a, const Value& b) { return Binary("Or", a, b); }

Value Where(const Value& condition, const Operand& a, const Operand& b) {
  const Operand& typed = a.is_number() ? b : a;
  const DType dtype = typed.is_number() ? kFloat32 : typed.value().dtype();
  Graph graph = condition.graph();
  return graph.Add("Where", {condition, a.In(graph, dtype), b.In(graph, dtype)});
}

Value IsNan(const Value& x) { return NotEqual(x, x); }

Value IsInf(const Value& x) {
  ExpectFloat(x.type(), "the input of IsInf");
  return Equal(Abs(x), std::numeric_limits<double>::infinity());
}

Value Square(const Value& x) { return x * x; }

Value Clip(const Value& x, const Operand& low, const Operand& high) {
  return Minimum(Maximum(x, low), high);
}

Value LeakyRelu(const Value& x, double slope) {
  const Value leak = x * slope;
  return Where(x > 0, x, leak);
}

Value Gelu(const Value& x) { return Unary("Gelu", x); }

Value GeluTanh(const Value& x) {
  // 1 + tanh(u) is 2 sigmoid(2 u), which takes fewer steps and does not cancel.
  constexpr double kSlope = 2 * std::numbers::sqrt2 * std::numbers::inv_sqrtpi;
  return x * Sigmoid(x * (Square(x) * (0.044715 * kSlope) + kSlope));
}

Value Silu(const Value& x) { return x * Sigmoid(x); }

Value Softplus(const Value& x) {
  // Unlike -Abs(x), the minimum has a slope at 0, which makes the gradient there one half.
  const Value rest = Log1p(Exp(Minimum(x, -x)));
  return Relu(x) + rest;
}

}  // namespace gr
