#include "graphrun/nn/losses.h"

#include <algorithm>
#include <numeric>

#include "graphrun/base/messages.h"
#include "graphrun/nn/support.h"
#include "graphrun/ops/ops.h"

namespace gr::nn {
namespace {

// A sum in 16 bits would overflow or stall.
Value AsFloats(const Value& x) {
  return IsHalf(x.dtype()) ? Cast(x, kFloat32) : IsFloat(x.dtype()) ? x : Cast(x, kFloat64);
}

// In float64, whose sums of whole numbers stay exact where float32's do not.
Value CheckedWeights(const Value& weights) {
  return CheckWeights(Cast(StopGradient(weights), kFloat64));
}

// Selects, because 0 times NaN or infinity is not 0.
Value Weigh(const Value& values, const Value& weights) {
  const Value weighted = values * Cast(weights, values.dtype());
  return Where(weights > 0, weighted, 0);
}

Shape Leading(const Shape& shape, int axes) {
  return Shape(Ints(shape.begin(), shape.begin() + axes));
}

// Gives each of the values the weight of its leading indices.
Value WeightOfEach(const Value& values, const Value& weights) {
  if (weights.rank() > values.rank() ||
      !Compatible(weights.shape(), Leading(values.shape(), weights.rank()))) {
    Fail("the weights '{}' are {}, which does not match the leading sizes of the values, {}",
         weights.name(), ToString(weights.shape()), ToString(values.shape()));
  }
  Ints trailing(values.rank() - weights.rank());
  std::iota(trailing.begin(), trailing.end(), weights.rank());
  const Value checked = CheckedWeights(weights);
  return BroadcastLike(trailing.empty() ? checked : ExpandDims(checked, trailing), values);
}

// The labels as int64. One that has a weight and is no class fails the step.
Value CheckedLabels(const Value& logits, const Value& labels, const Value& weights) {
  Graph graph = labels.graph();
  Value wide = Cast(labels, kInt64);
  const bool checked_by_loss = std::ranges::any_of(graph.def().nodes, [&](const Node& node) {
    return node.Is("SoftmaxCrossEntropy") && node.inputs == std::vector{logits.id(), labels.id()};
  });
  if (checked_by_loss) return wide;
  if (weights) wide = Where(WeightOfEach(wide, weights) > 0, wide, 0);
  return graph.Add("Gather", {Iota(graph, SizeAlong(logits, -1)), wide},
                   {{"axis", int64_t{0}}, {"from_end", false}}, "label");
}

// Rounded away from 0, a label must be one of two classes. So -1 for "no" fails the step.
Value CheckedShares(const Value& labels) {
  Graph graph = labels.graph();
  const Value rounded = Ceil(Abs(labels));
  const Value classes = Cast(rounded * Sign(labels), kInt64);
  const Value zeros = graph.Constant(Tensor::Of<double>({2}, {0, 0}).ConvertedTo(labels.dtype()));
  return labels + graph.Add("Gather", {zeros, classes}, {{"axis", int64_t{0}}, {"from_end", false}},
                            "labels_must_be_from_0_to_1");
}

Value IsKept(const Value& labels, Ignore ignore) {
  if (IsFloat(labels.dtype()) || labels.dtype() == kBool) {
    Fail("the labels '{}' must be integers, but are {}", labels.name(), ToString(labels.type()));
  }
  const Value ignored = Size(ignore.label).In(labels.graph());
  return NotEqual(Cast(labels, kInt64), ignored);
}

Value TargetsFor(std::string_view loss, const Value& predictions, const Value& targets) {
  // Broadcasting [batch] against [batch, 1] would compare every row with every other.
  if (!IsFloat(predictions.dtype()) || !Compatible(predictions.shape(), targets.shape())) {
    Fail("{} needs float predictions and targets of their shape, but '{}' is {} and '{}' is {}",
         loss, predictions.name(), ToString(predictions.type()), targets.name(),
         ToString(targets.type()));
  }
  return Cast(targets, predictions.dtype());
}

}  // namespace

WeightedMean CrossEntropy(const Value& logits, const Value& labels, const Value& weights) {
  const NameScope scope(logits.graph(), "cross_entropy");
  return MeanOverRows(SoftmaxCrossEntropy(logits, labels), weights);
}

WeightedMean SquaredError(const Value& predictions, const Value& targets, const Value& weights) {
  const NameScope scope(predictions.graph(), "squared_error");
  return MeanOverRows(Square(predictions - TargetsFor("SquaredError", predictions, targets)),
                      weights);
}

WeightedMean AbsoluteError(const Value& predictions, const Value& targets, const Value& weights) {
  const NameScope scope(predictions.graph(), "absolute_error");
  return MeanOverRows(Abs(predictions - TargetsFor("AbsoluteError", predictions, targets)),
                      weights);
}

WeightedMean Huber(const Value& predictions, const Value& targets, double delta,
                   const Value& weights) {
  ExpectPositive("Huber's delta", delta);
  const NameScope scope(predictions.graph(), "huber");
  const Value difference = predictions - TargetsFor("Huber", predictions, targets);
  const Value slope = Clip(difference, -delta, delta);
  return MeanOverRows(slope * (difference - slope * 0.5), weights);
}

WeightedMean BinaryCrossEntropy(const Value& logits, const Value& targets, const Value& weights) {
  const NameScope scope(logits.graph(), "binary_cross_entropy");
  const Value wanted = CheckedShares(TargetsFor("BinaryCrossEntropy", logits, targets));
  // Not Softplus(x) - x y, which cancels for a confident and right answer.
  const Value against_zero = Softplus(logits);
  const Value if_zero = against_zero * (1 - wanted);
  return MeanOverRows(if_zero + Softplus(-logits) * wanted, weights);
}

WeightedMean CrossEntropyWith(const Value& logits, const Value& labels,
                              const ClassOptions& options) {
  const double smoothing = options.label_smoothing;
  if (!(smoothing >= 0 && smoothing <= 1))
    Fail("label smoothing must be from 0 to 1, not {}", smoothing);
  if (options.class_weights.empty() && smoothing == 0) {
    return options.ignored_label ? CrossEntropy(logits, labels, Ignore(*options.ignored_label))
                                 : CrossEntropy(logits, labels);
  }
  Graph graph = logits.graph();
  const NameScope scope(graph, "cross_entropy");
  const Value kept =
      options.ignored_label ? IsKept(labels, Ignore(*options.ignored_label)) : Value();
  const Value classes = kept ? Where(kept, labels, 0) : labels;
  Value losses = SoftmaxCrossEntropy(logits, classes);
  Value spread = LogSoftmax(logits);
  Value own;
  if (const int64_t count = std::ssize(options.class_weights)) {
    if (count != logits.shape().back())
      Fail("there are {} class weights for the logits {}", count, ToString(logits.type()));
    for (const double weight : options.class_weights) ExpectNonNegative("a class's weight", weight);
    const Value by_class =
        graph.Constant(Tensor::Of({count}, options.class_weights).ConvertedTo(logits.dtype()));
    own = Gather(by_class, classes);
    losses = losses * own;
    spread = spread * by_class;
  }
  if (smoothing > 0) {
    losses = losses * (1 - smoothing);
    losses = losses - ReduceMean(spread, {-1}) * smoothing;
  }
  const WeightedMean plain = MeanOverRows(losses, kept);
  return own ? WeightedMean{plain.sum, MeanOverRows(Cast(own, kFloat64), kept).sum} : plain;
}

WeightedMean Accuracy(const Value& logits, const Value& labels, const Value& weights) {
  if (logits.rank() == 0 || IsFloat(labels.dtype()) ||
      !Compatible(Leading(logits.shape(), logits.rank() - 1), labels.shape())) {
    Fail(
        "Accuracy needs logits [..., classes] and integer labels [...], but '{}' is {} and '{}' "
        "is {}",
        logits.name(), ToString(logits.type()), labels.name(), ToString(labels.type()));
  }
  const NameScope scope(logits.graph(), "accuracy");
  const Value classes = CheckedLabels(logits, labels, weights);
  return MeanOverRows(Equal(ArgMax(logits), classes), weights);
}

WeightedMean CrossEntropy(const Value& logits, const Value& labels, Ignore ignore) {
  const Value kept = IsKept(labels, ignore);
  return CrossEntropy(logits, Where(kept, labels, 0), kept);
}

WeightedMean Accuracy(const Value& logits, const Value& labels, Ignore ignore) {
  return Accuracy(logits, labels, IsKept(labels, ignore));
}

WeightedMean MeanOverRows(const Value& values, const Value& weights) {
  if (values.rank() == 0) {
    Fail(
        "MeanOverRows needs a value for each row, but '{}' is a scalar; Minimize takes that as it "
        "is, and a metric takes nn::Weighted(value, weight)",
        values.name());
  }
  if (!weights) return {ReduceSum(AsFloats(values)), CountOver(values, values.rank())};
  const Value each = WeightOfEach(values, weights);
  return {ReduceSum(Weigh(AsFloats(values), each)), ReduceSum(each)};
}

WeightedMean Weighted(const Value& value, const Value& weight) {
  if (value.rank() != 0 || weight.rank() != 0) {
    Fail(
        "Weighted needs two scalars, but '{}' is {} and '{}' is {}; for a value in each row, use "
        "nn::MeanOverRows",
        value.name(), ToString(value.type()), weight.name(), ToString(weight.type()));
  }
  const Value checked = CheckedWeights(weight);
  return {Weigh(AsFloats(value), checked), checked, /*undefined_at_zero_weight=*/true};
}

Value L2Penalty(const std::vector<Value>& variables) {
  if (variables.empty()) Fail("L2Penalty needs at least one variable");
  Value total;
  for (const Value& variable : variables) {
    Value squares;
    {
      const Serving beside(variable, Role::kForward, "l2_penalty");
      squares = ReduceSum(Square(variable));
    }
    total = AddPresent(total, squares);
  }
  return total;
}

}  // namespace gr::nn
