#include "graphrun/graph/autodiff.h"

#include <algorithm>
#include <climits>
#include <map>
#include <set>

#include "graphrun/base/messages.h"
#include "graphrun/graph/decompose.h"
#include "graphrun/graph/micro_batches.h"
#include "graphrun/graph/op.h"
#include "graphrun/graph/passes.h"
#include "graphrun/graph/pull_back.h"
#include "graphrun/graph/tower_view.h"

namespace gr {
namespace {

using Part = Value GradientParts::*;

Value Sum(const Value& a, const Value& b) {
  if (!a || !b) return a ? a : b;
  // The terms may come from inside and outside a PerTower scope.
  Graph graph = a.graph();
  const ScopeGuard guard(graph);
  graph.scope().local = false;
  return graph.Add("Add", {a, b});
}

// One sweep from the objective back to the values asked for. The per-tower part of a shared value's
// gradient travels unreduced for as long as it can, so that a tied weight is reduced once.
class BackwardSweep {
 public:
  BackwardSweep(Graph graph, const std::vector<Value>& xs, bool over_batch)
      : graph_(std::move(graph)), xs_(xs), over_batch_(over_batch) {}

  // An absent seed is the scalar 1.
  Backward Run(const std::vector<Value>& ys, const std::vector<Value>& seeds) {
    int first = INT_MAX;
    int last = -1;
    for (const Value& x : xs_) {
      dependents_.insert(x.id());
      first = std::min(first, x.id().node);
    }
    late_ = LateNodes(graph_.def());
    follows_write_ = std::ranges::any_of(graph_.scope().after, [&](int n) { return late_[n]; });
    for (const Value& y : ys) {
      last = std::max(last, y.id().node);
      follows_write_ |= late_[y.id().node];
    }
    MarkDependents(first, last + 1);
    for (size_t k = 0; k < ys.size(); ++k) {
      const Value& y = ys[k];
      if (!dependents_.contains(y.id())) continue;
      const Serving scope(y, Role::kBackward, "gradients");
      const Value seed = seeds[k] ? seeds[k] : graph_.Scalar(1, y.dtype());
      GradientParts& parts = gradients_[y.id()];
      Value& total = y.per_tower() ? parts.per_tower : parts.shared;
      total = Sum(total, seed);
    }
    for (int n = last; n >= first; --n) Visit(n);
    for (const Value& x : xs_) {
      const GradientParts& parts = result_.gradients.emplace_back(gradients_[x.id()]);
      if (!x.node().is_variable() || !(parts.per_tower || parts.shared)) continue;
      const std::string refusal = OptionsOf(x.node()).refusal;
      if (!refusal.empty()) Fail("cannot train the model: {}", refusal);
    }
    return result_;
  }

 private:
  bool Wanted(const Node& node, int i) const {
    return i < node.op->shape_only_from && dependents_.contains(node.inputs[i]);
  }

  bool AnyWanted(const Node& node) const {
    for (int i = 0; i < std::ssize(node.inputs); ++i) {
      if (Wanted(node, i)) return true;
    }
    return false;
  }

  bool AnyInputIsPerTower(const Node& node) const {
    return std::ranges::any_of(node.inputs,
                               [&](ValueId in) { return graph_.def().producer(in).per_tower; });
  }

  void MarkDependents(int first, int end) {
    for (int n = first; n < end; ++n) {
      const Node& node = graph_.def().nodes[n];
      if (!AnyWanted(node)) continue;
      for (int output = 0; output < std::ssize(node.types); ++output) {
        if (IsFloat(node.types[output].dtype)) dependents_.insert({n, output});
      }
    }
  }

  // One part of the gradient of each output.
  std::vector<Value> Incoming(int n, Part part) const {
    std::vector<Value> incoming(graph_.def().nodes[n].types.size());
    for (int output = 0; output < std::ssize(incoming); ++output) {
      const auto found = gradients_.find({n, output});
      if (found != gradients_.end()) incoming[output] = found->second.*part;
    }
    return incoming;
  }

