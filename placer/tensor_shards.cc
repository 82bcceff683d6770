#include "graphrun/placer/tensor_shards.h"

#include <algorithm>
#include <utility>

#include "graphrun/base/messages.h"
#include "graphrun/graph/passes.h"
#include "graphrun/placer/placed_ops.h"
#include "graphrun/placer/tensor_regions.h"

namespace gr {
namespace {

using Values = std::vector<ValueId>;
using Way = NodeCuts::Way;

// The shard that has the whole values.
constexpr int kLead = 0;

// A value of the old graph in the new one.
struct Held {
  std::optional<ValueId> whole;
  // One for each shard, if it is split or partial.
  Values parts;
  MaybeCut cut;
  Combine combine = Combine::kNone;
};

class ShardWriter {
 public:
  ShardWriter(const GraphDef& tower, const Placement& placement, const FusionMarks& marks)
      : tower_(tower),
        users_(Users(tower)),
        shards_(placement.tensor_shards),
        devices_(placement.devices_per_stage),
        old_marks_(marks),
        result_{.defaults = tower.defaults, .tower_view = tower.tower_view},
        copies_(tower.nodes.size()) {}

  GraphDef Run(const TowerCuts& cuts) {
    for (n_ = 0; n_ < std::ssize(tower_.nodes); ++n_) {
      if (const auto own = cuts.find(n_); own != cuts.end()) {
        Split(own->second);
      } else if (!AddTermByTerm()) {
        Keep();
      }
    }
    for (MetricDef metric : tower_.metrics) {
      metric.sum = Whole(metric.sum);
      if (metric.weight) metric.weight = Whole(*metric.weight);
      result_.metrics.push_back(std::move(metric));
    }
    for (const auto& [name, value] : tower_.outputs)
      result_.outputs.push_back({name, Whole(value)});
    result_.updates = CopiesOf(tower_.updates);
    return std::move(result_);
  }

  FusionMarks marks;
  std::vector<ShardedVariable> variables;

 private:
  const Node& node() const { return tower_.nodes[n_]; }

  std::vector<int> CopiesOf(const std::vector<int>& nodes) const {
    std::vector<int> copies;
    for (const int n : nodes) copies.insert(copies.end(), copies_[n].begin(), copies_[n].end());
    return copies;
  }

  // In the stage of the node in hand.
  ValueId Append(int shard, Node made) {
    const auto mark = old_marks_.find(node().name);
    marks[made.name] = (mark == old_marks_.end() ? 0 : mark->second) * shards_ + shard;
    made.stage = node().stage * devices_ + shard * devices_ / shards_;
    made.after = CopiesOf(node().after);
    return result_.Add(std::move(made));
  }

  ValueId Add(int shard, std::string_view op, Values inputs, Attrs attrs = {}) {
    return Append(shard, {.name = fmt::format("{}/{}_{}", node().name, op, result_.nodes.size()),
                          .op = &FindOp(op),
                          .inputs = std::move(inputs),
                          .attrs = std::move(attrs),
                          .role = node().role,
                          .origin = node().origin});
  }

  ValueId Scalar(int64_t number, DType dtype = kInt64) {
    return Add(kLead, "Constant", {},
               {{"value", Tensor::Scalar(static_cast<double>(number), dtype)}});
  }

  ValueId Slice(int shard, ValueId x, int64_t axis, int64_t start, int64_t count) {
    return Add(shard, "Slice", {x}, {{"axis", axis}, {"start", start}, {"stop", start + count}});
  }

  ValueId Concat(int shard, const Values& parts, int64_t axis) {
    return parts.size() == 1 ? parts[0] : Add(shard, "Concat", parts, {{"axis", axis}});
  }

  ValueId Total(const Values& terms, Combine combine = Combine::kSum) {
    const char* op = combine == Combine::kSum   ? "Add"
                     : combine == Combine::kMax ? "Maximum"
                                                : "Minimum";
    ValueId total = terms[0];
    for (size_t k = 1; k < terms.size(); ++k) total = Add(kLead, op, {total, terms[k]});
    return total;
  }

  template <typename Make>
  Values ForShards(const Make& make) {
    Values parts(shards_);
    for (int shard = 0; shard < shards_; ++shard) parts[shard] = make(shard);
    return parts;
  }

  // The conversions. Those that move elements stand where the value is made.

  ValueId Whole(ValueId value) {
    Held& held = held_.at(value);
    if (held.whole) return *held.whole;
    const int user = std::exchange(n_, value.node);
    const ValueId whole =
        held.cut ? Joined(held.parts, *held.cut) : Total(held.parts, held.combine);
    n_ = user;
    held.whole = whole;
    return whole;
  }

