#include "graphrun/runtime/cpu/narrow_layers.h"

#include <algorithm>
#include <set>

#include "graphrun/graph/half_kernels.h"
#include "graphrun/graph/passes.h"
#include "graphrun/graph/sharding_rule.h"
#include "graphrun/graph/subgraph.h"
#include "graphrun/ops/geometry.h"
#include "graphrun/ops/type_rules.h"
#include "graphrun/runtime/compiler/fusion/rewriter.h"
#include "graphrun/runtime/cpu/row_loops.h"

namespace gr {
namespace {

// Fewer rows stay in the cache as they are. Wider ones repay a pass over memory for each product.
constexpr int64_t kFewestTallRows = 1024;
constexpr int64_t kWidestRow = 256;
constexpr int64_t kLargestWeights = int64_t{128} * 128;

int64_t Width(const TensorType& type) {
  return type.shape.elements(RowAxes(type), type.shape.rank());
}

// The number of rows if they are many and narrow, or else 0.
int64_t TallRows(const TensorType& type) {
  const int64_t rows = FlatRows(type);
  return Width(type) <= kWidestRow && rows >= kFewestTallRows ? rows : 0;
}

// How a node can run in blocks: each input and result has these rows, or is whole.
struct RowCut {
  int64_t rows = 0;
  bool sums = false;

