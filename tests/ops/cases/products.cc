#include <array>
#include <cmath>

#include "tests/ops/cases/table.h"

namespace gr::testing {
namespace {

using enum Tolerance;

// The cases take these in turn.
Attrs WithActivation(Attrs attrs, size_t turn) {
  const char* const names[] = {"Relu", "Identity", "Sigmoid", "Relu", "Tanh"};
  attrs.Set("activation", std::string(names[turn % std::size(names)]));
  return attrs;
}

// Small enough that the sum of `terms` products does not saturate an activation.
CaseInput Weights(DType dtype, const Shape& shape, int64_t terms) {
  const double bound = 2 / std::sqrt(static_cast<double>(terms + 1));
  return Between(dtype, shape, -bound, bound);
}

void AddMatMuls(Cases& cases) {
  struct Sizes {
    int64_t m, k, n;
  };
  size_t turn = 0;
  const auto add = [&](DType dtype, const Sizes& sizes) {
    const auto [m, k, n] = sizes;
    for (const bool flip_a : {false, true}) {
      for (const bool flip_b : {false, true}) {
        const Attrs attrs = {{"transpose_a", flip_a}, {"transpose_b", flip_b}};
        const CaseInput a = Any(dtype, flip_a ? Shape{k, m} : Shape{m, k});
        const CaseInput b = Weights(dtype, flip_b ? Shape{n, k} : Shape{k, n}, k);
        cases.push_back({"MatMul", attrs, {a, b}, kOfTensor});
        Attrs backward = attrs;
        backward.Set("activation", std::string(std::array{"Relu", "Sigmoid", "Tanh"}[turn % 3]));
        if (flip_b) {
          cases.push_back(
              {"MatMulActivationGrad", backward, {a, b, Any(dtype, {m * n})}, kOfTensor});
        }
        cases.push_back(
            {"FusedMatMul", WithActivation(attrs, turn++), {a, b, Any(dtype, {n})}, kOfTensor});
      }
    }
  };
  for (const DType dtype : kFloats) {
    for (const Sizes& sizes : {Sizes{3, 5, 7},
                               {1, 1, 1},
                               {1, 9, 4},
                               {6, 9, 1},
                               {5, 1, 3},
                               {0, 4, 3},
                               {4, 0, 3},
                               {4, 3, 0},
                               {13, 33, 17},
                               {67, 131, 53}}) {
      add(dtype, sizes);
    }
    for (const bool flip_b : {false, true}) {
      const Attrs attrs = {{"transpose_b", flip_b}};
      const CaseInput a = Any(dtype, {2, 3, 5});
      const CaseInput b = Any(dtype, flip_b ? Shape{4, 5} : Shape{5, 4});
      cases.push_back({"MatMul", attrs, {a, b}, kOfTensor});
      cases.push_back({"FusedMatMul", attrs, {a, b, Any(dtype, {4})}, kOfTensor});
    }
    // A NaN must reach the loss, through Relu too, for a bad step to be noticed.
    const CaseInput broken = With(Any(dtype, {7, 19}), {{25, kNan}});
    const CaseInput b = Any(dtype, {19, 21});
    cases.push_back(Rough({"MatMul", {}, {broken, b}, kOfTensor}));
    cases.push_back(
        Rough({"FusedMatMul", WithActivation({}, 0), {broken, b, Any(dtype, {21})}, kOfTensor}));
  }
  for (const Sizes& sizes :
       {Sizes{131, 197, 259}, {1031, 65, 10}, {5, 1601, 263}, {19, 5003, 11}, {64, 128, 256}}) {
    add(kFloat32, sizes);
  }
  // Several blocks of columns and of the depth, for the packed product.
  for (const DType dtype : kFloats) add(dtype, {139, 301, 397});
  // Widened to a block of columns; cut along the depth; and both.
  for (const Sizes& sizes : {Sizes{67, 131, 10}, {41, 1001, 128}, {201, 2101, 10}}) {
    add(kFloat32, sizes);
  }
}

void AddBatchMatMuls(Cases& cases) {
  // The sizes are m, k and n.
  const auto add = [&](DType dtype, const Shape& of_a, const Shape& of_b, const Ints& sizes) {
    for (const bool flip_a : {false, true}) {
      for (const bool flip_b : {false, true}) {
        Shape a = of_a;
        Shape b = of_b;
        a.insert(a.end(), {sizes[flip_a ? 1 : 0], sizes[flip_a ? 0 : 1]});
        b.insert(b.end(), {sizes[flip_b ? 2 : 1], sizes[flip_b ? 1 : 2]});
        const Attrs attrs = {{"transpose_a", flip_a}, {"transpose_b", flip_b}};
        cases.push_back({"BatchMatMul", attrs, {Any(dtype, a), Any(dtype, b)}, kOfTensor});
      }
    }
  };
  for (const DType dtype : kFloats) {
    add(dtype, {2}, {2}, {3, 5, 4});
    add(dtype, {2, 1}, {3}, {2, 3, 1});
    add(dtype, {}, {2, 2}, {1, 4, 3});
    add(dtype, {}, {}, {2, 1, 3});
    add(dtype, {0}, {1}, {2, 3, 4});
    add(dtype, {2}, {2}, {2, 0, 4});
  }
  add(kFloat32, {3, 3}, {3, 1}, {24, 16, 32});
  add(kFloat32, {3}, {3}, {67, 35, 9});
  add(kFloat32, {2}, {1}, {261, 130, 131});
}

struct Window {
  Ints size;
  Ints strides = {1, 1};
  std::string padding = "valid";
  Ints pads;
};

void SetWindow(Attrs& attrs, const std::string& prefix, const Window& window) {
  attrs.Set(prefix + "strides", window.strides);
  attrs.Set(prefix + "padding", window.padding);
  attrs.Set(prefix + "pads", window.pads);
}

// By the type rule, which the forward case checks against the reference.
Shape ResultShape(const OpCase& forward) {
  Graph graph;
  return forward.AddTo(graph).shape();
}

// Any cell of the window, which may lie in the padding.
CaseInput Choices(const Shape& shape, const Window& pool) {
  return Between(kInt32, shape, 0, static_cast<double>(pool.size[0] * pool.size[1] - 1));
}

struct Convolution {
  Shape image;
  int64_t filters;
  Window window;
  Ints dilations = {1, 1};
  bool winograd = false;

