// The losses that a model may hold itself. Their sums and means span the global batch.
#include "graphrun/onnx/import/operator.h"
#include "graphrun/ops/ops.h"

namespace gr::onnx_import {
namespace {

// Of log-probabilities [rows, classes, ...]. Input 1 holds the labels, and input 2 class weights.
Array NegativeLogLikelihood(const Call& call, const Array& scores) {
  const Array& given = call.input(1);
  Sizes sizes = scores.sizes();
  sizes.erase(sizes.begin() + scores.Axis(1));
  if (IsFloat(given.dtype()) || !Compatible(ShapeOf(given.sizes()), ShapeOf(sizes))) {
    Fail("the labels must be integers of shape {}, not {}{}", ToString(sizes),
         ToString(given.dtype()), ToString(given.sizes()));
  }
  Graph graph = call.graph();
  Value labels = Cast(given.Plain(), kInt64);
  Value ignored = graph.Scalar(0, kBool);
  if (call.has("ignore_index")) ignored = Equal(labels, Size(call.Int("ignore_index")).In(graph));
  labels = Where(ignored, 0, labels);

  // Unlike an index, a label does not count from the end.
  const Attrs no_wrapping = {{"axis", int64_t{1}}, {"from_end", false}};
  const Value picked =
      graph.Add("GatherElements", {scores.Plain(), ExpandDims(labels, {1})}, no_wrapping);
  const Value unweighted = -Squeeze(picked, {1});
  Value weights = OnesLike(unweighted);
  if (call.has_input(2)) weights = Gather(call.input(2).Reshaped({scores.size(1)}).Plain(), labels);
  Array losses(Where(ignored, 0, unweighted * weights), sizes);

  const std::string reduction = call.Word("reduction", {"mean", "sum", "none"});
  if (reduction == "none") return losses;
  const auto total = [](const Array& x) { return SumOver(x, Span(0, x.rank())).Reshaped({}); };
  const Array sum = total(losses);
  return reduction == "sum" ? sum : sum / total({Where(ignored, 0, weights), sizes});
}

Binding ConvertCrossEntropy(Call& call) {
  const Array scores = LogSoftmaxAlong(call.input(), call.input().Axis(1));
  call.Give(1, scores);
  return NegativeLogLikelihood(call, scores);
}

}  // namespace

std::vector<Operator> LossOperators() {
  return {
      {"NegativeLogLikelihoodLoss",
       [](Call& call) { return NegativeLogLikelihood(call, call.input()); }, 2, 3, 1,
       "ignore_index reduction"},
      {"SoftmaxCrossEntropyLoss", ConvertCrossEntropy, 2, 3, 2, "ignore_index reduction"},
  };
}

}  // namespace gr::onnx_import
