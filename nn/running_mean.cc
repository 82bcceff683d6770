#include "graphrun/nn/running_mean.h"

#include "graphrun/nn/support.h"
#include "graphrun/ops/collective.h"
#include "graphrun/ops/elementwise.h"
#include "graphrun/ops/shape.h"
#include "graphrun/ops/update.h"

namespace gr::nn {

RunningMean::RunningMean(const std::string& name, const WeightedMean& mean) {
  Graph graph = mean.sum.graph();
  const Value totals = graph.Variable(name, {2}, {}, {kFloat64, VariableUse::kInternal});
  name_ = totals.name();
  const NameScope scope(graph, name);
  const Value own = Stack({Cast(mean.sum, kFloat64), Cast(mean.weight, kFloat64)});
  const BuiltIn marker(graph);
  update_ = AssignAdd(totals, own.per_tower() ? SumOverBatch(own) : own);
  graph.Update(update_);
}

}  // namespace gr::nn
