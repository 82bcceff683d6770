#include "graphrun/runtime/cpu/linear_cross_entropy.h"

#include <algorithm>
#include <set>

#include "graphrun/graph/passes.h"
#include "graphrun/ops/type_rules.h"
#include "graphrun/runtime/compiler/fusion/fused_products.h"
#include "graphrun/runtime/compiler/fusion/rewriter.h"

namespace gr {
namespace {

using fusion::Rewriter;

Types InferLinearCrossEntropy(const OpContext& context) {
  const Ints& gives = context.attrs().GetInts("gives");
  const bool biased = context.attrs().GetBool("biased");
  const int scales = context.input_count() - 3 - biased;
  if (scales < 0 || scales > 1) Fail("its inputs do not fit its attributes");
  const TensorType& x = context.input(0);
  const TensorType& w = context.input(1);
  const TensorType& labels = context.input(2);
  const bool transposed = context.attrs().GetBool("transpose_b");
  if (x.dtype != kFloat32 || x.shape.rank() < 2 || x.shape.elements() < 1)
    Fail("x must be float32 rows");
  ExpectRank(w, 2, "the weights");
  const int64_t classes = w.shape[transposed ? 0 : 1];
  const int64_t rows = x.shape.elements() / x.shape.back();
  if (w.dtype != kFloat32 || w.shape[transposed ? 1 : 0] != x.shape.back() || classes < 1 ||
      IsFloat(labels.dtype) || labels.dtype == kBool || labels.shape.elements() != rows) {
    Fail("the weights or the labels do not fit {}", ToString(x));
  }
  const TensorType bias = {kFloat32, {classes}};
  if (biased && context.input(3) != bias) Fail("the bias must be {}", ToString(bias));
  const TensorType& last = context.input(context.input_count() - 1);
  if (scales == 1 && (last.dtype != kFloat32 || last.shape.elements() != rows)) {
    Fail("the gradient needs a float32 for each row");
  }
  Types types = {{kFloat32, labels.shape}, {kInt64, labels.shape}, x, w, bias};
  for (const int k : {kOfInput, kOfWeights, kOfBias}) {
    if (std::ranges::count(gives, k) == 0) types[k].shape = {0};
  }
  return types;
}

const OpFamily kLinearCrossEntropyOps({{
    .name = "LinearCrossEntropy",
    .summary = "(x, w, labels, ...) -> the losses and classes of x w, and their gradients",
    .min_inputs = 3,
    .max_inputs = 5,
    .attrs = {{"transpose_b", false}, {"biased", false}, {"bfloat16", false}, {"gives", Ints{}}},
    .infer = InferLinearCrossEntropy,
    .flops =
        [](const OpContext& c) {
          const double products =
              1 + (c.output(kOfInput).bytes() > 0) + (c.output(kOfWeights).bytes() > 0);
          return 2 * products * static_cast<double>(c.input(2).shape.elements()) *
                 static_cast<double>(c.input(1).shape.elements());
        },
    .belongs_in = OpDef::BelongsIn::kPlans,
}});

bool HasLargeLogits(const OpContext& context) {
  constexpr int64_t kLeastElements = 1 << 22;
  if (!context.node().Is("SoftmaxCrossEntropy")) return false;
  const auto& [dtype, shape] = context.input(0);
  return dtype == kFloat32 && shape.back() >= kManyClasses && shape.elements() >= kLeastElements;
}

// The nodes around one SoftmaxCrossEntropy.
class HeadMatcher {
 public:
  HeadMatcher(const Rewriter& rewriter, int loss) : r_(rewriter), loss_(loss) {}

