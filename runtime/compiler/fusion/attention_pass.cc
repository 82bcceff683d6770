// The forward and the backward pass are matched apart, each from its own copy of the softmax, so
// that --recompute changes neither. What they replace is dropped unless something else needs it.
#include <algorithm>
#include <array>
#include <numeric>

#include "graphrun/graph/passes.h"
#include "graphrun/runtime/compiler/fusion/fused_attention.h"
#include "graphrun/runtime/compiler/fusion/rewriter.h"

namespace gr {
namespace {

using fusion::Rewriter;

class AttentionMatcher {
 public:
  AttentionMatcher(Rewriter& rewriter, int n) : r_(rewriter), n_(n) {}

  // If the node is the product with the values.
  void FuseForward() {
    if (!IsProduct({n_}, false, false)) return;
    const ValueId weights = In({n_}, 0);
    if (!MatchScores(SoftmaxOfWeights(weights), In({n_}, 1))) return;
    const ValueId y = InUsersLayout({n_});
    const Attrs attrs = AttrsOf(weights);
    if (r_.Become(n_, "FusedAttention", inputs_, attrs) && y.node != n_) r_.Redirect(y, {n_});
  }

  // If the node is the softmax's gradient, p * (g - ReduceSum(g * p)).
  void FuseBackward() {
    if (!Is({n_}, "Mul") || !Is(In({n_}, 0), "Softmax") || !Is(In({n_}, 1), "Sub")) return;
    const ValueId p = In({n_}, 0);
    const ValueId g = In(In({n_}, 1), 0);
    if (!IsRowSumOfProduct(In(In({n_}, 1), 1), g, p)) return;
    const ValueId dropped = IsGuard(g, p) ? In(g, 2) : g;
    const ValueId product = IsDropout(dropped) ? In(dropped, 0) : dropped;
    if (!IsProduct(product, false, true) || !MatchScores(p, In(product, 1))) return;
    const std::optional<ValueId> unmasked = BackThroughSteps();
    if (!unmasked) return;

    const ValueId dy = In(product, 0);
    const auto is_dv = [&](ValueId user) {
      return IsProduct(user, true, false) && In(user, 1) == dy &&
             AreWeights(In(user, 0), p, dropped != g, dropped);
    };
    const auto is_product_with = [&](ValueId other, bool transposed) {
      return [&, other, transposed](ValueId user) {
        return IsProduct(user, transposed, false) && In(user, 0) == *unmasked &&
               r_.AreTwins(In(user, 1), other);
      };
    };
    std::array results = {FindUser(*unmasked, is_product_with(k_, false)),
                          FindUser(*unmasked, is_product_with(q_, true)), FindUser(dy, is_dv)};
    if (!results[0] && !results[1]) return;
    // Only a result gives way, so that whatever else takes the nodes before it still can.
    const int fused = results[0].value_or(results[1].value_or(dy)).node;

    const ValueId stored_dy = Untransposed(dy);
    for (std::optional<ValueId>& result : results) {
      if (result) {
        result = InUsersLayout(*result);
      } else {
        AppendOrder(PlainOrder());
      }
    }
    Attrs attrs = AttrsOf(dropped);
    attrs.Set("guarded", dropped != g);
    inputs_.push_back(stored_dy);
    // A bias that is trained needs it.
    const size_t own_users =
        *unmasked == ValueId{n_} ? results[0].has_value() + results[1].has_value() : 1;
    const bool gives_scores = r_.uses(n_).size() > own_users;
    attrs.Set("gives_scores", gives_scores);
    if (!r_.Become(fused, "FusedAttentionGrad", inputs_, attrs)) return;
    for (int k = 0; k < std::ssize(results); ++k) {
      if (results[k]) r_.Redirect(*results[k], {fused, k});
    }
    if (gives_scores) r_.Redirect({n_}, {fused, 3});
  }

 private:
  struct Step {
    ScoreStep kind;
    ValueId operand;
  };