  void Visit(int n, int depth = 0) {
    const auto first = gradients_.lower_bound({n, 0});
    if (first == gradients_.end() || first->first.node != n) return;
    if (!AnyWanted(graph_.def().nodes[n])) return;

    const Serving scope(Value(graph_, {n, 0}), Role::kBackward, "gradients");
    const OpDef& op = *graph_.def().nodes[n].op;
    if (!op.gradient && op.decompose) return VisitDecomposition(n, depth);
    const Sharing sharing = op.sharing;
    result_.crosses_towers |=
        sharing == Sharing::kCrossToShared || sharing == Sharing::kCrossToPerTower;
    std::vector<Value> per_tower = Incoming(n, &GradientParts::per_tower);
    const std::vector<Value> shared = Incoming(n, &GradientParts::shared);
    if (sharing != Sharing::kCrossToShared) {
      Propagate(n, per_tower, &GradientParts::per_tower);
      Propagate(n, shared, &GradientParts::shared);
      return;
    }
    // Each tower's input has reached every tower, so each needs the gradient of them all.
    const bool spans_batch = op.spans_batch;
    // What is shared on both sides stays so. As a per-tower part it would be added up again for
    // each micro-batch.
    const bool stays_shared = !spans_batch && !AnyInputIsPerTower(graph_.def().nodes[n]);
    for (size_t output = 0; output < per_tower.size(); ++output) {
      Value& total = per_tower[output];
      if (total) total = graph_.Add(spans_batch ? "SumOverBatch" : "AllReduce", {total});
      if (!stays_shared)
        total = Sum(total, spans_batch ? shared[output] : Dealt(n, shared[output]));
    }
    Propagate(n, per_tower, &GradientParts::per_tower);
    if (stays_shared) Propagate(n, shared, &GradientParts::shared, /*over_towers=*/true);
  }

  // Computes node `n` again from other ops, and sweeps back through those.
  void VisitDecomposition(int n, int depth) {
    const Node node = graph_.def().nodes[n];  // A copy, because the graph grows.
    ExpectDecompositionToEnd(node, depth);
    const int first = static_cast<int>(graph_.def().nodes.size());
    std::vector<Value> inputs;
    for (const ValueId input : node.inputs) inputs.push_back(AsItWasSeen(n, input));
    const std::vector<Value> outputs = AddDecomposition(graph_, node, inputs);
    const int end = static_cast<int>(graph_.def().nodes.size());
    // The parts see the variables as their own gradients will.
    late_.resize(end, true);
    MarkDependents(first, end);
    for (int output = 0; output < std::ssize(outputs); ++output) {
      const GradientParts incoming = gradients_[{n, output}];
      GradientParts& total = gradients_[outputs[output].id()];
      total.per_tower = Sum(total.per_tower, incoming.per_tower);
      total.shared = Sum(total.shared, incoming.shared);
    }
    for (int part = end - 1; part >= first; --part) Visit(part, depth + 1);
  }

  // Each micro-batch's share of the shared gradient of the collective `n`. Where neither differs
  // between micro-batches, they make one term of the objective, not one for each.
  Value Dealt(int n, const Value& gradient) {
    if (!gradient || !over_batch_) return gradient;
    ExtendPerMicroBatchNodes(graph_.def(), per_micro_batch_);
    if (per_micro_batch_[n] || per_micro_batch_[gradient.id().node]) return gradient;
    const Value towers =
        graph_.Add("Cast", {graph_.Add("TowerCount", {})}, {{"dtype", ToString(gradient.dtype())}});
    const Value pieces = graph_.Add("SumOverBatch", {graph_.Scalar(1, gradient.dtype())});
    return graph_.Add("Div", {gradient, graph_.Add("Div", {pieces, towers})});
  }

  // A gradient that follows a write would see the new value of a variable that node `n` took before
  // it.
  Value AsItWasSeen(int n, ValueId input) {
    Value value(graph_, input);
    if (!follows_write_ || late_[n] || !value.node().is_variable()) return value;
    const ScopeGuard guard(graph_);
    graph_.scope().after.clear();
    return graph_.Add("Identity", {value});
  }

