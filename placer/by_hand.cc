#include "graphrun/placer/by_hand.h"

#include <algorithm>

#include "graphrun/base/messages.h"
#include "graphrun/graph/tower_view.h"
#include "graphrun/placer/traits.h"

namespace gr {
namespace {

// How a value follows from an op that mixes a piece's rows.
struct Mixed {
  enum Kind : uint8_t {
    kSum,      // The pieces' values add up to the whole batch's.
    kMean,     // They do, once each is multiplied by `count`.
    kSummary,  // Any other function of sums.
    kRows,     // Rows that depend on each other.
  };
  int by = -1;
  Kind kind = kSummary;
  ValueId count;

  explicit operator bool() const { return by >= 0; }
};

std::vector<bool> NeededNodes(const GraphDef& graph) {
  std::vector<bool> needed(graph.nodes.size());
  for (const MetricDef& metric : graph.metrics) {
    needed[metric.sum.node] = needed[metric.weight.value_or(metric.sum).node] = true;
  }
  for (const OutputDef& output : graph.outputs) needed[output.value.node] = true;
  for (const int update : graph.updates) needed[update] = true;
  for (size_t n = needed.size(); n-- > 0;) {
    if (needed[n]) ForEachPredecessor(graph.nodes[n], [&](int before) { needed[before] = true; });
  }
  return needed;
}

class MixingCheck {
 public:
  MixingCheck(const Sharding& sharding, bool has_micro_batches)
      : sharding_(sharding),
        graph_(sharding.graph()),
        has_micro_batches_(has_micro_batches),
        mixed_(graph_.nodes.size()) {
    // Losses used to add a SumOverBatch like anyone else.
    const auto is_authors = [&](const Node& node) {
      return UsesTowersByHand(node) && !(graph_.tower_view && node.op->spans_batch);
    };
    const auto found = std::ranges::find_if(graph_.nodes, is_authors);
    if (found != graph_.nodes.end()) by_hand_ = &*found;
  }

  void Run() {
    const std::vector<bool> needed = NeededNodes(graph_);
    for (int n = 0; n < std::ssize(graph_.nodes); ++n) {
      const Node& node = graph_.nodes[n];
      if (!needed[n] || node.op->writes) continue;
      if (node.local) {
        if (node.role == Role::kForward && !CrossesTowers(node)) mixed_[n] = InScope(n);
      } else if (CrossesTowers(node)) {
        mixed_[n] = AfterCollective(n);
      } else if (node.role == Role::kForward) {
        mixed_[n] = AfterOp(n);
      }
    }
    for (const MetricDef& metric : graph_.metrics) {
      ExpectToAddUp(metric.sum, false);
      if (metric.weight) ExpectToAddUp(*metric.weight, false);
    }
    for (const OutputDef& output : graph_.outputs) {
      // A node that is fetched by its name shows each tower's own value.
      if (output.name == graph_.NameOf(output.value)) continue;
      if (const Mixed& mixed = mixed_[output.value.node]) Refuse(mixed);
    }
  }

 private:
  [[noreturn]] void Refuse(const Mixed& mixed) const {
    const Node& node = graph_.nodes[mixed.by];
    const std::string cause =
        by_hand_ != nullptr
            ? fmt::format("the graph uses towers by hand, as in {}", Describe(*by_hand_))
        : graph_.tower_view
            ? "the graph's file gives it the tower's view, as all before version 3 do"
            : "a value without rows leaves a PerTower scope";
    const char* remedy =
        by_hand_ == nullptr && graph_.tower_view
            ? "Build or convert the graph again, or run it on one tower without micro-batches"
            : "Pass its result to a collective, which under micro-batches must be "
              "SumOverBatch; or put it in a gr::PerTower scope if that is meant";
    throw NodeError(
        node.name,
        fmt::format("{} mixes rows, but would see only those of one {}, since {}. {}",
                    Describe(node), has_micro_batches_ ? "tower and micro-batch" : "tower", cause,
                    remedy));
  }