  const Node& Of(ValueId value) const { return r_.node(value.node); }
  ValueId In(ValueId value, int i) const { return Of(value).inputs[i]; }
  const Shape& ShapeOf(ValueId value) const { return r_.graph().type(value).shape; }
  bool Is(ValueId value, std::string_view op) const {
    return Of(value).Is(op) && r_.MayJoin(value.node, n_);
  }
  bool IsZero(ValueId value) const {
    const Tensor* constant = r_.graph().constant(value);
    return constant != nullptr && constant->elements() == 1 && constant->At(0) == 0;
  }
  bool IsProduct(ValueId value, bool transpose_a, bool transpose_b) const {
    return Is(value, "BatchMatMul") && Of(value).attrs.GetBool("transpose_a") == transpose_a &&
           Of(value).attrs.GetBool("transpose_b") == transpose_b;
  }
  // One that is switched off has been folded away. A row of scores must draw from one stream.
  bool IsDropout(ValueId value) const {
    return Is(value, "Dropout") && r_.graph().constant(In(value, 3)) != nullptr &&
           Of(value).attrs.GetInt("batch_axis") + 1 < ShapeOf(value).rank();
  }
  // Where(IsNaN(p), 0, x), as PyTorch exports for a query that sees no key.
  bool IsGuard(ValueId value, ValueId p) const {
    if (!Is(value, "Where") || !IsZero(In(value, 1)) || !Is(In(value, 0), "Not")) return false;
    const ValueId same = In(In(value, 0), 0);
    return Is(same, "Equal") && r_.AreTwins(In(same, 0), p) && r_.AreTwins(In(same, 1), p);
  }
  bool IsRowSumOfProduct(ValueId sum, ValueId g, ValueId p) const {
    return Is(sum, "ReduceSum") && Of(sum).attrs.GetInts("axes") == Ints{-1} &&
           Of(sum).attrs.GetBool("keep_dims") && Is(In(sum, 0), "Mul") && In(In(sum, 0), 0) == g &&
           r_.AreTwins(In(In(sum, 0), 1), p) && ShapeOf(g) == ShapeOf(p);
  }

  ValueId Undropped(ValueId weights) const { return IsDropout(weights) ? In(weights, 0) : weights; }
  ValueId SoftmaxOfWeights(ValueId weights) const {
    const ValueId x = Undropped(weights);
    return Is(x, "Where") && IsGuard(x, In(x, 2)) ? In(x, 2) : x;
  }
  // Whether they come from `p` by the guard and the dropout that the gradient went back through.
  bool AreWeights(ValueId weights, ValueId p, bool guarded, ValueId dropped) const {
    const ValueId softmax = SoftmaxOfWeights(weights);
    if (!r_.AreTwins(softmax, p) || (softmax != Undropped(weights)) != guarded) return false;
    if (!IsDropout(weights) || !IsDropout(dropped)) return IsDropout(weights) == IsDropout(dropped);
    return Of(weights).attrs == Of(dropped).attrs && r_.AreTwins(In(weights, 2), In(dropped, 2));
  }

  template <typename Test>
  std::optional<ValueId> FindUser(ValueId value, const Test& test) const {
    for (const Rewriter::Use use : r_.uses(value.node)) {
      if (use.user != kOutside && test(ValueId{use.user})) return ValueId{use.user};
    }
    return std::nullopt;
  }

  // Goes back from `s` to the product of q and k, and notes the steps in their order.
  bool MatchSteps(ValueId s, int depth) {
    if (IsProduct(s, false, true)) {
      q_ = In(s, 0);
      k_ = In(s, 1);
      return true;
    }
    const bool selects = Is(s, "Where");
    if (depth == kMostScoreSteps || !(selects || Is(s, "Add") || Is(s, "Mul") || Is(s, "Div"))) {
      return false;
    }
    const int first = selects ? 1 : 0;
    for (int side = 0; side < (Is(s, "Div") ? 1 : 2); ++side) {
      const ValueId earlier = In(s, first + side);
      const ValueId other = In(s, first + 1 - side);
      const bool fits = Is(s, "Add") || ShapeOf(other).elements() == 1;
      if (!fits || ShapeOf(earlier) != ShapeOf(s) || !MatchSteps(earlier, depth + 1)) continue;
      const ScoreStep kind = selects ? (side == 0 ? ScoreStep::kKeepWhere : ScoreStep::kFillWhere)
                             : Is(s, "Add") ? ScoreStep::kAdd
                             : Is(s, "Mul") ? ScoreStep::kMultiply
                                            : ScoreStep::kDivide;
      steps_.push_back({kind, selects ? In(s, 0) : other});
      if (selects) operands_.push_back(In(s, 0));
      operands_.push_back(other);
      return true;
    }
    return false;
  }

  // Sets the inputs up to the random ones.
  bool MatchScores(ValueId p, ValueId v) {
    if (!Is(p, "Softmax") || r_.graph().type(p).dtype != kFloat32 || !MatchSteps(In(p, 0), 0)) {
      return false;
    }
    rank_ = ShapeOf(p).rank();
    for (const ValueId part : {q_, k_, v}) {
      const Shape& shape = ShapeOf(part);
      if (shape.rank() != rank_ || std::ranges::count(shape, 0) > 0 ||
          !std::equal(shape.begin(), shape.end() - 2, ShapeOf(p).begin())) {
        return false;
      }
      inputs_.push_back(Untransposed(part));
    }
    inputs_.insert(inputs_.end(), operands_.begin(), operands_.end());
    return true;
  }

