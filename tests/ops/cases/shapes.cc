#include "tests/ops/cases/table.h"

namespace gr::testing {
namespace {

void AddViews(Cases& cases, DType dtype) {
  const auto reshape = [&](const Shape& from, const Shape& to) {
    cases.push_back({"Reshape", {{"shape", to}}, {Any(dtype, from)}});
  };
  reshape({3, 4}, {2, 3, 2});
  reshape({1, 1}, {});
  reshape({3, 4, 5}, {kAnyDim, 10});
  reshape({3, 4, 5}, {kBatch, kAnyDim});
  reshape({0, 4, 5}, {kBatch, kAnyDim, 2});
  cases.push_back({"ReshapeLike", {}, {Any(dtype, {3, 4}), Any(kUInt8, {6, 2})}});
  cases.push_back({"ExpandDims", {{"axes", Ints{0, -1, 2}}}, {Any(dtype, {3, 4})}});
  cases.push_back({"ExpandDims", {{"axes", Ints{0}}}, {Any(dtype, {})}});
  cases.push_back({"Squeeze", {{"axes", Ints{-1, 0}}}, {Any(dtype, {1, 3, 1, 1})}});
  cases.push_back(Rough({"StopGradient", {}, {Any(dtype, {3, 4})}}));
}

void AddTranspose(Cases& cases, DType dtype, const Shape& shape, const Ints& order) {
  cases.push_back({"Transpose", {{"order", order}}, {Any(dtype, shape)}});
}

// Joins parts of these sizes along `axis` of `shape`, and takes each out again.
void AddConcat(Cases& cases, DType dtype, Shape shape, int64_t axis, const Ints& sizes) {
  std::vector<CaseInput> parts;
  int64_t total = 0;
  for (const int64_t size : sizes) {
    shape[shape.Axis(axis)] = size;
    parts.push_back(Any(dtype, shape));
    total += size;
  }
  cases.push_back({"Concat", {{"axis", axis}}, parts});
  shape[shape.Axis(axis)] = total;
  parts.insert(parts.begin(), Any(dtype, shape));
  for (int64_t index = 0; index < std::min<int64_t>(std::ssize(sizes), 3); ++index) {
    cases.push_back({"ConcatGrad", {{"axis", axis}, {"index", index}}, parts});
  }
}

struct Cut {
  int64_t axis, start, stop, step;
  // How many places that takes.
  int64_t count;
};

void AddSlice(Cases& cases, DType dtype, const Shape& whole, const Cut& cut) {
  const Attrs attrs = {
      {"axis", cut.axis}, {"start", cut.start}, {"stop", cut.stop}, {"step", cut.step}};
  cases.push_back({"Slice", attrs, {Any(dtype, whole)}});
  Shape part = whole;
  part[whole.Axis(cut.axis)] = cut.count;
  cases.push_back({"SliceGrad", attrs, {Any(dtype, part), Any(dtype, whole)}});
}

}  // namespace

void AddShapeCases(Cases& cases) {
  for (const DType dtype : kAllTypes) {
    AddViews(cases, dtype);

    AddTranspose(cases, dtype, {5, 7}, {1, 0});
    AddTranspose(cases, dtype, {2, 3, 4, 5}, {2, 0, 3, 1});
    AddTranspose(cases, dtype, {2, 3, 4, 5}, {1, 0, 2, 3});
    AddTranspose(cases, dtype, {3, 1, 4}, {1, 0, 2});
    AddTranspose(cases, dtype, {2, 3, 4}, {-1, 0, 1});
    AddTranspose(cases, dtype, {0, 3}, {1, 0});
    AddTranspose(cases, dtype, {}, {});

    AddConcat(cases, dtype, {1, 3}, 0, {2, 0, 5});
    AddConcat(cases, dtype, {2, 1, 3}, 1, {1, 4, 2});
    AddConcat(cases, dtype, {5, 1}, -1, {3});
    AddConcat(cases, dtype, {0, 1}, 1, {2, 3});

    AddSlice(cases, dtype, {7, 3}, {0, 2, 5, 1, 3});
    AddSlice(cases, dtype, {1, 7, 3}, {1, 1, -1, 1, 5});
    AddSlice(cases, dtype, {2, 9, 3}, {1, 1, INT64_MAX, 3, 3});
    AddSlice(cases, dtype, {4, 9}, {-1, -4, 100, 2, 2});
    AddSlice(cases, dtype, {4, 9}, {1, INT64_MIN, 9, INT64_MAX, 1});
    AddSlice(cases, dtype, {4, 9}, {1, 6, 2, 1, 0});
    AddSlice(cases, dtype, {0, 9}, {1, 0, 4, 1, 4});

    cases.push_back({"ZerosLike", {}, {Any(dtype, {3, 5})}});
    cases.push_back({"Zeros", {{"type", TensorType{dtype, {3, 5}}}}, {}});
    cases.push_back(
        {"Zeros", {{"type", TensorType{dtype, {kBatch, 5}}}}, {AsConstant(One(kInt64, 4))}});
    cases.push_back({"DimSize", {{"axis", int64_t{-2}}}, {Any(dtype, {3, 5, 0})}});
  }
  AddTranspose(cases, kFloat32, {389, 401}, {1, 0});
  AddTranspose(cases, kInt64, {3, 67, 70}, {0, 2, 1});
  AddTranspose(cases, kFloat32, {70, 33, 3, 3}, {2, 3, 1, 0});
  AddTranspose(cases, kUInt8, {9, 31, 33, 17}, {0, 3, 1, 2});
  AddTranspose(cases, kFloat32, {2, 3, 2, 3, 2, 3, 2, 3}, {7, 5, 3, 1, 6, 4, 2, 0});
  AddConcat(cases, kFloat32, {3001, 1}, 1, {17, 1, 33});
  AddConcat(cases, kFloat32, {1}, 0, {3, kLong});
  // More parts than fit in the arguments of one GPU launch.
  AddConcat(cases, kFloat32, {3, 1}, 1, Ints(300, 2));
  AddSlice(cases, kFloat32, {301, 101, 7}, {1, 3, 100, 2, 49});
  AddSlice(cases, kFloat32, {2, kLong}, {1, 1, kLong, 1, kLong - 1});
  cases.push_back({"ZerosLike", {}, {Any(kFloat32, {kLong})}});
}

}  // namespace gr::testing
