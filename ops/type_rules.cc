#include "graphrun/ops/type_rules.h"

#include <algorithm>

namespace gr {

void ExpectFloat(const TensorType& type, std::string_view what) {
  if (!IsFloat(type.dtype)) {
    Fail("{} must be float32 or float64, but is {}", what, ToString(type));
  }
}

void ExpectNumber(const TensorType& type, std::string_view what) {
  if (type.dtype == kBool) Fail("{} must hold numbers, but is {}", what, ToString(type));
}

void ExpectRank(const TensorType& type, int rank, std::string_view what) {
  if (type.shape.rank() != rank) {
    Fail("{} must have {} axes, but is {}", what, rank, ToString(type));
  }
}

void ExpectType(const TensorType& type, const TensorType& expected, std::string_view what) {
  if (type.dtype != expected.dtype || !Compatible(type.shape, expected.shape)) {
    Fail("{} must be {}, but is {}", what, ToString(expected), ToString(type));
  }
}

void ExpectSameDType(const TensorType& a, const TensorType& b) {
  if (a.dtype != b.dtype) {
    Fail("the element types of {} and {} differ; Cast one of them", ToString(a), ToString(b));
  }
}

Shape Broadcast(const Shape& a, const Shape& b) {
  const Shape& shorter = a.rank() < b.rank() ? a : b;
  Shape result = a.rank() < b.rank() ? b : a;
  const int skipped = result.rank() - shorter.rank();
  for (int axis = 0; axis < shorter.rank(); ++axis) {
    int64_t& size = result[skipped + axis];
    const int64_t other = shorter[axis];
    if (other == 1 || other == size) continue;
    if (size == 1 || size == kAnyDim || (size == kBatch && other >= 0)) {
      size = other;
    } else if (other >= 0) {
      Fail("the shapes {} and {} do not broadcast", ToString(a), ToString(b));
    }
  }
  return result;
}

void ExpectBroadcastsTo(const Shape& from, const Shape& to) {
  const auto stretches = [](int64_t a, int64_t b) { return a == 1 || Compatible(a, b); };
  if (from.rank() > to.rank() || !std::equal(from.rbegin(), from.rend(), to.rbegin(), stretches)) {
    Fail("the shape {} does not broadcast to {}", ToString(from), ToString(to));
  }
}

bool SurelyEqual(const Shape& a, const Shape& b) {
  return a == b && std::find(a.begin(), a.end(), kAnyDim) == a.end();
}

std::vector<bool> AxisMask(const Shape& shape, const Ints& axes) {
  std::vector<bool> mask(shape.size());
  for (const int64_t axis : axes) {
    const int index = shape.Axis(axis);
    if (mask[index]) Fail("axis {} appears twice in {}", index, Listed(axes));
    mask[index] = true;
  }
  return mask;
}

std::string Listed(const Ints& values) {
  std::vector<std::string> parts;
  for (const int64_t value : values) parts.push_back(std::to_string(value));
  return "[" + Join(parts, ",") + "]";
}

std::optional<int> ForwardIfSameType(const OpContext& context) {
  const TensorType& input = context.input(0);
  const TensorType& output = context.output();
  if (input.dtype == output.dtype && SurelyEqual(input.shape, output.shape)) return 0;
  return std::nullopt;
}

std::optional<size_t> WholeView(const OpContext& /*context*/) { return 0; }

ShardingRule LinearElementwise(const OpContext& context) {
  return rules::Elementwise(context).LinearIn({{0}});
}

ShardingRule FromSizesRule(const OpContext& context) {
  return {.outputs = {Labels(context.output().shape.size(), kNoLabel)},
          .kind = ShardingRule::Kind::kFromSizes};
}

std::vector<Value> NoGradient(const GradientContext& /*context*/) { return {}; }

}  // namespace gr
