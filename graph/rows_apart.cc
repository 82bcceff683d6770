#include "graphrun/graph/rows_apart.h"

#include <algorithm>

#include "graphrun/graph/passes.h"
#include "graphrun/graph/sharding.h"

namespace gr {
namespace {

// Leaves what the values need when the graph is not training.
void Evaluating(GraphDef& graph, const std::vector<ValueId>& values) {
  graph.metrics.clear();
  graph.updates.clear();
  graph.outputs.clear();
  for (const ValueId value : values) graph.outputs.push_back({"", value});
  Prune(graph);
  for (Node& node : graph.nodes) {
    if (!node.is_input() || PublicName(node) != reserved::kTraining) continue;
    node.op = &FindOp("Constant");
    node.attrs = {{"value", Tensor::Scalar(0, kBool)}};
  }
  FoldConstants(graph, {});
}

bool MixesRows(const Sharding& sharding, int n) {
  const Node& node = sharding.graph().nodes[n];
  const NodeMarks& marks = sharding.of(n);
  if (node.op->writes || node.op->sharing != Sharing::kFollowsInputs ||
      (node.is_variable() && node.per_tower)) {
    return true;
  }
  // A random op is told where its rows start, and nothing else is.
  const int operands = node.op->random ? 1 : OperandCountOf(node);
  for (int i = 0; i < std::min(operands, OperandCountOf(node)); ++i) {
    if (sharding.Converts(n, i)) return true;
  }
  const auto is_partial = [](const Mark& mark) { return mark.kind == Mark::kPartial; };
  return !marks.is_free && std::ranges::any_of(marks.gives, is_partial);
}

}  // namespace

RowDependence RowDependenceOf(GraphDef graph, const std::vector<ValueId>& values) {
  Evaluating(graph, values);
  // What a PerTower scope does to its rows counts like anything else.
  for (Node& node : graph.nodes) node.local = false;
  const Sharding sharding(graph, TowerAxis());

  // By node: the one that it is mixed by, or -1.
  std::vector<int> mixed_by(graph.nodes.size(), -1);
  std::vector<bool> is_random(graph.nodes.size());
  for (int n = 0; n < std::ssize(graph.nodes); ++n) {
    const Node& node = graph.nodes[n];
    is_random[n] = node.op->random;
    for (int i = 0; i < std::ssize(node.inputs); ++i) {
      const int input = node.inputs[i].node;
      const bool is_read = i < OperandCountOf(node) && !(node.op->random && i > 0);
      const bool is_sized_by_batch =
          sharding.mark(node.inputs[i]).kind == Mark::kWhole &&
          std::ranges::any_of(sharding.sizes().Of(node.inputs[i]), &Size::has_batch);
      if (mixed_by[n] < 0 && (is_read || is_sized_by_batch)) mixed_by[n] = mixed_by[input];
      if (is_read && is_random[input]) is_random[n] = true;
    }
    for (const int earlier : node.after) {
      if (mixed_by[n] < 0 && graph.nodes[earlier].op->writes) mixed_by[n] = earlier;
    }
    if (mixed_by[n] < 0 && MixesRows(sharding, n)) mixed_by[n] = n;
  }

  RowDependence result;
  // A size reaches its users through their types, which the edges above do not follow.
  for (int n = 0; n < std::ssize(graph.nodes) && !result.mixed_by; ++n) {
    if (graph.nodes[n].op->decides_size && mixed_by[n] >= 0)
      result.mixed_by = Describe(graph.nodes[mixed_by[n]]);
  }
  for (const OutputDef& output : graph.outputs) {
    const int n = output.value.node;
    const Mark& mark = sharding.mark(output.value);
    const bool counts_rows = sharding.of(n).numbers_rows || mark.kind == Mark::kPartial;
    const int culprit = mixed_by[n] >= 0 ? mixed_by[n] : counts_rows ? n : -1;
    if (!result.mixed_by && culprit >= 0) result.mixed_by = Describe(graph.nodes[culprit]);
    result.is_random |= is_random[n];
    result.has_rows &= mark.kind == Mark::kSplit && mark.axis == 0 &&
                       sharding.sizes().Along(output.value, 0).is_batch();
  }
  return result;
}

}  // namespace gr
