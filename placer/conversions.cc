#include "graphrun/placer/conversions.h"

#include <algorithm>
#include <utility>

#include "graphrun/base/messages.h"

namespace gr {
namespace {

Attrs Int64Constant(int64_t number) { return {{"value", Tensor::Of<int64_t>({}, {number})}}; }

Size ProductOver(const Sizes& sizes, int first, int last) {
  return ProductOf({sizes.begin() + first, sizes.begin() + last});
}

}  // namespace

Conversions::Conversions(const Sharding& sharding, GraphDef& tower, bool has_micro_batches)
    : sharding_(sharding),
      sizes_(sharding.sizes()),
      tower_(tower),
      has_micro_batches_(has_micro_batches) {
  for (int n = 0; n < std::ssize(tower.nodes); ++n) {
    if (IsReservedInput(tower.nodes[n])) reserved_.emplace(tower.nodes[n].name, ValueId{n, 0});
  }
}

void Conversions::Serve(int node, std::string reason) {
  served_ = node;
  reason_ = std::move(reason);
}

ValueId Conversions::Add(std::string_view op, std::vector<ValueId> inputs, Attrs attrs) {
  const Node& served = tower_.nodes[served_];
  return tower_.Add({.name = fmt::format("{}/{}_{}", served.name, op, tower_.nodes.size()),
                     .op = &FindOp(op),
                     .inputs = std::move(inputs),
                     .attrs = std::move(attrs),
                     .role = served.role,
                     .origin = served.name,
                     .stage = served.stage});
}

ValueId Conversions::As(ValueId value, const Mark& wanted, bool broadcasts) {
  if (sharding_.mark(value) == wanted) return value;
  if (wanted.kind == Mark::kWhole) return Whole(value);
  for (auto [slice, end] = slices_.equal_range(value); slice != end; ++slice) {
    if (slice->second.first == wanted) return slice->second.second;
  }
  const ValueId slice = Slice(value, wanted, broadcasts);
  slices_.emplace(value, std::pair(wanted, slice));
  return slice;
}

ValueId Conversions::TypeAs(ValueId value, const Mark& wanted) {
  const Mark& mark = sharding_.mark(value);
  const bool is_split = wanted.kind == Mark::kSplit;
  if (mark.kind != Mark::kSplit && !is_split) return value;
  // A piece is as long wherever in the axis the factor lies.
  if (mark.kind == wanted.kind && mark.axis == wanted.axis &&
      mark.cut->factor == wanted.cut->factor) {
    return value;
  }
  return Zeros(LengthsOf(sizes_.Of(value), wanted, !is_split), tower_.type(value).dtype);
}

ValueId Conversions::Shared(ValueId whole) {
  if (!tower_.producer(whole).per_tower) return whole;
  if (!shared_.contains(whole)) shared_[whole] = Add("FirstCopy", {whole});
  return shared_[whole];
}

ValueId Conversions::StartOf(const Cut& cut, const Size& scale) {
  return Times(Reserved(reserved::kFirstRow, cut.factor), cut.inner * scale);
}

ValueId Conversions::Whole(ValueId value) {
  const Mark& mark = sharding_.mark(value);
  if (mark.kind == Mark::kWhole) return value;
  if (const auto known = wholes_.find(value); known != wholes_.end()) return known->second;
  // The collective stands where its input is made.
  const int user = std::exchange(served_, value.node);
  ValueId whole;
  if (mark.kind == Mark::kPartial) {
    whole = Total(value);
  } else if (sharding_.of(value.node).is_free) {
    whole = {Recompute(value.node).node, value.output};
  } else {
    whole = Gather(value);
  }
  served_ = user;
  return wholes_[value] = whole;
}

// The node on whole inputs.
ValueId Conversions::Recompute(int n) {
  if (const auto known = recomputed_.find(n); known != recomputed_.end()) return known->second;
  const Node& node = sharding_.graph().nodes[n];
  // The place of the first row, or the number of the first tower.
  if (node.inputs.empty()) return Add("Constant", {}, Int64Constant(0));
  std::vector<ValueId> inputs;
  inputs.reserve(node.inputs.size());
  for (int i = 0; i < std::ssize(node.inputs); ++i) {
    inputs.push_back(i < OperandCountOf(node) ? Whole(node.inputs[i]) : TypeAs(node.inputs[i], {}));
  }
  const ValueId whole = Add(node.op->name, std::move(inputs), node.attrs);
  tower_.nodes[whole.node].after = node.after;
  return recomputed_[n] = whole;
}

ValueId Conversions::Total(ValueId partial) {
  const Node& node = sharding_.graph().producer(partial);
  const NodeMarks& marks = sharding_.of(partial.node);
  const Combine combine = sharding_.mark(partial).combine;
  if (combine != Combine::kSum) {
    const std::string reduction = combine == Combine::kMax ? "max" : "min";
    return Collective("AllReduce", partial, {{"reduction", reduction}});
  }
  const bool reduces_rows =
      OperandCountOf(node) > 0 && std::ranges::count(marks.takes, Mark::kSplit, &Mark::kind) > 0;
  if (!marks.is_free || reduces_rows) return Collective("SumOverBatch", partial);

  const bool is_size = tower_.type(partial) == TensorType{kInt64, {}};
  const Size size = is_size ? sizes_.ValueOf(partial) : 0;
  const std::optional<Size> rows = size.rows();
  if (!rows) return {Recompute(partial.node).node, partial.output};
  // Towers that are fed one by one may differ in their other sizes, so those products are added.
  if (!size.is_per_row() || (size / *rows).known()) return Scalar(size, true);
  return Collective("SumOverBatch", OwnLength(size / *rows, *rows).scalar);
}

ValueId Conversions::Gather(ValueId split) {
  const Mark& mark = sharding_.mark(split);
  if (!has_micro_batches_ && mark.axis == 0 && mark.cut->outer == 1) {
    return Collective("AllGather", split);
  }
  const Sizes sizes = sizes_.Of(split);
  const auto [before, ahead, own, behind] = StretchesOf(sizes, mark);
  ValueId flat = Reshaped(split, {before, own});
  if (has_micro_batches_) {
    // Only a sum spans the micro-batches, so each piece adds itself to zeros.
    const DType dtype = tower_.type(split).dtype;
    const DType summed = dtype == kBool ? kUInt8 : dtype;
    const std::vector<ValueId> parts = {Zeros({before, ahead}, summed),
                                        Add("Cast", {flat}, {{"dtype", ToString(summed)}}),
                                        Zeros({before, behind}, summed)};
    flat = Collective("SumOverBatch", Add("Concat", parts, {{"axis", int64_t{1}}}));
    flat = Add("Cast", {flat}, {{"dtype", ToString(dtype)}});
  } else {
    const Attrs swap = {{"order", Ints{1, 0}}};
    flat = Add("Transpose", {Collective("AllGather", Add("Transpose", {flat}, swap))}, swap);
  }
  return Reshaped(flat, LengthsOf(sizes, {}, true));
}

ValueId Conversions::Slice(ValueId value, const Mark& wanted, bool broadcasts) {
  ValueId whole = Whole(value);
  Sizes sizes = sizes_.Of(value);
  const Cut& cut = *wanted.cut;
  const bool may_be_one = broadcasts && !sizes[wanted.axis].rows();
  sizes[wanted.axis] = cut.outer * cut.factor * cut.inner;
  if (may_be_one) whole = Add("BroadcastLike", {whole, Zeros(LengthsOf(sizes, {}, true))});

  const auto [before, ahead, own, behind] = StretchesOf(sizes, wanted);
  const Size rest = cut.factor * cut.inner * ProductOver(sizes, wanted.axis + 1, std::ssize(sizes));
  const std::vector<ValueId> inputs = {Reshaped(whole, {before, WholeLength(rest, false)}),
                                       Zeros({before, ahead}, tower_.type(value).dtype),
                                       Zeros({before, own}, tower_.type(value).dtype),
                                       Zeros({before, behind}, tower_.type(value).dtype)};
  const ValueId piece = Add("ConcatGrad", inputs, {{"axis", int64_t{1}}, {"index", int64_t{1}}});
  return Reshaped(piece, LengthsOf(sizes, wanted, false));
}

ValueId Conversions::Collective(std::string_view op, ValueId input, Attrs attrs) {
  attrs.Set("reason", reason_);
  return Add(op, {input}, std::move(attrs));
}

ValueId Conversions::Reserved(std::string_view base, const Size& rows) {
  const std::string name = reserved::NameFor(base, sizes_.InputWith(rows));
  if (!reserved_.contains(name)) {
    reserved_[name] = tower_.Add(
        {.name = name, .op = &FindOp("Input"), .attrs = {{"type", reserved::TypeOf(name)}}});
  }
  return reserved_[name];
}

// A size of the global batch. Unless `shared`, each tower reads its other sizes itself.
ValueId Conversions::Scalar(const Size& size, bool shared) {
  std::optional<ValueId> product;
  const int64_t number = SizeTable::CoefficientOf(size);
  if (number != 1 || size.known()) product = Add("Constant", {}, Int64Constant(number));
  for (const int index : SizeTable::FactorsOf(size)) {
    const SizeTable::Symbol symbol = sizes_.symbol(index);
    ValueId factor;
    if (symbol.is_rows) {
      factor = Reserved(reserved::kAllRows, sizes_.FromSymbol(index));
    } else if (symbol.axis < 0) {
      factor = Whole(symbol.origin);
    } else {
      if (!measured_.contains(index)) {
        measured_[index] = Add("DimSize", {symbol.origin}, {{"axis", int64_t{symbol.axis}}});
      }
      factor = measured_[index];
    }
    if (shared) factor = Shared(factor);
    product = product ? Add("Mul", {*product, factor}) : factor;
  }
  return product.value_or(ValueId());
}

ValueId Conversions::Times(ValueId scalar, const Size& size) {
  return size.Is(1) ? scalar : Add("Mul", {scalar, Scalar(size, false)});
}

Conversions::Length Conversions::WholeLength(const Size& size, bool shared) {
  return size.known() ? Length{size.number()} : Length{kAnyDim, Scalar(size, shared)};
}

Conversions::Length Conversions::OwnLength(const Size& rest, const Size& factor) {
  return {rest.Is(1) ? kBatch : kAnyDim, Times(Reserved(reserved::kRows, factor), rest)};
}

Conversions::Lengths Conversions::LengthsOf(const Sizes& sizes, const Mark& mark, bool shared) {
  Lengths lengths;
  for (int axis = 0; axis < std::ssize(sizes); ++axis) {
    const bool is_cut = mark.kind == Mark::kSplit && axis == mark.axis;
    lengths.push_back(is_cut ? OwnLength(mark.cut->outer * mark.cut->inner, mark.cut->factor)
                             : WholeLength(sizes[axis], shared));
  }
  return lengths;
}

Conversions::Stretches Conversions::StretchesOf(const Sizes& sizes, const Mark& mark) {
  const Cut& cut = *mark.cut;
  const Size later_axes = ProductOver(sizes, mark.axis + 1, std::ssize(sizes));
  const Length before = WholeLength(ProductOver(sizes, 0, mark.axis) * cut.outer, false);
  const ValueId ahead = StartOf(cut, later_axes);
  const Length own = OwnLength(cut.inner * later_axes, cut.factor);
  const ValueId all = Scalar(cut.factor * cut.inner * later_axes, false);
  const ValueId behind = Add("Sub", {Add("Sub", {all, ahead}), own.scalar});
  return {before, {kAnyDim, ahead}, own, {kAnyDim, behind}};
}

ValueId Conversions::Zeros(const Lengths& lengths, DType dtype) {
  TensorType type{dtype, {}};
  std::vector<ValueId> open;
  for (const Length& length : lengths) {
    type.shape.push_back(length.dim);
    if (length.dim < 0) open.push_back(length.scalar);
  }
  return Add("SizedZeros", std::move(open), {{"type", type}});
}

ValueId Conversions::Reshaped(ValueId value, const Lengths& lengths) {
  return Add("ReshapeLike", {value, Zeros(lengths)});
}

}  // namespace gr
