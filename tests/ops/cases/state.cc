// Random ops, writers of variables, and checks.
#include "tests/ops/cases/table.h"

namespace gr::testing {
namespace {

using enum Tolerance;

void AddRandom(Cases& cases, DType dtype, const Shape& shape, int64_t batch_axis) {
  // Both halves of the seed, and the top bits of the counter and the stream, are in use.
  const CaseInput random = Listed(kInt64, {2}, {-0x123456789ABCDEFL, 0xF0000007L});
  const CaseInput first_row = One(kInt64, 41);
  const CaseInput x = Any(dtype, shape);
  Attrs attrs = {{"stream", int64_t{0xC00003}}, {"batch_axis", batch_axis}};
  cases.push_back({"RandomUniform", attrs, {random, first_row, x}});
  cases.push_back({"RandomNormal", attrs, {random, first_row, x}, kOfTensor});
  const auto dropout = [&](double rate, const CaseInput& values, const CaseInput& training) {
    attrs.Set("rate", rate);
    return OpCase{"Dropout", attrs, {values, random, first_row, training}, kOfElement};
  };
  cases.push_back(dropout(0.4, x, One(kBool, 1)));
  if (shape.elements() > 1000) return;
  cases.push_back(dropout(0.4, x, One(kBool, 0)));
  cases.push_back(dropout(0, x, One(kBool, 1)));
  for (const int training : {0, 1})
    cases.push_back(dropout(0.9, x, AsConstant(One(kBool, training))));
  cases.push_back(Rough(dropout(0.5, Listed(dtype, shape, {kNan, kInf, 1}), One(kBool, 1))));
}

void AddAssignments(Cases& cases, DType dtype, const Shape& shape) {
  const CaseInput variable = AsVariable(Any(dtype, shape));
  cases.push_back({"ReadVariable", {}, {variable}});
  for (const std::string op : {"Assign", "AssignAdd", "AssignSub"}) {
    if (dtype == kBool && op != "Assign") continue;
    cases.push_back({op, {}, {variable, Any(dtype, shape)}});
    if (shape.elements() > 1000) continue;
    const CaseInput edges = Listed(dtype, shape, EdgeValues(dtype));
    for (const int gate : {0, 1})
      cases.push_back(Rough({op, {}, {variable, edges, One(kBool, gate)}}));
  }
}

// `slots` is the number of the optimizer's own variables in a group. Adam's has a step count too.
void AddUpdates(Cases& cases, const std::string& op, const Attrs& attrs, int slots) {
  const auto add = [&](DType dtype, const std::vector<Shape>& shapes, bool gate, int t) {
    OpCase test{op, attrs, {One(kBool, gate), One(kFloat64, 0.3), One(kFloat64, 0.7)}, kOfTensor};
    if (op == "ApplyAdam") test.inputs.push_back(One(kInt64, t));
    for (const Shape& shape : shapes) {
      test.inputs.push_back(AsVariable(Between(dtype, shape, 2, 3)));
      for (int slot = 0; slot < slots; ++slot) {
        test.inputs.push_back(AsVariable(Between(dtype, shape, 0.5, 1)));
      }
      test.inputs.push_back(gate ? Any(dtype, shape) : Listed(dtype, shape, {kNan, 1, kInf}));
    }
    cases.push_back(test);
  };
  for (const DType dtype : kFloats) {
    add(dtype, {{5, 13}}, true, 1);
    add(dtype, {{}, {0, 3}, {37}, {2, 8}}, true, 7);
    add(dtype, {{5, 13}, {3}}, false, 2);
  }
  add(kFloat32, {{3}, {70001}, {1031}}, true, 100000);
  // More groups than fit in the arguments of one GPU launch.
  add(kFloat32, std::vector<Shape>(150, {5}), true, 3);
}

void AddChecks(Cases& cases) {
  const Attrs message = {{"message", std::string("the test's own words")}};
  cases.push_back({"Check", message, {One(kBool, 1)}});
  cases.push_back(Failing({"Check", message, {One(kBool, 0)}}));
  for (const DType dtype : kFloats) {
    for (const Shape& shape : {Shape{}, {0, 2}, {3, 13}, {kLong}}) {
      const CaseInput good = Between(dtype, shape, 0, 5);
      cases.push_back({"CheckNumerics", message, {good}});
      cases.push_back({"CheckWeights", {}, {good}});
      cases.push_back({"AllFinite", {}, {good}});
      if (shape.elements() == 0) continue;
      for (const auto& [place, value] :
           {std::pair<int64_t, double>{0, kInf}, {shape.elements() / 2, -kInf}, {-1, kNan}}) {
        const CaseInput bad = With(good, {{place, value}});
        cases.push_back(Failing({"CheckNumerics", message, {bad}}));
        cases.push_back(Failing({"CheckWeights", {}, {bad}}));
        cases.push_back(Failing({"CheckAllFinite", message, {Any(kFloat32, {5}), bad}}));
        cases.push_back({"AllFinite", {}, {Any(kFloat32, {5}), bad, Any(kInt32, {2})}});
      }
    }
    // Finite, although their sum is not.
    const CaseInput huge = Listed(dtype, {67}, {dtype == kFloat32 ? 3e38 : 1e308});
    cases.push_back({"AllFinite", {}, {huge}});
    cases.push_back(Rough({"CheckNumerics", message, {huge}}));
    cases.push_back(Rough({"CheckWeights", {}, {Listed(dtype, {3}, {0, -0.0, 1e30})}}));
    const CaseInput negative = With(Between(dtype, {kLong}, 0, 1), {{70000, -0.5}, {-1, -2}});
    cases.push_back(Failing({"CheckWeights", {}, {negative}}));
  }
  std::vector<CaseInput> mixed;
  for (const DType dtype : kAllTypes) mixed.push_back(Any(dtype, {3, 3}));
  cases.push_back({"AllFinite", {}, mixed});
  cases.push_back({"CheckNumerics", message, {Listed(kInt32, {3}, {-1, 0x7F800000, 0})}});
  std::vector<CaseInput> many(300, Any(kFloat32, {3}));
  cases.push_back({"AllFinite", {}, many});
  cases.push_back({"CheckAllFinite", {}, many});
  for (const int gate : {0, 1}) {
    cases.push_back({"CheckAllFinite", {{"gated", true}}, {Any(kFloat32, {3}), One(kBool, gate)}});
  }
  many.push_back(One(kFloat64, kNan));
  cases.push_back(Failing({"CheckAllFinite", message, many}));
  cases.push_back({"AllFinite", {}, many});
}

}  // namespace

void AddStateCases(Cases& cases) {
  for (const DType dtype : kFloats) {
    AddRandom(cases, dtype, {}, -1);
    AddRandom(cases, dtype, {5, 7}, -1);
    AddRandom(cases, dtype, {5, 7}, 0);
    AddRandom(cases, dtype, {11}, 0);
    AddRandom(cases, dtype, {3, 4, 5}, 1);
    AddRandom(cases, dtype, {6, 5}, 1);
    AddRandom(cases, dtype, {0, 7}, 0);
  }
  AddRandom(cases, kFloat32, {67, 1031}, 0);
  AddRandom(cases, kFloat32, {70001}, -1);

  for (const DType dtype : kAllTypes) {
    for (const Shape& shape : {Shape{}, {0}, {3, 13}}) AddAssignments(cases, dtype, shape);
  }
  AddAssignments(cases, kFloat32, {kLong});

  AddUpdates(cases, "ApplySgd", {}, 0);
  AddUpdates(cases, "ApplySgd", {{"weight_decay", 0.1}}, 0);
  AddUpdates(cases, "ApplySgd", {{"momentum", 0.9}}, 1);
  AddUpdates(cases, "ApplySgd", {{"momentum", 0.8}, {"nesterov", true}, {"weight_decay", 0.1}}, 1);
  AddUpdates(cases, "ApplyAdam", {}, 2);
  // An epsilon large enough to tell the forms apart.
  AddUpdates(cases, "ApplyAdam", {{"epsilon", 0.1}, {"keras_epsilon", true}}, 2);
  AddUpdates(cases, "ApplyAdam", {{"epsilon", 0.1}, {"beta1", 0.5}, {"weight_decay", 0.2}}, 2);
  AddUpdates(cases, "ApplyAdam", {{"beta2", 0.9}, {"weight_decay", 0.2}, {"decoupled_decay", true}},
             2);
  AddChecks(cases);
}

}  // namespace gr::testing
