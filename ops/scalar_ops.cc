#include "graphrun/ops/scalar_ops.h"

#include <array>
#include <numbers>

#include "graphrun/ops/elementwise.h"
#include "graphrun/ops/elementwise_gradient.h"
#include "graphrun/ops/type_rules.h"

namespace gr {
namespace {

enum class Takes : uint8_t { kAny, kNumbers, kFloats, kIntegers, kBools };
struct ScalarOpInfo {
  const char* name;
  int operands;
  Takes takes;
  bool differentiable;
  const char* summary;
};

// In the order of ScalarOp.
constexpr std::array kScalarOps = std::to_array<ScalarOpInfo>({
    {"Identity", 1, Takes::kAny, true, "(x) -> x"},
    {"Cast", 1, Takes::kAny, true, "(x) -> x in another element type"},
    {"Neg", 1, Takes::kNumbers, true, "(x) -> -x"},
    {"Abs", 1, Takes::kNumbers, true, "(x) -> the magnitude of x"},
    {"Sign", 1, Takes::kNumbers, true, "(x) -> -1, 0 or 1"},
    {"Relu", 1, Takes::kNumbers, true, "(x) -> max(x, 0)"},
    {"Floor", 1, Takes::kFloats, true, "(x) -> x rounded down"},
    {"Ceil", 1, Takes::kFloats, true, "(x) -> x rounded up"},
    {"Round", 1, Takes::kFloats, true, "(x) -> the nearest whole number, halves to even"},
    {"Sqrt", 1, Takes::kFloats, true, "(x) -> the square root"},
    {"Exp", 1, Takes::kFloats, true, "(x) -> e to the power x"},
    {"Log", 1, Takes::kFloats, true, "(x) -> the natural logarithm"},
    {"Log1p", 1, Takes::kFloats, true, "(x) -> log(1 + x), accurate near 0"},
    {"Sin", 1, Takes::kFloats, true, "(x) -> the sine"},
    {"Cos", 1, Takes::kFloats, true, "(x) -> the cosine"},
    {"Tanh", 1, Takes::kFloats, true, "(x) -> the hyperbolic tangent"},
    {"Sigmoid", 1, Takes::kFloats, true, "(x) -> 1 / (1 + exp(-x))"},
    {"Erf", 1, Takes::kFloats, true, "(x) -> the error function"},
    {"IsFinite", 1, Takes::kFloats, false, "(x) -> whether x is neither NaN nor infinite"},
    {"Not", 1, Takes::kBools, false, "(x) -> not x"},
    {"Add", 2, Takes::kNumbers, true, "(a, b) -> a + b"},
    {"Sub", 2, Takes::kNumbers, true, "(a, b) -> a - b"},
    {"Mul", 2, Takes::kNumbers, true, "(a, b) -> a * b"},
    {"Div", 2, Takes::kNumbers, true, "(a, b) -> a / b; integers truncate, and by 0 give 0"},
    {"Mod", 2, Takes::kNumbers, true, "(a, b) -> the remainder of a / b, with the sign of a"},
    {"Maximum", 2, Takes::kNumbers, true, "(a, b) -> the larger"},
    {"Minimum", 2, Takes::kNumbers, true, "(a, b) -> the smaller"},
    {"Pow", 2, Takes::kFloats, true, "(a, b) -> a to the power b"},
    {"ReluGrad", 2, Takes::kFloats, true, "(gradient, y) -> the gradient where y > 0, else 0"},
    {"Equal", 2, Takes::kAny, false, "(a, b) -> a == b"},
    {"Less", 2, Takes::kAny, false, "(a, b) -> a < b"},
    {"LessEqual", 2, Takes::kAny, false, "(a, b) -> a <= b"},
    {"And", 2, Takes::kBools, false, "(a, b) -> a and b"},
    {"Or", 2, Takes::kBools, false, "(a, b) -> a or b"},
    {"Where", 3, Takes::kAny, true, "(condition, a, b) -> a where the condition holds, else b"},
    {"Gelu", 1, Takes::kFloats, true, "(x) -> x times the standard normal distribution function"},
    {"GeluGrad", 2, Takes::kFloats, true, "(gradient, x) -> the gradient times Gelu's slope at x"},
    {"Atan", 1, Takes::kFloats, true, "(x) -> the inverse tangent"},
    {"BitwiseAnd", 2, Takes::kIntegers, false, "(a, b) -> the bits that both have"},
});
static_assert(kScalarOps.size() == kScalarOpCount);

const ScalarOpInfo& InfoOf(ScalarOp op) { return kScalarOps[static_cast<int>(op)]; }

Types InferScalarOp(ScalarOp op, const OpContext& context) {
  Types operands;
  Shape shape;
  for (int i = 0; i < context.input_count(); ++i) {
    operands.push_back(context.input(i));
    shape = Broadcast(shape, context.input(i).shape);
  }
  if (op == ScalarOp::kCast) return {{ParseDType(context.attrs().GetString("dtype")), shape}};
  return {{ResultDType(op, operands), shape}};
}

// Input `kept`, if it has the result's shape.
std::optional<int> ForwardUnstretched(const OpContext& context, int kept) {
  if (SurelyEqual(context.input(kept).shape, context.output().shape)) return kept;
  return std::nullopt;
}

bool IsAllOnes(const Tensor* tensor) {
  if (tensor == nullptr) return false;
  for (int64_t i = 0; i < tensor->elements(); ++i) {
    if (tensor->At(i) != 1) return false;
  }
  return true;
}

std::optional<int> Forwarded(ScalarOp op, const OpContext& context) {
  if (op == ScalarOp::kIdentity && context.node().after.empty()) return 0;
  if (op == ScalarOp::kCast) return ForwardIfSameType(context);
  if (op == ScalarOp::kWhere) {
    const Tensor* condition = context.constant(0);
    if (condition == nullptr || condition->elements() != 1) return std::nullopt;
    return ForwardUnstretched(context, condition->At(0) != 0 ? 1 : 2);
  }
  const bool scales = op == ScalarOp::kMul || op == ScalarOp::kDiv;
  if (scales && IsAllOnes(context.constant(1))) return ForwardUnstretched(context, 0);
  if (op == ScalarOp::kMul && IsAllOnes(context.constant(0))) return ForwardUnstretched(context, 1);
  return std::nullopt;
}

std::vector<Value> DecomposeGelu(const std::vector<Value>& inputs, const Attrs& /*attrs*/) {
  const Value twice = Erf(inputs[0] / std::numbers::sqrt2) + 1;
  return {inputs[0] * (twice * 0.5)};
}

// The sets of operands in which the op is linear. Integers round, and narrow ones wrap.
std::vector<std::vector<int>> LinearSets(ScalarOp op, const OpContext& context) {
  const DType from = context.input(0).dtype;
  const DType to = context.output().dtype;
  switch (op) {
    case ScalarOp::kIdentity:
    case ScalarOp::kNeg:
    case ScalarOp::kReluGrad:
    case ScalarOp::kGeluGrad:
      return {{0}};
    case ScalarOp::kCast:
      if (from == to || (IsFloat(to) && !IsHalf(to) && (IsFloat(from) || from == kInt64)))
        return {{0}};
      return {};
    case ScalarOp::kAdd:
    case ScalarOp::kSub:
      return {{0, 1}};
    case ScalarOp::kMul:
      return {{0}, {1}};
    case ScalarOp::kDiv:
      if (IsFloat(to)) return {{0}};
      return {};
    case ScalarOp::kWhere:
      return {{1, 2}};
    default:
      return {};
  }
}

std::vector<OpDef> Definitions() {
  std::vector<OpDef> ops;
  for (size_t i = 0; i < kScalarOps.size(); ++i) {
    const auto op = static_cast<ScalarOp>(i);
    const ScalarOpInfo& info = InfoOf(op);
    OpDef def{.name = info.name, .summary = info.summary, .min_inputs = info.operands};
    if (op == ScalarOp::kCast) def.attrs = {{"dtype", std::string(), kRequired}};
    def.infer = [op](const OpContext& context) { return InferScalarOp(op, context); };
    if (info.differentiable) {
      def.gradient = [op](const GradientContext& c) { return ElementwiseGradient(op, c); };
    }
    def.forwards = [op](const OpContext& context) { return Forwarded(op, context); };
    if (op == ScalarOp::kIdentity) def.view = WholeView;
    def.in_place = true;
    if (op == ScalarOp::kGelu) def.decompose = DecomposeGelu;
    def.elementwise = true;
    def.rearranges = op == ScalarOp::kIdentity;
    def.sharding_rule = [op](const OpContext& context) {
      return rules::Elementwise(context).LinearIn(LinearSets(op, context));
    };
    if (op == ScalarOp::kCast || op == ScalarOp::kMul) {
      def.valid_weights = OpDef::ValidWeights::kIfInputsAre;
    }
    def.gpu = OpDef::Gpu::kNarrowToo;
    def.takes_halves = op == ScalarOp::kCast;
    ops.push_back(std::move(def));
  }
  ops.push_back({
      .name = "BroadcastLike",
      .summary = "(x, like) -> x stretched to the shape of like",
      .min_inputs = 2,
      .infer = [](const OpContext& context) -> Types {
        ExpectBroadcastsTo(context.input(0).shape, context.input(1).shape);
        return {{context.input(0).dtype, context.input(1).shape}};
      },
      .gradient = BroadcastGradient,
      .forwards = ForwardIfSameType,
      .shape_only_from = 1,
      .elementwise = true,
      .sharding_rule = LinearElementwise,
      .valid_weights = OpDef::ValidWeights::kIfInputsAre,
      .gpu = OpDef::Gpu::kNarrowToo,
  });
  return ops;
}

const OpFamily kElementwiseOps(Definitions());

}  // namespace

std::vector<std::string> ScalarOpNames() {
  std::vector<std::string> names = {"BroadcastLike"};
  for (const ScalarOpInfo& info : kScalarOps) names.emplace_back(info.name);
  return names;
}

std::optional<ScalarOp> ScalarOpNamed(std::string_view name) {
  if (name == "BroadcastLike") return ScalarOp::kIdentity;
  for (size_t i = 0; i < kScalarOps.size(); ++i) {
    if (name == kScalarOps[i].name) return static_cast<ScalarOp>(i);
  }
  return std::nullopt;
}

int OperandCount(ScalarOp op) { return InfoOf(op).operands; }

DType ResultDType(ScalarOp op, const Types& operands) {
  const TensorType& last = operands.back();
  if (operands.size() > 1) ExpectSameDType(operands[operands.size() - 2], last);
  const Takes takes = InfoOf(op).takes;
  if (takes == Takes::kNumbers) ExpectNumber(last, "the input");
  if (takes == Takes::kFloats) ExpectFloat(last, "the input");
  if (takes == Takes::kIntegers && (IsFloat(last.dtype) || last.dtype == kBool)) {
    Fail("the input must be integers, but is {}", ToString(last));
  }
  if (takes == Takes::kBools) ExpectType(last, {kBool, last.shape}, "the input");
  if (op == ScalarOp::kWhere) ExpectType(operands[0], {kBool, operands[0].shape}, "the condition");
  return scalar::IsTest(op) ? kBool : last.dtype;
}

}  // namespace gr
