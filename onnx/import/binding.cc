#include "graphrun/onnx/import/binding.h"

#include <algorithm>
#include <cmath>

#include "graphrun/base/messages.h"
#include "graphrun/ops/ops.h"

namespace gr::onnx_import {
namespace {

std::optional<Sizes> WholeNumbers(const Tensor& tensor) {
  if (!IsFloat(tensor.dtype())) {
    const Ints integers = IntegersOf(tensor);
    return Sizes(integers.begin(), integers.end());
  }
  constexpr double kLargestExactFloat = 1 << 24;
  Sizes numbers;
  for (const double value : tensor.ToDoubles()) {
    if (!(std::abs(value) <= kLargestExactFloat) || value != std::floor(value)) return std::nullopt;
    numbers.emplace_back(static_cast<int64_t>(value));
  }
  return numbers;
}

}  // namespace

Binding::Binding(Tensor constant)
    : dtype_(constant.dtype()),
      sizes_(KnownSizes(constant.shape())),
      constant_(std::move(constant)) {}

Binding::Binding(Array array) : settled(false), dtype_(array.dtype()), sizes_(array.sizes()) {
  *array_ = std::move(array);
}

Binding::Binding(const TensorType& type, const Sizes& elements)
    : dtype_(type.dtype), sizes_(KnownSizes(type.shape)) {
  if (!std::ranges::all_of(elements, &Size::known)) {
    elements_ = elements;
    return;
  }
  Tensor tensor(type);
  VisitDType(type.dtype, [&]<typename T>(T) {
    std::ranges::transform(elements, tensor.data<T>(),
                           [](const Size& element) { return static_cast<T>(element.number()); });
  });
  constant_ = tensor;
}

Binding::Binding(std::vector<Array> sequence) : settled(false), sequence_(std::move(sequence)) {}

const Array& Binding::In(Graph graph) {
  if (sequence_) Fail("expected a tensor, but got a sequence");
  std::optional<Array>& array = *array_;
  if (!array) array = constant_ ? Array(graph.Constant(*constant_)) : Assemble(graph);
  return *array;
}

Array Binding::Assemble(const Graph& graph) const {
  std::vector<Value> scalars;
  for (const Size& element : elements_.value_or(Sizes())) scalars.push_back(element.In(graph));
  return Array(Cast(scalars.size() == 1 ? scalars[0] : Stack(scalars), dtype_)).Reshaped(sizes_);
}

std::optional<Sizes> Binding::AsSizes() const {
  if (elements_) return elements_;
  const Size count = ProductOf(sizes_);
  if (!settled || !count.known() || count.number() > kMostElements) return std::nullopt;
  if (constant_) return WholeNumbers(*constant_);
  const std::optional<Array>& array = *array_;
  if (!array || IsFloat(dtype_)) return std::nullopt;

  const Value vector = Cast(array->Reshaped({count}).Plain(), kInt64);
  Sizes elements;
  for (int64_t i = 0; i < count.number(); ++i) {
    elements.emplace_back(Squeeze(Slice(vector, 0, i, i + 1), {0}));
  }
  return elements;
}

Binding Widened(Binding binding, const Graph& graph) {
  if (!IsHalf(binding.dtype())) return binding;
  const Tensor* constant = binding.constant();
  Binding wide = constant != nullptr ? Binding(constant->ConvertedTo(kFloat32))
                                     : CastTo(binding.In(graph), kFloat32);
  wide.half = binding.dtype();
  return wide;
}

Ints IntegersOf(const Tensor& tensor) {
  if (IsFloat(tensor.dtype())) Fail("expected integers, but got {}", ToString(tensor.type()));
  return VisitDType(tensor.dtype(), [&]<typename T>(T) {
    return Ints(tensor.values<T>().begin(), tensor.values<T>().end());
  });
}

}  // namespace gr::onnx_import
