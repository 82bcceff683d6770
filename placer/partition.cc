#include "graphrun/placer/partition.h"

#include <algorithm>

#include "graphrun/base/messages.h"
#include "graphrun/graph/decompose.h"
#include "graphrun/graph/passes.h"
#include "graphrun/graph/tower_view.h"
#include "graphrun/placer/by_hand.h"
#include "graphrun/placer/conversions.h"

namespace gr {
namespace {

std::string ReasonOf(const Node& node, NodeMarks::Cause cause) {
  const char* words = "needs the total";
  if (cause == NodeMarks::Cause::kNoRule) words = "has no sharding rule";
  if (cause == NodeMarks::Cause::kOtherSize) words = "meets a size that is not the batch's";
  if (cause == NodeMarks::Cause::kAlongCut) words = "works along the rows";
  if (cause == NodeMarks::Cause::kTwoCuts) words = "pairs each row with all others";
  if (cause == NodeMarks::Cause::kReshape) words = "deals the elements out to other rows";
  return fmt::format("'{}' ({}) {}", node.name, node.op->name, words);
}

// Batch norm's statistics are those of the whole batch, unless it stands in a PerTower scope.
void SpanMicroBatches(Node& node) {
  if (!node.built_in || node.local || !node.Is("AllReduce")) return;
  node.op = &FindOp("SumOverBatch");
  node.attrs = {{"reason", std::string()}};
}

// Each node stays where it is, and gets the inputs that its marks ask for.
class Partitioner {
 public:
  Partitioner(const Sharding& sharding, int towers, int micro_batches)
      : sharding_(sharding),
        source_(sharding.graph()),
        tower_(source_),
        is_cut_(towers > 1 || micro_batches > 1),
        conversions_(sharding, tower_, micro_batches > 1),
        changed_(source_.nodes.size()) {}

  GraphDef Run() && {
    for (int n = 0; n < std::ssize(source_.nodes); ++n) Visit(n);
    for (MetricDef& metric : tower_.metrics) Finish(metric);
    for (OutputDef& output : tower_.outputs) Finish(output);
    Sort(tower_);
    return std::move(tower_);
  }

 private:
  // Where the batch is not cut, the one piece is the whole.
  ValueId Shared(ValueId value) {
    return conversions_.Shared(is_cut_ ? conversions_.As(value, {}) : value);
  }

  void Visit(int n) {
    const Node& node = source_.nodes[n];
    if (!sharding_.of(n).takes.empty()) {
      conversions_.Serve(n, ReasonOf(node, sharding_.of(n).cause));
      if (node.op->writes || node.op->decides_size) {
        for (int i = 0; i < OperandCountOf(node); ++i) SetInput(n, i, Shared(node.inputs[i]));
      } else if (is_cut_ && node.op->collective == OpDef::Collective::kNo) {
        Convert(n);
      }
    }
    if (is_cut_ && node.op->collective != OpDef::Collective::kNo) KeepIfNeeded(n);
    for (const ValueId input : node.inputs) changed_[n] = changed_[n] || changed_[input.node];
    if (changed_[n]) InferNode(tower_, tower_.nodes[n]);
  }

  void SetInput(int n, int i, ValueId input) {
    changed_[n] = changed_[n] || tower_.nodes[n].inputs[i] != input;
    tower_.nodes[n].inputs[i] = input;
  }

  void Become(int n, std::string_view op, std::vector<ValueId> inputs) {
    Node& node = tower_.nodes[n];
    node.op = &FindOp(op);
    node.inputs = std::move(inputs);
    node.attrs = {};
    changed_[n] = true;
  }

  // A built-in collective only says that its result is whole.
  void KeepIfNeeded(int n) {
    const ValueId input = source_.nodes[n].inputs[0];
    if (sharding_.of(n).is_own) return;
    tower_.nodes[n].local = false;
    if (sharding_.mark(input) == Mark::Partial()) return;
    conversions_.Serve(n, ReasonOf(source_.nodes[n], {}));
    Become(n, "Identity", {Shared(input)});
  }

