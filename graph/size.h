// Symbolic sizes. With them the builder, the importer and the placer all know that [batch * 12, 32]
// reshaped to [-1, 12, 32] has the batch first. A Shape only says that such a size is open.
#pragma once

#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "graphrun/graph/builder.h"

#pragma GCC visibility push(default)
namespace gr {

class Size;
using Sizes = std::vector<Size>;

// An integer that is known now, or once the shapes are fed: a number times a product of symbols. A
// symbol is an input's rows, another open size, or a result that does not fit that form.
class Size {
 public:
  Size(int64_t number = 0) : number_(number) {}
  // Of an int64 scalar that follows from shapes and constants. `is_batch` promises that it is the
  // number of rows.
  explicit Size(const Value& scalar, bool is_batch = false);

  bool known() const { return symbols_.empty(); }
  bool Is(int64_t number) const { return known() && number_ == number; }
  // Throws unless it is known.
  int64_t number() const;
  // The number if it is known, and else kBatch or kAnyDim.
  int64_t dim() const;

  // Whether it is an input's rows, a multiple of them, or depends on them in any way.
  bool is_batch() const { return number_ == 1 && symbols_.size() == 1 && is_per_row(); }
  bool is_per_row() const;
  bool has_batch() const;
  // The first factor that is an input's rows.
  std::optional<Size> rows() const;
  bool never_negative() const;

  // Whether they are equal whatever is fed.
  bool operator==(const Size& other) const;
  // Empty unless the division leaves no rest whatever is fed.
  std::optional<Size> DividedExactly(const Size& divisor) const;

  // As an int64 scalar, which is a constant in every plan.
  Value In(Graph graph) const;

  // The symbol that `build` computes from the operands, of which at least one is not known. The
  // same `op` on the same operands gives the same symbol.
  static Size Derived(std::string_view op, const Sizes& operands, bool never_negative,
                      const std::function<Value(const std::vector<Value>&)>& build);

  friend Size operator*(const Size& a, const Size& b);
  friend Size operator+(const Size& a, const Size& b);
  friend Size operator/(const Size& a, const Size& b);
  friend bool SurelyAtMost(const Size& a, const Size& b);
  friend Size SizeAlong(const Value& x, int64_t axis);
  friend std::string ToString(const Size& size);

 private:
  friend class SizeTable;

  // The symbols that `other` does not cancel.
  std::vector<int> Without(const Size& other) const;
  // Takes the table of `other`, if it has none.
  void Join(const Size& other);

  int64_t number_;
  std::vector<int> symbols_;
  SizeTable* table_ = nullptr;
  // Any value of the graph that owns the table, if one does.
  Value owner_;
};

Size operator*(const Size& a, const Size& b);
Size operator+(const Size& a, const Size& b);
Size operator-(const Size& a, const Size& b);
// Truncates, and by 0 gives 0.
Size operator/(const Size& a, const Size& b);
Size Larger(const Size& a, const Size& b);
Size Smaller(const Size& a, const Size& b);
// Whether a <= b whatever is fed.
bool SurelyAtMost(const Size& a, const Size& b);

Size SizeAlong(const Value& x, int64_t axis);
Sizes SizesOf(const Value& x);
Size ProductOf(const Sizes& sizes);
// What is left of `total` for one more size beside those whose product is `taken`. Where each has
// the rows of another input, those are taken to be equal.
Size RestOf(const Size& total, const Size& taken);
// With kBatch or kAnyDim for what is not known. Throws if a size is negative.
Shape ShapeOf(const Sizes& sizes);

// "batch*12" and "[batch*12,?]".
std::string ToString(const Size& size);
std::string ToString(const Sizes& sizes);

}  // namespace gr
#pragma GCC visibility pop
