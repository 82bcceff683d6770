#include "tests/runtime/cuda/kernels/cases.h"

#include "graphrun/runtime/cuda/gpu_support.h"
#include "tests/ops/cases/table.h"

namespace gr::testing {
namespace {

using enum Tolerance;

void AddPooledConv(Cases& cases, const Shape& image, int64_t taps, int64_t filters,
                   const Ints& pads) {
  const Attrs attrs = {{"padding", std::string("explicit")},
                       {"pads", pads},
                       {"pool_window", Ints{2, 2}},
                       {"pool_strides", Ints{2, 2}}};
  // Exact sums, so that rounding cannot change a choice.
  const CaseInput x = Coarse(kFloat32, image);
  const CaseInput kernel = Coarse(kFloat32, {taps, taps, image[3], filters});
  cases.push_back({"ConvPool", attrs, {x, kernel, Coarse(kFloat32, {filters})}});
  Graph graph;
  const Shape pooled = cases.back().AddTo(graph).shape();
  const CaseInput gradient = Coarse(kFloat32, pooled);
  // Some lie outside the window.
  const CaseInput choice = Between(kInt32, pooled, -1, 4);
  cases.push_back({taps == 3 ? "ConvPoolGradInput" : "ReluConvPoolGradInput",
                   attrs,
                   {gradient, choice, kernel, x}});
  cases.push_back({"ConvPoolGradKernel", attrs, {gradient, choice, x, kernel}});
}

void AddPooledConvs(Cases& cases) {
  for (const int64_t taps : {3, 5}) {
    // Several blocks each way; several groups of channels; cells that no window reaches.
    AddPooledConv(cases, {1, 41, 73, 5}, taps, 4, {1, 2, 0, 1});
    AddPooledConv(cases, {1, 9, 45, 6}, taps, 8, {0, 0, 0, 0});
    AddPooledConv(cases, {1, 39, 7, 4}, taps, 5, {4, 0, 1, 3});
    AddPooledConv(cases, {3, 7, 8, 36}, taps, 20, {0, 1, 0, 1});
    AddPooledConv(cases, {2, 6, 21, 2}, taps, 35, {2, 2, 2, 2});
    AddPooledConv(cases, {1, 1, 2, 8}, taps, 4, {7, 6, 5, 6});
  }
}

// Far longer along one axis than any image.
void AddSounds(Cases& cases) {
  const CaseInput x = Coarse(kFloat32, {1, 1, 70001, 1});
  const CaseInput kernel = Coarse(kFloat32, {1, 3, 1, 2});
  const Attrs attrs = {{"strides", Ints{1, 100}}, {"dilations", Ints{1, 30000}}};
  const CaseInput gradient = Coarse(kFloat32, {1, 1, 101, 2});
  cases.push_back({"Conv", attrs, {x, kernel}});
  cases.push_back({"ConvGradKernel", attrs, {gradient, x, kernel}});
  cases.push_back({"MaxPool", {{"window", Ints{1, 20000}}, {"strides", Ints{1, 20000}}}, {x}});
}

void AddReductions(Cases& cases) {
  const auto sum = [&](const Shape& shape, const Ints& axes) {
    cases.push_back({"ReduceSum", {{"axes", axes}}, {Coarse(kFloat32, shape)}});
  };
  sum({20011, 37}, {0});
  sum({3, 20011}, {1});
  sum({1201, 3, 11}, {0, 2});
  sum({5, 1103, 9}, {1});
}

// Beyond one block of the sort, with places that many updates meet at and others that none does.
void AddSorts(Cases& cases) {
  const CaseInput indices = With(Between(kInt32, {4500}, -3, 5), {{0, 40}, {77, 41}, {4499, 40}});
  cases.push_back({"GatherGrad",
                   {{"axis", int64_t{1}}},
                   {Coarse(kFloat32, {2, 4500, 3}), indices, Any(kFloat32, {2, 50, 3})}});
  cases.push_back(Failing(cases.back()));
  cases.back().inputs[1] = With(indices, {{3000, 50}});
  for (const char* reduction : {"replace", "sum", "max"}) {
    cases.push_back({"ScatterElements",
                     {{"axis", int64_t{1}}, {"reduction", std::string(reduction)}},
                     {Coarse(kFloat32, {2, 9, 3}), Between(kInt64, {2, 300, 3}, 0, 2),
                      Coarse(kFloat32, {2, 300, 3})}});
  }
  cases.push_back({"ArgSort",
                   {{"axis", int64_t{0}}, {"descending", true}},
                   {With(Coarse(kFloat32, {4500, 2}), {{5, kNan}, {9, -0.0}, {11, -kInf}})}});
}

// More than one launch takes.
void AddManyTensors(Cases& cases) {
  constexpr int kTensors = 35;
  const auto size = [](int i) { return Shape{i % 9 == 0 ? 1031 : i % 4}; };
  OpCase update = {
      "ApplySgd", {{"momentum", 0.5}}, {One(kBool, 1), One(kFloat64, 0.25), One(kFloat64, 1)}};
  OpCase finite = {"AllFinite"};
  for (int i = 0; i < kTensors; ++i) {
    const CaseInput values = Coarse(kFloat32, size(i));
    update.inputs.insert(update.inputs.end(), {AsVariable(values), AsVariable(values), values});
    finite.inputs.push_back(values);
  }
  cases.insert(cases.end(), {update, finite});
  finite.inputs.back() = With(finite.inputs.back(), {{-1, kInf}});
  cases.push_back(finite);

  for (const auto& [towers, tensors] : {std::pair<int, int64_t>{9, kTensors}, {67, 1}}) {
    OpCase tree = {"TreeReduce", {{"tensors", tensors}}};
    for (int i = 0; i < towers * tensors; ++i)
      tree.inputs.push_back(Any(kFloat32, size(i % tensors)));
    cases.push_back(tree);
  }
}

}  // namespace

std::set<std::string> GpuOps() {
  std::set<std::string> names;
  for (const OpDef* op : RegisteredOps()) {
    if (op->gpu != OpDef::Gpu::kNo) names.insert(op->name);
  }
  return names;
}

std::vector<OpCase> GpuCasesOf(const std::string& op, double most_flops) {
  static const Cases all = [] {
    Cases cases = OpCases();
    AddPooledConvs(cases);
    AddSounds(cases);
    AddReductions(cases);
    AddSorts(cases);
    AddManyTensors(cases);
    return cases;
  }();
  Cases cases;
  for (const OpCase& test : all) {
    if (test.op != op) continue;
    Graph graph;
    const Value node = test.AddTo(graph);
    const OpContext context(graph.def(), node.node());
    if (HasGpuKernel(context) && Flops(context) <= most_flops) cases.push_back(test);
  }
  return cases;
}

}  // namespace gr::testing
