// The operators that make tensors, read shapes or change them.
#include <algorithm>
#include <cmath>

#include "graphrun/onnx/import/operator.h"
#include "graphrun/ops/ops.h"

namespace gr::onnx_import {
namespace {

Binding ConvertConstant(Call& call) {
  if (call.has("value_int")) return Tensor::Of<int64_t>({}, {call.Int("value_int")});
  if (call.has("value_float")) return Tensor::Scalar(call.Float("value_float"));
  if (call.has("value_ints")) {
    const Ints values = call.IntList("value_ints");
    return Tensor::Of({std::ssize(values)}, values);
  }
  if (call.has("value_floats")) {
    const std::vector<float> values = call.FloatList("value_floats");
    return Tensor::Of({std::ssize(values)}, values);
  }
  return call.TensorAttribute("value");
}

Binding ConvertConstantOfShape(Call& call) {
  const Tensor value = call.has("value") ? call.TensorAttribute("value") : Tensor::Scalar(0);
  const Sizes shape = call.SizesIn(0);
  return Expanded(Array(call.graph().Constant(value.Reshaped({}))), shape);
}

Binding ConvertExpand(Call& call) {
  const Sizes shape = call.SizesIn(1);
  return Expanded(call.input(), shape);
}

const Sizes& SizesOfTensor(const Call& call) {
  if (call.binding(0).sequence() != nullptr) Fail("expected a tensor, but got a sequence");
  return call.binding(0).sizes();
}

Binding ConvertShape(Call& call) {
  const Sizes& sizes = SizesOfTensor(call);
  const int64_t rank = std::ssize(sizes);
  const auto bounded = [&](int64_t axis) {
    return std::clamp<int64_t>(axis < 0 ? axis + rank : axis, 0, rank);
  };
  const int64_t start = bounded(call.Int("start", 0));
  const int64_t end = std::max(start, bounded(call.Int("end", rank)));
  return {{kInt64, {end - start}}, {sizes.begin() + start, sizes.begin() + end}};
}

Binding ConvertReshape(Call& call) {
  const Array& x = call.input();
  const Size total = ProductOf(x.sizes());
  Sizes sizes = call.SizesIn(1);
  const auto refuse = [&](std::string_view why) {
    Fail("cannot reshape {} to {}: {}", ToString(x.sizes()), ToString(sizes), why);
  };
  if (sizes.size() > kMaxRank) Fail("a shape may have {} axes, not {}", kMaxRank, sizes.size());
  for (int axis = 0; axis < std::ssize(sizes) && !call.Flag("allowzero"); ++axis) {
    if (sizes[axis] != 0) continue;
    if (axis >= x.rank()) refuse("there is no size to copy for the 0");
    sizes[axis] = x.size(axis);
  }
  if (std::ranges::count(sizes, Size(-1)) > 1) refuse("only one size may be left open");

  auto open = std::ranges::find(sizes, Size(-1));
  if (open == sizes.end() && total.has_batch() && !ProductOf(sizes).has_batch()) {
    if (ProductOf(sizes).known() && ProductOf(sizes) != 0) {
      FailOnFixedBatch(fmt::format("{} is reshaped to {}", ToString(x.sizes()), ToString(sizes)));
    }
    // A single size that took a detour through floats can only be the rest, with the batch in it.
    const auto is_unknown = [](const Size& size) { return !size.known(); };
    if (std::ranges::count_if(sizes, is_unknown) == 1) {
      open = std::ranges::find_if(sizes, is_unknown);
    }
  }
  if (open != sizes.end()) {
    const Size after = ProductOf({open + 1, sizes.end()});
    const Size taken = ProductOf({sizes.begin(), open}) * after;
    if (taken == 0) refuse("the open size could be anything");
    if (total.known() && taken.known() && !total.DividedExactly(taken)) {
      refuse("the sizes do not divide the elements");
    }
    *open = RestOf(total, taken);
  }
  return x.Reshaped(sizes);
}

Binding ConvertFlatten(Call& call) {
  const Array& x = call.input();
  const int64_t asked = call.Int("axis", 1);
  const auto cut = x.sizes().begin() + (asked == x.rank() ? asked : x.Axis(asked));
  return x.Reshaped({ProductOf({x.sizes().begin(), cut}), ProductOf({cut, x.sizes().end()})});
}

Binding ConvertSqueeze(Call& call) {
  const Array& x = call.input();
  const Ints axes = AxesOf(call.KnownSetting("axes", 1).value_or(Ints()), x.sizes());
  Sizes sizes;
  for (int axis = 0; axis < x.rank(); ++axis) {
    const Size& size = x.size(axis);
    // Without axes, a free size stays even where it is fed as 1: the rank cannot change.
    const bool goes = axes.empty() ? size == 1 : std::ranges::count(axes, axis) > 0;
    if (goes && size.is_batch()) FailOnFixedBatch("the batch axis is squeezed away");
    if (goes && size.known() && size != 1) {
      Fail("axis {} of {} does not have size 1", axis, ToString(x.sizes()));
    }
    if (!goes) sizes.push_back(size);
  }
  return x.Reshaped(sizes);
}

Binding ConvertUnsqueeze(Call& call) {
  Array x = call.input();
  const std::optional<Ints> given = call.KnownSetting("axes", 1);
  if (!given) Fail("its axes are missing");
  Ints axes = AxesOf(*given, Sizes(x.rank() + given->size(), 1));
  std::ranges::sort(axes);
  for (const int64_t axis : axes) x = Unsqueezed(x, static_cast<int>(axis));
  return x;
}

Binding ConvertTranspose(Call& call) {
  Ints reversed = Span(0, call.input().rank());
  std::ranges::reverse(reversed);
  return call.input().Transposed(call.IntList("perm", reversed));
}

Binding ConvertTile(Call& call) {
  Array x = call.input();
  const Sizes repeats = call.SizesIn(1);
  if (std::ssize(repeats) != x.rank()) {
    Fail("expected {} numbers of repeats, but got {}", x.rank(), repeats.size());
  }
  for (int axis = 0; axis < x.rank(); ++axis) {
    if (repeats[axis] == 1) continue;
    Sizes sizes = x.sizes();
    sizes[axis] = repeats[axis] * sizes[axis];
    Sizes copies(x.rank() + 1, 1);
    copies[axis] = repeats[axis];
    x = Expanded(Unsqueezed(x, axis), copies).Reshaped(sizes);
  }
  return x;
}

Size RangeLength(const Call& call) {
  const auto is_constant = [&](int i) { return call.binding(i).constant() != nullptr; };
  if (IsFloat(call.binding(0).dtype()) && is_constant(0) && is_constant(1) && is_constant(2)) {
    double length = (call.Constant(1).At(0) - call.Constant(0).At(0)) / call.Constant(2).At(0);
    // Rounded as the operands are, so that 0.1 goes three times into 0.3.
    if (call.binding(0).dtype() == kFloat32) length = Tensor::Scalar(length).At(0);
    if (!(length <= kMaxElements)) Fail("it would have {} elements", length);
    return static_cast<int64_t>(std::max(std::ceil(length), 0.0));
  }
  if (!call.binding(0).AsSizes() || !call.binding(1).AsSizes() || !call.binding(2).AsSizes()) {
    const Array span = call.input(1) - call.input(0);
    return DataSize(Cast(Maximum(Ceil(ScalarOf(span / call.input(2), "the limit")), 0), kInt64));
  }
  const Size step = call.SizeIn(2);
  if (step == 0) Fail("the step is 0");
  const Size sign = IfNegative(step, -1, 1);
  const Size start = call.SizeIn(0);
  const Size span = Larger((call.SizeIn(1) - start) * sign, 0);
  const Size stride = step * sign;
  return (span + (stride - 1)) / stride;
}

Binding ConvertRange(Call& call) {
  const Value start = ScalarOf(call.input(0), "the start");
  const Value step = ScalarOf(call.input(2), "the step");
  if (call.binding(1).dtype() != start.dtype() || ProductOf(call.binding(1).sizes()) != 1) {
    Fail("the limit must be one value of the start's type");
  }
  const Array places = Places(call.graph(), RangeLength(call));
  return places.With(start + Cast(places.stored(), start.dtype()) * step);
}

}  // namespace

Array Expanded(const Array& x, const Sizes& shape) {
  if (shape.size() > kMaxRank) Fail("a shape may have {} axes, not {}", kMaxRank, shape.size());
  ShapeOf(shape).elements();
  Array full = x.WithRank(static_cast<int>(shape.size()));
  Ints axes;
  Sizes sizes;
  for (int axis = full.rank() - static_cast<int>(shape.size()); axis < full.rank(); ++axis) {
    const Size& own = full.size(axis);
    Size size = shape.end()[axis - full.rank()];
    if (size == 1 || size == own) continue;
    if (own != 1 && own.known()) {
      if (!size.known()) continue;
      Fail("cannot expand {} to {}", ToString(x.sizes()), ToString(shape));
    }
    if (own.is_batch() && !size.known()) continue;
    if (!own.known() && !size.known() && !size.is_batch()) {
      size = Size::Derived("broadcast", {own, size}, true,
                           [](const Values& v) { return Where(Equal(v[1], 1), v[0], v[1]); });
    }
    axes.push_back(axis);
    sizes.push_back(size);
  }
  if (axes.empty()) return full;
  const Frame frame({full}, axes);
  const Value like = SizedZeros(x.graph(), frame.sizes(sizes), x.dtype());
  return frame.Result(BroadcastLike(frame.value(), like), sizes);
}

Array Unsqueezed(const Array& x, int axis) {
  Sizes sizes = x.sizes();
  sizes.insert(sizes.begin() + axis, 1);
  return x.Reshaped(sizes);
}

std::vector<Operator> ShapeOperators() {
  // Of (data, setting).
  const auto moving = [](std::string_view name, Binding (*convert)(Call&), int min_inputs,
                         std::string_view attributes = "") {
    return Operator{name, convert, min_inputs, 2, 1, attributes, {1}, kAny, 1};
  };
  return {
      {.name = "Constant",
       .convert = ConvertConstant,
       .min_inputs = 0,
       .attributes = "value value_int value_ints value_float value_floats"},
      {.name = "ConstantOfShape",
       .convert = ConvertConstantOfShape,
       .attributes = "value",
       .settings = {0}},
      {.name = "Range",
       .convert = ConvertRange,
       .min_inputs = 3,
       .attributes = "stash_type",
       .settings = {0, 1, 2}},
      {.name = "Shape", .convert = ConvertShape, .attributes = "start end", .types_from = 0},
      {.name = "Size",
       .convert = [](Call& call) -> Binding {
         return {{kInt64, {}}, {ProductOf(SizesOfTensor(call))}};
       },
       .types_from = 0},
      {"Identity", [](Call& call) { return call.binding(0); }},
      {.name = "Flatten", .convert = ConvertFlatten, .attributes = "axis", .moves = 1},
      {.name = "Transpose", .convert = ConvertTranspose, .attributes = "perm", .moves = 1},
      moving("Expand", ConvertExpand, 2),
      moving("Reshape", ConvertReshape, 2, "allowzero"),
      moving("Squeeze", ConvertSqueeze, 1, "axes"),
      moving("Tile", ConvertTile, 2),
      moving("Unsqueeze", ConvertUnsqueeze, 1, "axes"),
  };
}

}  // namespace gr::onnx_import
