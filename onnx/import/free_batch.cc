#include "graphrun/onnx/import/free_batch.h"

#include <algorithm>
#include <utility>

#include "graphrun/onnx/model_edits.h"
#include "graphrun/ops/shape.h"

namespace gr::onnx_import {
namespace {

// Empty if there is none.
std::optional<int> AxisOfRows(const Sizes& sizes) {
  const auto found = std::ranges::find_if(sizes, &Size::has_batch);
  return found == sizes.end() ? std::nullopt : std::optional<int>(found - sizes.begin());
}

// Of a shape that is given as an input, if it is known by now.
std::optional<Sizes> KnownShape(const Binding* shape) {
  if (shape == nullptr || shape->dtype() != kInt64 || shape->sizes().size() != 1) return {};
  if (shape->elements() != nullptr) return *shape->elements();
  const Tensor* constant = shape->constant();
  if (constant == nullptr || constant->elements() > kMaxRank) return {};
  const Ints sizes = IntegersOf(*constant);
  return Sizes(sizes.begin(), sizes.end());
}

Binding ShapeBinding(const Sizes& sizes) { return {{kInt64, {std::ssize(sizes)}}, sizes}; }

}  // namespace

void BatchFreer::Adapt(const Step& step, std::vector<Binding*>& inputs) {
  adapted_.clear();
  if (inputs.empty() || inputs[0] == nullptr || inputs[0]->sequence() != nullptr) return;
  const std::string_view op = step.op->name;
  const Sizes& sizes = inputs[0]->sizes();
  if (op == "Reshape" && AxisOfRows(sizes)) {
    AdaptReshape(inputs[0]->In(graph_), inputs[1]);
  } else if (op == "Expand") {
    AdaptSizes(sizes, /*may_add_rows=*/!inputs[0]->settled, inputs[1]);
  } else if (op == "Resize" && inputs.size() > 3) {
    AdaptSizes(sizes, /*may_add_rows=*/false, inputs[3]);
  } else if (op == "Gather" && !inputs[0]->settled && !AxisOfRows(sizes) && inputs[1] != nullptr &&
             inputs[1]->sizes().size() > 1 && fixed_ > 1) {
    // Such as the positions of a transformer's tokens, which are the same in each row.
    if (Binding* indices = WithRows(*inputs[1], 0)) inputs[1] = indices;
  } else if (op == "GatherND" && !sizes.empty() && sizes[0].is_batch() && inputs[1] != nullptr &&
             IntAttribute(step.node, "batch_dims", 0) == 0) {
    AdaptRowNumbers(inputs[1]);
  } else if ((op == "LSTM" || op == "GRU" || op == "RNN") && AxisOfRows(sizes)) {
    // The first states, which an exporter writes out as zeros for each row.
    for (size_t i = 5; i < std::min<size_t>(inputs.size(), 7); ++i) {
      if (inputs[i] == nullptr || inputs[i]->sizes().size() != 3) continue;
      if (Binding* state = WithRows(*inputs[i], IntAttribute(step.node, "layout", 0) == 0 ? 1 : 0))
        inputs[i] = state;
    }
  } else if (step.op->is_elementwise || op == "Concat" || op == "MatMul") {
    AdaptOperands(step, inputs);
  }
}

// Puts the rows into the axis of the new shape that holds them at the fixed size.
void BatchFreer::AdaptReshape(const Array& x, Binding*& target) {
  std::optional<Sizes> sizes = KnownShape(target);
  const std::optional<Size> outside = OutsideBatch(x);
  const std::optional<Size> per_row = ProductOf(x.sizes()).DividedExactly(rows_);
  if (!sizes || !outside || !per_row || AxisOfRows(*sizes)) return;
  for (int axis = 0; axis < std::min<int64_t>(std::ssize(*sizes), x.rank()); ++axis) {
    if ((*sizes)[axis] != 0) continue;
    if (x.size(axis).has_batch()) return;
    (*sizes)[axis] = x.size(axis);
  }
  if (const auto open = std::ranges::find(*sizes, Size(-1)); open != sizes->end()) {
    *open = 1;
    const std::optional<Size> rest = (*per_row * fixed_).DividedExactly(ProductOf(*sizes));
    if (!rest) return;
    *open = *rest;
  }
  if (ProductOf(*sizes) != *per_row * fixed_) return;
  // At a fixed size of 1 several axes fit. Best is one that holds the rows alone, then one that
  // they lead, as they do the heads of attention; but the last axis is rarely theirs.
  std::optional<std::pair<int, int>> best;
  Size before = 1;
  for (int axis = 0; axis < std::ssize(*sizes); before = before * (*sizes)[axis++]) {
    const Size& size = (*sizes)[axis];
    if (!outside->DividedExactly(before) || !(before * size).DividedExactly(*outside * fixed_)) {
      continue;
    }
    const bool is_last = axis > 0 && axis + 1 == std::ssize(*sizes);
    const std::pair choice(is_last ? 3 : before != *outside ? 2 : size != fixed_ ? 1 : 0, axis);
    best = std::min(choice, best.value_or(choice));
  }
  if (!best) return;
  Size& size = (*sizes)[best->second];
  size = size / fixed_ * rows_;
  target = Keep(ShapeBinding(*sizes));
}

// For a shape whose axes are those of a value of the given `sizes`.
void BatchFreer::AdaptSizes(const Sizes& sizes, bool may_add_rows, Binding*& target) {
  std::optional<Sizes> wanted = KnownShape(target);
  if (!wanted || wanted->empty() || AxisOfRows(*wanted)) return;
  if (const std::optional<int> axis = AxisOfRows(sizes)) {
    const int64_t at = *axis + std::ssize(*wanted) - std::ssize(sizes);
    if (at < 0 || (*wanted)[at] * rows_ != sizes[*axis] * fixed_) return;
    (*wanted)[at] = sizes[*axis];
  } else {
    const bool repeats =
        wanted->size() > sizes.size() || (wanted->size() == sizes.size() && sizes[0] == 1);
    if (!may_add_rows || !repeats || fixed_ == 1 || (*wanted)[0] != fixed_) return;
    (*wanted)[0] = rows_;
  }
  target = Keep(ShapeBinding(*wanted));
}

// Indices by which each row picks the same places of its own, as x[arange(batch), ...] does.
void BatchFreer::AdaptRowNumbers(Binding*& indices) {
  const Tensor* given = indices->constant();
  if (given == nullptr || given->dtype() != kInt64 || given->shape().rank() < 2 ||
      given->shape()[0] != fixed_ || given->elements() == 0) {
    return;
  }
  const int64_t depth = given->shape().back();
  Tensor within = given->Clone();
  for (int64_t i = 0; i < within.elements(); i += depth) {
    if (std::exchange(within.data<int64_t>()[i], 0) != i / (within.elements() / fixed_)) return;
  }
  const std::optional<Tensor> one = CommonSlice(within, 0);
  if (!one) return;
  // Joined, so that the placer sees which index is the row's number.
  Sizes sizes = KnownSizes(one->shape());
  sizes[0] = rows_;
  const Array places(graph_.Constant(*one));
  const int last = places.rank() - 1;
  std::vector<Value> parts;
  for (int64_t i = 0; i < depth; ++i) {
    sizes[last] = 1;
    const Array part = i == 0 ? Along(Places(graph_, rows_), 0, places.rank())
                              : Array(Slice(places.stored(), last, i, i + 1));
    parts.push_back(Expanded(part, sizes).Plain());
  }
  sizes[last] = depth;
  indices = Keep(Array(Concat(parts, last), sizes));
}

// An operand that was worked out at export may repeat itself for each row, as a mask does.
void BatchFreer::AdaptOperands(const Step& step, std::vector<Binding*>& inputs) {
  const auto has_rows = [](const Binding* x) { return x != nullptr && AxisOfRows(x->sizes()); };
  const auto leader = std::ranges::find_if(inputs, has_rows);
  if (leader == inputs.end()) return;
  const Sizes sizes = (*leader)->sizes();
  const int64_t from_end = std::ssize(sizes) - AxisOfRows(sizes).value_or(0);
  if (step.op->name == "MatMul" && from_end <= 2) return;
  for (Binding*& input : inputs) {
    if (input == nullptr || has_rows(input) || std::ssize(input->sizes()) < from_end) continue;
    const int axis = static_cast<int>(std::ssize(input->sizes()) - from_end);
    if (step.op->name == "Concat") {
      if (Binding* part = WithRows(*input, axis)) input = part;
    } else if (input->constant() != nullptr && input->sizes()[axis] != 1 &&
               input->sizes()[axis] * rows_ == sizes.end()[-from_end] * fixed_) {
      if (const std::optional<Tensor> slice = CommonSlice(*input->constant(), axis)) {
        input = Keep(*slice);
      }
    }
  }
}

// Null unless `x` has the fixed size along the axis, and is the same all along it.
Binding* BatchFreer::WithRows(const Binding& x, int axis) {
  if (x.sizes()[axis] != fixed_) return nullptr;
  Binding one = x;
  if (fixed_ > 1) {
    const auto slice = x.constant() != nullptr ? CommonSlice(*x.constant(), axis) : std::nullopt;
    if (!slice) return nullptr;
    one = *slice;
  }
  Sizes sizes = x.sizes();
  sizes[axis] = rows_;
  return Keep(Expanded(one.In(graph_), sizes));
}

void BatchFreer::ExpectRowsApart(const Step& step, const std::vector<Binding*>& inputs,
                                 const std::vector<Call::Output>& outputs) const {
  const std::string_view op = step.op->name;
  // A batch norm is defined for any number of rows.
  const bool is_norm = op == "BatchNormalization";
  bool apart = true;
  std::optional<int64_t> place;
  for (int i = 0; i < std::ssize(inputs) && i < step.op->types_from; ++i) {
    if (inputs[i] == nullptr || !AxisOfRows(inputs[i]->sizes())) continue;
    // Operands must meet row by row, which in a product rules out the last two axes.
    const Sizes& sizes = inputs[i]->sizes();
    const int64_t from_end = std::ssize(sizes) - AxisOfRows(sizes).value_or(0);
    if (place && (step.op->is_elementwise || op == "MatMul" || op == "Concat")) {
      apart &= from_end == place && (op != "MatMul" || from_end > 2);
    }
    apart &= !(place && op == "Gemm" && i == 1);
    place = from_end;
    // Without axes it would take the one row's axis too.
    apart &= op != "Squeeze" || fixed_ > 1 || inputs.size() > 1 || step.node.attribute_size() > 0;
  }
  for (size_t i = 0; i < (is_norm ? 1 : outputs.size()) && place; ++i) {
    const std::optional<Binding>& output = outputs[i].binding;
    if (!output || output->sequence() != nullptr) continue;
    apart &= std::ranges::count_if(output->sizes(), &Size::has_batch) == 1 &&
             std::ranges::count_if(output->sizes(), &Size::is_per_row) == 1;
  }
  if (!apart) Fail("it mixes the rows, or needs {} of them", fixed_);
}

}  // namespace gr::onnx_import
