#include "graphrun/ops/window.h"

#include <algorithm>

#include "graphrun/ops/type_rules.h"

namespace gr {
namespace {

constexpr int kAxes = 2;

const Ints& Settings(const Attrs& attrs, const std::string& name, size_t count, int64_t lowest) {
  ExpectSettings(name, attrs.GetInts(name), count, lowest);
  return attrs.GetInts(name);
}

// Given the sizes, strides and dilation of `axis`, settles its pads and `out`.
void Slide(const Attrs& attrs, const std::string& prefix, int index, WindowAxis& axis) {
  const std::string& padding = attrs.GetString(prefix + "padding");
  ExpectPaddingKind(padding, attrs.GetInts(prefix + "pads"), prefix);
  if (ListsPads(padding)) {
    const Ints& pads = Settings(attrs, prefix + "pads", size_t{2} * kAxes, 0);
    axis.pad_before = pads[index];
    axis.pad_after = pads[kAxes + index];
  }
  axis.out = kAnyDim;
  if (axis.in < 0) return;

  const int64_t span = (axis.taps - 1) * axis.dilation + 1;
  if (padding.starts_with("same")) {
    const int64_t last_start = (axis.in - 1) / axis.stride * axis.stride;
    const int64_t total = std::max<int64_t>(0, last_start + span - axis.in);
    axis.pad_before = (padding == "same" ? total : total + 1) / 2;
    axis.pad_after = total - axis.pad_before;
  } else if (padding == "ceil") {
    const int64_t end = axis.pad_before + axis.in;
    const int64_t reach = std::min(end + axis.pad_after - span + axis.stride, end);
    const int64_t last_start = (reach - 1) / axis.stride * axis.stride;
    if (reach > 0) axis.pad_after = std::max(axis.pad_after, last_start + span - end);
  }
  const int64_t padded = axis.pad_before + axis.in + axis.pad_after;
  if (axis.in == 0 || padded < span) {
    Fail("a window that spans {} does not fit the image's {} of {}", span,
         index == 0 ? "height" : "width", axis.in);
  }
  axis.out = (padded - span) / axis.stride + 1;
}

WindowGeometry ImageWindows(const Attrs& attrs, const std::string& prefix, const TensorType& x,
                            const Ints& taps, const Ints& dilations) {
  ExpectFloat(x, "the image");
  ExpectRank(x, kAxes + 2, "the image, [batch, height, width, channels],");
  const Ints& strides = Settings(attrs, prefix + "strides", kAxes, 1);
  WindowGeometry geometry{x.shape[0], x.shape.back(), x.shape.back()};
  for (int i = 0; i < kAxes; ++i) {
    WindowAxis& axis = i == 0 ? geometry.height : geometry.width;
    axis = {.in = x.shape[1 + i], .taps = taps[i], .stride = strides[i], .dilation = dilations[i]};
    Slide(attrs, prefix, i, axis);
  }
  return geometry;
}

}  // namespace

void ExpectSettings(std::string_view name, const Ints& values, size_t count, int64_t lowest) {
  const auto fits = [&](int64_t value) { return value >= lowest && value <= kMaxWindowSetting; };
  if (values.size() != count || !std::all_of(values.begin(), values.end(), fits)) {
    Fail("'{}' must be {} numbers from {} to {}, but is {}", name, count, lowest, kMaxWindowSetting,
         Listed(values));
  }
}

bool ListsPads(std::string_view kind) { return kind == "explicit" || kind == "ceil"; }

void ExpectPaddingKind(std::string_view kind, const Ints& pads, std::string_view prefix) {
  if (ListsPads(kind)) return;
  if (kind != "valid" && kind != "same" && kind != "same_lower") {
    Fail("the padding must be 'valid', 'same', 'same_lower', 'explicit' or 'ceil', but is '{}'",
         kind);
  }
  if (!pads.empty()) {
    Fail("'{}pads' is given, so the padding must be 'explicit', but is '{}'", prefix, kind);
  }
}

WindowGeometry ConvWindows(const Attrs& attrs, const TensorType& x, const TensorType& kernel) {
  ExpectSameDType(x, kernel);
  ExpectRank(kernel, kAxes + 2, "the kernel, [height, width, in, out],");
  if (kernel.shape.elements() <= 0) {
    Fail("the kernel's sizes must be known and positive, but are {}", ToString(kernel.shape));
  }
  WindowGeometry geometry = ImageWindows(attrs, "", x, {kernel.shape[0], kernel.shape[1]},
                                         Settings(attrs, "dilations", kAxes, 1));
  if (attrs.GetString("padding") == "ceil") Fail("the padding 'ceil' is for pools");
  const int64_t groups = attrs.GetInt("groups");
  if (groups < 1 || kernel.shape[3] % groups != 0) {
    Fail("cannot cut the kernel {} into {} equal groups", ToString(kernel.shape), groups);
  }
  if (!Compatible(geometry.in_channels, kernel.shape[2] * groups)) {
    Fail("the image {} has {} channels, but the kernel {} takes {}", ToString(x.shape),
         geometry.in_channels, ToString(kernel.shape), kernel.shape[2] * groups);
  }
  geometry.out_channels = kernel.shape[3];
  return geometry;
}

WindowGeometry PoolWindows(const Attrs& attrs, const std::string& prefix, const TensorType& x) {
  const Ints& window = Settings(attrs, prefix + "window", kAxes, 1);
  const WindowGeometry geometry = ImageWindows(attrs, prefix, x, window, {1, 1});
  for (const WindowAxis& axis : {geometry.height, geometry.width}) {
    if (std::max(axis.pad_before, axis.pad_after) >= axis.taps) {
      Fail("the pads {} must be smaller than the window {}", Listed(attrs.GetInts(prefix + "pads")),
           Listed(window));
    }
  }
  return geometry;
}

Shape OutputShape(const WindowGeometry& g) {
  return {g.batch, g.height.out, g.width.out, g.out_channels};
}

double WindowVisits(const WindowGeometry& g) {
  return static_cast<double>(OutputShape(g).elements()) *
         static_cast<double>(g.height.taps * g.width.taps);
}

std::vector<AttrDef> ConvAttrDefs() {
  return {{"strides", Ints{1, 1}}, {"dilations", Ints{1, 1}}, {"padding", std::string("valid")},
          {"pads", Ints{}},        {"groups", int64_t{1}},    {"winograd", false},
          {"bfloat16", false}};
}

std::vector<AttrDef> PoolAttrDefs(const std::string& prefix) {
  return {{prefix + "window", Ints{}, kRequired},
          {prefix + "strides", Ints{}, kRequired},
          {prefix + "padding", std::string("valid")},
          {prefix + "pads", Ints{}}};
}

Ints ForBothAxes(const Ints& values) {
  return values.size() == 1 ? Ints(kAxes, values[0]) : values;
}

void SetPadding(Attrs& attrs, const Padding& padding) {
  attrs.Set("padding", padding.kind);
  attrs.Set("pads", padding.pads);
}

}  // namespace gr
