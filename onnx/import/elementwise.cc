// The operators that work element by element.
#include <limits>

#include "graphrun/onnx/import/operator.h"
#include "graphrun/onnx/model_file.h"
#include "graphrun/ops/ops.h"

namespace gr::onnx_import {
namespace {

using MaybeSize = std::optional<Size>;

// Folds the inputs from the left.
Array Fold(const Call& call, const std::function<Value(const Value&, const Value&)>& function) {
  Array result = call.input();
  for (int i = 1; i < call.input_count(); ++i) {
    result =
        Combine({result, call.input(i)}, [&](const Values& v) { return function(v[0], v[1]); });
  }
  return result;
}

template <typename Argument>
Operator Binary(std::string_view name, Value (*function)(const Argument&, const Argument&),
                SizeRule on_sizes = nullptr) {
  return {.name = name,
          .convert = [function](Call& call) { return Fold(call, function); },
          .min_inputs = 2,
          .on_sizes = on_sizes};
}

Operator Variadic(Operator op) {
  op.min_inputs = 1;
  op.max_inputs = kAny;
  return op;
}

Operator Comparison(Operator op) {
  op.gives_bools = true;
  return op;
}

MaybeSize Unchanged(DType /*dtype*/, const Sizes& d) { return d[0]; }

MaybeSize EqualSizes(DType /*dtype*/, const Sizes& d) {
  if (d[0] == d[1]) return 1;
  const auto surely_differ = [](const Size& a, const Size& b) {
    return a.known() && (b.known() || (a.number() < 0 && b.never_negative()));
  };
  if (surely_differ(d[0], d[1]) || surely_differ(d[1], d[0])) return 0;
  return Size::Derived("==", d, true,
                       [](const Values& v) { return Cast(Equal(v[0], v[1]), kInt64); });
}

MaybeSize ModSizes(DType /*dtype*/, const Sizes& d) {
  if (!d[0].never_negative() || !d[1].known() || d[1].number() <= 0) return std::nullopt;
  return d[0] - d[0] / d[1] * d[1];
}

Binding Converted(Call& call, DType dtype) {
  const Sizes* elements = call.binding(0).elements();
  if (elements == nullptr || SizeOf(dtype) < sizeof(int32_t)) return CastTo(call.input(), dtype);
  return {{dtype, ShapeOf(call.binding(0).sizes())}, *elements};
}

Binding ConvertCast(Call& call) { return Converted(call, call.Type("to")); }

Value Selu(const Call& call, const Value& x) {
  return Elu(x, call.Float("alpha", 1.67326319F)) * call.Float("gamma", 1.05070102F);
}

Value HardSigmoid(const Value& x, double alpha, double beta) {
  return Clip(x * alpha + beta, 0, 1);
}

Value Infinities(const Call& call, const Value& x) {
  const bool positive = call.Flag("detect_positive", true);
  const bool negative = call.Flag("detect_negative", true);
  if (positive == negative) {
    const Value wanted = x.graph().Scalar(positive, kBool);
    return And(IsInf(x), wanted);
  }
  return Equal(x, std::numeric_limits<double>::infinity() * (positive ? 1 : -1));
}

Binding ConvertClip(Call& call) {
  Value x = call.input().stored();
  if (call.has("min")) x = Maximum(x, call.Float("min"));
  if (call.has_input(1)) x = Maximum(x, ScalarOf(call.input(1), "the minimum"));
  if (call.has("max")) x = Minimum(x, call.Float("max"));
  if (call.has_input(2)) x = Minimum(x, ScalarOf(call.input(2), "the maximum"));
  return call.input().With(x);
}

Binding ConvertPRelu(Call& call) {
  const Sizes& sizes = call.input().sizes();
  ExpectBroadcasts(call.input(1), sizes, "the slope");
  return Fold(call, [](const Value& x, const Value& slope) {
    const Value leak = x * slope;
    return Where(x > 0, x, leak);
  });
}

Binding ConvertMod(Call& call) {
  const bool truncates = call.Flag("fmod");
  return Fold(call, [&](const Value& a, const Value& b) {
    Value rest = Mod(a, b);
    if (truncates) return rest;
    const Value rest_is_negative = rest < 0;
    const Value signs_differ = NotEqual(rest_is_negative, b < 0);
    const Value wraps = And(NotEqual(rest, 0), signs_differ);
    return Where(wraps, rest + b, rest);
  });
}

// By squaring, which stays exact where float64 would round.
Value IntegerPower(const Value& base, const Value& exponent) {
  constexpr int kBits = 6;
  Value power = base.graph().Scalar(1, base.dtype());
  Value square = base;
  for (int bit = 0; bit < kBits; ++bit) {
    const Value is_set = Equal(Mod(exponent / (1 << bit), 2), 1);
    power = Where(is_set, power * square, power);
    square = square * square;
  }
  return power;
}

Value Power(const Value& base, const Value& exponent) {
  if (IsFloat(base.dtype())) return Pow(base, Cast(exponent, base.dtype()));
  const Value wide = Cast(base, kFloat64);
  Value rounded = Cast(Pow(wide, Cast(exponent, kFloat64)), base.dtype());
  if (IsFloat(exponent.dtype())) return rounded;
  // Other exponents overflow, or give 0, 1 or -1.
  const Value is_small = Equal(Clip(exponent, 0, 63), exponent);
  return Where(is_small, IntegerPower(base, exponent), rounded);
}

Binding ConvertPow(Call& call) {
  const Tensor* exponent = call.binding(1).constant();
  if (exponent != nullptr && exponent->elements() == 1) {
    const Array x = call.input().WithRank(exponent->shape().rank());
    if (exponent->At(0) == 2) return x.With(Square(x.stored()));
    if (exponent->At(0) == 3) return x.With(Square(x.stored()) * x.stored());
  }
  return Fold(call, Power);
}

Binding ConvertMean(Call& call) {
  const Array sum = Fold(call, [](const Value& a, const Value& b) { return a + b; });
  return sum.With(sum.stored() / call.input_count());
}

Binding ConvertWhere(Call& call) {
  return Combine(call.inputs(), [](const Values& v) { return Where(v[0], v[1], v[2]); });
}

Binding ConvertDropout(Call& call) {
  const Array& x = call.input();
  double rate = call.Float("ratio", 0.5F);
  if (call.has_input(1)) {
    if (call.Constant(1).elements() != 1) Fail("the ratio must be one value");
    rate = call.Constant(1).At(0);
  }
  // Cut into its parts, x has the batch as an axis, so that the draws do not depend on the towers.
  const Frame frame({x});
  Value y = Dropout(frame.value(), rate);
  const Attrs attrs = y.node().attrs;
  Values inputs;
  for (const ValueId input : y.node().inputs) inputs.emplace_back(call.graph(), input);
  // A constant only records the mode in which the model was exported.
  if (call.has_input(2) && call.binding(2).constant() == nullptr) {
    inputs.back() = ScalarOf(call.input(2), "the training mode");
    y = call.graph().Add("Dropout", inputs, attrs);
  }
  if (call.is_read(1)) {
    inputs[0] = OnesLike(y);
    const Value kept = NotEqual(call.graph().Add("Dropout", inputs, attrs), 0);
    call.Give(1, frame.Result(Cast(kept, call.opset() < 10 ? x.dtype() : kBool)));
  }
  return frame.Result(y);
}

std::vector<Operator> Functions() {
  return {
      Unary("Abs", Abs,
            [](DType, const Sizes& d) -> MaybeSize { return IfNegative(d[0], 0 - d[0], d[0]); }),
      Unary("Ceil", Ceil, Unchanged),
      Unary("Cos", Cos),
      Unary("Erf", Erf),
      Unary("Exp", Exp),
      Unary("Floor", Floor, Unchanged),
      Unary("HardSwish", [](const Value& x) { return x * HardSigmoid(x, 1.0 / 6, 0.5); }),
      Unary("IsNaN", IsNan),
      Unary("Log", Log),
      Unary("Neg", gr::operator-, [](DType, const Sizes& d) -> MaybeSize { return 0 - d[0]; }),
      Unary("Not", Not),
      Unary("Reciprocal", [](const Value& x) { return 1 / x; }),
      Unary("Relu", Relu),
      Unary("Round", Round, Unchanged),
      Unary("Sigmoid", Sigmoid),
      Unary("Sign", Sign),
      Unary("Sin", Sin),
      Unary("Softplus", Softplus),
      Unary("Sqrt", Sqrt),
      Unary("Tanh", Tanh),
      Activation("Elu", "alpha",
                 [](const Call& call, const Value& x) { return Elu(x, call.Float("alpha", 1)); }),
      Activation("Gelu", "approximate",
                 [](const Call& call, const Value& x) {
                   const bool exact = call.Word("approximate", {"none", "tanh"}) == "none";
                   return exact ? Gelu(x) : GeluTanh(x);
                 }),
      Activation("HardSigmoid", "alpha beta",
                 [](const Call& call, const Value& x) {
                   return HardSigmoid(x, call.Float("alpha", 0.2F), call.Float("beta", 0.5F));
                 }),
      Activation("IsInf", "detect_negative detect_positive", Infinities),
      Activation("LeakyRelu", "alpha",
                 [](const Call& call, const Value& x) {
                   return LeakyRelu(x, call.Float("alpha", 0.01F));
                 }),
      Activation("Selu", "alpha gamma", Selu),
  };
}

std::vector<Operator> Arithmetic() {
  const auto extreme = [](const Sizes& d, Size (*pick)(const Size&, const Size&)) -> MaybeSize {
    return d.size() == 2 ? MaybeSize(pick(d[0], d[1])) : std::nullopt;
  };
  Operator max = Variadic(Binary<Operand>("Max", Maximum));
  max.on_sizes = [extreme](DType, const Sizes& d) { return extreme(d, Larger); };
  Operator min = Variadic(Binary<Operand>("Min", Minimum));
  min.on_sizes = [extreme](DType, const Sizes& d) { return extreme(d, Smaller); };
  return {
      max,
      min,
      Variadic(Binary<Operand>("Sum", gr::operator+)),
      Binary<Operand>("Add", gr::operator+,
                      [](DType, const Sizes& d) -> MaybeSize { return d[0] + d[1]; }),
      Binary<Operand>("Sub", gr::operator-,
                      [](DType, const Sizes& d) -> MaybeSize { return d[0] - d[1]; }),
      Binary<Operand>("Mul", gr::operator*,
                      [](DType, const Sizes& d) -> MaybeSize { return d[0] * d[1]; }),
      Binary<Operand>("Div", gr::operator/,
                      [](DType dtype, const Sizes& d) -> MaybeSize {
                        return IsFloat(dtype) ? d[0].DividedExactly(d[1]) : d[0] / d[1];
                      }),
      Binary<Value>("And", And),
      Binary<Value>("Or", Or),
      Comparison(Binary<Operand>("Equal", Equal, EqualSizes)),
      Binary<Operand>("Greater", gr::operator>),
      Binary<Operand>("GreaterOrEqual", gr::operator>=),
      Binary<Operand>("Less", gr::operator<),
      Binary<Operand>("LessOrEqual", gr::operator<=),
      {"Mean", ConvertMean, 1, kAny},
      {.name = "Mod",
       .convert = ConvertMod,
       .min_inputs = 2,
       .attributes = "fmod",
       .on_sizes = ModSizes},
      {"Pow", ConvertPow, 2},
      {"PRelu", ConvertPRelu, 2},
  };
}

}  // namespace

Operator Unary(std::string_view name, Value (*function)(const Value&), SizeRule on_sizes) {
  const auto convert = [function](Call& call) {
    return call.input().With(function(call.input().stored()));
  };
  return {.name = name, .convert = convert, .on_sizes = on_sizes};
}

Operator Activation(std::string_view name, std::string_view attributes,
                    Value (*function)(const Call&, const Value&)) {
  const auto convert = [function](Call& call) {
    return call.input().With(function(call, call.input().stored()));
  };
  return {.name = name, .convert = convert, .attributes = attributes};
}

Value Elu(const Value& x, double alpha) {
  // The minimum keeps Exp, and so the gradient, finite on the side that is not taken.
  const Value below = (Exp(Minimum(x, 0)) - 1) * alpha;
  return Where(x > 0, x, below);
}

Operator OfTwo(std::string_view name, Value (*function)(const Operand&, const Operand&)) {
  return Binary<Operand>(name, function);
}

std::vector<Operator> ElementwiseOperators() {
  std::vector<Operator> all = {
      // `saturate` and `round_mode` concern only the 8-bit floats.
      {.name = "Cast", .convert = ConvertCast, .attributes = "to saturate round_mode"},
      {.name = "CastLike",
       .convert = [](Call& call) { return Converted(call, call.binding(1).declared_dtype()); },
       .min_inputs = 2,
       .attributes = "saturate round_mode",
       .types_from = 1},
      {.name = "Clip", .convert = ConvertClip, .max_inputs = 3, .attributes = "min max"},
      {.name = "Dropout",
       .convert = ConvertDropout,
       .max_inputs = 3,
       .max_outputs = 2,
       .attributes = "ratio seed",
       .settings = {1}},
      {.name = "Where",
       .convert = ConvertWhere,
       .min_inputs = 3,
       .on_sizes = [](DType, const Sizes& d) { return IfNegative(0 - d[0], d[1], d[2]); }},
  };
  for (const auto family : {Functions, Arithmetic}) {
    for (Operator& op : family()) all.push_back(std::move(op));
  }
  for (Operator& op : all) op.is_elementwise = true;
  return all;
}

}  // namespace gr::onnx_import
