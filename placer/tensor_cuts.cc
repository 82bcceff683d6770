#include "graphrun/placer/tensor_cuts.h"

#include <algorithm>

#include "graphrun/base/error.h"
#include "graphrun/graph/core_ops.h"
#include "graphrun/placer/traits.h"

namespace gr {
namespace {

using Way = NodeCuts::Way;

// To join or to cut a value takes a slice for each block.
constexpr int64_t kMostBlocks = 16;

bool IsSlice(const Node& node) { return node.Is("Slice") || node.Is("SliceGrad"); }

// Of a slice's whole.
const Shape& SlicedShape(const GraphDef& tower, const Node& slice) {
  return tower.type(slice.inputs.back()).shape;
}

int64_t BoundOf(const Node& slice, const char* name, int64_t size) {
  const int64_t bound = slice.attrs.GetInt(name);
  return std::clamp<int64_t>(bound < 0 ? bound + size : bound, 0, size);
}

class Cutter {
 public:
  Cutter(const GraphDef& tower, SizeTable& sizes, int n, Port port, const AxisCut& cut)
      : tower_(tower),
        sizes_(sizes),
        n_(n),
        node_(tower.nodes[n]),
        port_(port),
        cut_(cut),
        cuts_{std::vector<MaybeCut>(node_.inputs.size()),
              std::vector<MaybeCut>(node_.types.size())} {}

  std::optional<NodeCuts> Run() && {
    if (node_.local || node_.op->decides_size || !Decide()) return std::nullopt;
    return std::move(cuts_);
  }

 private:
  ValueId At(Port port) const {
    return port.is_output ? ValueId{n_, port.index} : node_.inputs[port.index];
  }
  const Shape& ShapeAt(Port port) const { return tower_.type(At(port)).shape; }
  MaybeCut& CutAt(Port port) { return (port.is_output ? cuts_.gives : cuts_.takes)[port.index]; }

  template <typename Test>
  bool AllPorts(const Test& test) const {
    bool all = true;
    for (int i = 0; all && i < std::ssize(node_.inputs); ++i) all = test(Port{false, i});
    for (int k = 0; all && k < std::ssize(node_.types); ++k) all = test(Port{true, k});
    return all;
  }

  bool WorksAlongCut() const {
    return ShapeAt(port_).Axis(node_.attrs.GetInt("axis")) == cut_.axis;
  }

  bool Decide() {
    const OpDef& op = *node_.op;
    const bool is_first_input = !port_.is_output && port_.index == 0;
    if (node_.is_variable()) return !node_.per_tower && ByElement();
    if (op.writes) return WritesByElement(node_) && ByElement();
    if (op.spans_batch || op.collective == OpDef::Collective::kAllReduce) return ByElement();
    if (node_.is_leaf() || op.sharing != Sharing::kFollowsInputs) return false;
    if (node_.Is("Dropout")) {
      cuts_.way = Way::kDropout;
      cuts_.takes[0] = cuts_.gives[0] = cut_;
      return port_.index == 0;
    }
    if ((IsSlice(node_) || node_.Is("Concat") || node_.Is("ConcatGrad")) && WorksAlongCut())
      return ByBlock();
    if (node_.Is("Gather") && is_first_input && WorksAlongCut()) return InOneStretch(Way::kLookup);
    if (node_.Is("ArgMax") && is_first_input && WorksAlongCut()) return InOneStretch(Way::kArgMax);
    if (node_.Is("GatherGrad") && port_.is_output && WorksAlongCut()) {
      cuts_.takes[2] = cut_;
      return InOneStretch(Way::kLookupGrad);
    }
    if (node_.Is("SoftmaxCrossEntropy") && cut_.axis + 1 == ShapeAt({}).rank()) {
      cuts_.takes[0] = cuts_.gives[1] = cut_;
      return InOneStretch(Way::kCrossEntropy);
    }
    const std::optional<ShardingRule> rule = ShardingRuleOf({tower_, node_});
    if (!rule || rule->first_row || !rule->whole.empty()) return false;
    if (rule->kind == ShardingRule::Kind::kReshape) return ByPlace();
    return rule->kind == ShardingRule::Kind::kLabels && ByLabel(*rule);
  }

  bool InOneStretch(Way way) {
    cuts_.way = way;
    cuts_.combine = Combine::kSum;
    CutAt(port_) = cut_;
    return cut_.outer == 1 && tower_.type(At(port_)).dtype != kBool;
  }

  bool ByElement() {
    return AllPorts([&](Port port) {
      if (ShapeAt(port).empty()) return true;
      CutAt(port) = cut_;
      return ShapeAt(port) == ShapeAt(port_);
    });
  }

  // Whole blocks may be taken apart and joined, as those of q, k and v are.
  bool ByBlock() {
    const int64_t block = ShapeAt(port_)[cut_.axis] / cut_.outer;
    const bool fits = AllPorts([&](Port port) {
      const int64_t size = ShapeAt(port)[cut_.axis];
      CutAt(port) = AxisCut{cut_.axis, size / block, cut_.factor};
      return size > 0 && size % block == 0 && size / block <= kMostBlocks;
    });
    if (!fits || !IsSlice(node_)) return fits;
    return node_.attrs.GetInt("step") == 1 &&
           BoundOf(node_, "start", SlicedShape(tower_, node_)[cut_.axis]) % block == 0;
  }