  ValueId Joined(const Values& parts, const AxisCut& cut) {
    if (cut.outer == 1) return Concat(kLead, parts, cut.axis);
    Values pieces;
    for (int64_t block = 0; block < cut.outer; ++block) {
      for (const ValueId part : parts) {
        const int64_t count = result_.type(part).shape[cut.axis] / cut.outer;
        pieces.push_back(Slice(kLead, part, cut.axis, block * count, count));
      }
    }
    return Concat(kLead, pieces, cut.axis);
  }

  ValueId PartOf(ValueId whole, const AxisCut& cut, int shard, int where) {
    const Shape shape = result_.type(whole).shape;
    const auto [first, count] = cut.PartOfBlock(shape, shards_, shard);
    Values pieces(cut.outer);
    for (int64_t block = 0; block < cut.outer; ++block) {
      pieces[block] =
          Slice(where, whole, cut.axis, block * (shape[cut.axis] / cut.outer) + first, count);
    }
    return Concat(where, pieces, cut.axis);
  }

  // A shard reshapes for itself what it has been sent already.
  ValueId WholeOn(ValueId value, int shard) {
    const Node& maker = tower_.producer(value);
    if (shard == kLead || !maker.Is("Reshape") || !maker.after.empty() || maker.local ||
        !held_.at(value).parts.empty() || !maker.per_tower) {
      return Whole(value);
    }
    return Add(shard, "Reshape", {Whole(maker.inputs[0])}, maker.attrs);
  }

  // Anything of the type that the value would have. Nothing is computed for it.
  ValueId TypeAs(ValueId value, const MaybeCut& cut, int shard) {
    const Held& held = held_.at(value);
    if (held.cut == cut) return held.parts.empty() ? Whole(value) : held.parts[shard];
    const TensorType type = ShardType(tower_.type(value), cut, shards_, shard);
    if (type.shape.is_static()) return Add(shard, "Zeros", {}, {{"type", type}});
    const auto like = [&](int k) {
      return Add(shard, "ZerosLike", {held.parts.empty() ? Whole(value) : held.parts[k]});
    };
    const ValueId whole = held.cut ? Concat(shard, ForShards(like), held.cut->axis) : like(0);
    return cut ? Slice(shard, whole, cut->axis, 0, type.shape[cut->axis]) : whole;
  }

  // Input `i` of the node in hand.
  ValueId Input(int i, const MaybeCut& cut = {}, int shard = kLead) {
    const ValueId value = node().inputs[i];
    if (IsShapeOnly(node(), i)) return TypeAs(value, cut, shard);
    if (!cut) return WholeOn(value, shard);
    return held_.at(value).cut == cut ? held_.at(value).parts[shard]
                                      : PartOf(Whole(value), *cut, shard, kLead);
  }

  // The nodes.

  void Give(int output, Held held) {
    for (const ValueId part : held.parts) copies_[n_].push_back(part.node);
    if (held.whole) copies_[n_].push_back(held.whole->node);
    held_[{n_, output}] = std::move(held);
  }

  void Keep() {
    Node copy = node();
    copy.inputs.clear();
    for (int i = 0; i < std::ssize(node().inputs); ++i) {
      const Held& held = held_.at(node().inputs[i]);
      const Values taken = held.cut && copy.Is("AllFinite") ? held.parts : Values{Input(i)};
      copy.inputs.insert(copy.inputs.end(), taken.begin(), taken.end());
    }
    const int made = Append(kLead, std::move(copy)).node;
    copies_[n_] = {made};
    for (int k = 0; k < std::ssize(node().types); ++k) held_[{n_, k}].whole = {made, k};
  }

  // Puts a sum off, so that the gradients from q, k and v share one.
  bool AddTermByTerm() {
    if (!node().Is("Add") || node().local) return false;
    const auto is_open = [&](ValueId value) {
      const Held& held = held_.at(value);
      const auto readers =
          std::ranges::count_if(users_[value.node], [](int user) { return user != kOutside; });
      return !held.whole && !held.cut && held.combine == Combine::kSum && readers == 1;
    };
    const ValueId a = node().inputs[0];
    const ValueId b = node().inputs[1];
    if (tower_.type(a) != tower_.type(b) || (!is_open(a) && !is_open(b))) return false;
    const bool both = is_open(a) && is_open(b);
    const ValueId other = is_open(a) ? b : a;
    Values terms = held_.at(is_open(a) ? a : b).parts;
    for (int shard = 0; shard < (both ? shards_ : 1); ++shard) {
      terms[shard] =
          Add(shard, "Add", {terms[shard], both ? held_.at(other).parts[shard] : Whole(other)});
    }
    Give(0, {.parts = terms, .combine = Combine::kSum});
    return true;
  }

