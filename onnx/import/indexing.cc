// The operators that cut, join and pick.
#include <algorithm>
#include <cmath>

#include "graphrun/onnx/import/operator.h"
#include "graphrun/ops/ops.h"

namespace gr::onnx_import {
namespace {

// Keeps arithmetic on the extremes that stand for "to the end" from overflowing.
Size Bounded(const Size& number) {
  return number.known() ? std::clamp(number.number(), -kMaxElements, kMaxElements) : number;
}

Array Sliced(const Array& x, int axis, const Size& first, const Size& last, int64_t step) {
  if (step == 0) Fail("a step is 0");
  const Size& size = x.size(axis);
  const auto place = [&](const Size& given, const Size& low, const Size& high) {
    const Size counted = given.never_negative() ? given : IfNegative(given, given + size, given);
    return Smaller(Larger(counted, low), high);
  };
  const Size top = step > 0 ? size : size - 1;
  const Size start = place(first, 0, top);
  const Size stop = place(last, step > 0 ? 0 : -1, top);
  const Size span = Larger(step > 0 ? stop - start : start - stop, 0);
  const Size count = (span + (std::abs(step) - 1)) / std::abs(step);
  if (size.known() || count == size || step < 0 || !first.known() || !last.known()) {
    return Part(x, axis, start, count, step);
  }
  // A plain slice is faster than the general form, and bounds itself in the same way.
  const Frame frame({x}, {axis});
  const Value part = Slice(frame.value(), frame.axis(axis), first.number(), last.number(), step);
  return frame.Result(part, {count});
}

Binding ConvertSlice(Call& call) {
  Array x = call.input();
  const std::optional<Sizes> starts = call.Setting("starts", 1);
  const std::optional<Sizes> ends = call.Setting("ends", 2);
  if (!starts || !ends) Fail("it needs starts and ends");
  const size_t count = starts->size();
  const Ints axes =
      AxesOf(call.KnownSetting("axes", 3).value_or(Span(0, std::ssize(*starts))), x.sizes());
  const Ints steps = call.KnownSetting("steps", 4).value_or(Ints(count, 1));
  if (ends->size() != count || axes.size() != count || steps.size() != count) {
    Fail("it needs as many starts as ends, axes and steps");
  }
  for (size_t i = 0; i < count; ++i) {
    x = Sliced(x, static_cast<int>(axes[i]), Bounded((*starts)[i]), Bounded((*ends)[i]),
               Bounded(steps[i]).number());
  }
  return x;
}

// Parts of size `each`, but for a smaller last one.
Sizes EvenLengths(const Size& size, const Size& each, int64_t parts) {
  Sizes lengths(parts - 1, each);
  lengths.push_back(size - each * (parts - 1));
  return lengths;
}

std::vector<Array> Cut(const Array& x, int axis, const Sizes& lengths) {
  ShapeOf(lengths);
  Sizes starts = {0};
  for (const Size& length : lengths) starts.push_back(starts.back() + length);
  const Size& total = starts.back();
  if (total.known() && x.size(axis).known() && total != x.size(axis)) {
    Fail("the parts {} do not add up to axis {} of {}", ToString(lengths), axis,
         ToString(x.sizes()));
  }
  // If the sum is not known yet, this checks it once it is.
  Sizes sizes = x.sizes();
  if (total.known()) sizes[axis] = total;
  const Array whole = x.Reshaped(sizes);
  std::vector<Array> parts;
  for (size_t i = 0; i < lengths.size(); ++i) {
    parts.push_back(Part(whole, axis, starts[i], lengths[i]));
  }
  return parts;
}

Binding ConvertSplit(Call& call) {
  const Array& x = call.input();
  const int axis = x.Axis(call.Int("axis", 0));
  const int64_t count = call.output_count();
  Sizes lengths = call.Setting("split", 1).value_or(Sizes());
  if (lengths.empty()) {
    const Size each =
        x.size(axis).DividedExactly(count).value_or((x.size(axis) + (count - 1)) / count);
    lengths = EvenLengths(x.size(axis), each, count);
  }
  if (std::ssize(lengths) != count || call.Int("num_outputs", count) != count) {
    Fail("the number of its parts is not that of its {} outputs", count);
  }
  const std::vector<Array> parts = Cut(x, axis, lengths);
  for (int i = 1; i < count; ++i) call.Give(i, parts[i]);
  return parts[0];
}

Binding ConvertSplitToSequence(Call& call) {
  const Array& x = call.input();
  const int axis = x.Axis(call.Int("axis", 0));
  if (call.has_input(1) && !call.binding(1).sizes().empty()) {
    return Binding(Cut(x, axis, call.SizesIn(1)));
  }
  const int64_t each = call.has_input(1) ? Bounded(call.SizeIn(1)).number() : 1;
  if (each < 1) Fail("the parts must have a positive size, not {}", each);
  const int64_t count = (x.size(axis).number() + each - 1) / each;
  if (count > kLongestList) Fail("it makes more than {} parts", kLongestList);
  if (count == 0) return Binding(std::vector<Array>());
  std::vector<Array> parts = Cut(x, axis, EvenLengths(x.size(axis), each, count));
  if (!call.has_input(1) && !call.Flag("keepdims", true)) {
    for (Array& part : parts) part = WithoutAxis(part, axis);
  }
  return Binding(parts);
}

Binding ConvertSequenceAt(Call& call) {
  const std::vector<Array>* sequence = call.binding(0).sequence();
  if (sequence == nullptr) Fail("expected a sequence, but got a tensor");
  const int64_t place = call.SizeIn(1).number();
  const int64_t length = std::ssize(*sequence);
  if (place < -length || place >= length) Fail("a sequence of {} has no place {}", length, place);
  return (*sequence)[place < 0 ? place + length : place];
}

Binding ConvertConcat(Call& call) {
  const std::vector<Array> parts = call.inputs();
  return Joined(parts, parts[0].Axis(call.Int("axis")));
}

Binding ConvertGather(Call& call) {
  const Array& x = call.input();
  const int axis = x.Axis(call.Int("axis", 0));
  const Tensor* index = call.binding(1).constant();
  if (index == nullptr || !index->shape().empty() || !x.size(axis).known()) {
    return Gathered(x, call.input(1), axis);
  }
  const int64_t place = IntegersOf(*index)[0];
  const int64_t size = x.size(axis).number();
  if (place < -size || place >= size) {
    Fail("the index {} is out of range for axis {} of {}", place, axis, ToString(x.sizes()));
  }
  return WithoutAxis(Part(x, axis, place < 0 ? place + size : place, 1), axis);
}

Binding ConvertGatherElements(Call& call) {
  const Array& indices = call.input(1);
  const int axis = call.input().Axis(call.Int("axis", 0));
  const Array& x = call.input();
  const Value places = indices.Plain();
  return Array(GatherElements(x.Plain(), places, axis), indices.sizes());
}

// Gathering from all places checks the indices, and counts the negative ones from the end.
Array Checked(const Array& indices, const Size& size) {
  return indices.With(Gather(Iota(indices.graph(), size), indices.stored()));
}

// Gathers from the leading axes, joined into one.
Binding ConvertGatherND(Call& call) {
  const Array& x = call.input();
  const Array& indices = call.input(1);
  const int last = indices.Axis(-1);
  const int64_t shared = call.Int("batch_dims", 0);
  const int64_t depth = indices.size(last).number();
  if (shared < 0 || shared > last || depth < 1 || depth > x.rank() - shared) {
    Fail("the indices {} do not fit {} with {} batch axes", ToString(indices.sizes()),
         ToString(x.sizes()), shared);
  }
  const auto cut = x.sizes().begin() + shared + depth;
  const Array place = FlatPlaces(x, indices, shared);
  Sizes sizes = {ProductOf({x.sizes().begin(), cut})};
  sizes.insert(sizes.end(), cut, x.sizes().end());
  return Gathered(x.Reshaped(sizes), place, 0);
}

Binding ConvertPad(Call& call) {
  Array x = call.input();
  const std::string word = call.Word("mode", {"constant", "edge", "reflect", "wrap"});
  const PadMode mode = word == "constant" ? PadMode::kConstant
                       : word == "edge"   ? PadMode::kEdge
                       : word == "wrap"   ? PadMode::kWrap
                                          : PadMode::kReflect;
  const Sizes pads = call.Setting("pads", 1).value_or(Sizes());
  const Ints axes = AxesOf(call.KnownSetting("axes", 3).value_or(Span(0, x.rank())), x.sizes());
  if (pads.size() != 2 * axes.size()) {
    Fail("expected {} pads, but got {}", 2 * axes.size(), pads.size());
  }
  Value fill;
  if (call.has("value")) fill = call.graph().Scalar(call.Float("value"), x.dtype());
  if (call.has_input(2) && ProductOf(call.binding(2).sizes()) != 0) {
    fill = ScalarOf(call.input(2), "the constant");
  }
  for (size_t i = 0; i < axes.size(); ++i) {
    const Size before = Bounded(pads[i]);
    const Size after = Bounded(pads[i + axes.size()]);
    if (before == 0 && after == 0) continue;
    const Frame frame({x}, {axes[i]});
    const Value padded = Pad(frame.value(), frame.axis(axes[i]), before, after, mode,
                             mode == PadMode::kConstant ? fill : Value());
    x = frame.Result(padded, {x.size(axes[i]) + (before + after)});
  }
  return x;
}

Binding ConvertTrilu(Call& call) {
  const Array& x = call.input();
  const Graph graph = call.graph();
  const Array row = Along(Places(graph, x.size(-2)), 0, 2);
  const Array diagonal = Along(Places(graph, x.size(-1)), 1, 2) - row;
  const Operand k = call.has_input(1) ? Operand(ScalarOf(call.input(1), "k")) : Operand(0);
  const Value kept = call.Flag("upper", true) ? diagonal.stored() >= k : diagonal.stored() <= k;
  return Combine({x, diagonal.With(kept)}, [](const Values& v) { return Where(v[1], v[0], 0); });
}

Binding ConvertOneHot(Call& call) {
  const Tensor* given = call.binding(1).constant();
  const bool truncates = given != nullptr && IsFloat(given->dtype()) && given->elements() == 1;
  const Size depth =
      truncates ? IntegersOf(Tensor::Scalar(std::trunc(given->At(0)), kInt64))[0] : call.SizeIn(1);
  Array indices = CastTo(call.input(), kInt64);
  if (call.opset() >= 11) {
    const Value wrapped = indices.stored() + depth.In(call.graph());
    indices = indices.With(Where(indices.stored() < 0, wrapped, indices.stored()));
  }
  const int rank = indices.rank() + 1;
  const int axis = Shape(Ints(rank, 1)).Axis(call.Int("axis", -1));
  const Array choices = call.input(2).Reshaped({2});
  const Value off = ScalarOf(Part(choices, 0, 0, 1), "the off value");
  const Value on = ScalarOf(Part(choices, 0, 1, 1), "the on value");
  return Combine({Unsqueezed(indices, axis), Along(Places(call.graph(), depth), axis, rank)},
                 [&](const Values& v) { return Where(Equal(v[0], v[1]), on, off); });
}

}  // namespace

Array Part(const Array& x, int axis, const Size& start, const Size& count, int64_t step) {
  if (start == 0 && step == 1 && count == x.size(axis)) return x;
  const Frame frame({x}, {axis});
  const int at = frame.axis(axis);
  if (!start.known() || !count.known() || step < 0) {
    return frame.Result(Strided(frame.value(), at, start, count, step), {count});
  }
  const int64_t stop = (start + count * step).number();
  return frame.Result(Slice(frame.value(), at, start.number(), stop, step), {count});
}

Array WithoutAxis(const Array& x, int axis) {
  Sizes sizes = x.sizes();
  sizes.erase(sizes.begin() + axis);
  return x.Reshaped(sizes);
}

Array Joined(const std::vector<Array>& parts, int axis) {
  Size total = 0;
  for (const Array& part : parts) {
    if (part.rank() != parts[0].rank()) {
      Fail("cannot join {} and {}", ToString(parts[0].sizes()), ToString(part.sizes()));
    }
    total = total + part.size(axis);
  }
  const Frame frame(parts, {axis});
  return frame.Result(Concat(frame.values(), frame.axis(axis)), {total});
}

Array Padded(const Array& x, int axis, const Size& before, const Size& after) {
  if (before == 0 && after == 0) return x;
  const Frame frame({x}, {axis});
  const Value padded = Pad(frame.value(), frame.axis(axis), before, after, PadMode::kConstant, {});
  return frame.Result(padded, {x.size(axis) + (before + after)});
}

Array WithAxisMoved(const Array& x, int from, int to) {
  Ints order = Span(0, x.rank());
  order.erase(order.begin() + from);
  order.insert(order.begin() + to, from);
  return x.Transposed(order);
}

Array FlatPlaces(const Array& x, const Array& indices, int64_t batch_axes) {
  const int last = indices.Axis(-1);
  std::optional<Array> place;
  for (int axis = 0; axis < batch_axes + indices.size(last).number(); ++axis) {
    const Array own =
        axis < batch_axes
            ? Along(Places(x.graph(), x.size(axis)), axis, last)
            : Checked(WithoutAxis(Part(indices, last, axis - batch_axes, 1), last), x.size(axis));
    place = place ? *place * Array(x.size(axis).In(x.graph())) + own : own;
  }
  if (!place) Fail("the indices are empty");
  return *place;
}

Array Gathered(const Array& x, const Array& indices, int axis) {
  const Frame frame({x}, {axis});
  const Size count = ProductOf(indices.sizes());
  const Value places = indices.Reshaped({count}).Plain();
  const Value picked = Gather(frame.value(), places, frame.axis(axis));
  Sizes sizes = x.sizes();
  sizes.insert(sizes.erase(sizes.begin() + axis), indices.sizes().begin(), indices.sizes().end());
  return frame.Result(picked, {count}).Reshaped(sizes);
}

std::vector<Operator> IndexingOperators() {
  return {
      {.name = "Concat",
       .convert = ConvertConcat,
       .max_inputs = kAny,
       .attributes = "axis",
       .moves = kAny},
      {.name = "Gather",
       .convert = ConvertGather,
       .min_inputs = 2,
       .attributes = "axis",
       .moves = 1},
      {.name = "GatherElements",
       .convert = ConvertGatherElements,
       .min_inputs = 2,
       .attributes = "axis",
       .moves = 1},
      {.name = "GatherND", .convert = ConvertGatherND, .min_inputs = 2, .attributes = "batch_dims"},
      {.name = "OneHot",
       .convert = ConvertOneHot,
       .min_inputs = 3,
       .attributes = "axis",
       .settings = {1}},
      {.name = "Pad",
       .convert = ConvertPad,
       .max_inputs = 4,
       .attributes = "mode pads value",
       .settings = {1, 3}},
      {.name = "SequenceAt", .convert = ConvertSequenceAt, .min_inputs = 2, .settings = {1}},
      {.name = "Slice",
       .convert = ConvertSlice,
       .max_inputs = 5,
       .attributes = "starts ends axes",
       .settings = {1, 2, 3, 4},
       .moves = 1},
      {.name = "Split",
       .convert = ConvertSplit,
       .max_inputs = 2,
       .max_outputs = kAny,
       .attributes = "axis split num_outputs",
       .settings = {1},
       .moves = 1},
      {.name = "SplitToSequence",
       .convert = ConvertSplitToSequence,
       .max_inputs = 2,
       .attributes = "axis keepdims",
       .settings = {1}},
      {.name = "Trilu", .convert = ConvertTrilu, .max_inputs = 2, .attributes = "upper"},
  };
}

}  // namespace gr::onnx_import
