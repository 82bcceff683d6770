#include "graphrun/graph/row_index.h"

#include <algorithm>

namespace gr {
namespace {

// Larger constants are not looked through, and larger factors not followed.
constexpr int64_t kMostScanned = 1 << 16;
constexpr int64_t kLargestFactor = int64_t{1} << 30;

bool IsIndexType(const TensorType& type) { return type.dtype == kInt64 || type.dtype == kInt32; }

bool IsSmall(const Size& size) {
  return size.never_negative() && SizeTable::CoefficientOf(size) <= kLargestFactor &&
         SizeTable::FactorsOf(size).size() <= SizeTable::kMostFactors;
}

}  // namespace

void RowIndices::Visit(int n) {
  const Node& node = sharding_.graph().nodes[n];
  if (node.types.size() != 1 || !IsIndexType(node.types[0]) || node.is_leaf()) return;
  if (sharding_.of(n).is_own || sharding_.mark({n}).kind == Mark::kPartial) return;
  if (const std::optional<Form> form = Follow(n)) forms_.emplace(ValueId{n}, *form);
}

bool RowIndices::StayInOwnRow(ValueId indices, const Cut& cut) const {
  const Mark& mark = sharding_.mark(indices);
  const std::optional<Form> form = FormOf(indices);
  return form && mark.kind == Mark::kSplit && mark.cut->factor == cut.factor &&
         form->stride == cut.inner && SurelyAtMost(form->bound, cut.inner);
}

std::optional<RowIndices::Form> RowIndices::FormOf(ValueId value) const {
  const Tensor* constant = sharding_.graph().constant(value);
  if (constant == nullptr) {
    const auto found = forms_.find(value);
    return found == forms_.end() ? std::nullopt : std::optional(found->second);
  }
  if (!IsIndexType(constant->type()) || constant->elements() == 0 ||
      constant->elements() > kMostScanned) {
    return std::nullopt;
  }
  const auto [least, most] = std::ranges::minmax(constant->ToDoubles());
  if (least < 0 || most > kLargestFactor) return std::nullopt;
  return Form{0, 1, most == 0 ? 0 : static_cast<int64_t>(most) + 1};
}

// An element keeps its row only if the input is taken as it lies.
std::optional<RowIndices::Form> RowIndices::Operand(int n, int i) const {
  const std::optional<Form> form = FormOf(sharding_.graph().nodes[n].inputs[i]);
  return form && (form->stride.Is(0) || !sharding_.Converts(n, i)) ? form : std::nullopt;
}

std::optional<RowIndices::Form> RowIndices::Follow(int n) const {
  const Node& node = sharding_.graph().nodes[n];
  SizeTable& sizes = sharding_.sizes();
  if (node.Is("Iota")) {
    const Mark& mark = sharding_.mark({n});
    const int rank = node.types[0].shape.rank();
    if (mark.kind != Mark::kSplit) return Form{0, 1, sizes.Elements({n}, 0, rank)};
    const Size each_row = mark.cut->inner * sizes.Elements({n}, mark.axis + 1, rank);
    return Form{each_row, 1, each_row};
  }
  if (node.Is("ArgMax") || node.Is("ArgMin")) {
    const Shape& shape = sharding_.graph().type(node.inputs[0]).shape;
    return Form{0, 1, sizes.Along(node.inputs[0], shape.Axis(node.attrs.GetInt("axis")))};
  }
  if (node.Is("Gather")) {
    const std::optional<Form> source = Operand(n, 0);
    return source && (source->stride.Is(0) || sharding_.of(n).looks_up_own_rows) ? source
                                                                                 : std::nullopt;
  }
  if (node.Is("Slice")) return OfSlice(n);
  if (node.Is("Mul")) return OfProduct(n);
  if (node.Is("Add")) return OfSum(n);
  const bool keeps_values = node.op->rearranges || node.Is("BroadcastLike") || node.Is("Cast");
  return keeps_values ? Operand(n, 0) : std::nullopt;
}

// Indices into several axes are joined, and then taken apart again.
std::optional<RowIndices::Form> RowIndices::OfSlice(int n) const {
  const GraphDef& graph = sharding_.graph();
  const Node& slice = graph.nodes[n];
  const int joined = slice.inputs[0].node;
  const Node& concat = graph.nodes[joined];
  if (!concat.Is("Concat")) return Operand(n, 0);
  const Shape& shape = concat.types[0].shape;
  const int axis = shape.Axis(slice.attrs.GetInt("axis"));
  const auto is_one_place = [&](ValueId part) { return graph.type(part).shape[axis] == 1; };
  const int64_t place = slice.attrs.GetInt("start");
  if (axis != shape.Axis(concat.attrs.GetInt("axis")) || sharding_.Converts(n, 0) ||
      slice.types[0].shape[axis] != 1 || place < 0 ||
      !std::ranges::all_of(concat.inputs, is_one_place)) {
    return std::nullopt;
  }
  return Operand(joined, static_cast<int>(place));
}

std::optional<RowIndices::Form> RowIndices::OfProduct(int n) const {
  const Node& node = sharding_.graph().nodes[n];
  for (const int i : {0, 1}) {
    std::optional<Form> form = Operand(n, i);
    const ValueId other = node.inputs[1 - i];
    if (form && form->bound.Is(0)) return form;
    if (!form || sharding_.graph().type(other) != TensorType{kInt64, {}}) continue;
    const Size factor = sharding_.sizes().ValueOf(other);
    if (!IsSmall(factor) || !IsSmall(form->stride) || !IsSmall(form->bound)) continue;
    return Form{form->stride * factor, form->unit * factor, form->bound * factor};
  }
  return std::nullopt;
}

// One term must fit between two values of the other.
std::optional<RowIndices::Form> RowIndices::OfSum(int n) const {
  for (const int i : {0, 1}) {
    std::optional<Form> large = Operand(n, i);
    const std::optional<Form> small = Operand(n, 1 - i);
    if (!large || !small || !small->stride.Is(0)) continue;
    if (small->bound.Is(0)) return large;
    if (!large->bound.Is(0) && SurelyAtMost(small->bound, large->unit)) {
      return Form{large->stride, 1, large->bound};
    }
  }
  return std::nullopt;
}

}  // namespace gr