  void Split(const NodeCuts& cuts) {
    const AxisCut cut = (cuts.way == Way::kLookupGrad ? cuts.gives[0]
                         : cuts.takes.empty()         ? std::nullopt
                                                      : cuts.takes[0])
                            .value_or(AxisCut());
    switch (cuts.way) {
      case Way::kCopies:
        return Copy(cuts);
      case Way::kDropout:
        return Drop(cut);
      case Way::kLookup:
        return LookUp(cut);
      case Way::kLookupGrad:
        return LookUpBackward(cut);
      case Way::kCrossEntropy:
        return CrossEntropy(cut);
      case Way::kArgMax:
        return ArgMax(cut);
    }
  }

  void Copy(const NodeCuts& cuts) {
    Values parts = ForShards([&](int shard) {
      Node copy = node();
      copy.name = fmt::format("{}/shard_{}_of_{}", copy.name, shard, shards_);
      copy.attrs = ShardAttrs(tower_, node(), cuts, shards_, shard);
      for (int i = 0; i < std::ssize(copy.inputs); ++i)
        copy.inputs[i] = Input(i, cuts.takes[i], shard);
      return Append(shard, std::move(copy));
    });
    if (const MaybeCut cut = node().is_variable() ? cuts.gives[0] : std::nullopt) {
      ShardedVariable& variable = variables.emplace_back(ShardedVariable{
          node().name, node().types[0].shape.elements(0, cut->axis) * cut->outer, cut->factor});
      for (const ValueId part : parts) variable.shards.push_back(result_.producer(part).name);
    }
    for (int k = 0; k < std::ssize(node().types); ++k) {
      for (ValueId& part : parts) part.output = k;
      Give(k, {.parts = parts, .cut = cuts.gives[k], .combine = cuts.combine});
    }
  }

  // Each shard draws the whole mask, so that the same elements are dropped as without shards.
  void Drop(const AxisCut& cut) {
    const auto dropped = [&](int shard) {
      const ValueId like = TypeAs(node().inputs[0], {}, shard);
      const ValueId ones = Add(shard, "BroadcastLike", {Scalar(1, node().types[0].dtype), like});
      const ValueId mask =
          Add(shard, "Dropout", {ones, Input(1), Input(2), Input(3)}, node().attrs);
      return Add(shard, "Mul", {Input(0, cut, shard), PartOf(mask, cut, shard, shard)});
    };
    Give(0, {.parts = ForShards(dropped), .cut = cut});
  }

  // 0, 1, 2 and so on.
  ValueId Places(int shard, int64_t count) {
    return Add(shard, "Iota", {Add(shard, "Zeros", {}, {{"type", TensorType{kInt64, {count}}}})});
  }

  // Input 1 as places from 0 on. No shard could tell by itself that one is out of range.
  ValueId CheckedPlaces(int64_t count, bool from_end) {
    return Add(kLead, "Gather", {Places(kLead, count), Input(1)},
               {{"axis", int64_t{0}}, {"from_end", from_end}});
  }

  struct OwnPlaces {
    // 0 for those of other shards.
    ValueId places;
    // Broadcasts over what is looked up.
    ValueId are_own;
  };
  OwnPlaces OwnOf(ValueId places, const Shape& table, const AxisCut& cut, int shard) {
    const auto [first, count] = cut.PartOfBlock(table, shards_, shard);
    const ValueId own = Add(shard, "Sub", {places, Scalar(first)});
    const ValueId inside =
        Add(shard, "And",
            {Add(shard, "LessEqual", {Scalar(0), own}), Add(shard, "Less", {own, Scalar(count)})});
    Ints later_axes;
    for (int axis = cut.axis + 1; axis < table.rank(); ++axis)
      later_axes.push_back(axis - table.rank());
    return {Add(shard, "Where", {inside, own, Scalar(0)}),
            Add(shard, "ExpandDims", {inside}, {{"axes", later_axes}})};
  }

  void LookUp(const AxisCut& cut) {
    const auto& [dtype, table] = tower_.type(node().inputs[0]);
    const ValueId all = CheckedPlaces(table[cut.axis], node().attrs.GetBool("from_end"));
    Values terms(shards_);
    for (int shard = 0; shard < shards_; ++shard) {
      const auto [places, are_own] = OwnOf(all, table, cut, shard);
      const ValueId rows = Add(shard, "Gather", {Input(0, cut, shard), places}, node().attrs);
      terms[shard] = Add(shard, "Where", {are_own, rows, Scalar(0, dtype)});
    }
    Give(0, {.parts = terms, .combine = Combine::kSum});
  }

