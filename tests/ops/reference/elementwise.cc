#include <algorithm>
#include <cmath>
#include <limits>

#include "tests/ops/reference/array.h"

#include "graphrun/graph/dtypes.h"

namespace gr::testing::reference {
namespace {

// In the order of the numbers that FusedElementwise nodes hold.
const std::vector<std::string>& StepNames() {
  static const std::vector<std::string> names = {
      "Identity", "Cast",    "Neg",      "Abs",  "Sign",     "Relu",  "Floor",     "Ceil",
      "Round",    "Sqrt",    "Exp",      "Log",  "Log1p",    "Sin",   "Cos",       "Tanh",
      "Sigmoid",  "Erf",     "IsFinite", "Not",  "Add",      "Sub",   "Mul",       "Div",
      "Mod",      "Maximum", "Minimum",  "Pow",  "ReluGrad", "Equal", "Less",      "LessEqual",
      "And",      "Or",      "Where",    "Gelu", "GeluGrad", "Atan",  "BitwiseAnd"};
  return names;
}

int OperandCount(const std::string& name) {
  if (name == "Where") return 3;
  if (name == "Gelu") return 1;
  const auto first_binary = std::find(StepNames().begin(), StepNames().end(), "Add");
  return std::find(first_binary, StepNames().end(), name) == StepNames().end() ? 1 : 2;
}

constexpr double kNan = std::numeric_limits<double>::quiet_NaN();

using FloatRule = double (*)(double, double);
// On 128 bits nothing overflows, and the result is wrapped afterwards.
__extension__ using Wide = __int128;
using IntegerRule = Wide (*)(Wide, Wide);

struct Rule {
  FloatRule on_floats;
  IntegerRule on_integers;
  bool gives_bool = false;
};

#define FLOATS(formula) \
  []([[maybe_unused]] double a, [[maybe_unused]] double b) -> double { return formula; }
#define INTEGERS(formula) \
  []([[maybe_unused]] Wide a, [[maybe_unused]] Wide b) -> Wide { return formula; }
#define BOTH(formula) FLOATS(formula), INTEGERS(formula)

const Rule& RuleOf(const std::string& name) {
  static const std::map<std::string, Rule> rules = {
      {"Identity", {BOTH(a)}},
      {"Neg", {BOTH(-a)}},
      {"Abs", {BOTH(a < 0 ? -a : a)}},
      {"Sign", {BOTH(a > 0 ? 1 : (a < 0 ? -1 : a))}},
      {"Relu", {BOTH(a < 0 ? 0 : a)}},
      {"Floor", {FLOATS(std::floor(a))}},
      {"Ceil", {FLOATS(std::ceil(a))}},
      {"Round", {FLOATS(std::isinf(a) ? a : a - std::remainder(a, 1.0))}},
      {"Sqrt", {FLOATS(std::sqrt(a))}},
      {"Exp", {FLOATS(std::exp(a))}},
      {"Log", {FLOATS(std::log(a))}},
      {"Log1p", {FLOATS(std::log1p(a))}},
      {"Sin", {FLOATS(std::sin(a))}},
      {"Cos", {FLOATS(std::cos(a))}},
      {"Tanh", {FLOATS(std::tanh(a))}},
      {"Sigmoid", {FLOATS(1 / (1 + std::exp(-Number{a})))}},
      {"Atan", {FLOATS(std::atan(a))}},
      {"BitwiseAnd", {nullptr, INTEGERS(a & b)}},
      {"Erf", {FLOATS(std::erf(a))}},
      {"IsFinite", {FLOATS(std::isfinite(a)), nullptr, true}},
      {"Not", {nullptr, INTEGERS(a == 0)}},
      {"Add", {BOTH(a + b)}},
      {"Sub", {BOTH(a - b)}},
      {"Mul", {BOTH(a * b)}},
      {"Div", {FLOATS(a / b), INTEGERS(b == 0 ? 0 : a / b)}},
      {"Mod", {FLOATS(std::fmod(a, b)), INTEGERS(b == 0 ? 0 : a % b)}},
      {"Maximum",
       {FLOATS(std::isunordered(a, b) ? kNan : std::max(a, b)), INTEGERS(a < b ? b : a)}},
      {"Minimum",
       {FLOATS(std::isunordered(a, b) ? kNan : std::min(a, b)), INTEGERS(a < b ? a : b)}},
      {"Pow", {FLOATS(std::pow(a, b))}},
      {"Gelu", {FLOATS(a * std::erfc(-a / std::sqrt(2.0)) / 2)}},
      {"GeluGrad",
       {FLOATS(a * (std::erfc(-b / std::sqrt(2.0)) / 2 +
                    b * std::exp(-b * b / 2) / std::sqrt(2 * M_PI)))}},
      {"ReluGrad", {FLOATS(b > 0 ? a : 0)}},
      {"Equal", {BOTH(a == b), true}},
      {"Less", {BOTH(a < b), true}},
      {"LessEqual", {BOTH(a <= b), true}},
      {"And", {nullptr, INTEGERS(a != 0 && b != 0)}},
      {"Or", {nullptr, INTEGERS(a != 0 || b != 0)}},
  };
  return rules.at(name);
}

Number Wrap(Wide value, DType dtype) {
  return VisitDType(dtype, [&](auto zero) -> Number { return static_cast<decltype(zero)>(value); });
}

Number Apply(const Rule& rule, DType dtype, Number a, Number b) {
  if (!IsFloat(dtype)) {
    return Wrap(rule.on_integers(static_cast<Wide>(a), static_cast<Wide>(b)), dtype);
  }
  const double result = rule.on_floats(static_cast<double>(a), static_cast<double>(b));
  return dtype == kFloat32 ? static_cast<float>(result) : result;
}

Number CastOne(Number x, DType from, DType to) {
  if (to == kBool) return x != 0;
  if (to == kFloat32) return static_cast<float>(x);
  if (to == kFloat64) return static_cast<double>(x);
  if (!IsFloat(from)) return Wrap(static_cast<Wide>(x), to);
  if (std::isnan(x)) return 0;
  return VisitInteger(to, [&](auto zero) {
    using Limits = std::numeric_limits<decltype(zero)>;
    return std::clamp<Number>(std::trunc(x), Limits::lowest(), Limits::max());
  });
}

Array CastAll(Array x, DType to) {
  for (Number& value : x.values) value = CastOne(value, x.dtype, to);
  x.dtype = to;
  return x;
}

Shape BroadcastShape(const Arrays& operands) {
  Shape shape;
  for (const Array& operand : operands) {
    while (shape.size() < operand.shape.size()) shape.insert(shape.begin(), 1);
    auto size = shape.end() - operand.shape.rank();
    for (const int64_t own : operand.shape) {
      if (own != 1) *size = own;
      ++size;
    }
  }
  return shape;
}

Array Stretch(const Array& x, const Shape& shape) {
  if (x.shape == shape) return x;
  Array y(x.dtype, shape);
  ForEachIndex(shape, [&](const Ints& index) { y[index] = x[index]; });
  return y;
}

Arrays Fused(const Attrs& attrs, const Arrays& in) {
  Arrays values;
  for (const Array& input : in) values.push_back(Stretch(input, attrs.GetShape("shape")));
  const Ints& steps = attrs.GetInts("steps");
  for (size_t at = 0; at < steps.size(); at += 5) {
    const std::string& name = StepNames().at(steps[at]);
    Arrays operands;
    for (int i = 0; i < OperandCount(name); ++i) operands.push_back(values.at(steps[at + 2 + i]));
    values.push_back(name == "Cast" ? CastAll(operands[0], static_cast<DType>(steps[at + 1]))
                                    : Elementwise(name, operands));
  }
  Arrays outputs;
  for (const int64_t output : attrs.GetInts("outputs")) outputs.push_back(values[output]);
  return outputs;
}

}  // namespace

Number Scalar(const std::string& name, DType dtype, Number a, Number b) {
  return Apply(RuleOf(name), dtype, a, b);
}

Array Elementwise(const std::string& name, const Arrays& operands) {
  const Shape shape = BroadcastShape(operands);
  Arrays in;
  for (const Array& operand : operands) in.push_back(Stretch(operand, shape));
  if (name == "Where") {
    for (size_t i = 0; i < in[0].values.size(); ++i) {
      if (in[0].values[i] == 0) in[1].values[i] = in[2].values[i];
    }
    return in[1];
  }
  const Rule& rule = RuleOf(name);
  const Array& second = in[in.size() > 1 ? 1 : 0];
  Array y(rule.gives_bool ? kBool : in[0].dtype, shape);
  for (size_t i = 0; i < y.values.size(); ++i) {
    y.values[i] = Apply(rule, in[0].dtype, in[0].values[i], second.values[i]);
  }
  return y;
}

Array Activate(const Attrs& attrs, const Array& x, const Array& bias) {
  return Elementwise(attrs.GetString("activation"), {Elementwise("Add", {x, bias})});
}

void AddElementwise(Formulas& formulas) {
  for (const std::string& name : StepNames()) {
    formulas[name] = [name](const Attrs&, const Arrays& in) {
      return Arrays{Elementwise(name, in)};
    };
  }
  formulas["Cast"] = [](const Attrs& attrs, const Arrays& in) {
    return Arrays{CastAll(in[0], ParseDType(attrs.GetString("dtype")))};
  };
  formulas["BroadcastLike"] = [](const Attrs&, const Arrays& in) {
    return Arrays{Stretch(in[0], in[1].shape)};
  };
  formulas["FusedElementwise"] = Fused;
}

}  // namespace gr::testing::reference