  // Whether a product gives the logits, and nothing but the loss and a prediction takes them.
  bool MatchForward() {
    if (!HasLargeLogits({r_.graph(), r_.node(loss_)})) return false;
    product_ = Base(In(loss_, 0)).node;
    const Node& product = r_.node(product_);
    if (!(product.Is("MatMul") || product.Is("FusedMatMul")) || !r_.MayJoin(product_, loss_) ||
        product.attrs.GetBool("transpose_a") ||
        ActivationOf({r_.graph(), product}) != ScalarOp::kIdentity) {
      return false;
    }
    forward_ = {product_};
    for (const int user : UsersOf({product_}, forward_)) {
      if (user == loss_) continue;
      if (user == kOutside || !r_.node(user).Is("ArgMax") || !r_.MayJoin(user, loss_)) return false;
      const Shape& shape = r_.graph().type(In(user, 0)).shape;
      if (shape != r_.graph().type(In(loss_, 0)).shape ||
          shape.Axis(r_.node(user).attrs.GetInt("axis")) != shape.rank() - 1) {
        return false;
      }
      forward_.push_back(user);
      results_.emplace_back(ValueId{user}, kClasses);
    }
    return true;
  }

  bool HasGradient() const {
    return std::ranges::count(r_.uses(loss_), 1, &Rewriter::Use::output) > 0;
  }

  // Whether the slopes, perhaps scaled by row, go only into the product's gradients.
  bool MatchBackward() {
    slopes_ = {loss_, 1};
    const int first = r_.SoleOwnUser(slopes_).value_or(loss_);
    if (r_.node(first).Is("Mul")) {
      Shape column = r_.node(first).types[0].shape;
      column.back() = 1;
      if (!r_.MayJoin(first, loss_) || In(first, 1) != slopes_ ||
          r_.graph().type(In(first, 0)).shape != column)
        return false;
      slopes_ = {first};
    }
    for (const int user : UsersOf(slopes_, backward_)) {
      const std::optional<int> result =
          user != kOutside && r_.MayJoin(user, loss_) ? ResultOf(user) : std::nullopt;
      if (!result) return false;
      backward_.push_back(user);
      results_.emplace_back(ValueId{user}, *result);
      gives_.push_back(*result);
    }
    return !gives_.empty();
  }

  // One node does both, unless the gradient must wait for the losses.
  void Fuse(GraphDef& graph, Rewriter& r) {
    const Node product = r.node(product_);
    std::vector<ValueId> inputs = {product.inputs[0], product.inputs[1], In(loss_, 1)};
    if (product.inputs.size() == 3) inputs.push_back(product.inputs[2]);
    Attrs attrs = {{"transpose_b", product.attrs.GetBool("transpose_b")},
                   {"bfloat16", product.attrs.GetBool("bfloat16")},
                   {"biased", product.inputs.size() == 3}};
    // What they wait for only shapes a schedule, and may itself wait for one of them.
    for (const auto* parts : {&forward_, &backward_}) {
      for (const int n : *parts) {
        if (n != product_) graph.nodes[n].after.clear();
      }
    }
    const int scaled = slopes_.node;
    const bool is_scaled = !gives_.empty() && scaled != loss_;
    const bool apart = is_scaled && Awaits(In(scaled, 0).node);
    if (apart) r.Become(loss_, "LinearCrossEntropy", inputs, attrs, forward_);
    if (is_scaled) inputs.push_back(In(scaled, 0));
    if (is_scaled && !apart) {
      graph.nodes[scaled].after.clear();
      backward_.push_back(scaled);
    }
    if (!apart) backward_.insert(backward_.end(), forward_.begin(), forward_.end());
    attrs.Set("gives", gives_);
    r.Become(apart ? scaled : loss_, "LinearCrossEntropy", inputs, attrs, backward_);
    for (const auto& [value, result] : results_) {
      r.Redirect(value, {apart && result != kClasses ? scaled : loss_, result});
    }
  }

 private:
  ValueId In(int n, int i) const { return r_.node(n).inputs[i]; }

  bool KeepsRows(int n) const {
    const Node& node = r_.node(n);
    if (!node.op->rearranges || node.Is("Transpose") || node.types[0].shape.empty()) return false;
    const Shape& from = r_.graph().type(node.inputs[0]).shape;
    return !from.empty() && from.back() == node.types[0].shape.back();
  }

  ValueId Base(ValueId value) const {
    while (KeepsRows(value.node)) value = In(value.node, 0);
    return value;
  }