  explicit operator bool() const { return rows > 0; }
};

bool IsMatMul(const Node& node) { return node.Is("MatMul") || node.Is("FusedMatMul"); }

RowCut CutOfMatMul(const OpContext& context) {
  const MatMulGeometry g = MatMulGeometryOf(context);
  const int64_t rows = TallRows(context.input(0));
  const bool is_narrow = g.n <= kWidestRow && (g.transpose_a ? g.m : g.k) * g.n <= kLargestWeights;
  const bool is_plain_sum = !g.transpose_b && context.input_count() == 2;
  if (!is_narrow || (g.transpose_a && !is_plain_sum)) return {};
  return {rows, g.transpose_a};
}

RowCut CutOfReshape(const OpContext& context) {
  const int64_t rows = TallRows(context.input(0));
  if (TallRows(context.output()) != rows) return {};
  if (context.input_count() > 1) return {rows};
  // A stated number of rows would not fit a block.
  const int64_t first = context.attrs().GetShape("shape")[0];
  const bool follows = first == kAnyDim || (first == kBatch && context.input(0).shape[0] == rows);
  return {follows && context.output().shape[0] == rows ? rows : 0};
}

Labels LabelsOfRows(const TensorType& type, const Labels& labels) {
  Labels rows;
  for (int axis = 0; axis < RowAxes(type); ++axis) {
    if (type.shape[axis] != 1) rows.push_back(labels[axis]);
  }
  return rows;
}

RowCut CutByLabels(const OpContext& context, const ShardingRule& rule) {
  const bool sums = TallRows(context.output()) == 0;
  const TensorType& tall = sums ? context.input(0) : context.output();
  const int64_t rows = TallRows(tall);
  if (rows == 0) return {};
  const Labels cut = LabelsOfRows(tall, sums ? rule.inputs[0] : rule.outputs[0]);
  const auto fits = [&](const TensorType& type, const Labels& labels) {
    if (TallRows(type) == rows) return LabelsOfRows(type, labels) == cut;
    return FlatRows(type) != rows && std::ranges::find_first_of(labels, cut) == labels.end();
  };
  bool all_fit = std::ranges::all_of(cut, [&](int label) { return rule.Cuts(label); }) &&
                 fits(context.output(), rule.outputs[0]);
  for (int i = 0; i < context.input_count(); ++i) all_fit &= fits(context.input(i), rule.inputs[i]);
  const bool adds_up = rule.combine == Combine::kSum && rule.whole.empty() &&
                       IsFloat(context.output().dtype) &&
                       context.output().shape.elements() <= kWidestRow;
  return {all_fit && (!sums || adds_up) ? rows : 0, sums};
}

bool MayRunInBlocks(const OpContext& context) {
  const Node& node = context.node();
  const OpDef& op = *node.op;
  if (node.inputs.empty() || node.types.size() != 1 || op.impure || op.checks || op.random ||
      op.writes || op.decides_size || op.sharing != Sharing::kFollowsInputs ||
      op.belongs_in == OpDef::BelongsIn::kPlacedGraphs || op.window != OpDef::Window::kNo ||
      node.attrs.Find("body") != nullptr || HasHalves(context)) {
    return false;
  }
  for (int i = 0; i < context.input_count(); ++i) {
    if (context.input(i).shape.elements() == 0) return false;
  }
  return context.output().shape.elements() > 0;
}

RowCut RowCutOf(const OpContext& context) {
  if (!MayRunInBlocks(context)) return {};
  if (TallRows(context.input(0)) == 0 && TallRows(context.output()) == 0) return {};
  if (IsMatMul(context.node())) return CutOfMatMul(context);
  const std::optional<ShardingRule> rule = ShardingRuleOf(context);
  if (!rule || rule->first_row) return {};
  if (rule->kind == ShardingRule::Kind::kReshape) return CutOfReshape(context);
  return rule->kind == ShardingRule::Kind::kLabels ? CutByLabels(context, *rule) : RowCut{};
}

Types InferNarrowLayers(const OpContext& context) {
  const int64_t rows = TallRows(context.input(0));
  if (rows == 0) Fail("the first argument needs many narrow rows");
  Types arguments;
  for (int i = 0; i < context.input_count(); ++i) arguments.push_back(context.input(i));
  const GraphDef body = BodyFor(context.attrs().GetGraph("body"), arguments);
  for (const Node& node : body.nodes) {
    if (!node.is_leaf() && RowCutOf({body, node}).rows != rows)
      Fail("{} mixes rows", Describe(node));
  }
  return ResultTypes(body);
}

double FlopsOfBody(const OpContext& context) {
  Types arguments;
  for (int i = 0; i < context.input_count(); ++i) arguments.push_back(context.input(i));
  const GraphDef body = BodyFor(context.attrs().GetGraph("body"), arguments);
  double flops = 0;
  for (const Node& node : body.nodes) flops += node.is_leaf() ? 0 : Flops({body, node});
  return flops;
}

const OpFamily kNarrowLayersOps(
    {{.name = "NarrowLayers",
      .summary = "(arguments...) -> a body's results, from a block of rows at a time",
      .max_inputs = kAnyCount,
      .attrs = {{"body", Subgraph(), kRequired}, {"sums", Ints{}, kRequired}},
      .infer = InferNarrowLayers,
      .flops = FlopsOfBody,
      .belongs_in = OpDef::BelongsIn::kPlans}});

class NarrowLayerFuser {
 public:
  NarrowLayerFuser(GraphDef& graph, const fusion::HasKernel& has_kernel)
      : r_(graph, has_kernel), cuts_(graph.nodes.size()), phases_(graph.nodes.size()) {}

  void Run() {
    FindCuts();
    FindEarliestPhases();
    PutOff();
    for (const auto& [key, members] : Loops()) {
      // These have the same bits anywhere, and gain nothing among themselves.
      const auto is_plain = [&](int n) { return r_.node(n).op->elementwise || IsView(n); };
      if (!std::ranges::all_of(members, is_plain)) MakeLoop(members);
    }
    r_.Finish();
  }

 private:
  // The nodes that may share a loop.
  using Kind = std::tuple<int64_t, int, int, int, int>;
  Kind KindOf(int n) const {
    const Node& node = r_.node(n);
    return {cuts_[n].rows, node.device, node.tower, node.stage, node.micro_batch};
  }

  bool IsView(int n) const {
    const OpDef& op = *r_.node(n).op;
    return op.view && op.view({r_.graph(), r_.node(n)});
  }

