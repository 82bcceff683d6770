#include "graphrun/graph/sharding.h"

#include <algorithm>

#include "graphrun/base/messages.h"
#include "graphrun/graph/row_index.h"

namespace gr {
namespace {

using Cause = NodeMarks::Cause;
using RuleKind = ShardingRule::Kind;

// Bounds the work, and the recursion, of computing a free value again.
constexpr int kLongestFreeChain = 32;

// For axes of one size, either end tells where the factor lies.
bool Aligned(const Cut& a, const Cut& b) {
  return a.factor == b.factor && (a.outer == b.outer || a.inner == b.inner);
}

// The same cut of an axis that is as long, but whose size may be spelt otherwise.
std::optional<Cut> CutOf(const Size& size, const Cut& like) {
  const std::optional<Size> rest = size.DividedExactly(like.factor);
  if (!rest) return std::nullopt;
  if (const auto inner = rest->DividedExactly(like.outer))
    return Cut{like.outer, like.factor, *inner};
  if (const auto outer = rest->DividedExactly(like.inner))
    return Cut{*outer, like.factor, like.inner};
  return std::nullopt;
}

int AxisWith(const Labels& labels, int label) {
  const auto found = std::ranges::find(labels, label);
  return found == labels.end() ? -1 : static_cast<int>(found - labels.begin());
}

bool IsAllZeros(const Tensor* tensor) {
  return tensor != nullptr &&
         std::ranges::all_of(tensor->ToDoubles(), [](double x) { return x == 0; });
}

}  // namespace

// Goes through the nodes once, and picks for each the way that gathers the fewest of its inputs.
class Marker {
 public:
  Marker(Sharding& result, MeshAxis mesh_axis)
      : result_(result),
        graph_(result.graph()),
        sizes_(result.sizes()),
        mesh_axis_(std::move(mesh_axis)),
        indices_(result),
        free_chain_(graph_.nodes.size()) {}

  void Visit(int n) {
    n_ = n;
    node_ = &graph_.nodes[n];
    own_ = &result_.nodes_[n];
    FindOrigin();
    const auto is_whole = [&](ValueId input) { return result_.mark(input).kind == Mark::kWhole; };
    if (node_->per_tower || !std::ranges::all_of(node_->inputs, is_whole)) {
      own_->takes.resize(node_->inputs.size());
      own_->gives.resize(node_->types.size());
      Decide();
    }
    FollowDependence();
    indices_.Visit(n);
  }

 private:
  int inputs() const { return static_cast<int>(node_->inputs.size()); }
  int operands() const { return OperandCountOf(*node_); }
  const Mark& Input(int i) const {
    return taken_ != nullptr ? (*taken_)[i] : result_.mark(node_->inputs[i]);
  }
  const NodeMarks& Producer(int i) const { return result_.of(node_->inputs[i].node); }

  void FindOrigin() {
    origin_.reset();
    if (!node_->local) return;
    const auto found = local_nodes_.find(node_->origin);
    if (node_->role == Role::kBackward && found != local_nodes_.end()) origin_ = found->second;
    local_nodes_.emplace(node_->name, n_);
  }

  // A gradient is the piece's own only if what it goes back through was.
  bool IsInScope() const { return node_->local && (!origin_ || result_.of(*origin_).is_own); }

  void Decide() {
    if (node_->op->sharing != Sharing::kFollowsInputs) return KnowsOfTowers();
    if (node_->is_leaf()) {
      own_->gives[0] = mesh_axis_.mark_of_leaf(*node_, sizes_.Of({n_}));
      return;
    }
    const std::optional<ShardingRule> rule = ShardingRuleOf({graph_, *node_});
    if (rule && rule->kind == RuleKind::kSizeOf) return SizeOf();
    if (IsInScope() && SeesPiece()) return InScope(rule);
    if (!rule) return Gather(Cause::kNoRule);
    if (rule->kind == RuleKind::kFromSizes) return FromSizes();
    if (rule->kind == RuleKind::kReshape && Input(0).kind == Mark::kSplit) {
      if (!Reshape(*rule))
        Gather(sizes_.Elements({n_}, 0, Rank()).rows() ? Cause::kReshape : Cause::kOtherSize);
      return;
    }
    if (LookUpOwnRows(*rule) || CutAsInputs(*rule) || StayPartial(*rule) || CutAnew(*rule)) return;
    Gather(CauseOfGathering(*rule));
  }

