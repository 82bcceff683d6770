#include "graphrun/ops/elementwise_gradient.h"

#include <numbers>

#include "graphrun/ops/elementwise.h"
#include "graphrun/ops/reduce.h"

namespace gr {
namespace {

Value UnaryGradient(ScalarOp op, const Value& x, const Value& y, const Value& g) {
  switch (op) {
    case ScalarOp::kIdentity:
    case ScalarOp::kCast:
      return Cast(g, x.dtype());
    case ScalarOp::kNeg:
      return -g;
    case ScalarOp::kAbs:
      return g * Sign(x);
    case ScalarOp::kRelu:
      return g.graph().Add("ReluGrad", {g, y});
    case ScalarOp::kSqrt:
      return g * 0.5 / y;
    case ScalarOp::kExp:
      return g * y;
    case ScalarOp::kLog:
      return g / x;
    case ScalarOp::kLog1p:
      return g / (1 + x);
    case ScalarOp::kSin:
      return g * Cos(x);
    case ScalarOp::kCos:
      return g * -Sin(x);
    case ScalarOp::kAtan:
      return g / (1 + Square(x));
    case ScalarOp::kTanh:
      return g * (1 - Square(y));
    case ScalarOp::kSigmoid:
      return g * (y * (1 - y));
    case ScalarOp::kErf:
      return g * (Exp(-Square(x)) * (2 * std::numbers::inv_sqrtpi));
    case ScalarOp::kGelu:
      return g.graph().Add("GeluGrad", {g, x});
    default:  // Sign and the roundings are flat.
      return {};
  }
}

// For the first operand or the second, in the shape of the result.
Value BinaryGradient(ScalarOp op, const GradientContext& context, bool first) {
  const Value& a = context.input(0);
  const Value& b = context.input(1);
  const Value& y = context.output();
  const Value& g = context.gradient();
  switch (op) {
    case ScalarOp::kSub:
      return first ? g : -g;
    case ScalarOp::kMul:
      return g * (first ? b : a);
    case ScalarOp::kDiv:
      return first ? g / b : -g * y / b;
    case ScalarOp::kMod:
      return first ? g : g * Round((y - a) / b);
    case ScalarOp::kMaximum:
    case ScalarOp::kMinimum: {
      const Value a_wins = op == ScalarOp::kMaximum ? a >= b : a <= b;
      return first ? Where(a_wins, g, 0) : Where(a_wins, 0, g);
    }
    case ScalarOp::kGeluGrad: {
      if (first) return g.graph().Add("GeluGrad", {g, b});
      const Value square = Square(b);
      const Value density = Exp(square * -0.5) * scalar::kNormalPeak;
      const Value curvature = density * (2 - square);
      return g * a * curvature;
    }
    case ScalarOp::kPow: {
      // Without the guards, a base of 0 would give 0 times infinity.
      if (!first) return g * (y * Log(Where(Equal(a, 0), 1, a)));
      const Value lowered = b - 1;
      return g * (b * Pow(a, Where(Equal(b, 0), 0, lowered)));
    }
    default:
      return g;
  }
}

}  // namespace

std::vector<Value> ElementwiseGradient(ScalarOp op, const GradientContext& context) {
  const Value& g = context.gradient();
  std::vector<Value> gradients(context.inputs.size());
  for (size_t i = 0; i < gradients.size(); ++i) {
    const Value& input = context.inputs[i];
    if (!context.wanted[i] || !IsFloat(input.dtype())) continue;
    if (gradients.size() == 1) {
      gradients[i] = UnaryGradient(op, input, context.output(), g);
    } else if (op == ScalarOp::kReluGrad) {
      if (i == 0) gradients[i] = SumLike(g.graph().Add("ReluGrad", {g, context.input(1)}), input);
    } else if (op == ScalarOp::kWhere) {
      const Value& condition = context.input(0);
      gradients[i] = SumLike(i == 1 ? Where(condition, g, 0) : Where(condition, 0, g), input);
    } else {
      gradients[i] = SumLike(BinaryGradient(op, context, i == 0), input);
    }
  }
  return gradients;
}

Value ProductOfZeros(const Value& x, const std::function<Value(const Value&)>& sum_of_others) {
  const Value is_zero = Equal(x, 0);
  const Value count = sum_of_others(Cast(is_zero, x.dtype()));
  const Value zeros = Where(is_zero, x, 0);
  const Value one = sum_of_others(zeros);
  const Value squares = sum_of_others(Square(zeros));
  const Value two = Cast(x.graph().Scalar(2, kInt32), x.dtype());
  const Value pair = (Square(one) - squares) / two;
  const Value several = Where(Equal(count, two), pair, 0);
  const Value any = Where(Equal(count, 1), one, several);
  return Where(Equal(count, 0), 1, any);
}

std::vector<Value> BroadcastGradient(const GradientContext& context) {
  return {SumLike(context.gradient(), context.input(0))};
}

}  // namespace gr
