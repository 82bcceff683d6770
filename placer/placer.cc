#include "graphrun/placer/placer.h"

#include <algorithm>

#include "graphrun/base/float_mode.h"
#include "graphrun/base/limits.h"
#include "graphrun/base/memory.h"
#include "graphrun/base/messages.h"
#include "graphrun/graph/builder.h"
#include "graphrun/graph/footprint.h"
#include "graphrun/graph/mean_weight.h"
#include "graphrun/graph/passes.h"
#include "graphrun/ops/collective.h"
#include "graphrun/placer/partition.h"
#include "graphrun/placer/placed_ops.h"
#include "graphrun/placer/recompute.h"
#include "graphrun/placer/replicate.h"
#include "graphrun/placer/shard.h"
#include "graphrun/placer/stages.h"
#include "graphrun/placer/tensor_shards.h"
#include "graphrun/placer/traits.h"
#include "graphrun/placer/writer.h"

namespace gr {
namespace {

constexpr const char* kSampleCount = "num_samples_in_batch";

bool IsFedOrStored(const Node& node) { return node.is_input() || node.is_variable(); }

void CheckRequest(const GraphDef& tower, const PlacerOptions& options) {
  if (tower.placement) Fail("the graph is already placed");
  for (const Node& node : tower.nodes) {
    if (node.op->belongs_in == OpDef::BelongsIn::kPlacedGraphs) {
      Fail("{} belongs in placed graphs only", Describe(node));
    }
  }
  if (std::ranges::count(tower.metrics, kSampleCount, &MetricDef::name) > 0) {
    Fail("the metric '{}' is the placer's own; give yours another name", kSampleCount);
  }
  if (options.shard_weights &&
      (options.variables != VariableHome::kMirrored || options.routing == Routing::kNccl)) {
    Fail(
        "sharded weights go neither with another home for the variables nor with NCCL's "
        "all-reduce");
  }
  if (options.bucket_bytes < 0 || options.packs < 0) {
    Fail("buckets cannot have {} bytes or number {}", options.bucket_bytes, options.packs);
  }
  // Preparing the tower takes two copies of it.
  ExpectMemory(2 * FootprintOf(tower), "placing the graph");
}

void CheckSize(const GraphDef& tower, const Topology& topology) {
  if (static_cast<double>(tower.nodes.size()) * topology.placed_towers() *
          topology.micro_batches() >
      kMaxNodes) {
    Fail("{} nodes on {} towers with {} micro-batches come to more than {} nodes",
         tower.nodes.size(), topology.placed_towers(), topology.micro_batches(), kMaxNodes);
  }
}

// Whether a replica can do its part without knowing the others' shapes, or having a part that they
// do not have.
bool SharesOnlySums(const GraphDef& tower, const Topology& topology, const PlacerOptions& options) {
  const auto is_plain = [](const Node& node) {
    if (node.op->decides_size) return false;
    if (node.op->spans_batch || node.op->collective == OpDef::Collective::kAllReduce)
      return node.types[0].shape.is_static();
    return !CrossesTowers(node) || node.Is("KeepOnTower");
  };
  return options.variables == VariableHome::kMirrored &&
         (options.routing == Routing::kSliced || options.routing == Routing::kNccl) &&
         topology.cluster().input_device().empty() && std::ranges::all_of(tower.nodes, is_plain);
}

void CheckWrites(const GraphDef& tower, int micro_batches) {
  const std::vector<Traits> traits = TraitsOf(tower);
  for (const Node& node : tower.nodes) {
    if (node.op->decides_size && node.per_tower) {
      Fail(
          "{} is a size that differs between towers; that needs a graph that does not use towers "
          "by hand",
          Describe(node));
    }
    for (const int written : WrittenVariables(tower, node)) {
      const Node& variable = tower.nodes[written];
      // Only terms can be written once per micro-batch, and a model's weights not even so.
      const bool adds_up =
          node.op->update == OpDef::Update::kAccumulate &&
          (variable.per_tower || OptionsOf(variable).use != VariableUse::kTrainable);
      for (const ValueId input : node.inputs) {
        if (!variable.per_tower && tower.producer(input).per_tower) {
          Fail(
              "{} writes the shared variable '{}' from '{}', which differs between towers; reduce "
              "it first with SumOverBatch or AllReduce, or make the variable per-tower",
              Describe(node), variable.name, tower.NameOf(input));
        }
        if (micro_batches > 1 && traits[input.node].per_micro_batch && !adds_up) {
          Fail(
              "{} would update '{}' {} times a step, since '{}' differs between micro-batches; add "
              "them up with SumOverBatch or, unless it is a shared weight, with AssignAdd",
              Describe(node), variable.name, micro_batches, tower.NameOf(input));
        }
      }
    }
  }
}

// The float64 total of one half of a metric, over the towers and micro-batches that it varies with.
ValueId Total(Graph& graph, ValueId id, bool per_tower, bool per_micro_batch) {
  Value value(graph, id);
  const OnSplitDevice stage(graph, value.node().stage);
  if (value.dtype() != kFloat64)
    value = graph.Add("Cast", {value}, {{"dtype", ToString(kFloat64)}});
  if (!per_micro_batch) return per_tower ? AllReduce(value).id() : value.id();
  return SumOverBatch(per_tower ? value : graph.Add("KeepOnTower", {value})).id();
}

GraphDef WithMetricTotals(GraphDef tower) {
  Graph graph(std::move(tower));
  const ValueId rows = graph.Reserved(reserved::kRows).id();
  std::vector<MetricDef> metrics = MetricsWithCheckedWeights(graph);
  const std::vector<Traits> traits = TraitsOf(graph.def());
  for (MetricDef& metric : metrics) {
    const NameScope scope(graph, "metrics/" + metric.name);
    // The two halves of a mean are counted equally often.
    const int sum = metric.sum.node;
    const int weight = metric.weight.value_or(metric.sum).node;
    const bool per_tower = graph.def().nodes[sum].per_tower || graph.def().nodes[weight].per_tower;
    const bool per_micro_batch = traits[sum].per_micro_batch || traits[weight].per_micro_batch;
    metric.sum = Total(graph, metric.sum, per_tower, per_micro_batch);
    const NameScope of_weight(graph, "weight");
    if (metric.weight) metric.weight = Total(graph, *metric.weight, per_tower, per_micro_batch);
  }
  const NameScope scope(graph, std::string("metrics/") + kSampleCount);
  metrics.push_back({kSampleCount, Total(graph, rows, true, true), graph.Scalar(1, kFloat64).id()});
  GraphDef result = graph.def();
  result.metrics = std::move(metrics);
  return result;
}

// Fusion joins only nodes with one `split`, and may change the rounding. So each copy gets back the
// mark that its author gave it, which unlike its stage is the same in every layout.
void RestoreMarks(const FusionMarks& marks, GraphDef& placed) {
  for (Node& node : placed.nodes) {
    auto mark = marks.find(node.source);
    if (mark == marks.end()) mark = marks.find(node.origin);
    node.stage = mark == marks.end() ? 0 : mark->second;
  }
}

}  // namespace

GraphDef Place(const GraphDef& tower, const Layout& layout) {
  const DefaultFloatMode float_mode;
  Topology topology(layout);
  CheckRequest(tower, layout.options);

  // A session places the graph again when it is asked for other outputs, and must find every
  // variable where it was. So what decides that sees the nodes that nothing needs, too.
  GraphDef prepared = tower;
  FusionMarks marks;
  for (const Node& node : tower.nodes) marks.emplace(node.name, node.stage);
  AssignStages(prepared, topology.stages());
  std::vector<ShardedVariable> sharded_variables;
  if (layout.tensor_parallel > 1) {
    PinLateReads(prepared);
    sharded_variables = CutIntoShards(prepared, topology.placement(), marks);
    SplitFiniteTests(prepared);
  }
  const std::set<std::string> sharded =
      layout.options.shard_optimizer ? ShardableUpdates(prepared) : std::set<std::string>();
  PinLateReads(prepared);
  auto separate_rows = Partition(prepared, topology.towers(), topology.micro_batches());
  Prune(prepared, [](const Node& node) { return IsFedOrStored(node) || node.op->writes; });
  CheckWrites(prepared, topology.micro_batches());
  if (layout.options.recompute) Recompute(prepared);
  prepared = WithMetricTotals(std::move(prepared));
  if (layout.for_worker && SharesOnlySums(prepared, topology, layout.options))
    topology.KeepReplicaOf(*layout.for_worker);
  CheckSize(tower, topology);

  GraphDef placed = Replicate(prepared, topology, layout.options, sharded);
  // A member is needed even if its own result is not: the others wait for it. So is each copy of a
  // write, or the variable's copies would part.
  Prune(placed, [](const Node& node) {
    return IsFedOrStored(node) || IsCollectiveMember(node) || node.op->writes;
  });
  placed.placement->separate_rows = std::move(separate_rows);
  placed.placement->sharded_variables = std::move(sharded_variables);
  MakeNamesUnique(placed);
  RestoreMarks(marks, placed);
  return placed;
}

}  // namespace gr