  int Rank() const { return node_->types[0].shape.rank(); }

  void Gather(Cause cause) {
    for (int i = 0; i < operands(); ++i) {
      if (Input(i).kind == Mark::kSplit && !Producer(i).is_free) own_->cause = cause;
    }
  }

  Cause CauseOfGathering(const ShardingRule& rule) const {
    for (int i = 0; i < operands(); ++i) {
      if (Input(i).kind != Mark::kSplit || own_->takes[i] == Input(i)) continue;
      if (!rule.Cuts(rule.inputs[i][Input(i).axis])) return Cause::kAlongCut;
    }
    const bool is_cut = std::ranges::count(own_->takes, Mark::kSplit, &Mark::kind) > 0;
    return is_cut ? Cause::kTwoCuts : Cause::kOtherSize;
  }

  // A collective takes what the towers have. Those of a PerTower scope see one micro-batch.
  void KnowsOfTowers() {
    for (int i = 0; i < inputs(); ++i) own_->takes[i] = Input(i);
    const bool sees_piece = origin_ || inputs() == 0 || Input(0).kind != Mark::kWhole;
    own_->is_own = node_->built_in && IsInScope() && sees_piece && !node_->op->spans_batch;
    if (own_->is_own || (node_->built_in && inputs() == 0)) own_->gives[0] = Mark::Partial();
  }

  void SizeOf() {
    own_->takes[0] = Input(0);
    const int axis = graph_.type(node_->inputs[0]).shape.Axis(node_->attrs.GetInt("axis"));
    if (Input(0).kind == Mark::kSplit && Input(0).axis == axis) own_->gives[0] = Mark::Partial();
  }

  // The piece's own size stands in for one of the whole's.
  void FromSizes() {
    const Shape& shape = node_->attrs.GetType("type").shape;
    for (int axis = 0, i = 0; axis < shape.rank(); i += shape[axis++] < 0 ? 1 : 0) {
      const Size size = sizes_.Along({n_}, axis);
      const std::optional<Size> factor = mesh_axis_.factor_of(size);
      if (!factor || Input(i).kind != Mark::kPartial) continue;
      own_->takes[i] = Input(i);
      own_->gives[0] = Mark::Split(axis, {1, *factor, size / *factor});
      return;
    }
  }

  // The factor stays where it is if as many elements come before it, or after it, as did.
  bool Reshape(const ShardingRule& rule) {
    const ValueId x = node_->inputs[0];
    const auto& [outer, factor, inner] = *Input(0).cut;
    const Size before = sizes_.Elements(x, 0, Input(0).axis) * outer;
    const Size after = inner * sizes_.Elements(x, Input(0).axis + 1, graph_.type(x).shape.rank());
    for (int axis = 0; axis < Rank(); ++axis) {
      const std::optional<Size> rest = sizes_.Along({n_}, axis).DividedExactly(factor);
      if (!rest) continue;
      std::optional<Size> new_outer = before.DividedExactly(sizes_.Elements({n_}, 0, axis));
      std::optional<Size> new_inner = new_outer ? rest->DividedExactly(*new_outer) : std::nullopt;
      if (!new_inner) {
        new_inner = after.DividedExactly(sizes_.Elements({n_}, axis + 1, Rank()));
        new_outer = new_inner ? rest->DividedExactly(*new_inner) : std::nullopt;
      }
      if (!new_outer || !new_inner) continue;
      const Mark mark = Mark::Split(axis, {*new_outer, factor, *new_inner});
      // An op that copies its input's first size must copy the piece's to the cut axis alone.
      const int copied_to = rule.inputs[0][0];
      if (copied_to != kNoLabel && (copied_to == axis) != (Input(0).axis == 0)) continue;
      own_->takes[0] = Input(0);
      if (inputs() > 1) own_->takes[1] = mark;
      own_->gives[0] = mark;
      return true;
    }
    return false;
  }