  void FindCuts() {
    std::set<Kind> with_products;
    for (int n = 0; n < r_.size(); ++n) {
      if (r_.MayJoin(n, n)) cuts_[n] = RowCutOf({r_.graph(), r_.node(n)});
      if (cuts_[n] && IsMatMul(r_.node(n))) with_products.insert(KindOf(n));
    }
    for (int n = 0; n < r_.size(); ++n) {
      // A view of what comes from outside costs nothing there.
      const bool views_outside = cuts_[n] && IsView(n) && !cuts_[r_.node(n).inputs[0].node];
      if (views_outside || !with_products.contains(KindOf(n))) cuts_[n] = {};
    }
  }

  bool Leaves(int from, int to) const {
    return cuts_[from] && (cuts_[from].sums || KindOf(from) != KindOf(to));
  }

  // Each path that leaves a loop ends in a later phase, so that no loop waits for itself.
  void FindEarliestPhases() {
    for (int n = 0; n < r_.size(); ++n) {
      const auto follow = [&](int earlier) {
        phases_[n] = std::max(phases_[n], phases_[earlier] + (Leaves(earlier, n) ? 1 : 0));
      };
      for (const ValueId input : r_.node(n).inputs) follow(input.node);
      std::ranges::for_each(r_.node(n).after, follow);
    }
  }

  // Whether its value passes through memory, whatever `user` does.
  bool IsStored(int n, int user) const {
    return !cuts_[n] || std::ranges::any_of(r_.uses(n), [&](const fusion::Rewriter::Use& use) {
      return use.user != user && (use.user == kOutside || phases_[use.user] > phases_[n]);
    });
  }

  // A node that only a later loop needs goes there, unless more would then have to be stored.
  void PutOff() {
    const std::vector<std::vector<int>> users = Users(r_.graph());
    for (int n = r_.size() - 1; n >= 0; --n) {
      if (!cuts_[n] || cuts_[n].sums || std::ranges::count(users[n], kOutside) > 0) continue;
      const auto latest_for = [&](int user) {
        return std::pair(phases_[user] - (Leaves(n, user) ? 1 : 0), Leaves(n, user));
      };
      if (users[n].empty()) continue;
      const auto [phase, leaves] = latest_for(std::ranges::min(users[n], {}, latest_for));
      int64_t newly_stored = 0;
      for (const ValueId input : r_.node(n).inputs) {
        const TensorType& type = r_.graph().type(input);
        if (TallRows(type) > 0 && !IsStored(input.node, n)) newly_stored += Width(type);
      }
      if (!leaves && newly_stored <= Width(r_.node(n).types[0])) phases_[n] = phase;
    }
  }

  std::map<std::pair<int, Kind>, std::set<int>> Loops() const {
    std::map<std::pair<int, Kind>, std::set<int>> loops;
    for (int n = 0; n < r_.size(); ++n) {
      if (cuts_[n]) loops[{phases_[n], KindOf(n)}].insert(n);
    }
    return loops;
  }

  void MakeLoop(const std::set<int>& members) {
    const std::vector<ValueId> results = LoopResults(r_, members);
    Ints sums;
    for (int k = 0; k < std::ssize(results); ++k) {
      if (cuts_[results[k].node].sums) sums.push_back(k);
    }
    const auto has_rows = [rows = cuts_[*members.begin()].rows](const TensorType& type) {
      return FlatRows(type) == rows;
    };
    BecomeLoop(r_, members, "NarrowLayers", {{"sums", sums}}, has_rows);
  }

  fusion::Rewriter r_;
  std::vector<RowCut> cuts_;
  std::vector<int> phases_;
};

void FuseNarrowLayers(GraphDef& graph, const fusion::HasKernel& has_kernel) {
  const auto is_narrow = [&](const Node& node) {
    return IsMatMul(node) && RowCutOf({graph, node});
  };
  if (std::ranges::any_of(graph.nodes, is_narrow)) NarrowLayerFuser(graph, has_kernel).Run();
}

}  // namespace

FusionPass NarrowLayersPass() {
  const auto facts = [](const OpContext& context, Ints& answers) {
    if (MayRunInBlocks(context)) answers.push_back(RowCutOf(context).rows);
  };
  return {.name = "narrow-layers", .run = FuseNarrowLayers, .facts = facts, .after_repeats = true};
}

}  // namespace gr
