// Losses and metrics. Each is a mean over the global batch, for Graph::Metric and for Minimize.
//
// `weights` is optional. It has one number per value, or per index of the values' leading axes,
// and no gradient. A negative or non-finite weight fails the step.
#pragma once

#include <optional>
#include <vector>

#include "graphrun/graph/builder.h"

#pragma GCC visibility push(default)
namespace gr::nn {

// Softmax cross-entropy of `logits` [..., classes] against integer `labels` [...].
WeightedMean CrossEntropy(const Value& logits, const Value& labels, const Value& weights = {});

// The mean over all elements of (predictions - targets)². The shapes must be equal.
WeightedMean SquaredError(const Value& predictions, const Value& targets,
                          const Value& weights = {});

// The same of |predictions - targets|.
WeightedMean AbsoluteError(const Value& predictions, const Value& targets,
                           const Value& weights = {});
// Half the square of a difference up to `delta`, and linear beyond it.
WeightedMean Huber(const Value& predictions, const Value& targets, double delta = 1,
                   const Value& weights = {});
// The same of the cross-entropy of Sigmoid(logits). A target outside [0, 1] fails the step.
WeightedMean BinaryCrossEntropy(const Value& logits, const Value& targets,
                                const Value& weights = {});

// The share of `labels` [...] that name the largest of their `logits` [..., classes].
WeightedMean Accuracy(const Value& logits, const Value& labels, const Value& weights = {});

// A label that marks padding, and need not be a class.
struct Ignore {
  explicit Ignore(int64_t label) : label(label) {}
  int64_t label;
};
// The same over the other labels alone.
WeightedMean CrossEntropy(const Value& logits, const Value& labels, Ignore ignore);
WeightedMean Accuracy(const Value& logits, const Value& labels, Ignore ignore);

// As in PyTorch's CrossEntropyLoss.
struct ClassOptions {
  // One for each class, or none. A row weighs what its label's class does.
  std::vector<double> class_weights;
  // The share of each target that is spread evenly over all classes.
  double label_smoothing = 0;
  std::optional<int64_t> ignored_label;
};
WeightedMean CrossEntropyWith(const Value& logits, const Value& labels,
                              const ClassOptions& options);

// The mean of all elements of `values`, whose first axis is the batch.
WeightedMean MeanOverRows(const Value& values, const Value& weights = {});

// A value and its weight, both scalars. In a graph that uses towers by hand they are each tower's
// own. At weight 0 a tower then adds nothing to the mean or to the gradients, even if its value is
// NaN, unless gradients cross towers, as under batch norm.
WeightedMean Weighted(const Value& value, const Value& weight);

// The sum of the squares of all elements. Scale it and add it to a loss:
// `loss + 1e-4 * nn::L2Penalty(nn::TrainableVariables(g))`.
Value L2Penalty(const std::vector<Value>& variables);

}  // namespace gr::nn
#pragma GCC visibility pop
