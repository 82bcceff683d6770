// The operators that read images between their cells, or rearrange those.
#include "graphrun/onnx/import/operator.h"
#include "graphrun/ops/ops.h"

namespace gr::onnx_import {
namespace {

// A cell along one axis and its weight, for each point. Both are [batch, points].
struct Tap {
  Value place;
  Value weight;
};

// Brings a cell that lies beyond the ends within them.
Tap Inside(const Call& call, const Tap& tap, const Size& size) {
  const std::string padding = call.Word("padding_mode", {"zeros", "border", "reflection"});
  const Value last = (size - 1).In(call.graph());
  if (padding == "reflection") {
    // The mirror lies in the middle of the outermost cell, or at its edge.
    const int64_t edge = call.Flag("align_corners") ? 0 : 1;
    const Value period = (last + edge) * 2;
    const Value phase = Mod(Mod(tap.place, period) + period, period);
    return {Minimum(phase, Maximum(period - edge - phase, 0)), tap.weight};
  }
  const Value place = Clip(tap.place, 0, last);
  return {place, padding == "zeros" ? Where(Equal(place, tap.place), tap.weight, 0) : tap.weight};
}

std::vector<Tap> TapsOf(const Call& call, const Value& coordinate, const Size& size) {
  const std::string mode = call.Word("mode", {"linear", "nearest", "cubic", "bilinear", "bicubic"});
  const Value cells = Cast(size.In(call.graph()), coordinate.dtype());
  const Value shifted = coordinate + 1;
  const Value at = (call.Flag("align_corners") ? shifted * (cells - 1) : shifted * cells - 1) * 0.5;
  if (mode == "nearest") return {Inside(call, {Cast(Round(at), kInt64), OnesLike(at)}, size)};
  const Value low = Floor(at);
  const Value first = Cast(low, kInt64);
  const Value share = at - low;
  std::vector<Tap> taps;
  const int reach = mode.ends_with("cubic") ? 2 : 1;
  for (int offset = 1 - reach; offset <= reach; ++offset) {
    const Value distance = offset > 0 ? offset - share : share - offset;
    taps.push_back(Inside(
        call, {first + offset, reach == 2 ? CubicWeight(distance, -0.75) : 1 - distance}, size));
  }
  return taps;
}

Binding ConvertGridSample(Call& call) {
  const Array& x = call.input();
  const Array& grid = call.input(1);
  const int axes = x.rank() - 2;
  if (axes < 1 || axes > 4 || grid.rank() != x.rank() ||
      (grid.size(-1).known() && grid.size(-1) != axes)) {
    Fail("the grid {} does not fit {}", ToString(grid.sizes()), ToString(x.sizes()));
  }
  const Size points = ProductOf({grid.sizes().begin() + 1, grid.sizes().end() - 1});
  std::vector<Tap> corners = {{}};
  for (int axis = 0; axis < axes; ++axis) {
    // The grid names the last axis first.
    const Value coordinate =
        Part(grid, axes + 1, axes - 1 - axis, 1).Reshaped({grid.size(0), points}).Plain();
    const Size& size = x.size(2 + axis);
    std::vector<Tap> more;
    for (const Tap& tap : TapsOf(call, coordinate, size)) {
      for (const Tap& corner : corners) {
        more.push_back(axis == 0 ? tap
                                 : Tap{corner.place * size.In(call.graph()) + tap.place,
                                       corner.weight * tap.weight});
      }
    }
    corners = more;
  }
  const Size cells = ProductOf({x.sizes().begin() + 2, x.sizes().end()});
  const Value images =
      Cast(x.Reshaped({x.size(0), x.size(1), cells}).InOrder({0, 2, 1}), grid.dtype());
  Value sum;
  for (const Tap& corner : corners) {
    const Value values = BatchGather(images, corner.place);
    const Value term = values * ExpandDims(corner.weight, {2});
    sum = sum ? sum + term : term;
  }
  Sizes sizes = {x.size(0), x.size(1)};
  sizes.insert(sizes.end(), grid.sizes().begin() + 1, grid.sizes().end() - 1);
  return Array(Cast(sum, x.dtype()), {x.size(0), x.size(1), points}, {0, 2, 1}).Reshaped(sizes);
}

Binding ConvertAffineGrid(Call& call) {
  const Array& theta = call.input();
  const Sizes sizes = call.SizesIn(1);
  const int axes = static_cast<int>(sizes.size()) - 2;
  if (axes < 2 || axes > 3 || !Compatible(ShapeOf(theta.sizes()), {kAnyDim, axes, axes + 1})) {
    Fail("the matrices {} do not fit the size {}", ToString(theta.sizes()), ToString(sizes));
  }
  Sizes of_a_column(axes + 2, 1);
  of_a_column[0] = theta.size(0);
  of_a_column.back() = axes;
  Array grid = Part(theta, 2, axes, 1).Reshaped(of_a_column);
  for (int axis = 0; axis < axes; ++axis) {
    const Array places = CastTo(Places(call.graph(), sizes[2 + axis]), theta.dtype());
    const Value cells = Cast(sizes[2 + axis].In(call.graph()), theta.dtype());
    const Value doubled = places.stored() * 2 + 1 - cells;
    const Array coordinates =
        places.With(doubled / (call.Flag("align_corners") ? Maximum(cells - 1, 1) : cells));
    grid = grid + Part(theta, 2, axes - 1 - axis, 1).Reshaped(of_a_column) *
                      Along(coordinates, 1 + axis, axes + 2);
  }
  return grid;
}

int64_t BlockSize(const Call& call) {
  const int64_t block = call.Int("blocksize");
  if (call.input().rank() != 4 || block < 1 || block > kLongestList) {
    Fail("cannot cut {} into blocks of {}", ToString(call.input().sizes()), block);
  }
  return block;
}

bool HasDepthOutermost(const Call& call) { return call.Word("mode", {"DCR", "CRD"}) == "CRD"; }

Binding ConvertDepthToSpace(Call& call) {
  const int64_t block = BlockSize(call);
  const Array& x = call.input();
  const Size depth = x.size(1) / (block * block);
  const Array cut = HasDepthOutermost(call)
                        ? x.Reshaped({x.size(0), depth, block, block, x.size(2), x.size(3)})
                              .Transposed({0, 1, 4, 2, 5, 3})
                        : x.Reshaped({x.size(0), block, block, depth, x.size(2), x.size(3)})
                              .Transposed({0, 3, 4, 1, 5, 2});
  return cut.Reshaped({x.size(0), depth, x.size(2) * block, x.size(3) * block});
}

Binding ConvertSpaceToDepth(Call& call) {
  const int64_t block = BlockSize(call);
  const Array& x = call.input();
  const Size height = x.size(2) / block;
  const Size width = x.size(3) / block;
  return x.Reshaped({x.size(0), x.size(1), height, block, width, block})
      .Transposed(HasDepthOutermost(call) ? Ints{0, 1, 3, 5, 2, 4} : Ints{0, 3, 5, 1, 2, 4})
      .Reshaped({x.size(0), x.size(1) * (block * block), height, width});
}

// An odd cell is cropped from the end, or added there.
Binding ConvertCenterCropPad(Call& call) {
  Array x = call.input();
  const Ints axes = AxesOf(call.IntList("axes", Span(0, x.rank())), x.sizes());
  const Sizes sizes = call.SizesIn(1);
  if (sizes.size() != axes.size()) Fail("it needs a size for each of {} axes", axes.size());
  for (size_t i = 0; i < axes.size(); ++i) {
    const Size added = sizes[i] - x.size(axes[i]);
    const Size before = added / 2;
    x = Padded(x, static_cast<int>(axes[i]), before, added - before);
  }
  return x;
}

}  // namespace

Value CubicWeight(const Value& distance, double a) {
  const Value square = Square(distance);
  const Value near = (distance * (a + 2) - (a + 3)) * square + 1;
  const Value far = (((distance - 5) * distance + 8) * distance - 4) * a;
  const Value beyond_one = Where(distance <= 2, far, 0);
  return Where(distance <= 1, near, beyond_one);
}

std::vector<Operator> SamplingOperators() {
  return {
      {"AffineGrid", ConvertAffineGrid, 2, 2, 1, "align_corners", {1}},
      {"CenterCropPad", ConvertCenterCropPad, 2, 2, 1, "axes", {1}},
      {"DepthToSpace", ConvertDepthToSpace, 1, 1, 1, "blocksize mode"},
      {"GridSample", ConvertGridSample, 2, 2, 1, "align_corners mode padding_mode"},
      {"SpaceToDepth", ConvertSpaceToDepth, 1, 1, 1, "blocksize mode"},
  };
}

}  // namespace gr::onnx_import