  // The marks for cutting this label so, if the rule and the results' sizes allow it.
  std::optional<NodeMarks> CutAlong(const ShardingRule& rule, int label, const Cut& cut) const {
    if (!rule.Cuts(label)) return std::nullopt;
    NodeMarks marks;
    for (int k = 0; k < std::ssize(rule.outputs); ++k) {
      if (std::ranges::count(rule.whole, k) > 0) {
        marks.gives.emplace_back();
        continue;
      }
      const int axis = AxisWith(rule.outputs[k], label);
      if (axis < 0 && rule.combine != Combine::kSum && !mesh_axis_.has_extremes)
        return std::nullopt;
      const std::optional<Cut> own = axis < 0 ? cut : CutOf(sizes_.Along({n_, k}, axis), cut);
      if (!own) return std::nullopt;
      // These count on from where the piece starts, so it must be one stretch.
      if (rule.first_row && own->outer != 1) return std::nullopt;
      if (rule.kind == RuleKind::kPlaces && sizes_.Elements({n_}, 0, axis) * own->outer != 1) {
        return std::nullopt;
      }
      marks.gives.push_back(axis < 0 ? Mark::Partial(rule.combine) : Mark::Split(axis, *own));
    }
    for (const Labels& labels : rule.inputs) {
      const int axis = AxisWith(labels, label);
      marks.takes.push_back(axis < 0 ? Mark() : Mark::Split(axis, cut));
    }
    return marks;
  }

  int CountGathered(const NodeMarks& marks) const {
    int count = 0;
    for (int i = 0; i < operands(); ++i) {
      count += Input(i).kind == Mark::kSplit && !Producer(i).is_free && marks.takes[i] != Input(i);
    }
    return count;
  }

  void Adopt(NodeMarks marks, const ShardingRule& rule) {
    *own_ = std::move(marks);
    if (CountGathered(*own_) > 0) own_->cause = CauseOfGathering(rule);
  }

  std::optional<NodeMarks> BestCutOfInputs(const ShardingRule& rule) const {
    std::optional<NodeMarks> best;
    for (int i = 0; i < inputs(); ++i) {
      if (Input(i).kind != Mark::kSplit) continue;
      auto marks = CutAlong(rule, rule.inputs[i][Input(i).axis], *Input(i).cut);
      if (marks && (!best || CountGathered(*marks) < CountGathered(*best))) best = std::move(marks);
      if (best && CountGathered(*best) == 0) break;
    }
    return best;
  }

  bool CutAsInputs(const ShardingRule& rule) {
    std::optional<NodeMarks> best = BestCutOfInputs(rule);
    if (best) Adopt(std::move(*best), rule);
    return best.has_value();
  }

  // After an op that needed all rows, the work is shared out again.
  bool CutAnew(const ShardingRule& rule) {
    for (int axis = 0; !rule.outputs.empty() && axis < Rank(); ++axis) {
      const Size size = sizes_.Along({n_}, axis);
      const std::optional<Size> factor = mesh_axis_.factor_of(size);
      if (!factor) continue;
      if (auto marks = CutAlong(rule, rule.outputs[0][axis], {1, *factor, size / *factor})) {
        Adopt(std::move(*marks), rule);
        return true;
      }
    }
    return false;
  }

  // As x[arange(batch), place] does, and its gradient.
  bool LookUpOwnRows(const ShardingRule& rule) {
    if (!rule.lookup) return false;
    const auto [source, axis, i] = *rule.lookup;
    const Mark& rows = Input(source);
    if (rows.kind != Mark::kSplit || rows.axis != axis || rows.cut->outer != 1 ||
        !indices_.StayInOwnRow(node_->inputs[i], *rows.cut)) {
      return false;
    }
    std::optional<NodeMarks> marks = CutAlong(rule, rule.inputs[i][Input(i).axis], *Input(i).cut);
    if (!marks) return false;
    marks->takes[source] = rows;
    if (source >= operands()) marks->gives[0] = rows;
    marks->looks_up_own_rows = true;
    Adopt(std::move(*marks), rule);
    return true;
  }