  // For a value that a loss or a metric adds up. An author who sees towers may weight any summary.
  void ExpectToAddUp(ValueId value, bool is_objective) const {
    const Mixed& mixed = mixed_[value.node];
    const bool knows_towers = by_hand_ != nullptr || !graph_.tower_view;
    if (!mixed || mixed.kind == Mixed::kSum) return;
    if (mixed.kind == Mixed::kRows || is_objective || !knows_towers) Refuse(mixed);
  }

  Mixed AfterCollective(int n) const {
    const Node& node = graph_.nodes[n];
    const ValueId input = node.inputs[0];
    if (node.built_in || (node.op->spans_batch && node.role != Role::kForward)) {
      ExpectToAddUp(input, node.role == Role::kForward);
      return {};
    }
    if (!has_micro_batches_ || node.op->spans_batch || node.role != Role::kForward ||
        node.op->collective == OpDef::Collective::kBarrier) {
      return {};
    }
    // It crosses the towers once for each micro-batch.
    Mixed mixed = mixed_[input.node];
    const Mark::Kind kind = sharding_.mark(input).kind;
    if (!mixed && kind != Mark::kWhole)
      mixed = {n, kind == Mark::kSplit ? Mixed::kRows : Mixed::kSum};
    const Attr* reduction = node.attrs.Find("reduction");
    const bool adds = reduction != nullptr && std::get<std::string>(*reduction) == "sum";
    if (mixed.kind != Mixed::kRows && !(adds && mixed.kind == Mixed::kSum))
      mixed.kind = Mixed::kSummary;
    return mixed;
  }

  // A scope allows its own ops to mix rows, and not those that come before it.
  Mixed InScope(int n) const {
    const Node& node = graph_.nodes[n];
    for (int i = 0; i < OperandCountOf(node); ++i) {
      const Mixed& mixed = mixed_[node.inputs[i].node];
      if (!mixed) continue;
      const bool has_rows = mixed.kind == Mixed::kRows || sharding_.mark({n}).kind == Mark::kSplit;
      return {mixed.by, has_rows ? Mixed::kRows : Mixed::kSummary};
    }
    return {};
  }

  // A tower's rows then lie in several stretches, and it would number them as one.
  bool DrawsForMergedRows(const Node& node) const {
    return node.op->random && node.attrs.GetInt("batch_axis") >= 0 &&
           std::ranges::any_of(node.inputs, [&](ValueId input) {
             const Mark& mark = sharding_.mark(input);
             return mark.kind == Mark::kSplit && mark.cut->outer != 1;
           });
  }

  Mixed AfterOp(int n) const {
    const Node& node = graph_.nodes[n];
    if (DrawsForMergedRows(node)) return {n, Mixed::kRows};
    const NodeMarks& marks = sharding_.of(n);
    Mixed worst;
    bool takes_rows = false;
    for (int i = 0; i < OperandCountOf(node); ++i) {
      const ValueId input = node.inputs[i];
      const Mixed& mixed = mixed_[input.node];
      if (mixed && (!worst || mixed.kind > worst.kind)) worst = mixed;
      takes_rows |=
          !mixed && sharding_.mark(input).kind == Mark::kSplit && !sharding_.of(input.node).is_free;
    }
    if (worst && takes_rows) Refuse(worst);
    if (worst) return worst.kind == Mixed::kRows ? worst : OfSummaries(n, worst);
    if (!takes_rows) return {};

    using Cause = NodeMarks::Cause;
    // Here Iota counts the tower's rows, so indices made from it are meant for those.
    const bool picks_own_rows = node.Is("Gather") && sharding_.of(node.inputs[1].node).numbers_rows;
    if (marks.cause >= Cause::kAlongCut && !picks_own_rows) {
      return {n, node.types[0].shape.is_static() && !node.Is("Slice") && !node.Is("Gather")
                     ? Mixed::kSummary
                     : Mixed::kRows};
    }
    const Mark& mark = sharding_.mark({n});
    if (mark.kind != Mark::kPartial) return {};
    return {n, mark.combine == Combine::kSum ? Mixed::kSum : Mixed::kSummary};
  }

  bool IsSum(ValueId value) const {
    const Mixed& mixed = mixed_[value.node];
    return mixed ? mixed.kind == Mixed::kSum : sharding_.mark(value) == Mark::Partial();
  }

