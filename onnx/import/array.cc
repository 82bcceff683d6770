#include "graphrun/onnx/import/array.h"

#include <algorithm>
#include <numeric>

#include "graphrun/base/messages.h"
#include "graphrun/ops/ops.h"
#include "graphrun/ops/type_rules.h"

namespace gr::onnx_import {
namespace {

using Values = std::vector<Value>;

bool HasZero(const Sizes& sizes) { return std::ranges::count(sizes, Size(0)) > 0; }

// The batch keeps an axis of its own, along which random ops can be cut.
bool MayMerge(const Size& a, const Size& b) { return !a.has_batch() && !b.has_batch(); }

void ExpectValid(const Sizes& sizes) {
  if (sizes.size() > kMaxRank) Fail("a shape may have {} axes, not {}", kMaxRank, sizes.size());
  ShapeOf(sizes).elements();
}

// The size that broadcasting gives along an axis, and whether each is surely that or 1.
std::pair<Size, bool> Broadcast(const std::vector<Array>& arrays, int axis) {
  Size common = 1;
  bool certain = true;
  for (const Array& array : arrays) {
    const Size& size = array.size(axis);
    if (size == 1 || size == common) continue;
    if (common != 1 && common.known() && size.known()) {
      const auto other = std::ranges::find(arrays, common, [&](auto& a) { return a.size(axis); });
      Fail("the shapes {} and {} do not fit together", ToString(other->sizes()),
           ToString(array.sizes()));
    }
    const Size& known = size.known() ? size : common;
    if (known != 1 && known.known() && (size.is_batch() || common.is_batch())) {
      FailOnFixedBatch(fmt::format("the batch meets an axis of size {}", known.number()));
    }
    certain &= common == 1;
    if (common == 1 || size.known() || (size.has_batch() && !common.known())) common = size;
  }
  return {common, certain};
}

// The array that would cost most to move. Of equals, one that an op has already laid out.
size_t Leader(const std::vector<Array>& arrays) {
  const auto weight = [](const Array& array) {
    constexpr double kTypicalUnknown = 100;
    double elements = 1;
    for (const Size& size : array.sizes()) {
      elements *= size.known() ? static_cast<double>(size.number()) : kTypicalUnknown;
    }
    return std::tuple(array.stored().per_tower(), elements,
                      !std::ranges::is_sorted(array.StoredOrder()));
  };
  return std::ranges::max_element(arrays, {}, weight) - arrays.begin();
}

}  // namespace

Ints Span(int64_t first, int64_t last) {
  Ints numbers(std::max<int64_t>(last - first, 0));
  std::iota(numbers.begin(), numbers.end(), first);
  return numbers;
}

Array::Array(const Value& stored, const Sizes& sizes, const Ints& order)
    : stored_(stored), sizes_(sizes), axes_(sizes.size()) {
  for (const int64_t axis : order) stored_sizes_.push_back(sizes[axis]);
  const Shape shape = ShapeOf(stored_sizes_);
  if (!Compatible(shape, stored.shape())) {
    Fail("expected the shape {}, but got {}", ToString(stored_sizes_), ToString(stored.shape()));
  }
  // Each side may know a size that the other does not.
  bool knows_more = false;
  for (int i = 0; i < shape.rank(); ++i) {
    if (stored.shape()[i] >= 0) stored_sizes_[i] = sizes_[order[i]] = stored.shape()[i];
    knows_more |= stored.shape()[i] < 0 && shape[i] != kAnyDim && shape[i] != stored.shape()[i];
    if (stored_sizes_[i] == 1) continue;
    axes_[order[i]] = {static_cast<int>(factors_.size())};
    factors_.push_back(stored_sizes_[i]);
  }
  if (knows_more) stored_ = InShape(stored, stored_sizes_);
}

Array Array::With(const Value& stored) const {
  Array result = *this;
  result.stored_ = stored;
  return result;
}

Array Array::Transposed(const Ints& order) const {
  if (std::ssize(order) != rank()) {
    Fail("the order {} must name each axis of {}", Listed(order), ToString(sizes_));
  }
  AxisMask(ShapeOf(sizes_), order);
  Array result = *this;
  for (int i = 0; i < rank(); ++i) {
    result.sizes_[i] = sizes_[Axis(order[i])];
    result.axes_[i] = axes_[Axis(order[i])];
  }
  return result;
}

Array Array::Reshaped(const Sizes& sizes) const {
  if (sizes == sizes_) return *this;
  ExpectValid(sizes);
  if (Array result = *this; result.TryReshape(sizes)) return result;
  const Value plain = Plain();
  if (Array result(plain, sizes_); result.TryReshape(sizes)) return result;
  return {InShape(plain, sizes), sizes};
}

Array Array::WithRank(int rank) const {
  Sizes sizes = sizes_;
  sizes.insert(sizes.begin(), std::max(rank - this->rank(), 0), 1);
  return Reshaped(sizes);
}

// Deals the factors out to the new axes, cutting one where an axis ends inside it.
bool Array::TryReshape(const Sizes& sizes) {
  if (HasZero(sizes) || HasZero(sizes_)) return false;
  std::vector<int> all;
  for (const std::vector<int>& axis : axes_) all.insert(all.end(), axis.begin(), axis.end());
  // The last entry holds the factors that are still to be dealt.
  axes_.assign(sizes.size(), {});
  axes_.push_back(all);
  std::vector<int>& left = axes_.back();
  for (size_t axis = 0; axis < sizes.size(); ++axis) {
    for (Size needed = sizes[axis]; needed != 1;) {
      if (left.empty()) return false;
      const int next = left[0];
      if (const std::optional<Size> rest = needed.DividedExactly(factors_[next])) {
        needed = *rest;
        axes_[axis].push_back(next);
        left.erase(left.begin());
      } else if (const std::optional<Size> inner = factors_[next].DividedExactly(needed)) {
        SplitFactor(next, needed, *inner);
      } else if (left.size() > 1 && left[1] == next + 1) {
        MergeWithNext(next);
      } else {
        return false;
      }
    }
  }
  if (!left.empty()) return false;
  axes_.pop_back();
  for (std::vector<int>& axis : axes_) {
    for (int i = static_cast<int>(axis.size()) - 2; i >= 0; --i) {
      const int factor = axis[i];
      if (axis[i + 1] == factor + 1 && MayMerge(factors_[factor], factors_[factor + 1])) {
        MergeWithNext(factor);
      }
    }
  }
  sizes_ = sizes;
  return factors_.size() <= kMaxRank;
}

void Array::SplitFactor(int factor, const Size& outer, const Size& inner) {
  factors_[factor] = outer;
  factors_.insert(factors_.begin() + factor + 1, inner);
  for (std::vector<int>& axis : axes_) {
    for (int& other : axis) other += other > factor ? 1 : 0;
    const auto place = std::ranges::find(axis, factor);
    if (place != axis.end()) axis.insert(place + 1, factor + 1);
  }
}

void Array::MergeWithNext(int factor) {
  factors_[factor] = factors_[factor] * factors_[factor + 1];
  factors_.erase(factors_.begin() + factor + 1);
  for (std::vector<int>& axis : axes_) {
    std::erase(axis, factor + 1);
    for (int& other : axis) other -= other > factor ? 1 : 0;
  }
}

Value Array::InOrder(const Ints& order) const {
  Sizes wanted;
  Ints factor_order;
  for (const int64_t axis : order) {
    wanted.push_back(sizes_[axis]);
    factor_order.insert(factor_order.end(), axes_[axis].begin(), axes_[axis].end());
  }
  if (std::ranges::is_sorted(factor_order)) {
    return wanted == stored_sizes_ ? stored_ : InShape(stored_, wanted);
  }
  const Value cut = factors_ == stored_sizes_ ? stored_ : InShape(stored_, factors_);
  const Value moved = Transpose(cut, factor_order);
  const auto is_one_factor = [&](int64_t axis) { return axes_[axis].size() == 1; };
  return std::ranges::all_of(order, is_one_factor) ? moved : InShape(moved, wanted);
}

Ints Array::StoredOrder() const {
  // An axis of size 1 follows the one before it.
  std::vector<int> places(rank());
  for (int axis = 0, last = -1; axis < rank(); ++axis) {
    if (!axes_[axis].empty()) last = std::ranges::min(axes_[axis]);
    places[axis] = last;
  }
  Ints order = Span(0, rank());
  std::ranges::stable_sort(order, {}, [&](int64_t axis) { return places[axis]; });
  return order;
}

Sizes Array::Parts(int axis) const {
  Sizes parts;
  for (const int factor : axes_[axis]) parts.push_back(factors_[factor]);
  return parts;
}

Frame::Frame(const std::vector<Array>& arrays, const Ints& whole, Place place) : whole_(whole) {
  const int rank = std::ranges::max(arrays, {}, &Array::rank).rank();
  for (const Array& array : arrays) arrays_.push_back(array.WithRank(rank));
  const size_t leader = Leader(arrays_);

  std::vector<Sizes> cut(arrays.size());
  for (int axis = 0; axis < rank; ++axis) {
    starts_.push_back(static_cast<int>(sizes_.size()));
    const bool is_whole = std::ranges::count(whole, axis) > 0;
    const auto [common, certain] = is_whole ? std::pair(Size(1), false) : Broadcast(arrays_, axis);
    Sizes parts = {common};
    if (certain && arrays_[leader].size(axis) == common) parts = arrays_[leader].Parts(axis);
    // The later axes may need one each.
    if (sizes_.size() + parts.size() + (rank - axis - 1) > kMaxRank) parts = {common};
    sizes_.insert(sizes_.end(), parts.begin(), parts.end());
    certain_.insert(certain_.end(), parts.size(), certain || is_whole);
    for (size_t i = 0; i < cut.size(); ++i) {
      const Size& own = arrays_[i].size(axis);
      for (const Size& part : parts) cut[i].push_back(certain && own != 1 ? part : own);
    }
  }
  starts_.push_back(static_cast<int>(sizes_.size()));
  for (size_t i = 0; i < cut.size(); ++i) arrays_[i] = arrays_[i].Reshaped(cut[i]);

  order_ = arrays_[leader].StoredOrder();
  if (place == Place::kAnywhere) return;
  for (const int64_t axis : whole) {
    std::erase(order_, starts_[axis]);
    order_.push_back(starts_[axis]);
  }
}

Values Frame::values() const {
  Values values;
  for (const Array& array : arrays_) values.push_back(array.InOrder(order_));
  return values;
}

Value Frame::Trimmed(int index) const {
  const Array ordered = arrays_[index].Transposed(order_);
  const Sizes& sizes = ordered.sizes();
  const auto first = std::ranges::find_if(sizes, [](const Size& size) { return size != 1; });
  return ordered.Reshaped({first, sizes.end()}).Plain();
}

Value Frame::Swapped(int index) const {
  Ints order = order_;
  std::swap(order.end()[-1], order.end()[-2]);
  return arrays_[index].InOrder(order);
}

int Frame::axis(int64_t whole) const {
  return static_cast<int>(std::ranges::find(order_, starts_[whole]) - order_.begin());
}

Sizes Frame::sizes(const Sizes& whole_sizes) const {
  Sizes ordered;
  for (const int64_t axis : order_) ordered.push_back(sizes_[axis]);
  for (size_t i = 0; i < whole_.size(); ++i) ordered[axis(whole_[i])] = whole_sizes[i];
  return ordered;
}

Array Frame::Result(const Value& value, const Sizes& whole_sizes) const {
  // Trimmed operands may have left out leading axes.
  const int missing = static_cast<int>(order_.size()) - value.rank();
  const Value full = missing > 0 ? ExpandDims(value, Span(0, missing)) : value;
  Sizes cut = sizes_;
  for (size_t i = 0; i < whole_.size(); ++i) cut[starts_[whole_[i]]] = whole_sizes[i];
  for (int i = 0; i < full.rank(); ++i) {
    if (!certain_[order_[i]]) cut[order_[i]] = SizeAlong(full, i);
  }
  const Array result(full, cut, order_);
  Sizes sizes;
  for (size_t axis = 0; axis + 1 < starts_.size(); ++axis) {
    const auto parts = result.sizes().begin();
    sizes.push_back(ProductOf({parts + starts_[axis], parts + starts_[axis + 1]}));
  }
  return result.Reshaped(sizes);
}

Array Combine(const std::vector<Array>& arrays,
              const std::function<Value(const Values&)>& function) {
  const Frame frame(arrays);
  Values values;
  for (int i = 0; i < std::ssize(arrays); ++i) values.push_back(frame.Trimmed(i));
  return frame.Result(function(values));
}

Array operator+(const Array& a, const Array& b) {
  return Combine({a, b}, [](const Values& v) { return v[0] + v[1]; });
}

Array operator-(const Array& a, const Array& b) {
  return Combine({a, b}, [](const Values& v) { return v[0] - v[1]; });
}

Array operator*(const Array& a, const Array& b) {
  return Combine({a, b}, [](const Values& v) { return v[0] * v[1]; });
}

Array operator/(const Array& a, const Array& b) {
  return Combine({a, b}, [](const Values& v) { return v[0] / v[1]; });
}

Array CastTo(const Array& x, DType dtype) { return x.With(Cast(x.stored(), dtype)); }

void ExpectBroadcasts(const Array& x, const Sizes& sizes, std::string_view what) {
  const auto fits = [](const Size& from, const Size& to) {
    return from == 1 || from == to || !from.known() || !to.known();
  };
  if (x.rank() > std::ssize(sizes) ||
      !std::equal(x.sizes().rbegin(), x.sizes().rend(), sizes.rbegin(), fits)) {
    Fail("{}, of shape {}, does not broadcast to {}", what, ToString(x.sizes()), ToString(sizes));
  }
}

Value ScalarOf(const Array& x, std::string_view what) {
  if (ProductOf(x.sizes()) != 1) Fail("{} must be one value, not {}", what, ToString(x.sizes()));
  return x.Reshaped({}).Plain();
}

Array Along(const Array& vector, int axis, int rank) {
  if (vector.rank() != 1) Fail("expected a vector, but got the shape {}", ToString(vector.sizes()));
  Sizes sizes(rank, 1);
  sizes[axis] = vector.size(0);
  return vector.Reshaped(sizes);
}

Array Places(const Graph& graph, const Size& count) { return {Iota(graph, count), {count}}; }

Array WithPartsOf(const Array& x, const Array& model, int axis) {
  const Sizes parts = model.Parts(axis);
  if (parts.size() < 2 || x.rank() + parts.size() > kMaxRank) return x;
  Sizes sizes = x.sizes();
  sizes.insert(sizes.erase(sizes.begin() + axis), parts.begin(), parts.end());
  return x.Reshaped(sizes).Reshaped(x.sizes());
}

std::optional<Size> OutsideBatch(const Array& x) {
  Size outside = 1;
  for (int axis = 0; axis < x.rank(); ++axis) {
    for (const Size& part : x.Parts(axis)) {
      if (part.has_batch()) return part.is_batch() ? std::optional(outside) : std::nullopt;
      outside = outside * part;
    }
  }
  return std::nullopt;
}

}  // namespace gr::onnx_import