  // From the softmax's gradient to that of the product of q and k.
  std::optional<ValueId> BackThroughSteps() const {
    std::optional<ValueId> at = ValueId{n_};
    for (auto step = steps_.rbegin(); at && step != steps_.rend(); ++step) {
      if (step->kind == ScoreStep::kAdd) continue;
      const ValueId from = *at;
      at = FindUser(from, [&](ValueId user) { return IsGradientOf(*step, user, from); });
    }
    return at;
  }

  bool IsGradientOf(const Step& step, ValueId user, ValueId from) const {
    if (step.kind < ScoreStep::kAdd) {
      return Is(user, step.kind == ScoreStep::kMultiply ? "Mul" : "Div") && In(user, 0) == from &&
             r_.AreTwins(In(user, 1), step.operand);
    }
    const int kept = step.kind == ScoreStep::kKeepWhere ? 1 : 2;
    return Is(user, "Where") && r_.AreTwins(In(user, 0), step.operand) && In(user, kept) == from &&
           IsZero(In(user, 3 - kept));
  }

  Ints PlainOrder() const {
    Ints order(rank_);
    std::iota(order.begin(), order.end(), 0);
    return order;
  }
  void AppendOrder(const Ints& order) { orders_.insert(orders_.end(), order.begin(), order.end()); }
  bool KeepsRows(ValueId value) const {
    return Is(value, "Transpose") && Of(value).attrs.GetInts("order").back() == rank_ - 1;
  }

  // These two each append an order.
  ValueId Untransposed(ValueId value) {
    AppendOrder(KeepsRows(value) ? Of(value).attrs.GetInts("order") : PlainOrder());
    return KeepsRows(value) ? In(value, 0) : value;
  }
  ValueId InUsersLayout(ValueId value) {
    const int user = r_.SoleUser(value).value_or(value.node);
    const bool is_taken_in = KeepsRows({user});
    Ints order = PlainOrder();
    for (int axis = 0; is_taken_in && axis < rank_; ++axis) {
      order[Of({user}).attrs.GetInts("order")[axis]] = axis;
    }
    AppendOrder(order);
    return is_taken_in ? ValueId{user} : value;
  }

  // Also appends the random inputs, if `weights` is a dropout.
  Attrs AttrsOf(ValueId weights) {
    Attrs attrs;
    if (IsDropout(weights)) {
      attrs = Of(weights).attrs;
      inputs_.insert(inputs_.end(), {In(weights, 1), In(weights, 2)});
    }
    Ints kinds;
    for (const Step& step : steps_) kinds.push_back(static_cast<int64_t>(step.kind));
    attrs.Set("steps", kinds);
    attrs.Set("orders", orders_);
    attrs.Set("guarded", SoftmaxOfWeights(weights) != Undropped(weights));
    const ValueId product = Is({n_}, "BatchMatMul") ? ValueId{n_} : Undropped(weights);
    attrs.Set("bfloat16", Of(product).attrs.GetBool("bfloat16"));
    return attrs;
  }

  Rewriter& r_;
  const int n_;
  int rank_ = 0;
  ValueId q_, k_;
  std::vector<Step> steps_;
  std::vector<ValueId> operands_;
  std::vector<ValueId> inputs_;
  Ints orders_;
};

void FuseAttention(GraphDef& graph, const fusion::HasKernel& has_kernel) {
  if (std::ranges::none_of(graph.nodes, [](const Node& node) { return node.Is("Softmax"); }))
    return;
  // The gradients first, while the forward products are still to be seen.
  fusion::Sweep(graph, has_kernel,
                [](Rewriter& r, int n) { AttentionMatcher(r, n).FuseBackward(); });
  fusion::Sweep(graph, has_kernel,
                [](Rewriter& r, int n) { AttentionMatcher(r, n).FuseForward(); });
}

void AttentionFacts(const OpContext& context, Ints& facts) {
  for (int i = 1; context.node().Is("Where") && i < context.input_count(); ++i) {
    const Tensor* value = context.constant(i);
    facts.push_back(value != nullptr && value->elements() == 1 && value->At(0) == 0);
  }
}

}  // namespace

FusionPass AttentionPass() { return {"attention", FuseAttention, AttentionFacts}; }

}  // namespace gr