  // Puts a sum off for as long as the ops are linear, so that a gradient is added up only once.
  bool StayPartial(const ShardingRule& rule) {
    const auto is_sum = [&](int i) { return Input(i) == Mark::Partial(); };
    const auto is_term = [&](int i) {
      return is_sum(i) || IsAllZeros(graph_.constant(node_->inputs[i]));
    };
    // A part may be a negative weight where the total is not. And an infinite factor makes NaN of
    // an empty piece's 0, so the forward pass puts up only with factors that are known beforehand.
    const bool is_exact = mesh_axis_.converts && node_->role == Role::kForward;
    if (mesh_axis_.converts && node_->Is("CheckWeights") && !Producer(0).is_free) return false;
    const bool scales = is_exact && (node_->Is("Mul") || node_->Is("Div"));
    for (const std::vector<int>& set : rule.linear) {
      if (scales && !Producer(1 - set[0]).is_free && !Producer(set[0]).is_free) continue;
      if (std::ranges::none_of(set, is_sum) || !std::ranges::all_of(set, is_term)) continue;
      bool others_are_at_hand = true;
      for (int i = 0; i < operands() && others_are_at_hand; ++i) {
        others_are_at_hand = Input(i).kind == Mark::kWhole || std::ranges::count(set, i) > 0 ||
                             (Producer(i).is_free && !Producer(set[0]).is_free);
      }
      if (!others_are_at_hand) continue;
      for (const int i : set) own_->takes[i] = Input(i);
      std::ranges::fill(own_->gives, Mark::Partial());
      return true;
    }
    return false;
  }

  // The one axis of a value that has the cut factor, if no other depends on the batch.
  std::optional<Mark> OnlyCutOf(ValueId value) const {
    const Sizes sizes = sizes_.Of(value);
    const auto open = std::ranges::find_if(sizes, &Size::has_batch);
    if (std::ranges::count_if(sizes, &Size::has_batch) != 1) return std::nullopt;
    const std::optional<Size> factor = mesh_axis_.factor_of(*open);
    if (!factor) return std::nullopt;
    return Mark::Split(static_cast<int>(open - sizes.begin()), {1, *factor, *open / *factor});
  }

  // The cut of an op's result where the op works along the piece's rows: they stay where they lay.
  std::optional<Mark> CutLikeAnInput(ValueId value) const {
    std::optional<Mark> mark = OnlyCutOf(value);
    for (int i = inputs() - 1; mark && i >= 0; --i) {
      const Mark& taken = own_->takes[i];
      if (taken.kind == Mark::kSplit &&
          sizes_.Along(node_->inputs[i], taken.axis) == sizes_.Along(value, mark->axis)) {
        return Mark::Split(mark->axis, *taken.cut);
      }
    }
    return mark;
  }

  // A gradient that enters a scope must lie as the value does that it belongs to.
  std::optional<Mark> MarkOfDifferentiated(ValueId gradient) const {
    if (!origin_ || graph_.producer(gradient).role != Role::kBackward) return std::nullopt;
    for (int k = 0; k < std::ssize(graph_.nodes[*origin_].types); ++k) {
      const Mark& mark = result_.mark({*origin_, k});
      if (mark.kind == Mark::kSplit &&
          Compatible(graph_.type({*origin_, k}).shape, graph_.type(gradient).shape)) {
        return mark;
      }
    }
    return std::nullopt;
  }

  // In a PerTower scope, a sum from outside is completed first, and rows are the piece's own.
  Mark TakenInScope(int i) const {
    const ValueId input = node_->inputs[i];
    if (Producer(i).is_own) return Input(i);
    if (const std::optional<Mark> mark = MarkOfDifferentiated(input)) return *mark;
    const bool is_size = Producer(i).is_free && graph_.type(input).dtype == kInt64;
    // The gradient of the scope's own values is each piece's own. What is built in has no such
    // values, and asks for the piece's part of a sum by an Identity.
    const bool is_own_part =
        node_->built_in ? node_->Is("Identity") : graph_.producer(input).role == Role::kBackward;
    const bool stays =
        Input(i).kind == Mark::kSplit ||
        (Input(i).kind == Mark::kPartial && i < operands() && (is_size || is_own_part));
    return stays ? Input(i) : OnlyCutOf(input).value_or(Mark());
  }

  bool SeesPiece() const {
    for (int i = 0; i < inputs(); ++i) {
      if (TakenInScope(i).kind != Mark::kWhole) return true;
    }
    return false;
  }

