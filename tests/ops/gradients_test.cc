// Each op's gradient against central differences, in float64, on the reference kernels.
#include <gmock/gmock.h>

#include <algorithm>
#include <cmath>

#include "graphrun/graph/autodiff.h"
#include "graphrun/ops/ops.h"
#include "tests/ops/cases/table.h"
#include "tests/ops/each_op.h"

namespace gr::testing {
namespace {

constexpr double kStep = 1e-6;
constexpr int64_t kMostElements = 1500;
// Besides one random direction through all of an input's elements.
constexpr int64_t kSingleElements = 5;

Tensor RandomLike(const TensorType& type, std::mt19937_64& random) {
  Tensor tensor(type);
  Any(type.dtype, type.shape).fill(tensor, random);
  return tensor;
}

// A scalar that gives each element of each float output its own random weight.
Value Probe(const Value& node, std::mt19937_64& random) {
  Graph graph = node.graph();
  Value total = graph.Scalar(0, kFloat64);
  for (int i = 0; i < std::ssize(node.node().types); ++i) {
    const Value output = node.output(i);
    if (output.dtype() != kFloat64) continue;
    total = total + ReduceSum(output * graph.Constant(RandomLike(output.type(), random)));
  }
  return total;
}

std::vector<Tensor> Directions(const TensorType& type, std::mt19937_64& random) {
  std::vector<Tensor> directions = {RandomLike(type, random)};
  const int64_t elements = type.shape.elements();
  for (int64_t i = 0; i < std::min(elements, kSingleElements); ++i) {
    directions.emplace_back(type).Set(static_cast<int64_t>(random() % elements), 1);
  }
  return directions;
}

// From one order to the next: a scalar that weighs the gradients of `y` for all inputs. The sine
// keeps the gradient that flows back from being a constant, so that gradient ops meet their own.
Value NextOrder(const Value& y, const std::vector<Value>& xs, std::mt19937_64& random) {
  Graph graph = y.graph();
  Value total = graph.Scalar(0, kFloat64);
  for (const Value& gradient : Gradients(Sin(y * 0.1), xs)) {
    total = total + ReduceSum(gradient * graph.Constant(RandomLike(gradient.type(), random)));
  }
  return total;
}

// Returns how many inputs it checked.
int CheckGradients(const OpCase& test, int order) {
  std::mt19937_64 random(1);
  Graph graph;
  Value y = Probe(test.AddTo(graph), random);
  const std::vector<Tensor> inputs = test.MakeInputs();
  const int read = std::min(static_cast<int>(inputs.size()), FindOp(test.op).shape_only_from);
  std::vector<Value> floats;
  for (int i = 0; i < read; ++i) {
    if (inputs[i].dtype() == kFloat64) floats.emplace_back(graph, ValueId{i, 0});
  }
  for (int lower = 1; lower < order; ++lower) y = NextOrder(y, floats, random);
  int checked = 0;
  for (int i = 0; i < read; ++i) {
    if (inputs[i].dtype() != kFloat64) continue;
    ++checked;
    const Tensor gradient = Interpret(Gradients(y, {Value(graph, {i, 0})}), inputs)[0];
    EXPECT_EQ(gradient.type(), inputs[i].type()) << test.Describe();
    for (const Tensor& direction : Directions(inputs[i].type(), random)) {
      const auto at = [&](double distance) {
        std::vector<Tensor> moved = inputs;
        moved[i] = inputs[i].Clone();
        for (int64_t k = 0; k < direction.elements(); ++k) {
          moved[i].Set(k, inputs[i].At(k) + distance * direction.At(k));
        }
        return Interpret({y}, moved)[0].At(0);
      };
      double slope = 0;
      for (int64_t k = 0; k < direction.elements(); ++k) slope += gradient.At(k) * direction.At(k);
      const double near = at(kStep) - at(-kStep);
      const double far = at(2 * kStep) - at(-2 * kStep);
      EXPECT_NEAR(slope, (8 * near - far) / (12 * kStep), 1e-5 * (1 + std::abs(slope)))
          << test.Describe() << ", input " << i;
    }
  }
  return checked;
}

class OfOrder : public ::testing::TestWithParam<int> {};

TEST_P(OfOrder, MatchFiniteDifferences) {
  constexpr int kMostInputsAtHigherOrders = 12;
  const int order = GetParam();
  // Their results do not depend on any float's value, or by design their gradient ignores it.
  const std::vector<std::string> without_slope = {"RandomUniform", "RandomNormal", "ZerosLike",
                                                  "StopGradient"};
  for (const std::string& op : OpsWithCases()) {
    if (!(FindOp(op).gradient || FindOp(op).decompose) ||
        std::count(without_slope.begin(), without_slope.end(), op))
      continue;
    int checked = 0;
    for (const OpCase& test : CasesOf(op)) {
      if (order > 1 && checked >= kMostInputsAtHigherOrders) break;
      if (test.smooth && InputElements(test) <= kMostElements / order)
        checked += CheckGradients(test, order);
    }
    EXPECT_GT(checked, 0) << op << " needs a small, smooth float64 case";
  }
}

INSTANTIATE_TEST_SUITE_P(OpGradients, OfOrder, ::testing::Values(1, 2, 3));

// An op that makes floats from floats must have a gradient, or be excused here.
TEST(OpGradients, AreMissingOnlyWhereThatIsMeant) {
  std::vector<std::string> missing;
  for (const std::string& name : OpsWithCases()) {
    const OpDef& op = FindOp(name);
    // Writes to variables end a step.
    if (op.gradient || op.decompose || op.writes) continue;
    const auto maps_floats = [&](const OpCase& test) {
      Graph graph;
      const Node node = test.AddTo(graph).node();
      const auto read = std::min<int64_t>(std::ssize(node.inputs), op.shape_only_from);
      const auto is_float = [&](ValueId input) { return IsFloat(graph.def().type(input).dtype); };
      return std::any_of(node.inputs.begin(), node.inputs.begin() + read, is_float) &&
             std::ranges::any_of(node.types, IsFloat, &TensorType::dtype);
    };
    if (std::ranges::any_of(CasesOf(name), maps_floats)) missing.push_back(name);
  }
  const std::vector<std::string> excused = {
      // Only in plans, which are made after all gradients.
      "ConvPool",         "ConvPoolGradInput",     "ConvPoolGradKernel",
      "FusedAttention",   "FusedAttentionGrad",    "FusedConv",
      "FusedElementwise", "FusedMatMul",           "MatMulActivationGrad",
      "NcclSum",          "ReluConvPoolGradInput", "TreeReduce"};
  EXPECT_THAT(missing, ::testing::UnorderedElementsAreArray(excused));
}

// The gradient of the sum of f(x).
std::vector<double> SlopesAt(const std::vector<double>& x, const std::function<Value(Value)>& f) {
  Graph graph;
  const Value input = graph.Constant(Tensor::Of({std::ssize(x)}, x));
  return Interpret(Gradients(ReduceSum(f(input)), {input}), {})[0].ToDoubles();
}

using Doubles = std::vector<double>;

TEST(OpGradients, FollowTheStatedRulesAtKinks) {
  EXPECT_EQ(SlopesAt({-1, 0, 1}, Relu), (Doubles{0, 0, 1}));
  EXPECT_EQ(SlopesAt({-1, 0, 1}, Abs), (Doubles{-1, 0, 1}));
  EXPECT_EQ(SlopesAt({-1, 0, 1}, [](const Value& x) { return Maximum(x, 0); }), (Doubles{0, 1, 1}));
  EXPECT_EQ(SlopesAt({-1, 0, 1}, [](const Value& x) { return Minimum(0, x); }), (Doubles{1, 0, 0}));
  EXPECT_EQ(SlopesAt({3, 1, 3}, [](const Value& x) { return ReduceMax(x); }),
            (Doubles{0.5, 0, 0.5}));
  EXPECT_EQ(SlopesAt({-3, 0}, [](const Value& x) { return Pow(x, 2); }), (Doubles{-6, 0}));
  EXPECT_EQ(SlopesAt({2, 3}, [](const Value& x) { return x * StopGradient(x); }), (Doubles{2, 3}));
}

TEST(OpGradients, StayFiniteWhereActivationsSaturate) {
  for (const auto activation : {Sigmoid, Tanh}) {
    EXPECT_EQ(SlopesAt({-1000, 1000}, activation), (Doubles{0, 0}));
  }
  for (const auto activation : {Softplus, Silu, Gelu, GeluTanh}) {
    EXPECT_EQ(SlopesAt({-1000, 0, 1000}, activation), (Doubles{0, 0.5, 1}));
  }
}

}  // namespace
}  // namespace gr::testing
