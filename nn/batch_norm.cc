#include "graphrun/nn/batch_norm.h"

#include <algorithm>
#include <numeric>
#include <optional>

#include "graphrun/base/messages.h"
#include "graphrun/graph/op.h"
#include "graphrun/nn/support.h"
#include "graphrun/ops/collective.h"
#include "graphrun/ops/elementwise.h"
#include "graphrun/ops/reduce.h"
#include "graphrun/ops/shape.h"
#include "graphrun/ops/update.h"

namespace gr::nn {
namespace {

// float64[3, channels]: one tower's sums of x, x² and 1. As one value they cross towers at once.
Value OwnSums(const Value& x) {
  const Value moments = x.graph().Add("ChannelMoments", {x});
  const Value count = Cast(CountOver(x, x.rank() - 1), kFloat64);
  return Concat({moments, BroadcastLike(count, Slice(moments, 0, 0, 1))}, 0);
}

template <typename Collective>
Value Marked(const Collective& collective, const Value& x) {
  const BuiltIn marker(x.graph());
  return collective(x);
}

// Of each channel, in float64.
struct Statistics {
  explicit Statistics(const Value& sums) {
    const auto row = [&](int64_t i) { return Squeeze(Slice(sums, 0, i, i + 1), {0}); };
    const Value sum = row(0);
    count = StopGradient(row(2));
    mean = sum / Maximum(count, 1);
    const Value of_mean = mean * sum;
    squares = Maximum(row(1) - of_mean, 0);
  }

  Value count;
  Value mean;
  // About the mean.
  Value squares;
};

// Takes back the step's gated Assign to the variable, if it has one.
std::optional<Node> TakeAssignment(const Value& variable) {
  Graph graph = variable.graph();
  const auto assigns = [&](int update) {
    // Most updates are older than the variable, and their number alone rules them out.
    if (update < variable.id().node) return false;
    const Node& node = graph.def().nodes[update];
    return node.inputs.size() == 3 && node.inputs[0] == variable.id() &&
           node.op->update == OpDef::Update::kAssign;
  };
  const auto& updates = graph.def().updates;
  const auto found = std::find_if(updates.rbegin(), updates.rend(), assigns);
  if (found == updates.rend()) return std::nullopt;
  const int taken = *found;
  for (const Value& update : graph.TakeUpdates()) {
    if (update.id().node != taken) graph.Update(update);
  }
  return graph.def().nodes[taken];
}

// Moves a running statistic, from where an earlier batch norm that shares it has left it.
void Follow(const Value& running, const Value& target, double rate, const Value& gate) {
  Graph graph = running.graph();
  const auto moved = [&](const Value& from) {
    return from + (Cast(target, from.dtype()) - from) * rate;
  };
  const std::optional<Node> earlier = TakeAssignment(running);
  if (!earlier) {
    graph.Update(Assign(running, moved(running), gate));
    return;
  }
  const Value earlier_gate(graph, earlier->inputs[2]);
  const Value from = Where(earlier_gate, Value(graph, earlier->inputs[1]), running);
  const Value to = Where(gate, moved(from), from);
  graph.Update(Assign(running, to, Or(earlier_gate, gate)));
}

void UpdateRunning(const BatchNormValues& values, const Value& own_sums,
                   const BatchNormOptions& options) {
  const Statistics batch(Marked(SumOverBatch, own_sums));
  const Value count = ReduceMax(batch.count);
  const Value divisor = options.unbiased ? count - 1 : count;
  Follow(values.mean, batch.mean, options.rate, count > 0);
  const Value variance = batch.squares / Maximum(divisor, 1);
  Follow(values.variance, variance, options.rate, divisor > 0);
}

// Replaces the running statistics by the batch's, in training.
BatchNormValues WithBatchStatistics(const Value& x, BatchNormValues values,
                                    const BatchNormOptions& options) {
  const auto combined = [&](const Value& own) {
    return options.per_tower ? own : Marked([](const Value& sums) { return AllReduce(sums); }, own);
  };
  const Value own_sums = OwnSums(x);
  UpdateRunning(values, own_sums, options);
  Statistics batch(combined(own_sums));
  if (x.dtype() == kFloat64) {
    // The sums are then no more precise than x, so a large mean calls for a second pass.
    Ints rows(x.rank() - 1);
    std::iota(rows.begin(), rows.end(), 0);
    batch.squares = combined(ReduceSum(Square(x - batch.mean), rows));
  }
  const Value training = x.graph().Training();
  const Value variance = batch.squares / Maximum(batch.count, 1);
  values.mean = Where(training, Cast(batch.mean, x.dtype()), values.mean);
  values.variance = Where(training, Cast(variance, x.dtype()), values.variance);
  return values;
}

}  // namespace

Value BatchNorm(const std::string& name, const Value& x, const BatchNormOptions& options) {
  const Shape channels = {ChannelsOf(x, name)};
  if (!(options.rate >= 0 && options.rate <= 1)) {
    Fail("layer '{}' needs a rate from 0 to 1, not {}", name, options.rate);
  }
  ExpectPositive("batch norm's epsilon", options.epsilon);

  Graph graph = x.graph();
  const NameScope scope(graph, name);
  const auto variable = [&](const char* part, double start, VariableUse use) {
    return graph.Variable(part, channels, Initializer::Constant(start), {x.dtype(), use});
  };
  const BatchNormValues values = {.scale = variable("scale", 1, VariableUse::kTrainable),
                                  .bias = variable("bias", 0, VariableUse::kTrainable),
                                  .mean = variable("mean", 0, VariableUse::kState),
                                  .variance = variable("variance", 1, VariableUse::kState)};
  return BatchNorm(x, values, options);
}

Value BatchNorm(const Value& x, const BatchNormValues& values, const BatchNormOptions& options) {
  if (!IsFloat(x.dtype()) || x.rank() < 2) {
    Fail("batch norm needs floats [rows, ..., channels], but '{}' is {}", x.name(),
         ToString(x.type()));
  }
  for (const Value& part : {values.scale, values.bias, values.mean, values.variance}) {
    if (part.dtype() == x.dtype() && Compatible(part.shape(), {x.shape().back()})) continue;
    Fail("batch norm of {} needs a value of that type for each channel, but '{}' is {}",
         ToString(x.type()), part.name(), ToString(part.type()));
  }
  if (!(options.rate >= 0 && options.rate <= 1)) {
    Fail("batch norm needs a rate from 0 to 1, not {}", options.rate);
  }
  ExpectNonNegative("batch norm's epsilon", options.epsilon);
  Graph graph = x.graph();
  BatchNormOptions asked = options;
  asked.per_tower |= graph.scope().local;
  const ScopeGuard guard(graph);
  graph.scope().local = asked.per_tower || asked.per_micro_batch;
  const BatchNormValues used = options.frozen ? values : WithBatchStatistics(x, values, asked);
  const Value scale = used.scale / Sqrt(used.variance + options.epsilon);
  return graph.Add("Rescale", {x, used.mean, scale, used.bias});
}

}  // namespace gr::nn
