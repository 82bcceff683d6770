// The operators that scatter, and those that pick elements by their values.
#include <algorithm>

#include "graphrun/onnx/import/operator.h"
#include "graphrun/ops/ops.h"

namespace gr::onnx_import {
namespace {

ScatterMode ModeOf(const Call& call) {
  const std::vector<std::string> words = {"none", "add", "mul", "max", "min"};
  return static_cast<ScatterMode>(std::ranges::find(words, call.Word("reduction", words)) -
                                  words.begin());
}

Binding ConvertScatterElements(Call& call) {
  const Array& x = call.input();
  const Array& indices = call.input(1);
  const int axis = x.Axis(call.Int("axis", 0));
  if (indices.rank() != x.rank())
    Fail("the indices {} do not fit {}", ToString(indices.sizes()), ToString(x.sizes()));
  const Value places = indices.Plain();
  const Value updates = call.input(2).Plain();
  // Off the axis, the indices may cover only the start of x.
  const std::function<Array(const Array&, int)> scattered = [&](const Array& part,
                                                                int from) -> Array {
    for (int other = from; other < x.rank(); ++other) {
      const Size& covered = indices.size(other);
      if (other == axis || covered == x.size(other) ||
          (covered.is_batch() && x.size(other).is_batch()))
        continue;
      const Array start = scattered(Part(part, other, 0, covered), other + 1);
      return Joined({start, Part(part, other, covered, x.size(other) - covered)}, other)
          .Reshaped(part.sizes());
    }
    return {ScatterElements(part.Plain(), places, updates, axis, ModeOf(call)), part.sizes()};
  };
  return scattered(x, 0);
}

// Scatters into the leading axes, joined into one.
Binding ConvertScatterND(Call& call) {
  const Array& x = call.input();
  const Array& indices = call.input(1);
  const int last = indices.Axis(-1);
  const int64_t depth = indices.size(last).number();
  if (depth < 1 || depth > x.rank())
    Fail("the indices {} do not fit {}", ToString(indices.sizes()), ToString(x.sizes()));
  const Array place = FlatPlaces(x, indices, 0);
  const Size count = ProductOf(place.sizes());
  const Size rows = ProductOf({x.sizes().begin(), x.sizes().begin() + depth});
  Sizes sizes(x.sizes().begin() + depth - 1, x.sizes().end());
  sizes[0] = count;
  const Value updates = call.input(2).Reshaped(sizes).Plain();
  const Value places = place.Reshaped({count}).Plain();
  sizes[0] = rows;
  return Array(Scatter(x.Reshaped(sizes).Plain(), places, updates, ModeOf(call)), sizes)
      .Reshaped(x.sizes());
}

Binding ConvertTopK(Call& call) {
  const int axis = call.input().Axis(call.Int("axis", -1));
  const Size k = call.has_input(1) ? call.SizeIn(1) : call.Int("k");
  const Frame frame({call.input()}, {axis});
  const TopKResult top = TopK(frame.value(), k, frame.axis(axis), call.Flag("largest", true));
  call.Give(1, frame.Result(top.indices, {k}));
  return frame.Result(top.values, {k});
}

Array PlacesOfTrue(const Call& call, int input) {
  const Tensor* constant = call.binding(input).constant();
  if (constant == nullptr) {
    const Value places = PlacesWhere(CastTo(call.input(input), kBool).Plain());
    return {places, SizesOf(places)};
  }
  Ints places;
  for (int64_t i = 0; i < constant->elements(); ++i) {
    if (constant->At(i) != 0) places.push_back(i);
  }
  return Array(call.graph().Constant(Tensor::Of({std::ssize(places)}, places)));
}

Binding ConvertNonZero(Call& call) {
  Array rest = PlacesOfTrue(call, 0);
  const Sizes& sizes = call.input().sizes();
  if (sizes.empty())
    return Array(SizedZeros(call.graph(), {0, rest.size(0)}, kInt64), {0, rest.size(0)});
  std::vector<Array> coordinates;
  for (auto size = sizes.rbegin(); size != sizes.rend(); ++size) {
    const Value places = size->In(call.graph());
    coordinates.insert(coordinates.begin(), Unsqueezed(rest.With(Mod(rest.stored(), places)), 0));
    rest = rest.With(rest.stored() / places);
  }
  return Joined(coordinates, 0);
}

Binding ConvertCompress(Call& call) {
  const Array x =
      call.has("axis") ? call.input() : call.input().Reshaped({ProductOf(call.input().sizes())});
  if (call.input(1).rank() != 1) Fail("the condition must be a vector");
  return Gathered(x, PlacesOfTrue(call, 1), x.Axis(call.Int("axis", 0)));
}

Binding ConvertReverseSequence(Call& call) {
  const Array& x = call.input();
  const int time = x.Axis(call.Int("time_axis", 0));
  const int batch = x.Axis(call.Int("batch_axis", 1));
  if (time + batch != 1) Fail("the time and the batch must be the first two axes");
  const Array lengths = Along(call.input(1), batch, x.rank());
  const Array places = Combine({Along(Places(call.graph(), x.size(time)), time, x.rank()), lengths},
                               [](const Values& v) {
                                 const Value mirrored = v[1] - 1 - v[0];
                                 return Where(mirrored >= 0, mirrored, v[0]);
                               });
  const Value indices = Expanded(places, x.sizes()).Plain();
  return Array(GatherElements(x.Plain(), indices, time), x.sizes());
}

Binding ConvertEyeLike(Call& call) {
  const Sizes& sizes = call.binding(0).sizes();
  if (sizes.size() != 2) Fail("expected a matrix, but got {}", ToString(sizes));
  const Array row = Along(Places(call.graph(), sizes[0]), 0, 2);
  const Array diagonal = Along(Places(call.graph(), sizes[1]), 1, 2) - row;
  const Value holds = Equal(diagonal.stored(), Size(call.Int("k", 0)).In(call.graph()));
  return diagonal.With(Cast(holds, call.Type("dtype", call.binding(0).declared_dtype())));
}

}  // namespace

std::vector<Operator> SelectionOperators() {
  return {
      {"Compress", ConvertCompress, 2, 2, 1, "axis"},
      {.name = "EyeLike", .convert = ConvertEyeLike, .attributes = "dtype k"},
      {"NonZero", ConvertNonZero},
      {"ReverseSequence", ConvertReverseSequence, 2, 2, 1, "batch_axis time_axis"},
      {"Scatter", ConvertScatterElements, 3, 3, 1, "axis"},
      {"ScatterElements", ConvertScatterElements, 3, 3, 1, "axis reduction"},
      {"ScatterND", ConvertScatterND, 3, 3, 1, "reduction"},
      {"TopK", ConvertTopK, 1, 2, 2, "axis k largest sorted", {1}},
  };
}

}  // namespace gr::onnx_import
