// Resize, and Upsample before it, one axis at a time.
#include <algorithm>
#include <cmath>

#include "graphrun/onnx/import/operator.h"
#include "graphrun/ops/ops.h"

namespace gr::onnx_import {
namespace {

struct Method {
  // How many cells on each side count: 0 for the nearest, 1 for linear and 2 for cubic.
  int64_t reach = 0;
  std::string coordinates = "asymmetric";
  // Empty before opset 11, which rounds down to enlarge and up to shrink.
  std::string rounding;
  bool antialias = false;
  bool excludes_outside = false;
  double outside = 0;
  double cubic_a = -0.75;
  // With a scale, ONNX aligns the corners of a length that is not yet rounded, but PyTorch does
  // not.
  bool aligns_whole_cells = false;

  bool crops() const { return coordinates == "tf_crop_and_resize"; }
};

// What happens to one axis.
struct Stretch {
  int axis = 0;
  Size from;
  Size to;
  // If it is given, and not just to / from.
  std::optional<double> scale;
  // The region to crop, as shares of the axis.
  double start = 0;
  double end = 1;
};

Method MethodOf(const Call& call) {
  const std::string mode = call.Word("mode", {"nearest", "linear", "cubic"});
  Method method{.reach = mode == "nearest" ? 0 : mode == "linear" ? 1 : 2};
  if (call.opset() < 11) return method;
  method.coordinates =
      call.Word("coordinate_transformation_mode",
                {"half_pixel", "half_pixel_symmetric", "pytorch_half_pixel", "align_corners",
                 "asymmetric", "tf_half_pixel_for_nn", "tf_crop_and_resize"});
  method.rounding =
      call.Word("nearest_mode", {"round_prefer_floor", "round_prefer_ceil", "floor", "ceil"});
  method.antialias = call.Flag("antialias");
  method.excludes_outside = call.Flag("exclude_outside");
  method.cubic_a = call.Float("cubic_coeff_a", -0.75F);
  method.aligns_whole_cells = call.around().is_from_pytorch;
  method.outside = call.Float("extrapolation_value", 0);
  return method;
}

Size Scaled(const Size& size, double scale) {
  if (!(scale > 0 && scale <= kMaxElements)) Fail("the scale {} is out of range", scale);
  if (scale == std::floor(scale)) return size * static_cast<int64_t>(scale);
  // In float32, as the scale is, so that 10 at 0.7 gives 7.
  if (size.known()) {
    const float scaled = static_cast<float>(size.number()) * static_cast<float>(scale);
    return static_cast<int64_t>(std::min<double>(scaled, 2.0 * kMaxElements));
  }
  return Size::Derived(fmt::format("scaled by {}", scale), {size}, true, [scale](const Values& v) {
    return Cast(Cast(v[0], kFloat32) * scale, kInt64);
  });
}

void KeepAspectRatio(const Call& call, std::vector<Stretch>& stretches) {
  const std::string policy =
      call.Word("keep_aspect_ratio_policy", {"stretch", "not_larger", "not_smaller"});
  if (policy == "stretch" || stretches.empty()) return;
  std::vector<double> scales;
  scales.reserve(stretches.size());
  for (const Stretch& stretch : stretches) {
    scales.push_back(static_cast<double>(stretch.to.number()) /
                     static_cast<double>(std::max<int64_t>(stretch.from.number(), 1)));
  }
  const double scale = policy == "not_larger" ? std::ranges::min(scales) : std::ranges::max(scales);
  for (Stretch& stretch : stretches) {
    const double size = std::floor(scale * static_cast<double>(stretch.from.number()) + 0.5);
    stretch.to = static_cast<int64_t>(std::min<double>(size, 2.0 * kMaxElements));
    stretch.scale = scale;
  }
}

std::vector<Stretch> StretchesOf(const Call& call, const Method& method) {
  const Array& x = call.input();
  const Ints axes = AxesOf(call.IntList("axes", Span(0, x.rank())), x.sizes());
  const auto is_given = [&](int i) {
    return call.has_input(i) && ProductOf(call.binding(i).sizes()) != 0;
  };
  const int scales_at = call.opset() < 11 ? 1 : 2;
  if (is_given(scales_at) == is_given(3)) Fail("it needs either scales or sizes");
  if (method.crops() && !is_given(3)) Fail("cropping is supported with sizes, not with scales");
  const std::vector<double> scales =
      is_given(scales_at) ? call.Constant(scales_at).ToDoubles() : std::vector<double>();
  const Sizes sizes = is_given(3) ? call.SizesIn(3) : Sizes();
  ShapeOf(sizes).elements();
  if (scales.size() + sizes.size() != axes.size()) {
    Fail("it needs a scale or a size for each of {} axes", axes.size());
  }
  std::vector<Stretch> stretches;
  for (size_t i = 0; i < axes.size(); ++i) {
    Stretch stretch{static_cast<int>(axes[i]), x.size(axes[i])};
    stretch.to = sizes.empty() ? Scaled(stretch.from, scales[i]) : sizes[i];
    if (sizes.empty()) stretch.scale = scales[i];
    if (method.crops() && is_given(1)) {
      stretch.start = call.Constant(1).At(static_cast<int64_t>(i));
      stretch.end = call.Constant(1).At(static_cast<int64_t>(i + axes.size()));
    }
    stretches.push_back(stretch);
  }
  if (!sizes.empty()) KeepAspectRatio(call, stretches);
  return stretches;
}

// Where each new cell lies along the old axis.
Value Coordinates(const Graph& graph, const Method& method, const Stretch& stretch) {
  // A given scale is only as exact as float32; rounding to that hits the cells that it means.
  const DType dtype = stretch.scale && method.reach == 0 ? kFloat32 : kFloat64;
  const Value place = Cast(Iota(graph, stretch.to), dtype);
  const Value from = Cast(stretch.from.In(graph), dtype);
  const Value to = Cast(stretch.to.In(graph), dtype);
  const auto unscaled = [&](const Value& x) {
    return stretch.scale ? x / *stretch.scale : x * from / to;
  };
  const std::string& mode = method.coordinates;
  if (mode == "asymmetric") return unscaled(place);
  if (mode == "tf_half_pixel_for_nn") return unscaled(place + 0.5);
  if (mode == "align_corners" || method.crops()) {
    const Value last = from - 1;
    const Value across = place * last;
    const Value length = stretch.scale && !method.aligns_whole_cells ? from * *stretch.scale : to;
    const Value gaps = length - 1;
    Value corner_to_corner = across / Where(gaps > 0, gaps, 1);
    if (!method.crops()) return corner_to_corner;
    const Value offset = last * stretch.start;
    const Value within = offset + corner_to_corner * (stretch.end - stretch.start);
    const Value middle = last * (0.5 * (stretch.start + stretch.end));
    return Where(to > 1, within, middle);
  }
  Value centered = unscaled(place + 0.5) - 0.5;
  if (mode == "pytorch_half_pixel") return Where(to > 1, centered, 0);
  if (mode == "half_pixel_symmetric") return centered + (from - unscaled(to)) * 0.5;
  return centered;
}

Value Rounded(const Value& place, const Method& method, const Stretch& stretch) {
  if (method.rounding == "round_prefer_floor") return Ceil(place - 0.5);
  if (method.rounding == "round_prefer_ceil") return Floor(place + 0.5);
  const bool up = method.rounding.empty() ? stretch.scale < 1 : method.rounding == "ceil";
  return up ? Ceil(place) : Floor(place);
}

// How many times each cell is repeated, if that is all that happens.
std::optional<int64_t> Repeats(const Method& method, const Stretch& stretch) {
  const std::optional<Size> times = stretch.to.DividedExactly(stretch.from);
  if (!times || !times->known() || *times == 0) return std::nullopt;
  const auto factor = static_cast<double>(times->number());
  if (stretch.scale.value_or(factor) != factor) return std::nullopt;
  if (*times == 1) {
    return stretch.start == 0 && stretch.end == 1 ? std::optional(1) : std::nullopt;
  }
  const bool floors = method.rounding.empty() || method.rounding == "floor";
  const bool rounds = method.rounding.starts_with("round");
  const bool repeats = (method.coordinates == "asymmetric" && floors) ||
                       (method.coordinates == "half_pixel" && rounds);
  return repeats && method.reach == 0 ? std::optional(times->number()) : std::nullopt;
}

// The weighted sum of the cells around each place. To shrink with antialiasing, the filter widens.
Array Filtered(const Array& x, const Method& method, const Stretch& stretch, const Value& places) {
  Graph graph = x.graph();
  Size reach = method.reach;
  Value narrowing = graph.Scalar(1, kFloat64);
  if (method.antialias && stretch.scale) {
    const double scale = std::min(*stretch.scale, 1.0);
    reach = static_cast<int64_t>(
        std::min<double>(std::ceil(static_cast<double>(method.reach) / scale), kMaxElements));
    narrowing = graph.Scalar(scale, kFloat64);
  } else if (method.antialias) {
    const Size spanned = stretch.from * method.reach + stretch.to;
    reach = Larger((spanned - 1) / stretch.to, reach);
    const Value to = Cast(stretch.to.In(graph), kFloat64);
    narrowing = Minimum(to / Cast(stretch.from.In(graph), kFloat64), 1);
  }
  const Sizes sizes = {stretch.to, reach * 2};
  const Value before = (reach - 1).In(graph);
  const Value offsets = Iota(graph, sizes[1]) - before;
  const Value column = ExpandDims(places, {1});
  const Value cells = Cast(Floor(column), kInt64) + offsets;
  const Value distances = Abs(Cast(cells, kFloat64) - column) * narrowing;
  Value weights =
      method.reach == 1 ? Maximum(1 - distances, 0) : CubicWeight(distances, method.cubic_a);
  const Value inside = Clip(cells, 0, (stretch.from - 1).In(graph));
  if (method.excludes_outside) weights = Where(Equal(inside, cells), weights, 0);
  weights = Cast(weights / ReduceSum(weights, {1}, true), x.dtype());

  Sizes along(x.rank() + 1, 1);
  std::ranges::copy(sizes, along.begin() + stretch.axis);
  const Array taps = Gathered(x, {inside, sizes}, stretch.axis);
  return WithoutAxis(SumOver(taps * Array(weights, sizes).Reshaped(along), {stretch.axis + 1}),
                     stretch.axis + 1);
}

Array Stretched(const Array& x, const Method& method, const Stretch& stretch) {
  const int axis = stretch.axis;
  if (const std::optional<int64_t> times = Repeats(method, stretch)) {
    Sizes copies(x.rank() + 1, 1);
    copies[axis + 1] = *times;
    Sizes sizes = x.sizes();
    sizes[axis] = stretch.to;
    return Expanded(Unsqueezed(x, axis + 1), copies).Reshaped(sizes);
  }
  const auto along = [&](const Value& vector) {
    return Along({vector, {stretch.to}}, axis, x.rank());
  };
  const Value wanted = Coordinates(x.graph(), method, stretch);
  const Value last = Cast((stretch.from - 1).In(x.graph()), wanted.dtype());
  const Value place = Clip(wanted, 0, last);
  const auto cells = [&](const Value& places) {
    const Array indices(Cast(places, kInt64), {stretch.to});
    return Gathered(x, indices, axis);
  };
  // With two cells, `exclude_outside` gives what clamping does.
  const bool widens = method.antialias && !SurelyAtMost(stretch.from, stretch.to);
  const bool filters = method.reach == 2 || (method.reach == 1 && widens);
  const Value low = method.reach > 0 ? Floor(place) : Rounded(place, method, stretch);
  Array y = filters ? Filtered(x, method, stretch, wanted) : cells(low);
  if (method.reach == 1 && !filters) {
    const Array high = cells(Ceil(place));
    const Value share = Cast(place - low, x.dtype());
    y = Combine({y, high, along(share)}, [](const Values& v) {
      const Value lower = v[0] * (1 - v[2]);
      return lower + v[1] * v[2];
    });
  }
  if (!method.crops()) return y;
  return Combine({y, along(Equal(place, wanted))},
                 [&](const Values& v) { return Where(v[1], v[0], method.outside); });
}

Binding ConvertResize(Call& call) {
  const Method method = MethodOf(call);
  Array x = call.input();
  if (method.reach > 0 && !IsFloat(x.dtype())) {
    Fail("interpolation needs floats, not {}", ToString(x.dtype()));
  }
  for (const Stretch& stretch : StretchesOf(call, method)) x = Stretched(x, method, stretch);
  return x;
}

}  // namespace

std::vector<Operator> ResizeOperators() {
  return {
      {"Resize",
       ConvertResize,
       1,
       4,
       1,
       "antialias axes coordinate_transformation_mode cubic_coeff_a exclude_outside "
       "extrapolation_value keep_aspect_ratio_policy mode nearest_mode",
       {1, 2, 3}},
      {"Upsample", ConvertResize, 2, 2, 1, "mode", {1}},
  };
}

}  // namespace gr::onnx_import
