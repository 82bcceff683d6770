// Fourier transforms, as products with their matrices, and what goes with them.
#include <algorithm>
#include <cmath>
#include <numbers>

#include "graphrun/onnx/import/operator.h"
#include "graphrun/ops/ops.h"

namespace gr::onnx_import {
namespace {

// A real signal has no second part.
struct Complex {
  Array real;
  std::optional<Array> imaginary;

  Complex Each(const std::function<Array(const Array&)>& change) const {
    return {change(real), imaginary ? std::optional(change(*imaginary)) : std::nullopt};
  }
};

Complex Times(const Complex& x, const Complex& y, Array (*times)(const Array&, const Array&)) {
  const Array y_imaginary = y.imaginary.value_or(y.real);
  Array real = times(x.real, y.real);
  Array imaginary = times(x.real, y_imaginary);
  if (!x.imaginary) return {real, imaginary};
  real = real - times(*x.imaginary, y_imaginary);
  return {real, imaginary + times(*x.imaginary, y.real)};
}

// The angles 2π i / period for i up to `count`, in float64.
Value Angles(const Graph& graph, const Size& count, const Size& period) {
  const Value turns = Cast(Iota(graph, count), kFloat64) * (2 * std::numbers::pi);
  return turns / Cast(period.In(graph), kFloat64);
}

// [rows, columns]: exp(sign 2πi j k / n), with the whole turns taken out exactly.
Complex Roots(const Array& like, const Size& rows, const Size& columns, const Size& n,
              double sign) {
  const Graph graph = like.graph();
  const Array row = Along(Places(graph, rows), 0, 2);
  const Array product = row * Along(Places(graph, columns), 1, 2);
  const Array steps = product.With(Mod(product.stored(), n.In(graph)));
  const Value angles = Angles(graph, n, n);
  const auto table = [&](const Value& values) {
    return steps.With(Gather(Cast(values, like.dtype()), steps.stored()));
  };
  return {table(Cos(angles)), table(Sin(angles) * sign)};
}

// The first `kept` terms of the transform of length n along the last axis, without its divisor.
// Values beyond the signal's end are 0.
Complex Transform(const Complex& x, const Size& n, const Size& kept, double sign) {
  constexpr int64_t kLongestByOneProduct = 512;
  const int last = x.real.rank() - 1;
  const Size length = Smaller(x.real.size(last), n);
  const Complex cut = x.Each([&](const Array& part) { return Part(part, last, 0, length); });
  int64_t outer = n.known() && n.number() > kLongestByOneProduct
                      ? static_cast<int64_t>(std::sqrt(n.number()))
                      : 1;
  while (outer > 1 && n.number() % outer != 0) --outer;
  if (outer == 1) return Times(cut, Roots(x.real, length, kept, n, sign), MatrixProduct);

  // One level of Cooley and Tukey's split: along the columns of [outer, inner], and then its rows.
  const int64_t inner = n.number() / outer;
  Sizes sizes = x.real.sizes();
  const auto swapped = [&](const Array& part) { return WithAxisMoved(part, last, last + 1); };
  sizes.back() = outer;
  sizes.emplace_back(inner);
  Complex y = cut.Each([&](const Array& part) {
    return swapped(Padded(part, last, 0, n - length).Reshaped(sizes));
  });
  y = Times(y, Roots(x.real, outer, outer, outer, sign), MatrixProduct);
  y = Times(y, Roots(x.real, inner, outer, n, sign), operator*).Each(swapped);
  y = Times(y, Roots(x.real, inner, inner, inner, sign), MatrixProduct);
  sizes.pop_back();
  sizes.back() = n;
  return y.Each(
      [&](const Array& part) { return Part(swapped(part).Reshaped(sizes), last, 0, kept); });
}

// From and to ONNX's last axis of 1 or 2.
Complex Unpacked(const Array& x) {
  const int last = x.Axis(-1);
  if (x.size(last) != 1 && x.size(last) != 2)
    Fail("the last size of {} must be 1 or 2", ToString(x.sizes()));
  Complex parts = {WithoutAxis(Part(x, last, 0, 1), last)};
  if (x.size(last) == 2) parts.imaginary = WithoutAxis(Part(x, last, 1, 1), last);
  return parts;
}

Array Packed(const Complex& x) {
  const int last = x.real.rank();
  const Array real = Unsqueezed(x.real, last);
  return x.imaginary ? Joined({real, Unsqueezed(*x.imaginary, last)}, last) : real;
}

Binding ConvertDft(Call& call) {
  const Graph graph = call.graph();
  const int last = call.input().rank() - 2;
  const int axis = call.input().Axis(
      call.has_input(2) ? call.SizeIn(2).number() : call.Int("axis", call.opset() < 20 ? 1 : -2));
  if (axis > last) Fail("the last axis holds the two parts of a number, and cannot be transformed");
  Complex x = Unpacked(call.input()).Each([&](const Array& part) {
    return WithAxisMoved(part, axis, last);
  });
  const bool inverse = call.Flag("inverse");
  const bool one_sided = call.Flag("onesided");
  const Size length = x.real.size(last);
  const Size n = call.has_input(1)      ? call.SizeIn(1)
                 : inverse && one_sided ? 2 * (length - 1)
                                        : length;
  if (n.known() && n.number() < 1) Fail("a transform cannot have the length {}", n.number());
  if (inverse && one_sided) {
    // Each term but the first and the middle one also stands for its mirror image.
    const Size terms = Smaller(length, n / 2 + 1);
    const Array places = Places(graph, terms);
    const Value is_own_image = Equal(Mod(places.stored() * 2, n.In(graph)), 0);
    const Array counts = places.With(2 - Cast(is_own_image, x.real.dtype()));
    x = x.Each([&](const Array& part) { return Part(part, last, 0, terms) * counts; });
  }
  Complex y = Transform(x, n, one_sided && !inverse ? n / 2 + 1 : n, inverse ? 1 : -1);
  if (inverse && one_sided) y.imaginary.reset();
  if (inverse)
    y = y.Each([&](const Array& part) {
      return part.With(part.stored() / Cast(n.In(graph), part.dtype()));
    });
  return Packed(y.Each([&](const Array& part) { return WithAxisMoved(part, last, axis); }));
}

Binding ConvertStft(Call& call) {
  const Graph graph = call.graph();
  // PyTorch leaves out a real signal's last axis.
  const Array signal = call.input().rank() == 2 ? Unsqueezed(call.input(), 2) : call.input();
  if (signal.rank() != 3)
    Fail("expected [batch, length, 1 or 2], but got {}", ToString(signal.sizes()));
  const Size step = call.SizeIn(1);
  const Size n = call.has_input(3)   ? call.SizeIn(3)
                 : call.has_input(2) ? call.input(2).size(0)
                                     : signal.size(1);
  const Array frames = Places(graph, (signal.size(1) - n) / step + 1);
  const Array starts = Along(frames.With(frames.stored() * step.In(graph)), 0, 2);
  const Array places = starts + Along(Places(graph, n), 1, 2);
  const Complex x = Unpacked(signal).Each([&](const Array& part) {
    const Array framed = Gathered(part, places, 1);
    return call.has_input(2) ? framed * call.input(2) : framed;
  });
  return Packed(Transform(x, n, call.Flag("onesided", true) ? n / 2 + 1 : n, -1));
}

// a0 - a1 cos(angle) + a2 cos(2 angle)
Operator CosineWindow(std::string_view name, double a0, double a1, double a2) {
  const auto convert = [=](Call& call) -> Binding {
    const Size size = call.SizeIn(0);
    const Value angles = Angles(call.graph(), size, call.Flag("periodic", true) ? size : size - 1);
    const Value first = a0 - Cos(angles) * a1;
    return Array(Cast(first + Cos(angles * 2) * a2, call.Type("output_datatype", kFloat32)),
                 {size});
  };
  return {
      .name = name, .convert = convert, .attributes = "output_datatype periodic", .settings = {0}};
}

// Triangles whose corners are evenly spaced in mels, each rounded down to a bin.
Binding ConvertMelWeightMatrix(Call& call) {
  constexpr double kMostWeights = 1 << 24;
  const auto number = [&](int i) { return call.Constant(i).At(0); };
  if (!(number(0) >= 0 && number(1) >= 0 && (number(0) + 1) * (number(1) + 1) <= kMostWeights)) {
    Fail("it may have up to {} weights", kMostWeights);
  }
  const auto filters = static_cast<int64_t>(number(0));
  const auto bins = static_cast<int64_t>(number(1)) / 2 + 1;
  const double lowest = std::log1p(number(3) / 700);
  const double step = (std::log1p(number(4) / 700) - lowest) / static_cast<double>(filters + 2);
  const auto corner = [&](int64_t i) {
    return std::floor((number(1) + 1) * 700 * std::expm1(lowest + step * static_cast<double>(i)) /
                      number(2));
  };
  Tensor weights(kFloat64, {bins, filters});
  for (int64_t filter = 0; filter < filters; ++filter) {
    const double left = corner(filter);
    const double top = corner(filter + 1);
    const double right = corner(filter + 2);
    for (int64_t bin = 0; bin < bins; ++bin) {
      const auto at = static_cast<double>(bin);
      const double weight = at == top  ? 1
                            : at < top ? (at - left) / (top - left)
                                       : (right - at) / (right - top);
      weights.data<double>()[bin * filters + filter] = weight > 0 ? weight : 0;
    }
  }
  return CastTo(Array(call.graph().Constant(weights)), call.Type("output_datatype", kFloat32));
}

}  // namespace

std::vector<Operator> SignalOperators() {
  return {
      {"DFT", ConvertDft, 1, 3, 1, "axis inverse onesided", {1, 2}},
      {"STFT", ConvertStft, 2, 4, 1, "onesided", {1, 3}},
      {"MelWeightMatrix", ConvertMelWeightMatrix, 5, 5, 1, "output_datatype", {0, 1, 2, 3, 4}},
      CosineWindow("BlackmanWindow", 0.42, 0.5, 0.08),
      CosineWindow("HammingWindow", 25.0 / 46, 21.0 / 46, 0),
      CosineWindow("HannWindow", 0.5, 0.5, 0),
  };
}

}  // namespace gr::onnx_import