  // Without casts, checks and the guards against dividing by 0.
  ValueId Plain(ValueId count) const {
    while (true) {
      const Node& node = graph_.producer(count);
      const bool guards =
          (node.Is("Maximum") || node.Is("Add")) && graph_.constant(node.inputs[1]) != nullptr;
      if (!guards && !node.Is("Cast") && !node.Is("StopGradient") && !node.op->checks) return count;
      count = node.inputs[0];
    }
  }

  bool SameCount(ValueId a, ValueId b) const {
    const Node& one = graph_.producer(a);
    const Node& other = graph_.producer(b);
    const auto is_size = [&](ValueId value) { return !mixed_[value.node] && IsSum(value); };
    return (is_size(a) && is_size(b)) ||
           (one.op == other.op && one.inputs == other.inputs && one.attrs == other.attrs);
  }

  // Follows a weighted mean: a sum, divided by a count, and multiplied by it again.
  Mixed OfSummaries(int n, Mixed mixed) const {
    const Node& node = graph_.nodes[n];
    const std::vector<ValueId>& in = node.inputs;
    if (sharding_.mark({n}).kind == Mark::kSplit) return {mixed.by, Mixed::kRows};
    if (node.Is("Div") && IsSum(in[0]) && IsSum(Plain(in[1]))) {
      return {mixed.by, Mixed::kMean, Plain(in[1])};
    }
    for (int i = 0; i < 2 && node.Is("Mul"); ++i) {
      const Mixed& mean = mixed_[in[i].node];
      if (mean && mean.kind == Mixed::kMean && SameCount(mean.count, Plain(in[1 - i]))) {
        return {mixed.by, Mixed::kSum};
      }
    }
    // A weight of 0 selects 0.
    if (node.Is("Where") && graph_.constant(in[2]) != nullptr && mixed_[in[1].node]) {
      return mixed_[in[1].node];
    }
    const ShardingRule rule = ShardingRuleOf({graph_, node}).value_or(ShardingRule());
    for (const std::vector<int>& set : rule.linear) {
      bool keeps_kind = true;
      for (int i = 0; i < OperandCountOf(node); ++i) {
        const Mixed& own = mixed_[in[i].node];
        const bool is_fixed = !own && !IsSum(in[i]);
        if (std::ranges::count(set, i) == 0) {
          keeps_kind &= is_fixed;
        } else if (mixed.kind == Mixed::kMean) {
          keeps_kind &=
              is_fixed || (own && own.kind == Mixed::kMean && SameCount(own.count, mixed.count));
        } else {
          keeps_kind &= IsSum(in[i]);
        }
      }
      if (keeps_kind) return mixed;
    }
    return {mixed.by, Mixed::kSummary};
  }

  const Sharding& sharding_;
  const GraphDef& graph_;
  const bool has_micro_batches_;
  // The first node by which the author uses towers, if any.
  const Node* by_hand_ = nullptr;
  std::vector<Mixed> mixed_;
};

}  // namespace

bool LeavesPerTowerScope(const Sharding& sharding) {
  const GraphDef& graph = sharding.graph();
  const auto is_own = [&](ValueId value) {
    return sharding.of(value.node).is_own && sharding.mark(value).kind == Mark::kPartial &&
           graph.producer(value).role != Role::kBackward;
  };
  for (int n = 0; n < std::ssize(graph.nodes); ++n) {
    const Node& node = graph.nodes[n];
    if (node.op->writes && sharding.of(n).is_own) return true;
    if (!node.local &&
        std::any_of(node.inputs.begin(), node.inputs.begin() + OperandCountOf(node), is_own)) {
      return true;
    }
  }
  const auto takes_own = [&](const MetricDef& metric) {
    return is_own(metric.sum) || is_own(metric.weight.value_or(metric.sum));
  };
  return std::ranges::any_of(graph.metrics, takes_own) ||
         std::ranges::any_of(graph.outputs, is_own, &OutputDef::value);
}

void ExpectOneAnswer(const Sharding& sharding, bool has_micro_batches) {
  MixingCheck(sharding, has_micro_batches).Run();
}

}  // namespace gr
