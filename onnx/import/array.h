// A model's tensors, whose elements may lie in another order than ONNX's. Transposing and reshaping
// only relabel axes, and elements move when an op needs another order. So a network of convolutions
// stays channels-last from end to end, and attention keeps the batch in front.
#pragma once

#include <vector>

#include "graphrun/onnx/import/sizes.h"

namespace gr::onnx_import {

// The numbers from `first` to before `last`.
Ints Span(int64_t first, int64_t last);

class Array {
 public:
  // Axis i of `stored` is axis order[i] of the array, and has the size sizes[order[i]].
  Array(const Value& stored, const Sizes& sizes, const Ints& order);
  Array(const Value& plain, const Sizes& sizes) : Array(plain, sizes, Span(0, std::ssize(sizes))) {}
  // Of a known shape.
  explicit Array(const Value& plain) : Array(plain, KnownSizes(plain.shape())) {}

  const Sizes& sizes() const { return sizes_; }
  const Size& size(int64_t axis) const { return sizes_[Axis(axis)]; }
  int rank() const { return static_cast<int>(sizes_.size()); }
  DType dtype() const { return stored_.dtype(); }
  Graph graph() const { return stored_.graph(); }
  // Counts a negative axis from the end. Throws if it is out of range.
  int Axis(int64_t axis) const { return ShapeOf(sizes_).Axis(axis); }

  // The elements as they lie, in some shape, for an op that treats them all alike.
  const Value& stored() const { return stored_; }
  // The array that such an op gives.
  Array With(const Value& stored) const;

  // Axis i of the result is axis order[i].
  Array Transposed(const Ints& order) const;
  Array Reshaped(const Sizes& sizes) const;
  // With sizes of 1 put in front.
  Array WithRank(int rank) const;

  // A value with the axes in this order, or in ONNX's.
  Value InOrder(const Ints& order) const;
  Value Plain() const { return InOrder(Span(0, rank())); }

  // The order of the axes that is nearest to that of the elements.
  Ints StoredOrder() const;
  // The sizes into which an axis falls, outermost first; none if its size is 1.
  Sizes Parts(int axis) const;

 private:
  bool TryReshape(const Sizes& sizes);
  void SplitFactor(int factor, const Size& outer, const Size& inner);
  void MergeWithNext(int factor);

  Value stored_;
  Sizes stored_sizes_;
  Sizes sizes_;
  // The elements lie as in a dense tensor of these sizes, none of which is 1.
  Sizes factors_;
  // For each axis, the factors that make it up, outermost first.
  std::vector<std::vector<int>> axes_;
};

// Arrays that broadcast against each other, as values with one order of axes. That is the order in
// which the largest lies, so that it need not move.
class Frame {
 public:
  enum class Place : uint8_t { kAnywhere, kLast };

  // Each of the `whole` axes is one axis of the values, and need not broadcast. The other axes may
  // be several axes of the values, or none.
  explicit Frame(const std::vector<Array>& arrays, const Ints& whole = {},
                 Place place = Place::kAnywhere);

  Value value(int index = 0) const { return arrays_[index].InOrder(order_); }
  std::vector<Value> values() const;
  // Without its leading sizes of 1, which is how the fusions expect a bias.
  Value Trimmed(int index) const;
  // With the last two axes swapped.
  Value Swapped(int index) const;
  // Where a whole axis is in the values.
  int axis(int64_t whole) const;

  // The shape of a result in this frame, whose whole axes have the given sizes; and its array.
  Sizes sizes(const Sizes& whole_sizes) const;
  Array Result(const Value& value, const Sizes& whole_sizes = {}) const;

 private:
  // The arrays' axes, cut into the parts that the values have.
  std::vector<Array> arrays_;
  Sizes sizes_;
  // Whether the sizes along a cut axis are surely each 1 or the same.
  std::vector<bool> certain_;
  // For each original axis, where its cut axes start; and one more entry for the end.
  std::vector<int> starts_;
  Ints whole_;
  Ints order_;
};

// Applies an elementwise function to arrays that broadcast.
Array Combine(const std::vector<Array>& arrays,
              const std::function<Value(const std::vector<Value>&)>& function);
Array operator+(const Array& a, const Array& b);
Array operator-(const Array& a, const Array& b);
Array operator*(const Array& a, const Array& b);
Array operator/(const Array& a, const Array& b);
Array CastTo(const Array& x, DType dtype);

// Throws unless `x` broadcasts to `sizes`.
void ExpectBroadcasts(const Array& x, const Sizes& sizes, std::string_view what);
// Reshapes `x`, which has one element, to a scalar.
Value ScalarOf(const Array& x, std::string_view what);
// A vector, as an array of `rank` axes that runs along `axis`.
Array Along(const Array& vector, int axis, int rank);
// The int64 vector from 0 to count - 1.
Array Places(const Graph& graph, const Size& count);

// `x`, with an axis cut as that of `model`, so that it is still known where the batch is in it.
Array WithPartsOf(const Array& x, const Array& model, int axis);

// The product of the sizes before the batch, if it is known where that lies.
std::optional<Size> OutsideBatch(const Array& x);

}  // namespace gr::onnx_import
