#include "tests/ops/cases/table.h"

namespace gr::testing {
namespace {

using enum Tolerance;

void AddNorms(Cases& cases, DType dtype, const Shape& shape) {
  Shape rows = shape;
  rows.back() = 1;
  const CaseInput x = Between(dtype, shape, -1, 3);
  const CaseInput gradient = Any(dtype, shape);
  const CaseInput each = Any(dtype, {shape.back()});
  const CaseInput mean = Any(dtype, rows);
  const CaseInput factor = Between(dtype, rows, 0.5, 1);
  cases.push_back({"LayerNorm", {{"epsilon", 0.01}}, {x, each, each}, kOfTensor});
  cases.push_back({"LayerNormGrad", {}, {gradient, x, each, mean, factor}, kOfTensor});
  cases.push_back({"LayerNormGradScale", {}, {gradient, x, mean, factor}, kOfTensor});
  cases.push_back({"ChannelMoments", {}, {x}, kOfTensor});
  cases.push_back({"Rescale", {}, {x, each, each, each}});
  cases.push_back({"RescaleGradScale", {}, {gradient, x, each}, kOfTensor});
}

}  // namespace

void AddNormCases(Cases& cases) {
  for (const DType dtype : kFloats) {
    for (const Shape& shape : {Shape{5}, {3, 1}, {2, 3, 7}, {4, 16}, {3, 37}, {0, 4}}) {
      AddNorms(cases, dtype, shape);
    }
    const CaseInput each = Any(dtype, {19});
    const CaseInput broken = With(Any(dtype, {3, 19}), {{1, kNan}, {-1, kNan}});
    cases.push_back(Rough({"LayerNorm", {{"epsilon", 1e-5}}, {broken, each, each}, kOfTensor}));
    cases.push_back(Rough({"ChannelMoments", {}, {broken}, kOfTensor}));
  }
  for (const Shape& shape : {Shape{7, 301, 19}, {70, 2051}, {20011, 3}}) {
    AddNorms(cases, kFloat32, shape);
  }
  cases.push_back({"ChannelMoments", {}, {Between(kFloat32, {999, 9}, 1e4, 1e4 + 1)}, kOfTensor});
}

}  // namespace gr::testing
