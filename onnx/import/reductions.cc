// The operators that combine the places along axes.
#include <algorithm>

#include "graphrun/onnx/import/operator.h"
#include "graphrun/ops/ops.h"

namespace gr::onnx_import {
namespace {

using Reducer = Value (*)(const Value&, const Ints&, bool);

// Reduces the parts of the axes where they lie.
Array Reduced(const Array& x, const Ints& axes, Reducer reduce) {
  Sizes parts;
  Ints reduced_parts;
  Sizes sizes = x.sizes();
  for (int axis = 0; axis < x.rank(); ++axis) {
    const bool is_reduced = std::ranges::count(axes, axis) > 0;
    for (const Size& part : x.Parts(axis)) {
      if (is_reduced) reduced_parts.push_back(std::ssize(parts));
      parts.push_back(part);
    }
    if (is_reduced) sizes[axis] = 1;
  }
  const Frame frame({x.Reshaped(parts)}, reduced_parts);
  Ints value_axes;
  for (const int64_t part : reduced_parts) value_axes.push_back(frame.axis(part));
  const Value y = reduce(frame.value(), value_axes, true);
  return frame.Result(y, Sizes(reduced_parts.size(), 1)).Reshaped(sizes);
}

Array Extreme(const Array& x, const Ints& axes, Reducer reduce) {
  const Array numbers = x.dtype() == kBool ? CastTo(x, kUInt8) : x;
  return CastTo(Reduced(numbers, axes, reduce), x.dtype());
}

Array MinOver(const Array& x, const Ints& axes) { return Extreme(x, axes, ReduceMin); }

Array ProductOver(const Array& x, const Ints& axes) { return Reduced(x, axes, ReduceProd); }

Array AsFloats(const Array& x) { return IsFloat(x.dtype()) ? x : CastTo(x, kFloat64); }

Array SquaresOver(const Array& x, const Ints& axes) {
  return SumOver(x.With(Square(x.stored())), axes);
}

Array LogSumExpOver(const Array& x, const Ints& axes) {
  const Array floats = AsFloats(x);
  Array shift = MaxOver(floats.With(StopGradient(floats.stored())), axes);
  shift = shift.With(Where(IsFinite(shift.stored()), shift.stored(), 0));
  const Array shifted = floats - shift;
  const Array sum = SumOver(shifted.With(Exp(shifted.stored())), axes);
  return CastTo(sum.With(Log(sum.stored())) + shift, x.dtype());
}

Array Kept(const Call& call, const Array& y, const Ints& axes) {
  if (call.Flag("keepdims", true)) return y;
  Sizes sizes;
  for (int axis = 0; axis < y.rank(); ++axis) {
    if (std::ranges::count(axes, axis) == 0) sizes.push_back(y.size(axis));
  }
  return y.Reshaped(sizes);
}

Ints ReducedAxes(const Call& call) {
  const Sizes& sizes = call.binding(0).sizes();
  const Ints axes = call.KnownSetting("axes", 1).value_or(Ints());
  const bool all = axes.empty() && !call.Flag("noop_with_empty_axes");
  return all ? Span(0, std::ssize(sizes)) : AxesOf(axes, sizes);
}

Operator Reducing(std::string_view name, Array (*over)(const Array&, const Ints&)) {
  const auto convert = [over](Call& call) -> Binding {
    const Ints axes = ReducedAxes(call);
    const Binding& x = call.binding(0);
    // Exporters count elements as the product of a shape.
    if (over == ProductOver && x.elements() != nullptr && axes.size() == x.sizes().size()) {
      const Shape shape(Ints(call.Flag("keepdims", true) ? axes.size() : 0, 1));
      return {{x.dtype(), shape}, {ProductOf(*x.elements())}};
    }
    return Kept(call, over(call.input(), axes), axes);
  };
  return {name, convert, 1, 2, 1, "axes keepdims noop_with_empty_axes", {1}};
}

Operator GlobalPool(std::string_view name, Array (*over)(const Array&, const Ints&)) {
  return {name, [over](Call& call) {
            const Array& x = call.input();
            return over(x, Span(x.Axis(1) + 1, x.rank()));
          }};
}

Operator Finding(std::string_view name, Value (*find)(const Value&, int64_t)) {
  const auto convert = [find](Call& call) {
    const int axis = call.input().Axis(call.Int("axis", 0));
    const Size size = call.input().size(axis);
    const Frame frame({call.input()}, {axis});
    const int at = frame.axis(axis);
    Value place;
    if (call.Flag("select_last_index")) {
      const Size last = size - 1;
      place = find(Strided(frame.value(), at, last, size, -1), at);
      place = last.In(call.graph()) - place;
    } else {
      place = find(frame.value(), at);
    }
    return Kept(call, frame.Result(ExpandDims(place, {at}), {1}), {axis});
  };
  return {.name = name, .convert = convert, .attributes = "axis keepdims select_last_index"};
}

Binding ConvertCumSum(Call& call) {
  const Array& x = call.input();
  const int axis = x.Axis(call.SizeIn(1).number());
  const Frame frame({x}, {axis});
  const CumSumOptions options{call.Flag("exclusive"), call.Flag("reverse")};
  return frame.Result(CumSum(frame.value(), frame.axis(axis), options), {x.size(axis)});
}

Binding ConvertCumProd(Call& call) {
  const int axis = call.input().Axis(call.SizeIn(1).number());
  const Array x = WithAxisMoved(call.input(), axis, 0);
  const Value ones =
      SizedZeros(call.graph(), {x.sizes().begin() + 1, x.sizes().end()}, x.dtype()) + 1;
  const auto turn = [&](const Values& so_far, const Values& factor) {
    const Value next = so_far[0] * factor[0];
    return ScanResult{{next}, {call.Flag("exclusive") ? so_far[0] : next}};
  };
  const ScanResult all = Scan({ones}, {x.Plain()}, turn, {.reverse = call.Flag("reverse")});
  return WithAxisMoved({all.outputs[0], x.sizes()}, 0, axis);
}

// 1 at the first of the largest, and else 0.
Value Hardmax(const Value& x, int64_t axis) {
  const Value winner = ExpandDims(ArgMax(x, axis), {axis});
  return Cast(Equal(Iota(x.graph(), SizeAlong(x, axis)), winner), x.dtype());
}

using Normaliser = Value (*)(const Value&, int64_t);

Array NormalisedAlong(const Array& x, int axis, Normaliser normalise) {
  const Frame frame({x}, {axis}, Frame::Place::kLast);
  return frame.Result(normalise(frame.value(), -1), {x.size(axis)});
}

Operator Normalising(std::string_view name, Normaliser normalise) {
  const auto convert = [normalise](Call& call) {
    const Array& x = call.input();
    if (call.opset() >= 13) return NormalisedAlong(x, x.Axis(call.Int("axis", -1)), normalise);
    // In these opsets the axis and all after it count as one.
    const int axis = x.Axis(call.Int("axis", 1));
    Sizes sizes(x.sizes().begin(), x.sizes().begin() + axis);
    sizes.push_back(ProductOf({x.sizes().begin() + axis, x.sizes().end()}));
    return NormalisedAlong(x.Reshaped(sizes), axis, normalise).Reshaped(x.sizes());
  };
  return {.name = name, .convert = convert, .attributes = "axis"};
}

}  // namespace

Array SumOver(const Array& x, const Ints& axes) { return Reduced(x, axes, ReduceSum); }

Array MaxOver(const Array& x, const Ints& axes) { return Extreme(x, axes, ReduceMax); }

Array NormOver(const Array& x, const Ints& axes) {
  const Array squares = SquaresOver(AsFloats(x), axes);
  // At 0 the root's slope is infinite, and the norm's is taken to be 0.
  const Value is_zero = Equal(squares.stored(), 0);
  const Value root = Sqrt(Where(is_zero, 1, squares.stored()));
  return CastTo(squares.With(Where(is_zero, 0, root)), x.dtype());
}

Value CountOver(const Array& x, const Ints& axes) {
  Size count = 1;
  for (const int64_t axis : axes) count = count * x.size(axis);
  return count.In(x.graph());
}

Array MeanOver(const Array& x, const Ints& axes) {
  const Array sum = SumOver(IsFloat(x.dtype()) ? x : CastTo(x, kInt64), axes);
  return CastTo(sum.With(sum.stored() / Cast(CountOver(x, axes), sum.dtype())), x.dtype());
}

Array SoftmaxAlong(const Array& x, int axis) { return NormalisedAlong(x, axis, Softmax); }

Array LogSoftmaxAlong(const Array& x, int axis) { return NormalisedAlong(x, axis, LogSoftmax); }

std::vector<Operator> ReductionOperators() {
  return {
      Reducing("ReduceL1", [](const Array& x,
                              const Ints& axes) { return SumOver(x.With(Abs(x.stored())), axes); }),
      Reducing("ReduceL2", NormOver),
      Reducing("ReduceLogSum",
               [](const Array& x, const Ints& axes) {
                 const Array sum = SumOver(AsFloats(x), axes);
                 return CastTo(sum.With(Log(sum.stored())), x.dtype());
               }),
      Reducing("ReduceLogSumExp", LogSumExpOver),
      Reducing("ReduceMax", MaxOver),
      Reducing("ReduceMean", MeanOver),
      Reducing("ReduceMin", MinOver),
      Reducing("ReduceProd", ProductOver),
      Reducing("ReduceSum", SumOver),
      Reducing("ReduceSumSquare", SquaresOver),
      GlobalPool("GlobalAveragePool", MeanOver),
      GlobalPool("GlobalMaxPool", MaxOver),
      Finding("ArgMax", ArgMax),
      Finding("ArgMin", ArgMin),
      Normalising("Hardmax", Hardmax),
      Normalising("LogSoftmax", LogSoftmax),
      Normalising("Softmax", Softmax),
      {"CumProd", ConvertCumProd, 2, 2, 1, "exclusive reverse", {1}},
      {.name = "CumSum",
       .convert = ConvertCumSum,
       .min_inputs = 2,
       .attributes = "exclusive reverse",
       .settings = {1}},
  };
}

}  // namespace gr::onnx_import
