// Shapes whose sizes follow from those of the inputs, such as a free sequence length.
//
//   SizedZeros{type}(sizes...)   Zeros. It takes one int64 scalar for each symbolic size of `type`,
//                                in order. Each must follow from constants and DimSize alone, so
//                                that it is a constant in every plan. As a `like` it costs nothing.
//   Iota(like)                   int64 and shaped as `like`: 0, 1, 2 and so on, in row-major order.
#pragma once

#include <vector>

#include "graphrun/graph/builder.h"

#pragma GCC visibility push(default)
namespace gr {

// An integer that is known now, or once the shapes are fed.
class Size {
 public:
  Size(int64_t number) : number_(number) {}
  // `is_batch` promises that the int64 `scalar` is the number of the tower's rows.
  explicit Size(const Value& scalar, bool is_batch = false);

  bool known() const { return !scalar_; }
  bool Is(int64_t number) const { return known() && number_ == number; }
  // The number if it is known, and else kBatch or kAnyDim.
  int64_t dim() const { return number_; }
  // As an int64 scalar.
  Value In(Graph graph) const;

  friend Size operator+(const Size& a, const Size& b) { return Combine("Add", a, b); }
  friend Size operator-(const Size& a, const Size& b) { return Combine("Sub", a, b); }
  friend Size operator*(const Size& a, const Size& b) { return Combine("Mul", a, b); }
  // Truncates, and by 0 gives 0.
  friend Size operator/(const Size& a, const Size& b) { return Combine("Div", a, b); }
  friend Size Larger(const Size& a, const Size& b) { return Combine("Maximum", a, b); }
  friend Size Smaller(const Size& a, const Size& b) { return Combine("Minimum", a, b); }

 private:
  static Size Combine(std::string_view op, const Size& a, const Size& b);

  int64_t number_;
  Value scalar_;
};
using Sizes = std::vector<Size>;

Size SizeAlong(const Value& x, int64_t axis);
Sizes SizesOf(const Value& x);
Size ProductOf(const Sizes& sizes);

Value SizedZeros(Graph graph, const Sizes& sizes, DType dtype = kFloat32);
// One size may be -1, which takes up the rest. If x has a batch axis and one of the sizes is the
// batch, that works for a tower without rows too.
Value ReshapeTo(const Value& x, const Sizes& sizes);
Value BroadcastTo(const Value& x, const Sizes& sizes);
// The int64 vector 0, 1, ..., count - 1.
Value Iota(Graph graph, const Size& count);

}  // namespace gr
#pragma GCC visibility pop
