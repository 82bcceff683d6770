#include "tests/ops/cases/table.h"

namespace gr::testing {
namespace {

using enum Tolerance;

// `op` is Gather or GatherElements. Adds its gradient too, for floats.
void AddGather(Cases& cases, const std::string& op, const CaseInput& x, const CaseInput& indices,
               const Attrs& attrs, bool fails = false) {
  cases.push_back({op, attrs, {x, indices}, kExact, fails, !fails});
  if (!IsFloat(x.type.dtype)) return;
  Graph graph;
  const CaseInput gradient = Any(x.type.dtype, cases.back().AddTo(graph).shape());
  cases.push_back({op + "Grad", attrs, {gradient, indices, x}, kOfTensor, fails, !fails});
}

void AddGathers(Cases& cases) {
  const auto add = [&](const std::string& op, DType dtype, const Shape& shape, int64_t axis,
                       DType index_type, const Shape& indices) {
    const auto size = static_cast<double>(shape[shape.Axis(axis)]);
    AddGather(cases, op, Any(dtype, shape),
              Between(index_type, indices, index_type == kUInt8 ? 0 : -size, size - 1),
              {{"axis", axis}});
  };
  for (const DType dtype : kAllTypes) {
    add("Gather", dtype, {5, 3}, 0, kInt64, {2, 4});
    add("Gather", dtype, {2, 4, 3}, 1, kInt32, {});
    add("Gather", dtype, {3, 7}, -1, kUInt8, {9});
    add("Gather", dtype, {5, 3}, 0, kInt64, {0, 4});
    add("Gather", dtype, {0, 3}, 1, kInt64, {2});
    add("GatherElements", dtype, {4, 3}, 0, kInt64, {7, 3});
    add("GatherElements", dtype, {2, 5, 3}, 1, kInt32, {2, 2, 3});
    add("GatherElements", dtype, {3, 7}, -1, kUInt8, {3, 1});
    add("GatherElements", dtype, {3, 7}, 1, kInt64, {3, 0});
  }
  add("Gather", kFloat32, {97, 301}, 0, kInt64, {7, 41});
  add("Gather", kFloat32, {301, 53}, 1, kInt32, {131});
  add("GatherElements", kFloat32, {5, 31, 263}, 1, kInt64, {5, 17, 263});
  // The first of these takes all, in order.
  for (const Numbers& order : {Numbers{0, 1, 2}, {0, 2, 1}}) {
    cases.push_back({"Gather",
                     {{"axis", int64_t{1}}},
                     {Any(kFloat32, {2, 3}), AsConstant(Listed(kInt64, {3}, order))}});
  }

  for (const char* op : {"Gather", "GatherElements"}) {
    const auto bad = [&](const CaseInput& indices, bool from_end) {
      AddGather(cases, op, Any(kFloat32, {10, 2}), indices,
                {{"axis", int64_t{0}}, {"from_end", from_end}}, /*fails=*/true);
    };
    bad(Listed(kUInt8, {2, 2}, {0, 10, 9, 11}), true);
    bad(Listed(kInt32, {2, 2}, {-10, -11, 3, 4}), true);
    bad(Listed(kInt64, {2, 2}, {0, 9, -1, 4}), false);
    bad(Listed(kInt64, {2, 2}, {0x1p32L + 1, INT64_MIN, 1, 12}), true);
    bad(With(Between(kInt64, {5001, 2}, 0, 9), {{9000, 11}, {-1, 12}}), true);
  }
}

void AddScatters(Cases& cases) {
  for (const std::string reduction : {"replace", "sum", "product", "max", "min"}) {
    const auto add = [&](DType dtype, const Shape& shape, int64_t axis, const CaseInput& indices,
                         bool fails = false) {
      cases.push_back({"ScatterElements",
                       {{"axis", axis}, {"reduction", reduction}},
                       {Any(dtype, shape), indices, Any(dtype, indices.type.shape)},
                       kOfTensor,
                       fails,
                       !fails});
    };
    for (const DType dtype : kNumbers) {
      add(dtype, {4, 3}, 0, Between(kInt64, {7, 3}, -4, 3));
      add(dtype, {2, 5, 3}, 1, Between(kInt32, {2, 2, 3}, 0, 4));
      add(dtype, {3, 7}, -1, Between(kInt64, {3, 0}, 0, 6));
    }
    add(kFloat32, {37, 31, 29}, 1, Between(kInt64, {37, 41, 29}, 0, 30));
    add(kFloat32, {10, 2}, 0, Listed(kInt64, {2, 2}, {0, 10, 9, -11}), /*fails=*/true);
  }
}

void AddSorts(Cases& cases) {
  for (const bool descending : {false, true}) {
    const auto add = [&](const CaseInput& x, int64_t axis, int64_t count) {
      cases.push_back(
          {"ArgSort", {{"axis", axis}, {"descending", descending}, {"count", count}}, {x}});
    };
    for (const DType dtype : kNumbers) {
      add(Any(dtype, {3, 9}), -1, -1);
      add(Coarse(dtype, {2, 19, 3}), 1, 4);
      add(Any(dtype, {4, 2}), 0, 0);
    }
    add(Listed(kFloat32, {7}, {1, kNan, -kInf, 0, kInf, kNan, 1}), 0, -1);
    add(Any(kFloat32, {301, 67}), 1, 5);
  }
}

void AddCumSums(Cases& cases) {
  const auto add = [&](const CaseInput& x, int64_t axis) {
    for (const bool exclusive : {false, true}) {
      for (const bool reverse : {false, true}) {
        const Attrs attrs = {{"axis", axis}, {"exclusive", exclusive}, {"reverse", reverse}};
        cases.push_back({"CumSum", attrs, {x}, kOfTensor});
      }
    }
  };
  for (const DType dtype : kNumbers) {
    for (const int64_t axis : {0, 1, -1}) add(Any(dtype, {3, 4, 5}), axis);
    add(Any(dtype, {2, 0}), 0);
    if (!IsFloat(dtype)) add(Listed(dtype, {13}, EdgeValues(dtype)), 0);
  }
  add(Any(kFloat32, {67, 5, 61}), 1);
}

void AddProducts(Cases& cases) {
  const auto of = [](const CaseInput& x, const Ints& axes, bool keep_dims = false) {
    return OpCase{"ReduceProd", {{"axes", axes}, {"keep_dims", keep_dims}}, {x}, kOfTensor};
  };
  for (const DType dtype : kNumbers) {
    for (const Ints& axes : {Ints{}, {0}, {-1}, {0, 2}}) {
      cases.push_back(of(Any(dtype, {2, 4, 3}), axes, axes.size() == 2));
    }
    cases.push_back(of(Any(dtype, {0, 3}), {0}));
    // Rows with no zero, with one and with two.
    cases.push_back(of(With(Any(dtype, {3, 4}), {{5, 0}, {8, 0}, {11, 0}}), {1}));
  }
  cases.push_back(of(Listed(kFloat32, {2, 5003}, {2, -1, 0.5}), {1}));
}

void AddSizes(Cases& cases) {
  const auto size = [](int number) { return AsConstant(One(kInt64, number)); };
  for (const DType dtype : kAllTypes) {
    cases.push_back({"SizedZeros", {{"type", TensorType{dtype, {3, 2}}}}, {}});
    cases.push_back(
        {"SizedZeros", {{"type", TensorType{dtype, {kAnyDim, 2, kBatch}}}}, {size(3), size(5)}});
  }
  for (const Shape& shape : {Shape{}, {0}, {7}, {3, 301}}) {
    cases.push_back({"Iota", {}, {Any(kFloat32, shape)}});
  }
}

}  // namespace

void AddGatherCases(Cases& cases) {
  const CaseInput table = Any(kFloat32, {9, 19});
  cases.push_back(
      {"TouchedRows", {}, {table, Between(kInt32, {2, 3}, -9, 8), Between(kInt64, {4}, 0, 8)}});
  cases.push_back(Failing({"TouchedRows", {}, {table, Listed(kInt64, {2}, {3, 9})}}));
  for (const DType dtype : kFloats) {
    cases.push_back(
        {"ApplySgdToRows",
         {},
         {One(kBool, 1), One(kFloat64, 0.5), One(kFloat64, 0.25), AsVariable(Any(dtype, {9, 19})),
          Listed(kInt64, {4}, {0, 3, 8, -1}), Any(dtype, {4, 19})},
         Tolerance::kOfTensor});
    const CaseInput state = AsVariable(Between(dtype, {9, 19}, 0.5, 1));
    cases.push_back({"ApplyAdamToRows",
                     {{"lazy", true}},
                     {One(kBool, 1), One(kFloat64, 0.5), One(kFloat64, 0.25), One(kInt64, 3), state,
                      state, state, Listed(kInt64, {4}, {0, 3, 8, -1}), Coarse(dtype, {4, 19})},
                     Tolerance::kOfTensor});
    cases.push_back({"ApplyAdam",
                     {{"lazy", true}, {"weight_decay", 0.5}, {"decoupled_decay", true}},
                     {One(kBool, 1), One(kFloat64, 0.5), One(kFloat64, 0.25), One(kInt64, 3), state,
                      state, state, Coarse(dtype, {9, 19})},
                     Tolerance::kOfTensor});
  }
  AddGathers(cases);
  AddScatters(cases);
  AddSorts(cases);
  AddCumSums(cases);
  AddProducts(cases);
  AddSizes(cases);
}

}  // namespace gr::testing
