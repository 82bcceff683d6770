#include "tests/ops/cases/table.h"

namespace gr::testing {
namespace {

using enum Tolerance;

void AddReduce(Cases& cases, const std::string& op) {
  const auto of = [&](const CaseInput& x, const Ints& axes, bool keep_dims = false) {
    const Attrs attrs = {{"axes", axes}, {"keep_dims", keep_dims}};
    return OpCase{op, attrs, {x}, op == "ReduceSum" ? kOfTensor : kExact};
  };
  for (const DType dtype : kNumbers) {
    const CaseInput x = Between(dtype, {3, 4, 1, 5}, IsFloat(dtype) ? -1 : 0, 100);
    for (const Ints& axes : {Ints{}, {0}, {-1}, {1, 2}, {3, 0}, {2}, {0, 1, 2, 3}}) {
      cases.push_back(of(x, axes));
    }
    cases.push_back(of(Any(dtype, {3, 4, 5}), {1}, /*keep_dims=*/true));
    cases.push_back(of(Any(dtype, {}), {}));
    cases.push_back(Rough(of(Any(dtype, {0, 3}), {0})));
    cases.push_back(of(Any(dtype, {0, 3}), {1}));
    if (!IsFloat(dtype)) {
      cases.push_back(of(Listed(dtype, {4, 23}, EdgeValues(dtype)), {1}));
      continue;
    }
    const CaseInput broken = With(Any(dtype, {4, 37}), {{2, kNan}, {73, kNan}, {80, kInf}});
    cases.push_back(Rough(of(broken, {0})));
    cases.push_back(Rough(of(broken, {1})));
  }
  for (const DType dtype : {kFloat32, kInt64}) {
    const auto large = [&](const Shape& shape, const Ints& axes) {
      cases.push_back(of(Between(dtype, shape, -1, 3), axes));
    };
    large({kLong}, {0});
    large({5003, 33}, {0});
    large({5003, 10}, {1});
    large({3, 50021}, {0});
    large({3, 50021}, {1});
    large({37, 101, 41}, {1});
    large({37, 101, 41}, {0, 2});
    large({7, 11, 13, 5, 17}, {1, 3});
  }
}

void AddSumLike(Cases& cases) {
  const auto add = [&](DType dtype, const Shape& from, const Shape& to) {
    cases.push_back({"SumLike", {}, {Between(dtype, from, 0, 3), Any(dtype, to)}, kOfTensor});
  };
  for (const DType dtype : kNumbers) {
    for (const Shape& to : {Shape{}, {5}, {4, 1}, {3, 1, 5}, {3, 4, 5}}) add(dtype, {3, 4, 5}, to);
    add(dtype, {0, 5}, {5});
    add(dtype, {0, 5}, {1, 1});
    add(dtype, {1, 5}, {5});
  }
  add(kFloat32, {9, 26, 26, 32}, {32});
}

void AddArgExtreme(Cases& cases, const std::string& op) {
  const auto add = [&](const CaseInput& x, int64_t axis) {
    cases.push_back({op, {{"axis", axis}}, {x}});
  };
  for (const DType dtype : kNumbers) {
    for (const int64_t axis : {0, 1, -1}) add(Any(dtype, {3, 5, 19}), axis);
    add(Any(dtype, {0, 4}), 1);
    add(Any(dtype, {1}), 0);
    add(Listed(dtype, {5, 7}, {1, 3, 3, 1}), 1);
    for (const int64_t axis : {0, 1}) add(Listed(dtype, {29, 11}, EdgeValues(dtype)), axis);
  }
  add(With(Any(kFloat32, {2, 70}), {{9, kNan}, {40, kNan}, {-1, kNan}}), 1);
  add(Listed(kFloat32, {2, 9}, {-kInf, kInf}, 9), 1);
  add(Coarse(kFloat32, {15001, 10}), 1);
  add(Coarse(kFloat32, {2, 70001}), 1);
  add(With(Any(kFloat32, {3, 1000}), {{300, 9}, {900, 9}, {1999, 9}, {2500, kNan}}), 1);
}

void AddSoftmax(Cases& cases) {
  for (const DType dtype : kFloats) {
    const auto add = [&](const CaseInput& logits, DType label_type, bool smooth = true) {
      Shape rows = logits.type.shape;
      rows.pop_back();
      const auto last = static_cast<double>(std::min<int64_t>(logits.type.shape.back(), 256) - 1);
      const CaseInput labels = Between(label_type, rows, 0, last);
      cases.push_back({"Softmax", {}, {logits}, kOfTensor, false, smooth});
      cases.push_back({"LogSoftmax", {}, {logits}, kOfTensor, false, smooth});
      cases.push_back({"SoftmaxCrossEntropy", {}, {logits, labels}, kOfTensor, false, smooth});
    };
    add(Any(dtype, {5, 10}), kInt64);
    add(Any(dtype, {2, 3, 17}), kInt32);
    add(Any(dtype, {7}), kUInt8);
    add(Any(dtype, {4, 1}), kInt64);
    add(Any(dtype, {0, 10}), kInt64);
    add(Any(dtype, {7001, 10}), kUInt8);
    add(Any(dtype, {3, 5003}), kInt64);
    // Their exponentials overflow, or all vanish.
    add(Between(dtype, {5, 10}, 1000, 1005), kInt64);
    add(Between(dtype, {5, 10}, -1005, -1000), kInt64);
    add(Between(dtype, {50, 10}, -1000, 1000), kInt64, false);
    // A masked class; NaN; +inf; nothing but -inf.
    add(With(Any(dtype, {5, 3}),
             {{1, -kInf}, {4, kNan}, {8, kInf}, {9, -kInf}, {10, -kInf}, {11, -kInf}}),
        kInt64, false);
  }
  const auto bad_label = [&](const CaseInput& labels) {
    const CaseInput logits = Any(kFloat32, {labels.type.shape[0], 10});
    cases.push_back(Failing({"SoftmaxCrossEntropy", {}, {logits, labels}}));
  };
  bad_label(Listed(kUInt8, {3}, {0, 10, 9}));
  bad_label(Listed(kInt32, {3}, {0, 1, -1}));
  bad_label(Listed(kInt64, {3}, {0x1p32L + 1, 1, 12}));
  bad_label(With(Between(kInt64, {20001}, 0, 9), {{9000, 11}, {-1, 12}}));
}

void AddTreeReduce(Cases& cases) {
  const auto of = [](const char* reduction, int count, const std::vector<CaseInput>& each) {
    OpCase test{"TreeReduce",
                {{"reduction", std::string(reduction)}, {"tensors", int64_t{std::ssize(each)}}}};
    for (int j = 0; j < count; ++j) test.inputs.insert(test.inputs.end(), each.begin(), each.end());
    return test;
  };
  for (const char* reduction : {"sum", "max", "min"}) {
    for (const DType dtype : kNumbers) {
      for (const int count : {1, 2, 3, 7}) {
        cases.push_back(
            of(reduction, count, {Any(dtype, {3, 13}), Any(dtype, {0}), Any(dtype, {})}));
      }
      for (const auto& [inputs, rows] : {std::pair(1, 11), {3, 5}}) {
        cases.push_back(of(reduction, inputs, {Any(dtype, {rows * 7})}));
        cases.back().attrs.Set("stacked", int64_t{rows});
      }
      const Numbers edges = EdgeValues(dtype);
      const int64_t count = std::ssize(edges);
      OpCase pairs = of(reduction, 1, {Listed(dtype, {count * count}, edges)});
      pairs.inputs.push_back(Listed(dtype, {count * count}, edges, count));
      cases.push_back(Rough(pairs));
    }
  }
  for (const int count : {4, 5, 6, 8, 13, 300}) {
    cases.push_back(of("sum", count, {Any(kFloat32, {67})}));
  }
  cases.push_back(of("sum", 3, {Any(kFloat32, {5}), Any(kFloat32, {kLong})}));
  cases.push_back(of("sum", 2, std::vector(300, Any(kFloat32, {3}))));
}

// Its order of addition is not fixed.
void AddNcclSum(Cases& cases) {
  for (const DType dtype : kFloats) {
    for (const int count : {1, 2, 5}) {
      cases.push_back({"NcclSum", {}, std::vector(count, Any(dtype, {3, 13})), kOfTensor});
    }
  }
}

}  // namespace

void AddReductionCases(Cases& cases) {
  for (const char* op : {"ReduceSum", "ReduceMax", "ReduceMin"}) AddReduce(cases, op);
  AddSumLike(cases);
  for (const char* op : {"ArgMax", "ArgMin"}) AddArgExtreme(cases, op);
  AddSoftmax(cases);
  AddTreeReduce(cases);
  AddNcclSum(cases);
}

}  // namespace gr::testing
