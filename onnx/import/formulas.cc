// The elementwise operators that are a formula in other ops.
#include <numbers>

#include "graphrun/onnx/import/operator.h"
#include "graphrun/ops/ops.h"

namespace gr::onnx_import {
namespace {

Value Cosh(const Value& x) {
  // In two halves, so that it overflows no sooner than its result.
  const Value root = Exp(x * 0.5);
  const Value inverse = 1 / root;
  const Value rising = root * 0.5 * root;
  return rising + inverse * 0.5 * inverse;
}

Value Asin(const Value& x) {
  const Value below = 1 - x;
  return Atan(x / Sqrt(below * (1 + x)));
}

Value Acos(const Value& x) {
  const Value below = 1 - x;
  return Atan(Sqrt(below / (1 + x))) * 2;
}

// log(s + √(1 + s²)) for s = |x|, in a form that neither cancels near 0 nor overflows. Unlike Sign,
// the factor keeps the slope at 0.
Value Asinh(const Value& x) {
  const Value sign = 1 - Cast(x < 0, x.dtype()) * 2;
  const Value size = x * sign;
  constexpr double kLarge = 1e9;
  const Value modest = Minimum(size, kLarge);
  const Value square = Square(modest);
  const Value near = Log1p(modest + square / (1 + Sqrt(1 + square)));
  const Value far = Log(Maximum(size, kLarge)) + std::numbers::ln2;
  return Where(size > kLarge, far, near) * sign;
}

Value Acosh(const Value& x) {
  const Value excess = x - 1;
  const Value root = Sqrt(excess);
  return Log1p(excess + root * Sqrt(x + 1));
}

Value Atanh(const Value& x) {
  const Value rising = Log1p(x);
  return (rising - Log1p(-x)) * 0.5;
}

Value Shrink(const Call& call, const Value& x) {
  const Value floats = IsFloat(x.dtype()) ? x : Cast(x, kFloat64);
  const Value shrunk = floats - Sign(floats) * call.Float("bias", 0);
  return Cast(Where(Abs(floats) > call.Float("lambd", 0.5F), shrunk, 0), x.dtype());
}

// The bits of a + b are those of either, and once more those of both. Sums wrap.
Value BitwiseOr(const Operand& a, const Operand& b) {
  const Value sum = a + b;
  return sum - BitwiseAnd(a, b);
}

Value BitwiseXor(const Operand& a, const Operand& b) {
  const Value either = BitwiseOr(a, b);
  return either - BitwiseAnd(a, b);
}

// Of ai.onnx.ml: (x - offset) * scale, by column.
Binding ConvertScaler(Call& call) {
  const auto by_column = [&](std::string_view name, float otherwise) {
    const std::vector<float> values =
        call.has(name) ? call.FloatList(name) : std::vector{otherwise};
    const Array vector(call.graph().Constant(Tensor::Of({std::ssize(values)}, values)));
    return CastTo(vector, call.input().dtype() == kFloat64 ? kFloat64 : kFloat32);
  };
  const Array offset = by_column("offset", 0);
  const Array centered = CastTo(call.input(), offset.dtype()) - offset;
  return CastTo(centered * by_column("scale", 1), kFloat32);
}

}  // namespace

Value Softsign(const Value& x) { return x / (1 + Abs(x)); }

std::vector<Operator> FormulaOperators() {
  std::vector<Operator> all = {
      Unary("Acos", Acos),
      Unary("Acosh", Acosh),
      Unary("Asin", Asin),
      Unary("Asinh", Asinh),
      Unary("Atan", Atan),
      Unary("Atanh", Atanh),
      Unary("BitwiseNot", [](const Value& x) { return -x - 1; }),
      Unary("Cosh", Cosh),
      Unary("Mish", [](const Value& x) { return x * Tanh(Softplus(x)); }),
      Unary("Sinh",
            [](const Value& x) {
              const Value even = Cosh(x);
              return even * Tanh(x);
            }),
      Unary("Softsign", Softsign),
      Unary("Tan",
            [](const Value& x) {
              const Value sine = Sin(x);
              return sine / Cos(x);
            }),
      Activation("Celu", "alpha",
                 [](const Call& call, const Value& x) {
                   const double alpha = call.Float("alpha", 1);
                   const Value below = (Exp(Minimum(x, 0) / alpha) - 1) * alpha;
                   return Where(x > 0, x, below);
                 }),
      Activation("Shrink", "bias lambd", Shrink),
      Activation(
          "Swish", "alpha",
          [](const Call& call, const Value& x) { return x * Sigmoid(x * call.Float("alpha", 1)); }),
      Activation(
          "ThresholdedRelu", "alpha",
          [](const Call& call, const Value& x) { return Where(x > call.Float("alpha", 1), x, 0); }),
      OfTwo("BitwiseAnd", BitwiseAnd),
      OfTwo("BitwiseOr", BitwiseOr),
      OfTwo("BitwiseXor", BitwiseXor),
      OfTwo("Xor", NotEqual),
      {.name = "ai.onnx.ml.Scaler", .convert = ConvertScaler, .attributes = "offset scale"},
  };
  for (Operator& op : all) op.is_elementwise = true;
  return all;
}

}  // namespace gr::onnx_import