  void Propagate(int n, const std::vector<Value>& incoming, Part part, bool over_towers = false) {
    if (std::none_of(incoming.begin(), incoming.end(), [](const Value& v) { return bool(v); })) {
      return;
    }
    // A copy, because the graph grows.
    const Node node = graph_.def().nodes[n];
    if (!node.op->gradient) Fail("{} has no gradient", Describe(node));
    GradientContext context{.attrs = node.attrs, .gradients = incoming};
    for (int i = 0; i < std::ssize(node.inputs); ++i) {
      context.inputs.push_back(AsItWasSeen(n, node.inputs[i]));
      context.wanted.push_back(Wanted(node, i));
    }
    for (int output = 0; output < std::ssize(node.types); ++output) {
      context.outputs.emplace_back(graph_, ValueId{n, output});
    }

    const std::vector<Value> outgoing = node.op->gradient(context);
    for (size_t i = 0; i < std::min(outgoing.size(), node.inputs.size()); ++i) {
      if (!outgoing[i] || !context.wanted[i]) continue;
      const Value& input = context.inputs[i];
      if (outgoing[i].dtype() != input.dtype() || !Compatible(outgoing[i].shape(), input.shape())) {
        Fail("{}: the gradient of input {} is {}, not {}", Describe(node), i,
             ToString(outgoing[i].type()), ToString(input.type()));
      }
      Value& total = gradients_[node.inputs[i]].*part;
      total = Sum(total, over_towers ? graph_.Add("AllReduce", {outgoing[i]}) : outgoing[i]);
    }
  }

  Graph graph_;
  const std::vector<Value>& xs_;
  const bool over_batch_;
  std::set<ValueId> dependents_;
  std::vector<bool> late_;
  std::vector<bool> per_micro_batch_;
  bool follows_write_ = false;
  std::map<ValueId, GradientParts> gradients_;
  Backward result_;
};

void ExpectDifferentiable(const Value& y, const std::vector<Value>& xs) {
  for (const Value& x : xs) {
    if (x.graph() != y.graph()) Fail("'{}' is in another graph than '{}'", x.name(), y.name());
    if (!IsFloat(x.dtype()))
      Fail("'{}' is {}, so it has no gradient", x.name(), ToString(x.type()));
  }
}

Backward Sweep(const Value& y, const std::vector<Value>& xs, bool over_batch) {
  if (y.rank() != 0 || !IsFloat(y.dtype())) {
    Fail("only a float scalar can be differentiated, but '{}' is {}", y.name(), ToString(y.type()));
  }
  ExpectDifferentiable(y, xs);
  return BackwardSweep(y.graph(), xs, over_batch).Run({y}, {Value()});
}

// Only in a graph that uses towers by hand do the two parts mean different things.
Value BothParts(const GradientParts& parts, const Value& y, const Value& x) {
  if (parts.per_tower && parts.shared && HasTowerView(y.graph().def())) {
    Fail(
        "the gradient of '{}' with respect to '{}' has a shared and a per-tower part; "
        "use Differentiate() to get both",
        y.name(), x.name());
  }
  return Sum(parts.per_tower, parts.shared);
}

}  // namespace

Backward Differentiate(const Value& y, const std::vector<Value>& xs) { return Sweep(y, xs, false); }

Backward DifferentiateOverBatch(const Value& y, const std::vector<Value>& xs) {
  return Sweep(y, xs, true);
}

std::vector<Value> PullBack(const std::vector<Value>& ys, const std::vector<Value>& seeds,
                            const std::vector<Value>& xs) {
  std::vector<Value> seeded;
  std::vector<Value> given;
  for (size_t k = 0; k < ys.size(); ++k) {
    if (!seeds[k]) continue;
    if (seeds[k].dtype() != ys[k].dtype())
      Fail("'{}' is {}, but its gradient is {}", ys[k].name(), ToString(ys[k].type()),
           ToString(seeds[k].type()));
    ExpectDifferentiable(ys[k], xs);
    seeded.push_back(ys[k]);
    given.push_back(seeds[k]);
  }
  std::vector<Value> gradients(xs.size());
  if (seeded.empty()) return gradients;
  const Backward backward = BackwardSweep(ys[0].graph(), xs, false).Run(seeded, given);
  for (size_t i = 0; i < xs.size(); ++i) {
    const Serving scope(xs[i], Role::kBackward, "gradients");
    gradients[i] = Sum(backward.gradients[i].per_tower, backward.gradients[i].shared);
  }
  return gradients;
}

std::vector<Value> Gradients(const Value& y, const std::vector<Value>& xs) {
  const Backward backward = Differentiate(y, xs);
  std::vector<Value> gradients;
  for (size_t i = 0; i < xs.size(); ++i) {
    const Serving scope(xs[i], Role::kBackward, "gradients");
    const Value gradient = BothParts(backward.gradients[i], y, xs[i]);
    gradients.push_back(gradient ? gradient : y.graph().Add("ZerosLike", {xs[i]}));
  }
  return gradients;
}

}  // namespace gr
