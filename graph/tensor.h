#pragma once

#include <map>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "graphrun/graph/type.h"

#pragma GCC visibility push(default)
namespace gr {

// A dense array in host memory. Copies share the elements; Clone() duplicates them.
class Tensor {
 public:
  // An empty float32[0].
  Tensor() = default;
  // Filled with zeros.
  Tensor(DType dtype, Shape shape);
  explicit Tensor(const TensorType& type) : Tensor(type.dtype, type.shape) {}

  // Borrows `data`, which must outlive the tensor unless `owner` keeps it alive. Write to the view
  // only if `data` may be written.
  static Tensor View(TensorType type, const void* data, std::shared_ptr<const void> owner = {});
  template <typename T>
  static Tensor View(const T* data, Shape shape) {
    return View({DTypeOf<T>(), std::move(shape)}, data);
  }

  // Copies `values`, which must fill `shape`.
  template <typename T>
  static Tensor Of(Shape shape, const std::vector<T>& values) {
    Tensor tensor(DTypeOf<T>(), std::move(shape));
    tensor.ExpectElements(values.size());
    T* out = tensor.data<T>();
    for (const T value : values) *out++ = value;
    return tensor;
  }
  static Tensor Scalar(double value, DType dtype = kFloat32);

  const TensorType& type() const { return type_; }
  DType dtype() const { return type_.dtype; }
  const Shape& shape() const { return type_.shape; }
  int64_t elements() const { return type_.shape.elements(); }
  size_t bytes() const { return type_.bytes(); }

  void* raw() { return data_; }
  const void* raw() const { return data_; }
  // These throw if T is not the element type.
  template <typename T>
  T* data() {
    ExpectDType(DTypeOf<T>());
    return static_cast<T*>(data_);
  }
  template <typename T>
  const T* data() const {
    ExpectDType(DTypeOf<T>());
    return static_cast<const T*>(data_);
  }
  template <typename T>
  std::span<const T> values() const {
    return {data<T>(), static_cast<size_t>(elements())};
  }

  // Element `index` in row-major order, whatever the type.
  double At(int64_t index) const;
  void Set(int64_t index, double value);
  std::vector<double> ToDoubles() const;

  Tensor Clone() const;
  // These share the elements.
  Tensor Reshaped(Shape shape) const;
  Tensor Rows(int64_t first, int64_t count) const;

  // Converts where nothing is lost, and rounds one float type to another. Otherwise throws, naming
  // the first value that does not fit. Shares the elements if the type is already `dtype`.
  Tensor ConvertedTo(DType dtype) const;

  // The same type and the same bits.
  bool operator==(const Tensor& other) const;

 private:
  void ExpectDType(DType dtype) const;
  void ExpectElements(size_t count) const;

  TensorType type_{kFloat32, {0}};
  void* data_ = nullptr;
  std::shared_ptr<const void> owner_;
};

using TensorMap = std::map<std::string, Tensor>;

// Zeroed host memory, aligned to a cache line. Throws a RunError if there is not enough.
std::shared_ptr<void> AllocateHost(size_t bytes);

}  // namespace gr
#pragma GCC visibility pop