  void InScope(const std::optional<ShardingRule>& rule) {
    const auto has_own_rows = [&](ValueId input) {
      return result_.of(input.node).is_own && result_.mark(input).kind == Mark::kPartial &&
             std::ranges::any_of(sizes_.Of(input), &Size::has_batch);
    };
    std::vector<Mark> taken(inputs());
    for (int i = 0; i < inputs(); ++i) taken[i] = TakenInScope(i);
    // The rule is asked about the inputs as they will be.
    taken_ = &taken;
    std::optional<NodeMarks> plain;
    if (rule && std::ranges::none_of(node_->inputs, has_own_rows)) {
      const bool reshapes = rule->kind == RuleKind::kReshape && Input(0).kind == Mark::kSplit;
      plain = reshapes && Reshape(*rule) ? *own_ : BestCutOfInputs(*rule);
      if (plain && CountGathered(*plain) > 0) plain.reset();
    }
    taken_ = nullptr;
    for (int i = 0; i < inputs(); ++i) {
      own_->takes[i] = plain && taken[i].kind == Mark::kWhole ? plain->takes[i] : taken[i];
    }
    for (int k = 0; k < std::ssize(node_->types); ++k) {
      const bool is_split = plain && plain->gives[k].kind == Mark::kSplit;
      own_->gives[k] =
          is_split ? plain->gives[k] : CutLikeAnInput({n_, k}).value_or(Mark::Partial());
    }
    own_->is_own = true;
  }

  void FollowDependence() {
    const OpDef& op = *node_->op;
    own_->is_free = !own_->is_own && !op.writes && !node_->is_variable() &&
                    (!node_->is_input() || IsReservedInput(*node_)) &&
                    (op.sharing == Sharing::kFollowsInputs || (node_->built_in && inputs() == 0));
    for (int i = 0; i < operands(); ++i) {
      own_->is_free &= Producer(i).is_free;
      if (Input(i).kind != Mark::kWhole) {
        free_chain_[n_] = std::max(free_chain_[n_], free_chain_[node_->inputs[i].node] + 1);
      }
      own_->numbers_rows |= Producer(i).numbers_rows && !(own_->looks_up_own_rows && i == 1);
    }
    own_->is_free &= free_chain_[n_] <= kLongestFreeChain;
    own_->numbers_rows |= node_->Is("Iota") && result_.mark({n_}).kind == Mark::kSplit;
  }

  Sharding& result_;
  const GraphDef& graph_;
  SizeTable& sizes_;
  const MeshAxis mesh_axis_;
  RowIndices indices_;
  std::vector<int> free_chain_;
  // Those in PerTower scopes, by name.
  std::unordered_map<std::string_view, int> local_nodes_;
  // The node in hand, and in a scope the node whose gradient it is part of.
  int n_ = 0;
  std::optional<int> origin_;
  const std::vector<Mark>* taken_ = nullptr;
  const Node* node_ = nullptr;
  NodeMarks* own_ = nullptr;
};

Mark Mark::Split(int axis, Cut cut) {
  return {kSplit, Combine::kNone, axis, std::make_shared<const Cut>(std::move(cut))};
}

bool Mark::operator==(const Mark& other) const {
  return kind == other.kind && combine == other.combine && axis == other.axis &&
         (kind != kSplit || Aligned(*cut, *other.cut));
}

MeshAxis TowerAxis() {
  const auto mark_of_leaf = [](const Node& node, const Sizes& sizes) {
    if (!node.is_input() || !node.per_tower) return Mark();
    // The towers' rows add up to the batch's.
    return IsReservedInput(node) ? Mark::Partial() : Mark::Split(0, {1, sizes[0], 1});
  };
  return {mark_of_leaf,
          [](const Size& size) { return size.is_per_row() ? size.rows() : std::nullopt; }};
}

Sharding::Sharding(const GraphDef& graph, MeshAxis mesh_axis)
    : graph_(graph), sizes_(std::make_unique<SizeTable>(graph)), nodes_(graph.nodes.size()) {
  Marker marker(*this, std::move(mesh_axis));
  for (int n = 0; n < std::ssize(graph.nodes); ++n) marker.Visit(n);
}

const Mark& Sharding::mark(ValueId value) const {
  static const Mark kWhole;
  const std::vector<Mark>& gives = nodes_[value.node].gives;
  return gives.empty() ? kWhole : gives[value.output];
}

const Mark& Sharding::taken(int node, int i) const {
  static const Mark kWhole;
  const std::vector<Mark>& takes = nodes_[node].takes;
  return takes.empty() ? kWhole : takes[i];
}

bool Sharding::Converts(int node, int i) const {
  const Node& user = graph_.nodes[node];
  return i < OperandCountOf(user) && taken(node, i) != mark(user.inputs[i]);
}

}  // namespace gr
