// Convolutions and pools. Their results stay channels-last.
#include <algorithm>

#include "graphrun/onnx/import/operator.h"
#include "graphrun/ops/ops.h"
#include "graphrun/ops/type_rules.h"

namespace gr::onnx_import {
namespace {

// No setting of a window is larger, so that sums and products of two cannot overflow.
constexpr int64_t kLargestSetting = int64_t{1} << 30;

int SpatialRank(const Call& call) {
  const Array& x = call.input();
  if (x.rank() < 3 || x.rank() > 5) {
    Fail("expected a batch axis, channels and 1 to 3 more axes, but got {}", ToString(x.sizes()));
  }
  return x.rank() - 2;
}

// An attribute with `each` numbers of at least `least` for each spatial axis. That is the default.
Ints PerAxis(const Call& call, std::string_view name, int64_t least, int each = 1) {
  const int count = SpatialRank(call) * each;
  Ints values = call.IntList(name, Ints());
  if (values.empty()) values.assign(count, least);
  const auto is_valid = [&](int64_t value) { return value >= least && value <= kLargestSetting; };
  if (std::ssize(values) != count || !std::ranges::all_of(values, is_valid)) {
    Fail("'{}' must be {} numbers from {} to {}, not {}", name, count, least, kLargestSetting,
         Listed(values));
  }
  return values;
}

std::string AutoPad(const Call& call) {
  return call.Word("auto_pad", {"NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER"});
}

Padding PaddingOf(const Call& call) {
  const std::string automatic = AutoPad(call);
  if (automatic == "VALID") return Padding::Valid();
  if (automatic != "NOTSET")
    return automatic == "SAME_UPPER" ? Padding::Same() : Padding::SameLower();
  const Ints pads = PerAxis(call, "pads", 0, 2);
  if (call.Flag("ceil_mode")) return Padding::Ceil(pads);
  return std::ranges::max(pads) == 0 ? Padding::Valid() : Padding::Explicit(pads);
}

Value Images(const Array& x) { return x.InOrder(ChannelsLast(x.rank())); }

// The array for `y`, which windows over `x` gave.
Array Windowed(const Array& x, const Value& y, const Size& channels) {
  Sizes sizes = {x.size(0), channels};
  for (int axis = 2; axis < x.rank(); ++axis) sizes.push_back(SizeAlong(y, axis - 1));
  return WithPartsOf({y, sizes, ChannelsLast(x.rank())}, x, 0);
}

Value KernelOf(const Call& call) {
  const Array& weights = call.input(1);
  if (!ShapeOf(weights.sizes()).is_static()) Fail("the sizes of its weights must not be free");
  if (weights.rank() != SpatialRank(call) + 2) {
    Fail("the weights {} do not fit the input {}", ToString(weights.sizes()),
         ToString(call.input().sizes()));
  }
  const Shape shape = ShapeOf(weights.sizes());
  const Ints window(shape.begin() + 2, shape.end());
  if (call.IntList("kernel_shape", window) != window) {
    Fail("'kernel_shape' is not that of the weights {}", ToString(shape));
  }
  Ints order = Span(2, weights.rank());
  order.insert(order.end(), {1, 0});
  return weights.InOrder(order);
}

Array Biased(const Call& call, Value y) {
  const int64_t channels = y.shape().back();
  if (call.has_input(2)) {
    const Value bias = call.input(2).Plain();
    ExpectType(bias.type(), {y.dtype(), {channels}}, "the bias");
    y = y + bias;
  }
  return Windowed(call.input(), y, channels);
}

ConvOptions ConvOptionsOf(const Call& call) {
  return {PerAxis(call, "strides", 1), PerAxis(call, "dilations", 1), PaddingOf(call),
          call.Int("group", 1)};
}

Binding ConvertConv(Call& call) {
  const Value kernel = KernelOf(call);
  const ConvOptions options = ConvOptionsOf(call);
  return Biased(call, Conv(Images(call.input()), kernel, options));
}

// The pads that leave a transposed convolution the size that `output_shape` or `auto_pad` asks for.
Padding PaddingForOutput(const Call& call, const Shape& kernel, const ConvOptions& options) {
  const int rank = SpatialRank(call);
  const Ints extra = PerAxis(call, "output_padding", 0);
  Ints wanted = call.IntList("output_shape", Ints());
  if (std::ssize(wanted) == rank + 2) wanted.erase(wanted.begin(), wanted.begin() + 2);
  if (!wanted.empty() && std::ssize(wanted) != rank) Fail("'output_shape' must be {} sizes", rank);
  Ints pads(2 * rank);
  for (int axis = 0; axis < rank; ++axis) {
    const int64_t stride = options.strides[axis];
    Size surplus = Size(kernel[axis] - 1) * options.dilations[axis] + (1 + extra[axis] - stride);
    if (!wanted.empty()) surplus = surplus + call.input().size(axis + 2) * stride - wanted[axis];
    const int64_t total = surplus.number();
    // Cells that are missing are added at the end.
    const int64_t cut = std::max<int64_t>(total, 0);
    pads[axis] = AutoPad(call) == "SAME_UPPER" ? cut / 2 : cut - cut / 2;
    pads[rank + axis] = total - pads[axis];
  }
  return Padding::Explicit(pads);
}

Binding ConvertConvTranspose(Call& call) {
  const Value kernel = KernelOf(call);
  ConvOptions options = ConvOptionsOf(call);
  if (!call.IntList("output_shape", Ints()).empty() || AutoPad(call).starts_with("SAME")) {
    options.padding = PaddingForOutput(call, kernel.shape(), options);
  }
  const Ints extra = PerAxis(call, "output_padding", 0);
  return Biased(call, ConvTranspose(Images(call.input()), kernel, options, extra));
}

PoolOptions PoolOptionsOf(const Call& call) {
  if (call.IntList("kernel_shape").empty()) Fail("'kernel_shape' is empty");
  return {PerAxis(call, "kernel_shape", 1), PerAxis(call, "strides", 1), PaddingOf(call),
          PerAxis(call, "dilations", 1), call.Flag("count_include_pad")};
}

Binding ConvertAveragePool(Call& call) {
  const PoolOptions options = PoolOptionsOf(call);
  const Array& x = call.input();
  return Windowed(x, AveragePool(Images(x), options), x.size(1));
}

// Turns places within an image into places within the whole input.
Array PlacesInInput(const Call& call, const Array& within) {
  const Array& x = call.input();
  const Graph graph = call.graph();
  const Size cells = ProductOf({x.sizes().begin() + 2, x.sizes().end()});
  Value place = within.stored();
  if (call.Flag("storage_order")) {
    Value rest = place;
    place = ZerosLike(rest);
    for (int axis = x.rank() - 1; axis >= 2; --axis) {
      const Value size = x.size(axis).In(graph);
      const Value earlier = place * size;
      place = earlier + Mod(rest, size);
      rest = rest / size;
    }
  }
  Sizes sizes(x.rank(), 1);
  std::copy_n(x.sizes().begin(), 2, sizes.begin());
  const Array images = Places(graph, ProductOf(sizes)).Reshaped(sizes);
  return within.With(place) + images.With(images.stored() * cells.In(graph));
}

Binding ConvertMaxPool(Call& call) {
  const PoolOptions options = PoolOptionsOf(call);
  const Array& x = call.input();
  const Value images = !IsFloat(x.dtype()) ? Cast(Images(x), kFloat32) : Images(x);
  const Array y = Windowed(x, Cast(MaxPool(images, options), x.dtype()), x.size(1));
  if (call.is_read(1)) {
    const Array within(MaxPoolPlaces(images, options), y.sizes(), ChannelsLast(x.rank()));
    Binding places = PlacesInInput(call, within);
    places.is_from_pool = true;
    call.Give(1, places);
  }
  return y;
}

// The p-th root of what `add_up` makes of the p-th powers, with the slope 0 at 0.
Array LpNormBy(const Call& call, const std::function<Array(const Array&)>& add_up) {
  const auto p = static_cast<double>(call.Int("p", 2));
  if (p < 1) Fail("p must be at least 1");
  const Array sum = add_up(call.input().With(Pow(Abs(call.input().stored()), p)));
  return sum.With(Pow(Where(Equal(sum.stored(), 0), 0, sum.stored()), 1 / p));
}

// Each channel is an image of its own, under a kernel of ones.
Binding ConvertLpPool(Call& call) {
  const PoolOptions options = PoolOptionsOf(call);
  return LpNormBy(call, [&](const Array& x) {
    Sizes sizes = x.sizes();
    sizes[0] = x.size(0) * x.size(1);
    sizes[1] = 1;
    const Array planes = x.Reshaped(sizes);
    Sizes window(options.window.begin(), options.window.end());
    window.insert(window.end(), {1, 1});
    const Value ones = SizedZeros(call.graph(), window, x.dtype()) + 1;
    const Array sums = Windowed(
        planes, Conv(Images(planes), ones, {options.strides, options.dilations, options.padding}),
        1);
    sizes = sums.sizes();
    std::copy_n(x.sizes().begin(), 2, sizes.begin());
    return sums.Reshaped(sizes);
  });
}

Binding ConvertGlobalLpPool(Call& call) {
  return LpNormBy(call, [](const Array& x) { return SumOver(x, Span(x.Axis(1) + 1, x.rank())); });
}

// A MaxPool's indices count the cells of its input, which `output_shape` then stands for. Others
// count those that the windows cover, and the rest is padding.
Binding ConvertMaxUnpool(Call& call) {
  const Array& x = call.input();
  const Ints window = PerAxis(call, "kernel_shape", 1);
  const Ints strides = PerAxis(call, "strides", 1);
  const Ints pads = PerAxis(call, "pads", 0, 2);
  Sizes sizes = x.sizes();
  for (size_t i = 0; i < window.size(); ++i) {
    sizes[i + 2] =
        (sizes[i + 2] - 1) * strides[i] + (window[i] - pads[i] - pads[i + window.size()]);
  }
  const Sizes wanted = call.has_input(2) ? call.SizesIn(2) : sizes;
  if (wanted.size() != sizes.size()) Fail("'output_shape' must be {} sizes", sizes.size());
  if (call.binding(1).is_from_pool) sizes = wanted;
  const Sizes all = {ProductOf(x.sizes())};
  const Value zeros = SizedZeros(call.graph(), {ProductOf(sizes)}, x.dtype());
  const Value places = call.input(1).Reshaped(all).Plain();
  Array y =
      Array(Scatter(zeros, places, x.Reshaped(all).Plain()), {ProductOf(sizes)}).Reshaped(sizes);
  for (int axis = 2; axis < y.rank(); ++axis) y = Padded(y, axis, 0, wanted[axis] - sizes[axis]);
  return y;
}

// Adds each element of each block to its cell of the padded image.
Binding ConvertCol2Im(Call& call) {
  const Array& x = call.input();
  const Sizes image = call.SizesIn(1);
  const Sizes block = call.SizesIn(2);
  const int axes = static_cast<int>(image.size());
  const Ints dilations = call.IntList("dilations", Ints(axes, 1));
  const Ints strides = call.IntList("strides", Ints(axes, 1));
  const Ints pads = call.IntList("pads", Ints(2 * image.size(), 0));
  if (x.rank() != 3 || axes < 1 || 2 * axes > kMaxRank || block.size() != image.size() ||
      dilations.size() != image.size() || strides.size() != image.size() ||
      pads.size() != 2 * image.size()) {
    Fail("its settings do not fit {} and an image of {}", ToString(x.sizes()), ToString(image));
  }
  Array cell(call.graph().Scalar(0, kInt64));
  Sizes padded;
  for (int i = 0; i < axes; ++i) {
    if (strides[i] < 1 || dilations[i] < 1) Fail("its strides and dilations must be positive");
    padded.push_back(image[i] + pads[i] + pads[i + axes]);
    const Array within = Places(call.graph(), block[i]);
    const Array blocks =
        Places(call.graph(), (padded[i] - 1 - (block[i] - 1) * dilations[i]) / strides[i] + 1);
    cell = cell.With(cell.stored() * padded[i].In(call.graph()));
    cell = cell + Along(within.With(within.stored() * dilations[i]), i, 2 * axes);
    cell = cell + Along(blocks.With(blocks.stored() * strides[i]), axes + i, 2 * axes);
  }
  const Size count = ProductOf(cell.sizes());
  const Size channels = x.size(1) / ProductOf(block);
  const Value values = x.Reshaped({x.size(0), channels, count}).InOrder({2, 0, 1});
  const Value cells = cell.Reshaped({count}).Plain();
  const Size area = ProductOf(padded);
  padded.insert(padded.begin(), {x.size(0), channels});
  Array y = Array(SegmentSum(values, cells, area), {x.size(0), channels, area}, {2, 0, 1})
                .Reshaped(padded);
  for (int i = 0; i < axes; ++i) y = Part(y, 2 + i, pads[i], image[i]);
  return y;
}

}  // namespace

Ints ChannelsLast(int rank) {
  Ints order = Span(0, rank);
  std::rotate(order.begin() + 1, order.begin() + 2, order.end());
  return order;
}

std::vector<Operator> WindowOperators() {
  return {
      {"Conv", ConvertConv, 2, 3, 1, "auto_pad dilations group kernel_shape pads strides"},
      {"ConvTranspose", ConvertConvTranspose, 2, 3, 1,
       "auto_pad dilations group kernel_shape output_padding output_shape pads strides"},
      {"AveragePool", ConvertAveragePool, 1, 1, 1,
       "auto_pad ceil_mode count_include_pad dilations kernel_shape pads strides"},
      {"Col2Im", ConvertCol2Im, 3, 3, 1, "dilations pads strides", {1, 2}},
      {"GlobalLpPool", ConvertGlobalLpPool, 1, 1, 1, "p"},
      {"LpPool", ConvertLpPool, 1, 1, 1,
       "auto_pad ceil_mode dilations kernel_shape p pads strides"},
      {"MaxUnpool", ConvertMaxUnpool, 2, 3, 1, "kernel_shape pads strides", {2}},
      {"MaxPool", ConvertMaxPool, 1, 1, 2,
       "auto_pad ceil_mode dilations kernel_shape pads storage_order strides"},
  };
}

}  // namespace gr::onnx_import
