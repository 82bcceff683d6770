#include "graphrun/graph/size.h"

#include <algorithm>
#include <numeric>

#include "graphrun/base/limits.h"
#include "graphrun/base/messages.h"
#include "graphrun/graph/size_table.h"

namespace gr {
namespace {

[[noreturn]] void FailOnOverflow() { Fail("a size is too large for 64 bits"); }

int64_t Quotient(int64_t a, int64_t b) {
  if (a == INT64_MIN && b == -1) FailOnOverflow();
  return a / b;
}

// What an op of the graph makes of two sizes.
Size Computed(std::string_view op, const Size& a, const Size& b, bool never_negative) {
  return Size::Derived(op, {a, b}, never_negative, [&](const std::vector<Value>& operands) {
    return operands[0].graph().Add(op, operands);
  });
}

}  // namespace

Size::Size(const Value& scalar, bool is_batch) {
  if (scalar.type() != TensorType{kInt64, {}}) {
    Fail("a size must be int64[], but is {}", ToString(scalar.type()));
  }
  SizeTable& table = scalar.graph().sizes();
  *this = table.ValueOf(scalar.id());
  if (is_batch && !known() && !this->is_batch()) *this = table.first_rows();
  owner_ = scalar;
}

int64_t Size::number() const {
  if (!known()) Fail("it needs a fixed size, but got a free one");
  return number_;
}

int64_t Size::dim() const { return known() ? number_ : is_batch() ? kBatch : kAnyDim; }

bool Size::is_per_row() const {
  const auto has_batch = [&](int symbol) { return table_->symbol(symbol).has_batch; };
  return std::ranges::count_if(symbols_, has_batch) == 1 && rows();
}

bool Size::has_batch() const {
  return std::ranges::any_of(symbols_, [&](int s) { return table_->symbol(s).has_batch; });
}

std::optional<Size> Size::rows() const {
  for (const int symbol : symbols_) {
    if (!table_->symbol(symbol).is_rows) continue;
    Size rows = *this;
    rows.number_ = 1;
    rows.symbols_ = {symbol};
    return rows;
  }
  return std::nullopt;
}

bool Size::never_negative() const {
  return number_ >= 0 &&
         std::ranges::all_of(symbols_, [&](int s) { return table_->symbol(s).never_negative; });
}

std::vector<int> Size::Without(const Size& other) const {
  std::vector<int> rest = symbols_;
  for (const int taken : other.symbols_) {
    const auto same = [&](int own) { return table_->Root(own) == table_->Root(taken); };
    if (const auto found = std::ranges::find_if(rest, same); found != rest.end()) rest.erase(found);
  }
  return rest;
}

void Size::Join(const Size& other) {
  if (!known() && !other.known() && table_ != other.table_) {
    Fail("the sizes {} and {} belong to different graphs", ToString(*this), ToString(other));
  }
  if (known()) table_ = other.table_;
  if (known() || !owner_) owner_ = other.owner_;
}

bool Size::operator==(const Size& other) const {
  return number_ == other.number_ && symbols_.size() == other.symbols_.size() &&
         (known() || (table_ == other.table_ && Without(other).empty()));
}

std::optional<Size> Size::DividedExactly(const Size& divisor) const {
  Size quotient = *this;
  quotient.Join(divisor);
  quotient.symbols_ = Without(divisor);
  if (divisor.number_ == 0 ||
      quotient.symbols_.size() + divisor.symbols_.size() != symbols_.size()) {
    return std::nullopt;
  }
  quotient.number_ = Quotient(number_, divisor.number_);
  if (quotient.number_ * divisor.number_ != number_) return std::nullopt;
  return quotient;
}

Value Size::In(Graph graph) const {
  if (!known() && &graph.sizes() != table_) Fail("a size of another graph was used");
  Value product;
  if (number_ != 1 || known()) product = graph.Constant(Tensor::Of<int64_t>({}, {number_}));
  for (const int symbol : symbols_) {
    const Value factor = table_->ScalarOf(symbol, graph);
    product = product ? graph.Add("Mul", {product, factor}) : factor;
  }
  return product;
}

Size Size::Derived(std::string_view op, const Sizes& operands, bool never_negative,
                   const std::function<Value(const std::vector<Value>&)>& build) {
  const auto open = std::ranges::find(operands, false, &Size::known);
  if (open == operands.end() || !open->owner_) Fail<RunError>("'{}' needs a graph's size", op);
  Graph graph = open->owner_.graph();
  Size result = graph.sizes().Intern(op, operands, never_negative, graph.scope().local, [&] {
    std::vector<Value> values;
    for (const Size& operand : operands) values.push_back(operand.In(graph));
    return build(values).id();
  });
  result.owner_ = open->owner_;
  return result;
}

Size operator*(const Size& a, const Size& b) {
  Size product = a;
  product.Join(b);
  if (product.owner_ && a.symbols_.size() + b.symbols_.size() > SizeTable::kMostFactors) {
    return Computed("Mul", a, b, a.never_negative() && b.never_negative());
  }
  if (__builtin_mul_overflow(a.number_, b.number_, &product.number_)) FailOnOverflow();
  if (product.number_ == 0) return 0;
  product.symbols_.insert(product.symbols_.end(), b.symbols_.begin(), b.symbols_.end());
  return product;
}

Size operator+(const Size& a, const Size& b) {
  if (a.Is(0) || b.Is(0)) return a.Is(0) ? b : a;
  Size sum = a;
  sum.number_ = b.number_;
  if (sum != b) return Computed("Add", a, b, a.never_negative() && b.never_negative());
  if (__builtin_add_overflow(a.number_, b.number_, &sum.number_)) FailOnOverflow();
  return sum.number_ == 0 ? Size(0) : sum;
}

Size operator-(const Size& a, const Size& b) { return a + b * -1; }

Size operator/(const Size& a, const Size& b) {
  if (a.Is(0) || b.Is(0)) return 0;
  // Cancelling first keeps the batch out of the divisor, where an empty one would make it 0.
  Size dividend = a;
  Size divisor = b;
  dividend.Join(b);
  dividend.symbols_ = a.Without(b);
  divisor.symbols_ = b.Without(a);
  if (dividend.known() && divisor.known()) return Quotient(a.number_, b.number_);
  if (const std::optional<Size> exact = dividend.DividedExactly(divisor)) return *exact;
  return Computed("Div", dividend, divisor, a.never_negative() && b.never_negative());
}

bool SurelyAtMost(const Size& a, const Size& b) {
  Size alike = a;
  alike.number_ = b.number_;
  if (alike == b) return a == b || (a.number_ <= b.number_ && (a.known() || a.never_negative()));
  if (a.known()) return a.number_ <= 0 && b.never_negative();
  return b.known() && b.number_ >= kMaxElements;
}

Size Larger(const Size& a, const Size& b) {
  if (SurelyAtMost(a, b)) return b;
  if (SurelyAtMost(b, a)) return a;
  return Computed("Maximum", a, b, a.never_negative() || b.never_negative());
}

Size Smaller(const Size& a, const Size& b) {
  if (SurelyAtMost(a, b)) return a;
  if (SurelyAtMost(b, a)) return b;
  return Computed("Minimum", a, b, a.never_negative() && b.never_negative());
}

Size SizeAlong(const Value& x, int64_t axis) {
  const int index = x.shape().Axis(axis);
  if (x.shape()[index] >= 0) return x.shape()[index];
  Size size = x.graph().sizes().Along(x.id(), index);
  size.owner_ = x;
  return size;
}

Sizes SizesOf(const Value& x) {
  Sizes sizes;
  for (int axis = 0; axis < x.rank(); ++axis) sizes.push_back(SizeAlong(x, axis));
  return sizes;
}

Size ProductOf(const Sizes& sizes) {
  return std::accumulate(sizes.begin(), sizes.end(), Size(1), std::multiplies<>());
}

Size RestOf(const Size& total, const Size& taken) {
  if (!total.is_per_row() || !taken.is_per_row()) return total / taken;
  const Size of_each_row = total / total.rows().value_or(1);
  return of_each_row / (taken / taken.rows().value_or(1));
}

Shape ShapeOf(const Sizes& sizes) {
  Shape shape;
  for (const Size& size : sizes) {
    if (size.known() && size.dim() < 0) Fail("the shape {} has a negative size", ToString(sizes));
    shape.push_back(size.dim());
  }
  return shape;
}

std::string ToString(const Size& size) {
  std::vector<std::string> factors;
  for (const int s : size.symbols_)
    factors.emplace_back(size.table_->symbol(s).is_rows ? "batch" : "?");
  if (size.number_ != 1 || factors.empty()) factors.push_back(std::to_string(size.number_));
  return Join(factors, "*");
}

std::string ToString(const Sizes& sizes) {
  std::vector<std::string> parts;
  for (const Size& size : sizes) parts.push_back(ToString(size));
  return "[" + Join(parts, ",") + "]";
}

}  // namespace gr