  // A reshape leaves as many elements behind the factor as there were.
  bool ByPlace() {
    const Shape& shape = ShapeAt(port_);
    const Size behind = sizes_.Elements(At(port_), cut_.axis + 1, shape.rank()) *
                        Size(shape[cut_.axis] / cut_.outer / cut_.factor);
    const Port other = {!port_.is_output, 0};
    const Shape& sizes = ShapeAt(other);
    for (int axis = 0; axis < sizes.rank(); ++axis) {
      const std::optional<Size> inner =
          behind.DividedExactly(sizes_.Elements(At(other), axis + 1, sizes.rank()));
      if (sizes[axis] <= 0 || !inner || !inner->known() || inner->Is(0)) continue;
      const int64_t block = cut_.factor * inner->number();
      if (sizes[axis] % block != 0 || sizes[axis] / block > kMostBlocks) continue;
      CutAt(port_) = cut_;
      CutAt(other) = AxisCut{axis, sizes[axis] / block, cut_.factor};
      if (node_.inputs.size() > 1) cuts_.takes[1] = cuts_.gives[0];
      return true;
    }
    return false;
  }

  bool ByLabel(const ShardingRule& rule) {
    const auto labels_at = [&](Port port) -> const Labels& {
      return (port.is_output ? rule.outputs : rule.inputs)[port.index];
    };
    const int label = labels_at(port_)[cut_.axis];
    cuts_.combine = rule.combine;
    return rule.Cuts(label) && AllPorts([&](Port port) {
             const Labels& labels = labels_at(port);
             const auto axis = static_cast<int>(std::ranges::find(labels, label) - labels.begin());
             if (axis == std::ssize(labels))
               return !port.is_output || tower_.type(At(port)).dtype != kBool;
             CutAt(port) = AxisCut{axis, cut_.outer, cut_.factor};
             return std::ranges::count(labels, label) == 1 &&
                    ShapeAt(port)[axis] == ShapeAt(port_)[cut_.axis];
           });
  }

  const GraphDef& tower_;
  SizeTable& sizes_;
  const int n_;
  const Node& node_;
  const Port port_;
  const AxisCut cut_;
  NodeCuts cuts_;
};

// An op may have a size in an attribute that ShardAttrs() does not know of.
bool GivesShardTypes(const GraphDef& tower, const Node& node, const NodeCuts& cuts, int shards) {
  GraphDef trial;
  Node copy = {.name = node.name, .op = node.op, .attrs = ShardAttrs(tower, node, cuts, shards, 0)};
  for (int i = 0; i < std::ssize(node.inputs); ++i) {
    const Node& producer = tower.producer(node.inputs[i]);
    const bool stays_known = producer.is_constant() && !cuts.takes[i];
    Node& input = trial.nodes.emplace_back(stays_known ? producer : Node{.op = &FindOp("Blank")});
    input.types = {ShardType(tower.type(node.inputs[i]), cuts.takes[i], shards, 0)};
    copy.inputs.push_back({i});
  }
  try {
    InferNode(trial, copy);
  } catch (const InputError&) {
    return false;
  }
  for (size_t k = 0; k < node.types.size(); ++k) {
    if (copy.types[k] != ShardType(node.types[k], cuts.gives[k], shards, 0)) return false;
  }
  return true;
}

}  // namespace

Range AxisCut::PartOfBlock(const Shape& whole, int shards, int shard) const {
  const int64_t inner = whole[axis] / outer / factor;
  const Range piece = EvenPiece(factor, shards, shard);
  return {piece.first * inner, piece.count * inner};
}

std::optional<NodeCuts> CutNode(const GraphDef& tower, SizeTable& sizes, int node, Port port,
                                const AxisCut& cut, int shards) {
  std::optional<NodeCuts> cuts = Cutter(tower, sizes, node, port, cut).Run();
  const bool is_sure = !cuts || cuts->way != Way::kCopies || tower.nodes[node].op->writes;
  return is_sure || GivesShardTypes(tower, tower.nodes[node], *cuts, shards) ? cuts : std::nullopt;
}

TensorType ShardType(TensorType whole, const MaybeCut& cut, int shards, int shard) {
  if (cut) whole.shape[cut->axis] = cut->outer * cut->PartOfBlock(whole.shape, shards, shard).count;
  return whole;
}

Attrs ShardAttrs(const GraphDef& tower, const Node& node, const NodeCuts& cuts, int shards,
                 int shard) {
  if (cuts.gives.empty()) return node.attrs;
  const MaybeCut& cut = cuts.gives[0];
  if (!cut) return node.attrs;
  const Shape own = ShardType(node.types[0], cut, shards, shard).shape;
  // The session starts the whole variable, and deals it out.
  if (node.is_variable()) return VariableAttrs(own, {}, OptionsOf(node));
  Attrs attrs = node.attrs;
  if (node.Is("Reshape")) {
    Shape asked = attrs.GetShape("shape");
    if (asked[cut->axis] > 0) asked[cut->axis] = own[cut->axis];
    attrs.Set("shape", asked);
  } else if (IsSlice(node) && own.Axis(attrs.GetInt("axis")) == cut->axis) {
    const int64_t block = node.types[0].shape[cut->axis] / cut->outer;
    for (const char* bound : {"start", "stop"}) {
      const int64_t blocks = BoundOf(node, bound, SlicedShape(tower, node)[cut->axis]) / block;
      attrs.Set(bound, blocks * own[cut->axis] / cut->outer);
    }
  }
  return attrs;
}

}  // namespace gr
