#include "graphrun/ops/nn/batch_norm.h"

#include <numeric>

#include "graphrun/graph/messages.h"
#include "graphrun/ops/collective.h"
#include "graphrun/ops/elementwise.h"
#include "graphrun/ops/nn/support.h"
#include "graphrun/ops/reduce.h"
#include "graphrun/ops/update.h"

namespace gr::nn {
namespace {

// One tower's sums for each channel.
struct ChannelSums {
  Value count;
  Value sum;
  // The squares are taken about `center`, which is near the mean, so that they do not cancel.
  Value center;
  Value squares;
};

// Combines the sums of all towers and micro-batches, whose centers may differ. That takes a
// difference of large squares, hence float64.
void UpdateRunning(const Value& running_mean, const Value& running_variance, const ChannelSums& own,
                   const BatchNormOptions& options) {
  const Value sum = As(own.sum, kFloat64);
  const Value center = As(own.center, kFloat64);
  const Value about_zero = As(own.squares, kFloat64) + center * (sum * 2 - own.count * center);

  const Value count = SumOverBatch(own.count);
  const Value total = SumOverBatch(sum);
  const Value mean = total / Maximum(count, 1);
  const Value squares = Maximum(SumOverBatch(about_zero) - mean * total, 0);
  const Value divisor = options.unbiased ? count - 1 : count;

  const auto follow = [&](const Value& running, const Value& target, const Value& gate) {
    const Value moved = running + (As(target, running.dtype()) - running) * options.rate;
    running.graph().Update(Assign(running, moved, gate));
  };
  follow(running_mean, mean, count > 0);
  follow(running_variance, squares / Maximum(divisor, 1), divisor > 0);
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
  const Value scale = variable("scale", 1, VariableUse::kTrainable);
  const Value bias = variable("bias", 0, VariableUse::kTrainable);
  const Value running_mean = variable("mean", 0, VariableUse::kState);
  const Value running_variance = variable("variance", 1, VariableUse::kState);

  Ints axes(x.rank() - 1);
  std::iota(axes.begin(), axes.end(), 0);
  const auto combined = [&](const Value& own) { return options.per_tower ? own : AllReduce(own); };
  const Value training = graph.Training();

  ChannelSums own;
  own.count = Cast(CountOver(x, x.rank() - 1), kFloat64);
  const Value count = As(Maximum(combined(own.count), 1), x.dtype());
  own.sum = ReduceSum(x, axes);
  own.center = Where(training, combined(own.sum) / count, running_mean);
  const Value centered = x - own.center;
  own.squares = ReduceSum(Square(centered), axes);
  const Value variance = Where(training, combined(own.squares) / count, running_variance);

  UpdateRunning(running_mean, running_variance, own, options);
  return centered * (scale / Sqrt(variance + options.epsilon)) + bias;
}

}  // namespace gr::nn
