// Convolutions, pools and padding over 1 to 3 axes, as the builder composes them, against loops
// that follow their definitions. Each runs with known sizes, and with sizes left open.
#include <gmock/gmock.h>

#include <cmath>

#include "graphrun/ops/ops.h"
#include "graphrun/runtime/session.h"
#include "tests/ops/cases/table.h"
#include "tests/ops/reference/array.h"
#include "tests/support/errors.h"

namespace gr::testing {
namespace {

using reference::Array;
using reference::ForEachIndex;
using reference::Number;
using Builder = std::function<Value(const Value&)>;

// With many ties, and with exact sums.
Array CoarseArray(const Shape& shape) {
  std::mt19937_64 random(shape.elements());
  Tensor tensor(kFloat32, shape);
  Coarse(kFloat32, shape).fill(tensor, random);
  return reference::ToArray(tensor);
}

// One of the three towers gets no rows.
void ExpectResult(const Builder& build, const Array& x, const Array& expected) {
  for (const bool open : {false, true}) {
    Shape declared = x.shape;
    declared[0] = kBatch;
    if (open) std::fill(declared.begin() + 1, declared.end() - 1, kAnyDim);
    Graph g;
    const Value y = g.Output("y", build(g.Input("x", x.dtype, declared)));
    EXPECT_EQ(y.shape()[0], kBatch);
    SessionOptions options = {.towers = 3, .devices = "cpu:0", .threads = 1};
    if (open) options.disabled_passes = {"fold-constants"};
    const Tensor result = Session(g, options).Run({{"x", reference::ToTensor(x)}}).at("y");
    ASSERT_EQ(result.shape(), expected.shape) << "open: " << open;
    EXPECT_THAT(result.ToDoubles(),
                ::testing::Pointwise(::testing::FloatNear(1e-6), ToTensor(expected).ToDoubles()))
        << "open: " << open;
  }
}

// One axis of a test. `out` and the pads are worked out by hand.
struct Axis {
  int64_t in, taps, stride, dilation, before, after, out;
};
using Axes = std::vector<Axis>;

Ints Each(const Axes& axes, int64_t Axis::*field) {
  Ints values;
  for (const Axis& axis : axes) values.push_back(axis.*field);
  return values;
}

Shape Framed(int64_t first, Ints sizes, int64_t last) {
  sizes.insert(sizes.begin(), first);
  sizes.push_back(last);
  return Shape(sizes);
}

Padding PaddingOf(const std::string& kind, const Axes& axes) {
  if (kind != "explicit" && kind != "ceil") return {kind};
  Ints pads = Each(axes, &Axis::before);
  for (const Axis& axis : axes) pads.push_back(axis.after);
  return {kind, pads};
}

// Visits each tap of the window at `at`, [row, window..., channel], and the cell that it meets.
void ForEachTap(const Axes& axes, const Ints& at,
                const std::function<void(const Ints& tap, Ints cell, bool inside)>& visit) {
  ForEachIndex(Shape(Each(axes, &Axis::taps)), [&](const Ints& tap) {
    Ints cell = at;
    bool inside = true;
    for (size_t i = 0; i < axes.size(); ++i) {
      cell[i + 1] = at[i + 1] * axes[i].stride - axes[i].before + tap[i] * axes[i].dilation;
      inside &= cell[i + 1] >= 0 && cell[i + 1] < axes[i].in;
    }
    visit(tap, cell, inside);
  });
}

// The convolution from `ins` to `outs` channels, or its transpose if there is output padding.
void ExpectConv(const Axes& axes, const std::string& padding, int64_t ins, int64_t outs,
                int64_t groups, const Ints& output_padding = {}) {
  const bool transposed = !output_padding.empty();
  Shape kernel_shape(Each(axes, &Axis::taps));
  kernel_shape.insert(kernel_shape.end(), {ins / groups, outs});
  const Array kernel = CoarseArray(kernel_shape);
  const Array x = CoarseArray(Framed(2, Each(axes, &Axis::in), ins));
  const Array y = CoarseArray(Framed(2, Each(axes, &Axis::out), outs));
  Array expected(kFloat32, (transposed ? x : y).shape);
  ForEachIndex(y.shape, [&](const Ints& at) {
    ForEachTap(axes, at, [&](const Ints& tap, Ints cell, bool inside) {
      for (int64_t c = 0; inside && c < ins / groups; ++c) {
        Ints weight = tap;
        weight.insert(weight.end(), {c, at.back()});
        cell.back() = at.back() / (outs / groups) * (ins / groups) + c;
        expected[transposed ? cell : at] += (transposed ? y[at] : x[cell]) * kernel[weight];
      }
    });
  });
  const ConvOptions options = {Each(axes, &Axis::stride), Each(axes, &Axis::dilation),
                               PaddingOf(padding, axes), groups};
  SCOPED_TRACE(ToString(kernel_shape) + " " + padding);
  const auto build = [&](const Value& input) {
    const Value weights = input.graph().Constant(ToTensor(kernel));
    return transposed ? ConvTranspose(input, weights, options, output_padding)
                      : Conv(input, weights, options);
  };
  ExpectResult(build, transposed ? y : x, expected);
}

TEST(Windows, ConvolutionsOfLinesAndVolumes) {
  ExpectConv({{9, 3, 2, 2, 1, 2, 4}}, "explicit", 2, 3, 1);
  ExpectConv({{6, 2, 1, 1, 1, 0, 6}}, "same_lower", 4, 4, 4);
  ExpectConv({{4, 2, 1, 1, 0, 0, 3}, {3, 2, 1, 1, 0, 0, 2}, {5, 3, 2, 1, 0, 0, 2}}, "valid", 2, 3,
             1);
  ExpectConv({{6, 2, 2, 3, 2, 1, 3}, {3, 1, 1, 1, 0, 1, 4}, {3, 2, 1, 1, 1, 0, 3}}, "explicit", 4,
             6, 2);
  ExpectConv({{4, 3, 2, 1, 0, 1, 2}, {2, 2, 1, 1, 0, 1, 2}, {3, 3, 1, 1, 1, 1, 3}}, "same", 2, 2,
             2);
  ExpectConv({{4, 3, 2, 1, 1, 0, 2}, {2, 2, 1, 1, 1, 0, 2}, {1, 1, 1, 1, 0, 0, 1}}, "same_lower", 1,
             2, 1);
}

TEST(Windows, TransposedConvolutions) {
  ExpectConv({{7, 3, 2, 1, 0, 0, 3}}, "valid", 2, 3, 1, {0});
  ExpectConv({{6, 3, 2, 1, 1, 1, 3}, {10, 2, 3, 2, 0, 0, 3}}, "explicit", 4, 2, 2, {1, 1});
  ExpectConv({{6, 3, 2, 1, 0, 1, 3}, {6, 1, 3, 1, 0, 0, 2}}, "same", 3, 3, 3, {0});
  ExpectConv({{6, 3, 2, 1, 1, 0, 3}}, "same_lower", 1, 2, 1, {0});
  // Cells that no window reaches, at both ends.
  ExpectConv({{9, 2, 1, 3, -1, -1, 2}, {4, 2, 1, 1, 0, 0, 3}}, "explicit", 2, 1, 1, {2, 0});
  ExpectConv({{5, 3, 2, 1, 1, 2, 3}, {4, 2, 2, 1, 0, 0, 2}, {3, 2, 1, 1, 0, 0, 2}}, "explicit", 4,
             6, 2, {1, 0, 0});
}

void ExpectPools(const Axes& axes, const std::string& padding) {
  const Array x = CoarseArray(Framed(2, Each(axes, &Axis::in), 3));
  Array largest(kFloat32, Framed(2, Each(axes, &Axis::out), 3));
  Array places(kInt64, largest.shape);
  Array means = largest;
  Array padded_means = largest;
  ForEachIndex(largest.shape, [&](const Ints& at) {
    Number sum = 0;
    int cells = 0;
    int padded_cells = 0;
    ForEachTap(axes, at, [&](const Ints&, const Ints& cell, bool inside) {
      int64_t place = 0;
      bool overhangs = false;
      for (size_t i = 0; i < axes.size(); ++i) {
        place = place * axes[i].in + cell[i + 1];
        overhangs |= cell[i + 1] >= axes[i].in + axes[i].after;
      }
      padded_cells += overhangs ? 0 : 1;
      if (!inside) return;
      sum += x[cell];
      if (cells++ > 0 && x[cell] <= largest[at]) return;
      largest[at] = x[cell];
      places[at] = place;
    });
    means[at] = sum / cells;
    padded_means[at] = sum / padded_cells;
  });
  PoolOptions options = {Each(axes, &Axis::taps), Each(axes, &Axis::stride),
                         PaddingOf(padding, axes), Each(axes, &Axis::dilation)};
  SCOPED_TRACE(ToString(x.shape) + " " + padding);
  ExpectResult([&](const Value& input) { return MaxPool(input, options); }, x, largest);
  ExpectResult([&](const Value& input) { return MaxPoolPlaces(input, options); }, x, places);
  ExpectResult([&](const Value& input) { return AveragePool(input, options); }, x, means);
  options.count_padding = true;
  ExpectResult([&](const Value& input) { return AveragePool(input, options); }, x, padded_means);
}

TEST(Windows, Pools) {
  ExpectPools({{7, 3, 2, 1, 1, 1, 4}}, "same");
  ExpectPools({{6, 3, 2, 1, 1, 1, 4}, {5, 2, 2, 1, 1, 1, 3}}, "ceil");
  ExpectPools({{5, 2, 2, 1, 1, 0, 3}, {4, 2, 1, 1, 1, 0, 4}, {3, 3, 3, 1, 0, 0, 1}}, "same_lower");
  ExpectPools({{7, 3, 1, 2, 2, 3, 8}, {4, 2, 2, 1, 0, 1, 2}}, "explicit");
  ExpectPools({{6, 2, 2, 2, 0, 0, 3}, {3, 2, 1, 1, 1, 0, 3}, {4, 2, 3, 3, 1, 1, 2}}, "ceil");
}

Array Row(const std::vector<float>& values) {
  std::vector<float> rows = values;
  rows.insert(rows.end(), values.begin(), values.end());
  return reference::ToArray(Tensor::Of({2, std::ssize(values), 1}, rows));
}

TEST(Windows, AWindowInThePaddingHasNoMaximum) {
  Graph g;
  const Value x = g.Constant(Tensor::Of<float>({1, 2, 1}, {1, 2}));
  g.Output("y", MaxPool(x, {.padding = Padding::Explicit({2, 0})}));
  EXPECT_THAT(Session(g, {.devices = "cpu:0"}).Run().at("y").ToDoubles(),
              ::testing::ElementsAre(-kInf, 2));
}

TEST(Padding, FollowsItsMode) {
  const auto expect = [](int64_t before, int64_t after, PadMode mode, const std::vector<float>& y) {
    const auto build = [&](const Value& x) {
      return Pad(x, 1, before, after, mode, x.graph().Scalar(9));
    };
    ExpectResult(build, Row({1, 2, 3}), Row(y));
  };
  expect(2, 1, PadMode::kConstant, {9, 9, 1, 2, 3, 9});
  expect(-1, 2, PadMode::kConstant, {2, 3, 9, 9});
  expect(-4, 3, PadMode::kConstant, {9, 9});
  expect(2, -1, PadMode::kEdge, {1, 1, 1, 2});
  expect(5, 3, PadMode::kReflect, {2, 1, 2, 3, 2, 1, 2, 3, 2, 1, 2});
  expect(1, -2, PadMode::kReflect, {1, 1});
  expect(4, 1, PadMode::kWrap, {3, 1, 2, 3, 1, 2, 3, 1});
}

TEST(Sizes, FollowTheShapesThatAreFed) {
  const Array x = Row({1, 2, 3, 4});
  const auto length = [](const Value& input) { return SizeAlong(input, 1); };
  ExpectResult([&](const Value& v) { return Strided(v, 1, length(v) - 1, length(v) / 2, -2); }, x,
               Row({4, 2}));
  ExpectResult([&](const Value& v) { return Strided(v, 1, 1, length(v) / 2, 2); }, x, Row({2, 4}));
  ExpectResult([&](const Value& v) { return Pad(v, 1, length(v) - 3, 3 - length(v)); }, x,
               Row({0, 1, 2, 3}));
  Array square = x;
  square.shape = {2, 2, 2};
  ExpectResult([](const Value& v) { return ReshapeTo(v, {SizeAlong(v, 0), -1, 2}); }, x, square);
  const auto crossed = [](const Value& v) {
    const Value order = v.graph().Constant(Tensor::Of<int32_t>({1, 2, 1}, {0, -1}));
    return GatherElements(v, BroadcastTo(order, {SizeAlong(v, 0), 2, 1}), 2);
  };
  ExpectResult(crossed, square, Row({1, 4}));
}

TEST(Sizes, KeepTheBatchThroughAnOpenSize) {
  Graph g;
  const Value x = g.Input("x", kFloat32, {kBatch, 4, 6});
  EXPECT_EQ(ReshapeTo(x, {-1, 8, 3}).shape(), (Shape{kBatch, 8, 3}));
  EXPECT_EQ(ReshapeTo(x, {-1, 6}).shape(), (Shape{kAnyDim, 6}));
  EXPECT_EQ(ReshapeTo(x, {2, SizeAlong(x, 0), -1}).shape(), (Shape{2, kBatch, 12}));
}

TEST(Sizes, ThatAreWrongAreNamed) {
  const auto run = [](const std::function<Value(Graph&, const Value&)>& build) {
    return [build] {
      Graph g;
      g.Output("y", build(g, g.Input("x", kInt64, {kAnyDim})));
      Session(g, {.devices = "cpu:0"}).Run({{"x", Tensor::Of<int64_t>({3}, {1, 2, 3})}});
    };
  };
  EXPECT_TRUE(Refuses(run([](Graph& g, const Value& x) { return Iota(g, SizeAlong(x, 0) - 5); }),
                      {"SizedZeros", "-2", "negative"}));
  EXPECT_TRUE(Refuses(run([](Graph& g, const Value& x) { return Iota(g, Size(ReduceSum(x))); }),
                      {"does not settle"}));
  EXPECT_TRUE(Refuses(run([](Graph&, const Value& x) { return Strided(x, 0, 2, 2); }),
                      {"index 3", "3 places"}));
  EXPECT_TRUE(Refuses(run([](Graph&, const Value& x) {
                        return ReshapeTo(x, {2, -1});
                      }),
                      {"cannot reshape"}));
}

}  // namespace
}  // namespace gr::testing