  void LookUpBackward(const AxisCut& cut) {
    const auto& [dtype, table] = node().types[0];
    const ValueId all = CheckedPlaces(table[cut.axis], node().attrs.GetBool("from_end"));
    Values parts(shards_);
    for (int shard = 0; shard < shards_; ++shard) {
      const auto [places, are_own] = OwnOf(all, table, cut, shard);
      const ValueId rows = Add(shard, "Where", {are_own, Input(0, {}, shard), Scalar(0, dtype)});
      parts[shard] = Add(shard, "GatherGrad", {rows, places, Input(2, cut, shard)}, node().attrs);
    }
    Give(0, {.parts = parts, .cut = cut});
  }

  // Only three numbers for each row pass between the shards.
  void CrossEntropy(const AxisCut& cut) {
    const TensorType& type = node().types[1];
    const Attrs last = {{"axes", Ints{-1}}};
    const Attrs by_row = {{"axes", Ints{-1}}, {"keep_dims", true}};
    const auto over_shards = [&](const char* op, const Values& xs, Combine combine) {
      return Total(ForShards([&](int k) { return Add(k, op, {xs[k]}, by_row); }), combine);
    };
    const ValueId labels =
        Add(kLead, "ExpandDims", {CheckedPlaces(type.shape.back(), false)}, last);
    const Values is_label = ForShards([&](int k) {
      const auto [first, count] = cut.PartOfBlock(type.shape, shards_, k);
      return Add(k, "Equal", {Places(k, count), Add(k, "Sub", {labels, Scalar(first)})});
    });
    const Values logits = ForShards([&](int k) { return Input(0, cut, k); });
    const ValueId peak = over_shards("ReduceMax", logits, Combine::kMax);
    const Values powers = ForShards([&](int k) {
      return Add(k, "Exp", {Add(k, "Sub", {logits[k], peak})});
    });
    const ValueId sum = over_shards("ReduceSum", powers, Combine::kSum);
    const Values picked = ForShards([&](int k) {
      return Add(k, "Where", {is_label[k], logits[k], Scalar(0, type.dtype)});
    });
    const ValueId of_label =
        Add(kLead, "Sub", {over_shards("ReduceSum", picked, Combine::kSum), peak});
    const ValueId loss = Add(kLead, "Sub", {Add(kLead, "Log", {sum}), of_label});
    Give(0, {.whole = Add(kLead, "Squeeze", {loss}, last)});
    const auto slope = [&](int k) {
      return Add(k, "Sub",
                 {Add(k, "Div", {powers[k], sum}),
                  Add(k, "Cast", {is_label[k]}, {{"dtype", ToString(type.dtype)}})});
    };
    Give(1, {.parts = ForShards(slope), .cut = cut});
  }

  void ArgMax(const AxisCut& cut) {
    const Shape& shape = tower_.type(node().inputs[0]).shape;
    ValueId peak;
    ValueId place;
    for (int shard = 0; shard < shards_; ++shard) {
      const ValueId x = Input(0, cut, shard);
      const ValueId own_peak = Add(shard, "ReduceMax", {x}, {{"axes", Ints{cut.axis}}});
      const ValueId own_place = Add(shard, "Add",
                                    {Add(shard, "ArgMax", {x}, node().attrs),
                                     Scalar(cut.PartOfBlock(shape, shards_, shard).first)});
      place = shard == 0
                  ? own_place
                  : Add(kLead, "Where", {Add(kLead, "Less", {peak, own_peak}), own_place, place});
      peak = shard == 0 ? own_peak : Add(kLead, "Maximum", {peak, own_peak});
    }
    Give(0, {.whole = place});
  }

  const GraphDef& tower_;
  const std::vector<std::vector<int>> users_;
  const int shards_;
  const int devices_;
  const FusionMarks& old_marks_;
  GraphDef result_;
  // The node in hand.
  int n_ = 0;
  std::map<ValueId, Held> held_;
  // By node, those that stand for it.
  std::vector<std::vector<int>> copies_;
};

}  // namespace

std::vector<ShardedVariable> CutIntoShards(GraphDef& tower, const Placement& placement,
                                           FusionMarks& marks) {
  ShardWriter writer(tower, placement, marks);
  tower = writer.Run(ChooseCuts(tower, placement.tensor_shards));
  marks = std::move(writer.marks);
  return std::move(writer.variables);
}

}  // namespace gr