  void Convert(int n) {
    const Node& node = source_.nodes[n];
    const NodeMarks& marks = sharding_.of(n);
    const ShardingRule rule = ShardingRuleOf({source_, node}).value_or(ShardingRule());
    const auto split = std::ranges::find(marks.gives, Mark::kSplit, &Mark::kind);
    const auto cut = split != marks.gives.end() ? split->cut : nullptr;
    const bool is_split = !marks.is_own && cut != nullptr;
    for (int i = 0; i < std::ssize(node.inputs); ++i) {
      const ValueId input = node.inputs[i];
      if (is_split && i == rule.first_row) {
        SetInput(n, i, FirstRow(input, *cut));
      } else if (i < OperandCountOf(node)) {
        SetInput(n, i, conversions_.As(input, marks.takes[i], rule.broadcasts));
      } else {
        SetInput(n, i, conversions_.TypeAs(input, marks.takes[i]));
      }
    }
    if (marks.looks_up_own_rows && rule.lookup) {
      const int i = rule.lookup->indices;
      const ValueId start = conversions_.StartOf(*marks.takes[rule.lookup->source].cut);
      const ValueId indices =
          conversions_.Add("Cast", {tower_.nodes[n].inputs[i]}, {{"dtype", ToString(kInt64)}});
      SetInput(n, i, conversions_.Add("Sub", {indices, start}));
    }
    if (is_split && rule.kind == ShardingRule::Kind::kPlaces) {
      const Mark& mark = marks.gives[0];
      const Size each = sharding_.sizes().Elements({n}, mark.axis + 1, node.types[0].shape.rank());
      const ValueId own = conversions_.Add(node.op->name, tower_.nodes[n].inputs, node.attrs);
      Become(n, "Add", {own, conversions_.StartOf(*mark.cut, each)});
    }
  }

  // The builder's own stands for 0 in the global batch.
  ValueId FirstRow(ValueId given, const Cut& cut) {
    const ValueId start = conversions_.StartOf(cut);
    if (sharding_.mark(given).kind != Mark::kWhole) return start;
    return conversions_.Add("Add", {given, start});
  }

  // The placer adds up the halves that differ between towers, and counts the others once.
  void Finish(MetricDef& metric) {
    const auto is_sum = [&](ValueId half) { return sharding_.mark(half) == Mark::Partial(); };
    if (!is_cut_ || (is_sum(metric.sum) && is_sum(metric.weight.value_or(metric.sum)))) return;
    conversions_.Serve(metric.sum.node,
                       fmt::format("the metric '{}' needs the total", metric.name));
    metric.sum = Shared(metric.sum);
    if (metric.weight) metric.weight = Shared(*metric.weight);
  }

  void Finish(OutputDef& output) {
    const Mark& mark = sharding_.mark(output.value);
    if (mark.kind == Mark::kSplit && mark.cut->outer == 1 &&
        mark.axis == JoinedAxis(tower_.type(output.value).shape)) {
      return;
    }
    conversions_.Serve(output.value.node,
                       fmt::format("the output '{}' is fetched whole", output.name));
    output.value = Shared(output.value);
  }

  const Sharding& sharding_;
  const GraphDef& source_;
  GraphDef tower_;
  const bool is_cut_;
  Conversions conversions_;
  // By node: whether its types must be inferred again.
  std::vector<bool> changed_;
};

}  // namespace

std::vector<std::vector<std::string>> Partition(GraphDef& graph, int towers, int micro_batches) {
  const bool is_cut = towers > 1 || micro_batches > 1;
  const bool by_hand = HasTowerView(graph);
  if (is_cut && !by_hand) {
    // The parts have rules, so nothing need be gathered for them.
    Decompose(graph, [](const OpContext& c) { return c.node().per_tower && !ShardingRuleOf(c); });
  }
  MeshAxis mesh_axis = TowerAxis();
  mesh_axis.has_extremes = by_hand || micro_batches == 1;
  mesh_axis.converts = !by_hand;
  const Sharding sharding(graph, std::move(mesh_axis));
  std::vector<std::vector<std::string>> separate_rows = sharding.sizes().SeparateRows();
  if (!by_hand && !LeavesPerTowerScope(sharding)) {
    graph = Partitioner(sharding, towers, micro_batches).Run();
  } else if (is_cut) {
    ExpectOneAnswer(sharding, micro_batches > 1);
  }
  if (micro_batches > 1) std::ranges::for_each(graph.nodes, SpanMicroBatches);
  graph.tower_view = true;
  return separate_rows;
}

int JoinedAxis(const Shape& shape) {
  const auto batch = std::ranges::find(shape, kBatch);
  if (batch != shape.end()) return static_cast<int>(batch - shape.begin());
  return !shape.empty() && shape[0] < 0 ? 0 : -1;
}

}  // namespace gr
