// Windows over 1 to 3 axes whose sizes may be symbolic, for the builder functions that compose
// convolutions and pools from the ops for images. Not part of the public API.
#pragma once

#include "graphrun/ops/conv.h"
#include "graphrun/ops/sizes.h"

namespace gr {

struct SlidingAxis {
  int64_t span() const { return (taps - 1) * dilation + 1; }

  int64_t taps, stride, dilation;
  // These two are 0 unless the padding lists them.
  int64_t before, after;
};
using SlidingAxes = std::vector<SlidingAxis>;

// One for each size of `window`, which must be those of x between its first and its last. Checks
// the settings, except that pads may be negative.
SlidingAxes SlidingAxesOf(const Value& x, const Ints& window, const Ints& strides,
                          const Ints& dilations, const Padding& padding);

// One number for each of `count` axes, from that many or from one.
Ints ForEachAxis(std::string_view name, const Ints& values, size_t count);

// An axis that an op for images leaves as it is.
inline constexpr SlidingAxis kStillAxis = {1, 1, 1, 0, 0};

// The attributes strides, padding and pads of an op that slides along these two.
Attrs SlidingAttrs(const SlidingAxis& height, const SlidingAxis& width, const std::string& padding);

// The windows along an axis of `size` cells.
struct Windows {
  Windows(const SlidingAxis& axis, const std::string& padding, const Size& size);

  Size before, after, count;
};

// int64 [count, taps]: where each window's taps lie, if the first window starts at 0.
Value TapPlaces(const Graph& graph, const SlidingAxis& axis, const Size& count);

}  // namespace gr
