// What a name of the model stands for.
#pragma once

#include <memory>
#include <optional>
#include <vector>

#include "graphrun/onnx/import/array.h"

namespace gr::onnx_import {

// A constant, the result of shape arithmetic, a value of the graph or a sequence of those. The
// first two get nodes only once the graph needs them.
class Binding {
 public:
  // No more elements than this are followed one by one.
  static constexpr int64_t kMostElements = 64;

  Binding(Tensor constant);
  Binding(Array array);
  // A constant if all the elements are known.
  Binding(const TensorType& type, const Sizes& elements);
  explicit Binding(std::vector<Array> sequence);

  DType dtype() const { return dtype_; }
  DType declared_dtype() const { return half.value_or(dtype_); }
  const Sizes& sizes() const { return sizes_; }
  // Null unless it is of that kind.
  const Tensor* constant() const { return constant_ ? &*constant_ : nullptr; }
  const Sizes* elements() const { return elements_ ? &*elements_ : nullptr; }
  const std::vector<Array>* sequence() const { return sequence_ ? &*sequence_ : nullptr; }

  const Array& In(Graph graph);
  // The elements, if they are few, whole numbers, and settled.
  std::optional<Sizes> AsSizes() const;

  // Whether constants and shapes alone decide it.
  bool settled = true;
  // Whether it is a variable that a batch norm may update.
  bool is_running_statistic = false;
  // Whether it is the indices that a MaxPool gives.
  bool is_from_pool = false;
  // The float of 16 bits that the file has, where this is float32.
  std::optional<DType> half;

 private:
  Array Assemble(const Graph& graph) const;

  DType dtype_ = kFloat32;
  Sizes sizes_;
  std::optional<Tensor> constant_;
  std::optional<Sizes> elements_;
  // Copies share it, so that a constant goes into the graph once, under however many names.
  std::shared_ptr<std::optional<Array>> array_ = std::make_shared<std::optional<Array>>();
  std::optional<std::vector<Array>> sequence_;
};

// A model in half precision is computed in float32, and rounded only by its casts and at its
// outputs. That is faster on a CPU, and training loses no small update.
Binding Widened(Binding binding, const Graph& graph);

// Exactly, unlike Tensor::At. Throws for floats.
Ints IntegersOf(const Tensor& tensor);

}  // namespace gr::onnx_import
