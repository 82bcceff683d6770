#include "graphrun/ops/scalar.h"
#include "tests/ops/cases/table.h"

namespace gr::testing {
namespace {

using enum Tolerance;

struct Op {
  std::string name;
  std::span<const DType> types;
  Tolerance tolerance = kExact;
  // Of the first operand, where the op is not defined everywhere.
  bool positive = false;

  CaseInput First(DType dtype, const Shape& shape) const {
    return positive ? Between(dtype, shape, 0.05, 4) : Any(dtype, shape);
  }
};

constexpr DType kBools[] = {kBool};

void AddUnary(Cases& cases, const Op& op) {
  for (const DType dtype : op.types) {
    for (const Shape& shape : {Shape{}, {3, 7}, {0, 5}, {2, 3, 43}}) {
      cases.push_back({op.name, {}, {op.First(dtype, shape)}, op.tolerance});
    }
    // Long enough for each value to meet both a vector's body and its tail.
    const Numbers edges = EdgeValues(dtype);
    const Shape shape = {3 * std::ssize(edges) + 1};
    cases.push_back(Rough({op.name, {}, {Listed(dtype, shape, edges)}, op.tolerance}));
  }
  const DType dtype = op.types[0];
  const CaseInput wide = Between(dtype, {kLong}, op.positive ? 0 : -30, 30);
  cases.push_back({op.name, {}, {dtype == kBool ? Any(dtype, {kLong}) : wide}, op.tolerance});
}

void AddBinary(Cases& cases, const Op& op) {
  const auto add = [&](DType dtype, const Shape& a, const Shape& b) {
    cases.push_back({op.name, {}, {op.First(dtype, a), Any(dtype, b)}, op.tolerance});
  };
  for (const DType dtype : op.types) {
    add(dtype, {}, {});
    add(dtype, {5, 13}, {5, 13});
    add(dtype, {5, 13}, {});
    add(dtype, {1}, {5, 13});
    add(dtype, {3, 19}, {19});
    add(dtype, {4, 1, 3}, {5, 1});
    add(dtype, {0, 3}, {1, 3});
    // Every pair of edge values.
    const Numbers edges = EdgeValues(dtype);
    const int64_t count = std::ssize(edges);
    const Shape all = {count * count};
    cases.push_back(Rough({op.name,
                           {},
                           {Listed(dtype, all, edges), Listed(dtype, all, edges, count)},
                           op.tolerance}));
  }
  add(op.types[0], {kLong}, {kLong});
  if (op.name != "Sub" && op.name != "Less") return;
  // All ops share the walk over broadcast operands; these two show a swap of them.
  add(kFloat32, {7001, 10}, {10});
  add(kFloat32, {7001, 1}, {7001, 11});
  add(kFloat32, {3, 1}, {1, 30011});
  add(kFloat32, {17, 1, 33, 1, 5}, {9, 1, 7, 5});
  add(kFloat64, {2, 1, 2, 1, 2, 1, 2, 1}, {1, 2, 1, 3, 1, 2, 1, 2});
  add(kUInt8, {301, 1, 3}, {1, 101, 3});
}

// The gradients are finite: infinity times a slope that underflows has no one right value.
void AddGeluGrad(Cases& cases) {
  const auto add = [](const CaseInput& gradient, const CaseInput& x) {
    return OpCase{"GeluGrad", {}, {gradient, x}, kOfTensor};
  };
  for (const DType dtype : kFloats) {
    for (const Shape& shape : {Shape{}, {5, 13}, {0, 3}}) {
      cases.push_back(add(Any(dtype, shape), Any(dtype, shape)));
    }
    cases.push_back(add(Any(dtype, {19}), Any(dtype, {3, 19})));
    const Numbers edges = EdgeValues(dtype);
    const Shape shape = {3 * std::ssize(edges) + 1};
    cases.push_back(Rough(add(Any(dtype, shape), Listed(dtype, shape, edges))));
  }
  cases.push_back(add(Any(kFloat32, {kLong}), Between(kFloat32, {kLong}, -30, 30)));
}

void AddCasts(Cases& cases) {
  for (const DType from : kAllTypes) {
    for (const DType to : kAllTypes) {
      const Attrs attrs = {{"dtype", ToString(to)}};
      const OpCase test = {"Cast", attrs, {Any(from, {3, 23})}};
      // A finite difference is lost in float32's rounding.
      cases.push_back(to == kFloat32 ? Rough(test) : test);
      cases.push_back(Rough({"Cast", attrs, {Listed(from, {83}, EdgeValues(from))}}));
    }
  }
  cases.push_back({"Cast", {{"dtype", ToString(kFloat32)}}, {Any(kUInt8, {129, 28, 28})}});
  cases.push_back({"Cast", {{"dtype", ToString(kInt64)}}, {Any(kFloat32, {0, 2})}});
}

void AddSelections(Cases& cases) {
  for (const DType dtype : kAllTypes) {
    const auto where = [&](const Shape& condition, const Shape& a, const Shape& b) {
      cases.push_back({"Where", {}, {Any(kBool, condition), Any(dtype, a), Any(dtype, b)}});
    };
    where({5, 13}, {5, 13}, {5, 13});
    where({}, {37}, {});
    where({6, 1}, {7}, {2, 6, 7});
    where({0}, {1}, {0});
    const CaseInput edges = Listed(dtype, {83}, EdgeValues(dtype));
    cases.push_back(Rough({"Where", {}, {Any(kBool, {83}), edges, Any(dtype, {})}}));

    const auto broadcast = [&](const Shape& from, const Shape& to) {
      cases.push_back({"BroadcastLike", {}, {Any(dtype, from), Any(kInt32, to)}});
    };
    broadcast({}, {3, 11});
    broadcast({3, 1}, {2, 3, 5});
    broadcast({4, 5}, {4, 5});
    broadcast({1, 3}, {0, 3});
  }
  cases.push_back(
      {"Where", {}, {Any(kBool, {kLong}), Any(kFloat32, {kLong}), Any(kFloat32, {kLong})}});
  for (const int choice : {0, 1}) {
    const CaseInput known = AsConstant(One(kBool, choice));
    cases.push_back({"Where", {}, {known, Any(kFloat64, {4}), Any(kFloat64, {3, 4})}});
  }
  cases.push_back({"BroadcastLike", {}, {Any(kFloat32, {33}), Any(kFloat32, {4001, 33})}});
}

struct Step {
  ScalarOp op;
  DType result;
  Ints operands;
};

OpCase Chain(const Shape& shape, std::vector<CaseInput> inputs, const std::vector<Step>& steps,
             const Ints& outputs) {
  Ints numbers;
  for (Step step : steps) {
    step.operands.resize(3, step.operands[0]);
    numbers.insert(numbers.end(),
                   {static_cast<int64_t>(step.op), static_cast<int64_t>(step.result)});
    numbers.insert(numbers.end(), step.operands.begin(), step.operands.end());
  }
  const Attrs attrs = {{"steps", numbers}, {"outputs", outputs}, {"shape", shape}};
  return {"FusedElementwise", attrs, std::move(inputs), kOfTensor};
}

void AddChains(Cases& cases) {
  using enum ScalarOp;
  for (const DType f : kFloats) {
    for (const int64_t rows : {0, 1, 7, 3001}) {
      const Shape shape = {rows, 37};
      // Scaled pixels plus a bias, through a sigmoid.
      cases.push_back(
          Chain(shape, {Any(kUInt8, shape), One(f, 255), Any(f, {37})},
                {{kCast, f, {0}}, {kDiv, f, {3, 1}}, {kAdd, f, {4, 2}}, {kSigmoid, f, {5}}}, {6}));
      // Outputs of three types, and values that are used more than once.
      cases.push_back(Chain(shape, {Any(f, shape), Any(f, {rows, 1})},
                            {{kLess, kBool, {0, 1}},
                             {kMul, f, {0, 0}},
                             {kCast, kInt64, {3}},
                             {kWhere, f, {2, 3, 1}},
                             {kSub, f, {5, 0}}},
                            {6, 2, 4, 3}));
    }
    // An output that is larger than every input.
    cases.push_back(Chain({5, 9}, {Any(f, {9})}, {{kTanh, f, {0}}, {kIdentity, f, {1}}}, {2}));
  }
  // As long as a chain may be.
  std::vector<Step> steps;
  for (int64_t i = 0; i < 32; ++i) steps.push_back({i % 3 == 0 ? kMul : kAdd, kInt32, {i + 1, i}});
  cases.push_back(Chain({1031}, {Any(kInt32, {1031}), Any(kInt32, {})}, steps, {33, 17}));
}

}  // namespace

void AddElementwiseCases(Cases& cases) {
  AddUnary(cases, {"Identity", kAllTypes});
  AddUnary(cases, {"Not", kBools});
  for (const char* name : {"Neg", "Abs", "Sign", "Relu"}) AddUnary(cases, {name, kNumbers});
  for (const char* name : {"Floor", "Ceil", "Round", "IsFinite"}) AddUnary(cases, {name, kFloats});
  for (const char* name : {"Exp", "Sin", "Cos", "Atan", "Tanh", "Sigmoid", "Erf"}) {
    AddUnary(cases, {name, kFloats, kOfElement});
  }
  for (const char* name : {"Sqrt", "Log", "Log1p"}) {
    AddUnary(cases, {name, kFloats, kOfElement, /*positive=*/true});
  }

  for (const char* name : {"Add", "Sub", "Mul", "Div", "Mod", "Maximum", "Minimum"}) {
    AddBinary(cases, {name, kNumbers});
  }
  AddBinary(cases, {"Pow", kFloats, kOfElement, /*positive=*/true});
  constexpr DType kWhole[] = {kInt32, kInt64, kUInt8};
  AddBinary(cases, {"BitwiseAnd", kWhole});
  AddBinary(cases, {"ReluGrad", kFloats});
  AddUnary(cases, {"Gelu", kFloats, kOfTensor});
  AddGeluGrad(cases);
  for (const char* name : {"Equal", "Less", "LessEqual"}) AddBinary(cases, {name, kAllTypes});
  for (const char* name : {"And", "Or"}) AddBinary(cases, {name, kBools});

  AddCasts(cases);
  AddSelections(cases);
  AddChains(cases);
}

}  // namespace gr::testing
