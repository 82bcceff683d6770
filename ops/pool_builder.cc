// The builder functions of pool.h. A pool over several axes is one over each in turn.
#include <algorithm>
#include <limits>
#include <numeric>

#include "graphrun/ops/elementwise.h"
#include "graphrun/ops/gather.h"
#include "graphrun/ops/pool.h"
#include "graphrun/ops/reduce.h"
#include "graphrun/ops/shape.h"
#include "graphrun/ops/sliding.h"
#include "graphrun/ops/type_rules.h"

namespace gr {
namespace {

SlidingAxes AxesOf(const Value& x, const PoolOptions& options) {
  if (x.rank() < 3 || x.rank() > 5) {
    Fail("a pool needs an input [batch, 1 to 3 sizes, channels], but '{}' is {}", x.name(),
         ToString(x.type()));
  }
  const Ints window = ForEachAxis("window", options.window, x.rank() - 2);
  return SlidingAxesOf(x, window, options.strides.empty() ? window : options.strides,
                       options.dilations, options.padding);
}

bool SuitsTheOps(const SlidingAxes& axes) {
  return std::ranges::all_of(axes, [](const SlidingAxis& axis) {
    return (axis.dilation == 1 || axis.taps == 1) && std::max(axis.before, axis.after) < axis.taps;
  });
}

Value PoolImages(std::string_view op, const Value& x, const SlidingAxis& height,
                 const SlidingAxis& width, const std::string& padding) {
  Attrs attrs = SlidingAttrs(height, width, padding);
  attrs.Set("window", Ints{height.taps, width.taps});
  return x.graph().Add(op, {x}, std::move(attrs));
}

Value PoolByOps(std::string_view op, const Value& x, const SlidingAxes& axes,
                const std::string& padding) {
  if (axes.size() == 2) return PoolImages(op, x, axes[0], axes[1], padding);
  if (axes.size() == 1) {
    return Squeeze(PoolImages(op, ExpandDims(x, {1}), kStillAxis, axes[0], padding), {1});
  }
  const Sizes in = SizesOf(x);
  const Value slices =
      PoolImages(op, ReshapeTo(x, {in[0] * in[1], in[2], in[3], in[4]}), axes[1], axes[2], padding);
  const Size height = SizeAlong(slices, 1);
  const Size width = SizeAlong(slices, 2);
  const Value y = PoolImages(op, ReshapeTo(slices, {in[0], in[1], height * width, in[4]}), axes[0],
                             kStillAxis, padding);
  return ReshapeTo(y, {in[0], SizeAlong(y, 1), height, width, in[4]});
}

// The taps of all windows along one axis of x. Each Value is [windows, taps].
struct Taps {
  Taps(const Value& x, int index, const SlidingAxis& axis, const std::string& padding)
      : inner_axes(x.rank() - 1 - index) {
    Graph graph = x.graph();
    const Size size = SizeAlong(x, index);
    const Windows windows(axis, padding, size);
    places = TapPlaces(graph, axis, windows.count);
    places = places - windows.before.In(graph);
    last = (size - 1).In(graph);
    const Value started = places >= 0;
    inside = And(started, places <= last);
    within_pads = places < (size + windows.after).In(graph);
  }

  // Makes something by window, or by window and tap, broadcast along the axes that follow.
  Value Aligned(const Value& value) const {
    Ints axes(inner_axes);
    std::iota(axes.begin(), axes.end(), value.rank());
    return ExpandDims(value, axes);
  }
  Value Count(const Value& which, DType dtype) const {
    return Aligned(ReduceSum(Cast(which, dtype), {1}));
  }

  int inner_axes;
  Value last, places, inside, within_pads;
};

struct Maxima {
  Value values;
  Value places;
};

// From the last axis to the first, so that the first of the tied wins.
Maxima MaximaByGather(const Value& x, const SlidingAxes& axes, const std::string& padding) {
  Maxima best = {x};
  Size stride = 1;
  for (int index = x.rank() - 2; index > 0; --index) {
    const SlidingAxis& axis = axes[index - 1];
    const Taps taps(x, index, axis, padding);
    // The first tap inside stands in for those outside.
    const Value first = ReduceMin(Where(taps.inside, taps.places, taps.last), {1});
    const Value seen = Where(taps.inside, taps.places, ExpandDims(first, {1}));
    const Value offset = ArgMax(Gather(best.values, seen, index), index + 1) * axis.dilation;
    const Value start = taps.Aligned(ReduceMin(taps.places, {1}));
    const Value lowest = taps.Aligned(first);
    const Value chosen = Clip(start + offset, lowest, taps.last);

    const auto take = [&](const Value& from) {
      return x.graph().Add("GatherElements", {from, chosen}, {{"axis", int64_t{index}}});
    };
    const Value sees_any = taps.Count(taps.inside, kInt64) > 0;
    best.values = Where(sees_any, take(best.values), -std::numeric_limits<double>::infinity());
    const Value place = chosen * stride.In(x.graph());
    best.places = best.places ? place + take(best.places) : place;
    stride = stride * SizeAlong(x, index);
  }
  return best;
}

}  // namespace

Value MaxPool(const Value& x, const PoolOptions& options) {
  const SlidingAxes axes = AxesOf(x, options);
  if (SuitsTheOps(axes)) return PoolByOps("MaxPool", x, axes, options.padding.kind);
  return MaximaByGather(x, axes, options.padding.kind).values;
}

Value MaxPoolPlaces(const Value& x, const PoolOptions& options) {
  return MaximaByGather(x, AxesOf(x, options), options.padding.kind).places;
}

Value AveragePool(const Value& x, const PoolOptions& options) {
  const SlidingAxes axes = AxesOf(x, options);
  const std::string& padding = options.padding.kind;
  const bool by_ops = SuitsTheOps(axes);
  Value y = by_ops ? PoolByOps("AveragePool", x, axes, padding) : x;
  for (int index = 1; index < x.rank() - 1; ++index) {
    const SlidingAxis& axis = axes[index - 1];
    const bool padded = padding.starts_with("same") || axis.before > 0 || axis.after > 0;
    if (by_ops && !(options.count_padding && padded)) continue;
    const Taps taps(x, index, axis, padding);
    const Value count =
        taps.Count(options.count_padding ? taps.within_pads : taps.inside, x.dtype());
    if (by_ops) {
      y = y * (taps.Count(taps.inside, x.dtype()) / count);
    } else {
      const Value cells = Gather(y, Clip(taps.places, 0, taps.last), index);
      y = ReduceSum(Where(taps.Aligned(taps.inside), cells, 0), {index + 1}) / count;
    }
  }
  return y;
}

}  // namespace gr
