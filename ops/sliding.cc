#include "graphrun/ops/sliding.h"

#include <algorithm>

#include "graphrun/ops/elementwise.h"
#include "graphrun/ops/shape.h"
#include "graphrun/ops/type_rules.h"
#include "graphrun/ops/window.h"

namespace gr {

Ints ForEachAxis(std::string_view name, const Ints& values, size_t count) {
  if (values.size() == 1) return Ints(count, values[0]);
  if (values.size() != count) {
    Fail("'{}' must be one number, or one for each of {} axes, but is {}", name, count,
         Listed(values));
  }
  return values;
}

SlidingAxes SlidingAxesOf(const Value& x, const Ints& window, const Ints& strides,
                          const Ints& dilations, const Padding& padding) {
  const size_t count = window.size();
  if (count < 1 || count > 3 || x.shape().size() != count + 2) {
    Fail("a window {} must have 1 to 3 sizes, one for each axis of {} between batch and channels",
         Listed(window), ToString(x.shape()));
  }
  ExpectFloat(x.type(), "the input");
  ExpectPaddingKind(padding.kind, padding.pads, "");
  const Ints steps = ForEachAxis("strides", strides, count);
  const Ints gaps = ForEachAxis("dilations", dilations, count);
  const Ints pads = ListsPads(padding.kind) ? padding.pads : Ints(2 * count);
  ExpectSettings("window", window, count, 1);
  ExpectSettings("strides", steps, count, 1);
  ExpectSettings("dilations", gaps, count, 1);
  ExpectSettings("pads", pads, 2 * count, -kMaxWindowSetting);
  SlidingAxes axes;
  for (size_t i = 0; i < count; ++i) {
    axes.push_back({window[i], steps[i], gaps[i], pads[i], pads[count + i]});
  }
  return axes;
}

Attrs SlidingAttrs(const SlidingAxis& height, const SlidingAxis& width,
                   const std::string& padding) {
  Ints pads;
  if (ListsPads(padding)) pads = {height.before, width.before, height.after, width.after};
  return {{"strides", Ints{height.stride, width.stride}}, {"padding", padding}, {"pads", pads}};
}

Windows::Windows(const SlidingAxis& axis, const std::string& padding, const Size& size)
    : before(axis.before), after(axis.after), count(0) {
  if (std::min(axis.before, axis.after) < 0) {
    Fail("pads may not be negative, but are {} and {}", axis.before, axis.after);
  }
  const int64_t stride = axis.stride;
  if (padding.starts_with("same")) {
    const Size total = Larger((size - 1) / stride * stride + axis.span() - size, 0);
    before = (padding == "same" ? total : total + 1) / 2;
    after = total - before;
  }
  const Size room = before + size + after - axis.span() + stride;
  count = room / stride;
  if (padding == "ceil") {
    const Size starting_in_image = (before + size + (stride - 1)) / stride;
    count = Smaller((room + (stride - 1)) / stride, starting_in_image);
  }
  if (count.known() && (count.dim() < 1 || size.Is(0))) {
    Fail("a window that spans {} does not fit an axis of {}", axis.span(), size.dim());
  }
}

Value TapPlaces(const Graph& graph, const SlidingAxis& axis, const Size& count) {
  const Value starts = ExpandDims(Iota(graph, count) * axis.stride, {1});
  return starts + Iota(graph, axis.taps) * axis.dilation;
}

}  // namespace gr