  Shape kernel() const { return {window.size[0], window.size[1], image[3], filters}; }
  Attrs attrs() const {
    Attrs attrs = {{"dilations", dilations}};
    SetWindow(attrs, "", window);
    if (winograd) attrs.Set("winograd", true);
    return attrs;
  }
};

void AddConv(Cases& cases, DType dtype, const Convolution& conv, size_t turn) {
  const Attrs attrs = conv.attrs();
  const CaseInput x = Any(dtype, conv.image);
  const CaseInput kernel = Weights(dtype, conv.kernel(), conv.kernel().elements(0, 3));
  cases.push_back({"Conv", attrs, {x, kernel}, kOfTensor});
  const CaseInput gradient = Any(dtype, ResultShape(cases.back()));
  cases.push_back({"ConvGradInput", attrs, {gradient, kernel, x}, kOfTensor});
  cases.push_back({"ConvGradKernel", attrs, {gradient, x, kernel}, kOfTensor});
  const CaseInput bias = Any(dtype, {conv.filters});
  cases.push_back({"FusedConv", WithActivation(attrs, turn), {x, kernel, bias}, kOfTensor});
}

void AddGroupedConv(Cases& cases, DType dtype, const Convolution& conv, int64_t groups) {
  Attrs attrs = conv.attrs();
  attrs.Set("groups", groups);
  Shape shape = conv.kernel();
  shape[2] /= groups;
  const CaseInput x = Any(dtype, conv.image);
  const CaseInput kernel = Any(dtype, shape);
  cases.push_back({"Conv", attrs, {x, kernel}, kOfTensor});
  const CaseInput gradient = Any(dtype, ResultShape(cases.back()));
  cases.push_back({"ConvGradInput", attrs, {gradient, kernel, x}, kOfTensor});
  cases.push_back({"ConvGradKernel", attrs, {gradient, x, kernel}, kOfTensor});
}

void AddGroupedConvs(Cases& cases) {
  for (const DType dtype : kFloats) {
    // Depthwise.
    AddGroupedConv(cases, dtype, {{2, 5, 6, 3}, 3, {{3, 3}, {1, 1}, "same"}}, 3);
    AddGroupedConv(cases, dtype, {{1, 6, 7, 19}, 19, {{3, 2}, {2, 3}, "same_lower"}}, 19);
    AddGroupedConv(cases, dtype, {{2, 9, 8, 2}, 2, {{3, 3}, {2, 3}, "same"}, {2, 2}}, 2);
    AddGroupedConv(cases, dtype, {{1, 2, 3, 2}, 2, {{5, 1}, {1, 2}, "explicit", {6, 2, 0, 1}}}, 2);
    AddGroupedConv(cases, dtype, {{0, 4, 4, 2}, 2, {{3, 3}}}, 2);
    // Wider groups.
    AddGroupedConv(cases, dtype, {{2, 5, 4, 3}, 6, {{3, 2}}}, 3);
    AddGroupedConv(cases, dtype, {{2, 6, 5, 6}, 4, {{2, 3}, {2, 1}, "same"}, {2, 1}}, 2);
    AddGroupedConv(cases, dtype, {{2, 4, 4, 4}, 2, {{1, 1}, {2, 2}}}, 2);
    AddGroupedConv(cases, dtype, {{1, 4, 4, 2}, 3, {{2, 2}}}, 1);
  }
  AddGroupedConv(cases, kFloat32, {{7, 15, 14, 75}, 75, {{3, 3}, {1, 1}, "same"}}, 75);
  AddGroupedConv(cases, kFloat32, {{19, 13, 13, 32}, 32, {{3, 3}, {1, 1}, "same"}}, 8);
  AddGroupedConv(cases, kFloat32, {{3, 9, 9, 32}, 64, {{3, 3}, {2, 2}, "same"}}, 2);
  AddGroupedConv(cases, kFloat32, {{3, 8, 7, 48}, 24, {{1, 1}}}, 3);
}

void AddConvPool(Cases& cases, DType dtype, const Convolution& conv, const Window& pool,
                 size_t turn) {
  Attrs attrs = conv.attrs();
  SetWindow(attrs, "pool_", pool);
  attrs.Set("pool_window", pool.size);
  // Exact sums, so that rounding cannot change the choice.
  const CaseInput x = Coarse(dtype, conv.image);
  const CaseInput kernel = Coarse(dtype, conv.kernel());
  OpCase forward = Rough({"ConvPool", WithActivation(attrs, turn), {x, kernel}, kOfTensor});
  if (turn % 4 != 3) forward.inputs.push_back(Coarse(dtype, {conv.filters}));
  cases.push_back(forward);

  const Shape pooled = ResultShape(forward);
  // With zeros, as behind a Relu.
  const CaseInput gradient = Coarse(dtype, pooled);
  const CaseInput choice = Choices(pooled, pool);
  cases.push_back({"ConvPoolGradInput", attrs, {gradient, choice, kernel, x}, kOfTensor});
  if (conv.image[0] < 4) {
    cases.push_back({"ReluConvPoolGradInput", attrs, {gradient, choice, kernel, x}, kOfTensor});
  }
  cases.push_back({"ConvPoolGradKernel", attrs, {gradient, choice, x, kernel}, kOfTensor});
}

void AddConvs(Cases& cases) {
  // With enough channels to run as a matrix product.
  AddConv(cases, kFloat32, {{3, 9, 7, 35}, 70, {{1, 1}}}, 0);
  AddConv(cases, kFloat32, {{2, 9, 8, 33}, 34, {{1, 1}, {2, 3}}}, 1);
  AddConv(cases, kFloat32, {{2, 11, 9, 37}, 33, {{3, 3}, {2, 2}, "same"}}, 2);
  AddConv(cases, kFloat32, {{2, 8, 9, 32}, 40, {{2, 3}, {1, 2}, "explicit", {3, 1, 0, 4}}, {3, 2}},
          3);
  AddConv(cases, kFloat32, {{2, 21, 20, 3}, 32, {{7, 7}, {2, 2}, "same"}}, 4);
  const std::vector<Convolution> small = {
      {{2, 6, 7, 3}, 4, {{3, 3}}},
      {{1, 5, 4, 1}, 1, {{1, 1}}},
      {{2, 7, 6, 2}, 3, {{3, 2}, {1, 1}, "same"}},
      {{2, 8, 9, 3}, 5, {{3, 3}, {2, 2}, "same"}},
      {{1, 12, 11, 2}, 3, {{2, 3}, {3, 2}}},
      {{2, 7, 7, 5}, 2, {{1, 1}, {2, 2}, "same"}},
      // Strides that divide the image take another way through oneDNN.
      {{2, 8, 8, 3}, 4, {{1, 1}, {2, 2}}},
      {{2, 4, 6, 1}, 9, {{1, 1}, {1, 3}}},
      {{2, 4, 5, 2}, 3, {{1, 1}, {2, 2}, "explicit", {1, 2, 2, 0}}},
      {{1, 11, 12, 2}, 3, {{3, 2}}, {2, 3}},
      {{1, 9, 8, 3}, 2, {{2, 3}, {2, 1}, "same"}, {3, 2}},
      {{2, 5, 6, 2}, 3, {{3, 3}, {1, 2}, "explicit", {2, 0, 1, 3}}},
      {{1, 3, 3, 2}, 17, {{5, 5}, {1, 1}, "same"}},
      {{0, 6, 6, 2}, 3, {{3, 3}}},
      {{2, 7, 6, 2}, 3, {{2, 3}, {1, 2}, "same_lower"}},
  };
  const std::vector<Convolution> large = {
      {{19, 28, 28, 1}, 32, {{3, 3}}},
      {{11, 13, 13, 32}, 64, {{3, 3}}},
      {{5, 28, 28, 1}, 32, {{5, 5}, {1, 1}, "same"}},
      {{3, 14, 14, 32}, 64, {{5, 5}, {1, 1}, "same"}},
      {{7, 17, 15, 19}, 37, {{3, 3}, {2, 1}, "same"}},
      {{1, 61, 47, 3}, 24, {{3, 3}, {1, 1}, "same"}},
      {{67, 6, 5, 8}, 16, {{2, 2}}},
      // Winograd's, with partial tiles, and with tiles that lie wholly in the padding.
      {{2, 14, 15, 16}, 16, {{3, 3}, {1, 1}, "same"}, {1, 1}, true},
      {{2, 15, 11, 16}, 32, {{3, 3}, {1, 1}, "explicit", {0, 7, 8, 1}}, {1, 1}, true},
  };
  const Window halving = {{2, 2}, {2, 2}};
  const std::vector<Window> other_pools = {{{3, 2}, {2, 1}},
                                           {{2, 2}, {2, 2}, "same"},
                                           {{3, 3}, {2, 2}, "explicit", {1, 2, 0, 1}},
                                           {{2, 1}, {3, 2}}};
  size_t turn = 0;
  const auto add = [&](DType dtype, const Convolution& conv) {
    AddConv(cases, dtype, conv, turn);
    AddConvPool(cases, dtype, conv, halving, turn++);
  };
  for (const DType dtype : kFloats) {
    for (const Convolution& conv : small) {
      add(dtype, conv);
      AddConvPool(cases, dtype, conv, other_pools[turn % other_pools.size()], turn + 1);
    }
    // One window, as large as the image.
    AddConv(cases, dtype, {{3, 4, 5, 2}, 3, {{4, 5}}}, turn);
  }
  for (const Convolution& conv : large) add(kFloat32, conv);
  AddConvPool(cases, kFloat32, {{2, 9, 12, 3}, 16, {{3, 3}}}, {{2, 2}, {2, 2}, "ceil", Ints(4)}, 0);

  const CaseInput broken = With(Coarse(kFloat32, {2, 8, 8, 2}), {{37, kNan}});
  const std::vector<CaseInput> inputs = {broken, Coarse(kFloat32, {3, 3, 2, 16}),
                                         Coarse(kFloat32, {16})};
  Attrs relu = WithActivation({}, 0);
  cases.push_back(Rough({"FusedConv", relu, inputs, kOfTensor}));
  relu.Set("pool_window", halving.size);
  SetWindow(relu, "pool_", halving);
  cases.push_back(Rough({"ConvPool", relu, inputs, kOfTensor}));
}

void AddPool(Cases& cases, DType dtype, const Shape& image, const Window& pool) {
  Attrs attrs = {{"window", pool.size}};
  SetWindow(attrs, "", pool);
  const CaseInput x = Any(dtype, image);
  cases.push_back({"MaxPool", attrs, {x}});
  const Shape pooled = ResultShape(cases.back());
  cases.push_back({"AveragePool", attrs, {x}, kOfTensor});
  const CaseInput gradient = Any(dtype, pooled);
  cases.push_back({"MaxPoolGrad", attrs, {gradient, Choices(pooled, pool), x}, kOfTensor});
  cases.push_back({"MaxPoolGradGrad", attrs, {Choices(pooled, pool), x}});
  cases.push_back({"AveragePoolGrad", attrs, {gradient, x}, kOfTensor});
  if (image.elements() > 10000) return;

  cases.push_back(Rough({"MaxPool", attrs, {Coarse(dtype, image)}}));
  cases.push_back(Rough({"MaxPool", attrs, {Listed(dtype, image, {-kInf})}}));
  const CaseInput broken = Listed(dtype, image, {kNan, 1, -kInf, 2, kInf, kNan, -3});
  cases.push_back(Rough({"MaxPool", attrs, {broken}}));
  const CaseInput wild = Listed(kInt32, pooled, {-1, 0, 9, 1, INT32_MAX, INT32_MIN, 4});
  cases.push_back({"MaxPoolGrad", attrs, {gradient, wild, x}, kOfTensor});
}

void AddPools(Cases& cases) {
  for (const DType dtype : kFloats) {
    AddPool(cases, dtype, {2, 6, 4, 3}, {{2, 2}, {2, 2}});
    AddPool(cases, dtype, {2, 5, 7, 19}, {{2, 2}, {2, 2}});
    AddPool(cases, dtype, {1, 5, 7, 2}, {{2, 2}, {2, 2}, "same"});
    AddPool(cases, dtype, {2, 7, 6, 9}, {{3, 3}, {2, 1}, "same"});
    AddPool(cases, dtype, {1, 8, 8, 1}, {{2, 1}, {3, 2}});
    AddPool(cases, dtype, {2, 5, 5, 2}, {{3, 2}, {1, 2}, "explicit", {2, 1, 1, 0}});
    AddPool(cases, dtype, {1, 17, 18, 2}, {{17, 18}, {1, 1}});
    AddPool(cases, dtype, {1, 5, 6, 2}, {{2, 3}, {1, 2}, "same_lower"});
    // An overhang, and a window that would start in the padding.
    AddPool(cases, dtype, {2, 6, 5, 9}, {{3, 2}, {2, 2}, "ceil", {0, 1, 0, 1}});
    AddPool(cases, dtype, {1, 2, 6, 1}, {{3, 1}, {2, 3}, "ceil", {0, 0, 0, 0}});
    AddPool(cases, dtype, {0, 4, 4, 2}, {{2, 2}, {2, 2}});
  }
  AddPool(cases, kFloat32, {9, 26, 26, 32}, {{2, 2}, {2, 2}});
  AddPool(cases, kFloat32, {5, 31, 29, 37}, {{3, 3}, {2, 2}, "same"});
}

}  // namespace

void AddProductCases(Cases& cases) {
  AddMatMuls(cases);
  AddBatchMatMuls(cases);
  AddConvs(cases);
  AddGroupedConvs(cases);
  AddPools(cases);
}

}  // namespace gr::testing