  // Those of the value and of its views, which go into `views`.
  std::vector<int> UsersOf(ValueId value, std::vector<int>& views) const {
    std::vector<int> users;
    for (std::vector<ValueId> open = {value}; !open.empty();) {
      const ValueId at = open.back();
      open.pop_back();
      for (const Rewriter::Use use : r_.uses(at.node)) {
        if (use.output != at.output) continue;
        const bool is_view = use.user != kOutside && KeepsRows(use.user);
        (is_view ? views : users).push_back(use.user);
        if (is_view) open.push_back({use.user});
      }
    }
    return users;
  }

  std::optional<int> ResultOf(int user) const {
    const Node& node = r_.node(user);
    const auto is = [&](int input, ValueId value) {
      return r_.AreTwins(Base(In(user, input)), Base(value));
    };
    const ValueId x = In(product_, 0);
    const ValueId w = In(product_, 1);
    if (node.Is("SumLike") && node.types[0].shape == Shape{r_.node(product_).types[0].shape.back()})
      return kOfBias;
    if (!node.Is("MatMul")) return std::nullopt;
    const bool transposed = r_.node(product_).attrs.GetBool("transpose_b");
    if (!node.attrs.GetBool("transpose_a")) {
      const bool fits = is(0, slopes_) && is(1, w) &&
                        node.attrs.GetBool("transpose_b") != transposed &&
                        node.types[0] == r_.graph().type(x);
      return fits ? std::optional<int>(kOfInput) : std::nullopt;
    }
    const bool fits = is(transposed ? 0 : 1, slopes_) && is(transposed ? 1 : 0, x) &&
                      !node.attrs.GetBool("transpose_b");
    return fits ? std::optional<int>(kOfWeights) : std::nullopt;
  }

  // Whether node `n` comes after the loss or the prediction in any schedule.
  bool Awaits(int n) const {
    std::set<int> seen;
    for (std::vector<int> open = {n}; !open.empty();) {
      const int at = open.back();
      open.pop_back();
      if (at == loss_ || std::ranges::count(forward_, at) > 0) return true;
      if (at < product_ || !seen.insert(at).second) continue;
      for (const ValueId input : r_.node(at).inputs) open.push_back(input.node);
      open.insert(open.end(), r_.node(at).after.begin(), r_.node(at).after.end());
    }
    return false;
  }

  const Rewriter& r_;
  int loss_;
  int product_ = 0;
  ValueId slopes_;
  std::vector<int> forward_;
  std::vector<int> backward_;
  std::vector<std::pair<ValueId, int>> results_;
  Ints gives_;
};

// Under --recompute a loss has a twin with the gradient. Both are fused or neither is, as the one
// loss would be without it.
void FuseHeads(GraphDef& graph, const fusion::HasKernel& has_kernel) {
  const auto is_large = [&](const Node& node) { return HasLargeLogits({graph, node}); };
  if (std::ranges::none_of(graph.nodes, is_large)) return;
  Rewriter r(graph, has_kernel);
  std::map<int, std::vector<HeadMatcher>> twins;
  std::set<int> unfit;
  for (int n = 0; n < r.size(); ++n) {
    if (!is_large(r.node(n))) continue;
    HeadMatcher& head = twins[r.FirstTwin(n)].emplace_back(r, n);
    if (!head.MatchForward() || (head.HasGradient() && !head.MatchBackward()))
      unfit.insert(r.FirstTwin(n));
  }
  for (auto& [first, heads] : twins) {
    if (unfit.contains(first)) continue;
    for (HeadMatcher& head : heads) head.Fuse(graph, r);
  }
  r.Finish();
}

}  // namespace

FusionPass LinearCrossEntropyPass() {
  const auto facts = [](const OpContext& context, Ints& answers) {
    if (context.node().Is("SoftmaxCrossEntropy")) answers.push_back(HasLargeLogits(context));
  };
  return {"linear-cross-entropy", FuseHeads, facts};
}

}  // namespace gr
