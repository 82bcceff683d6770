#include "graphrun/onnx/training.h"

#include <algorithm>
#include <numeric>

#include "graphrun/base/messages.h"
#include "graphrun/graph/op.h"
#include "graphrun/nn/losses.h"
#include "graphrun/ops/elementwise.h"
#include "graphrun/ops/shape.h"
#include "graphrun/ops/softmax.h"

namespace gr {
namespace {

struct Prediction {
  std::string name;
  Value value;
};

Prediction PredictionOf(const Graph& graph, const std::string& name) {
  const GraphDef& def = graph.def();
  if (def.outputs.empty()) Fail("a loss needs an output, and the graph has none");
  if (def.Find("labels"))
    Fail("a loss adds the input 'labels', but the graph has that name already");
  std::vector<std::string> known;
  for (const OutputDef& output : def.outputs) {
    known.push_back("'" + output.name + "'");
    if (!name.empty() && output.name != name) continue;
    const Value value(graph, output.value);
    const Shape& shape = value.shape();
    if (!IsFloat(value.dtype()) || !value.per_tower() || shape.empty() || shape[0] >= 0 ||
        std::find(shape.begin() + 1, shape.end(), kBatch) != shape.end()) {
      Fail("a loss needs floats whose first axis is the batch, but the output '{}' is {}",
           output.name, ToString(value.type()));
    }
    // An import rounds to 16 bits only at its end, and its loss need not.
    const bool is_rounded = IsHalf(value.dtype()) && value.node().Is("Cast");
    const Value exact = is_rounded ? Value(graph, value.node().inputs[0]) : value;
    return {output.name, IsHalf(value.dtype()) ? Cast(exact, kFloat32) : value};
  }
  Fail("the graph has no output '{}'; it has {}", name, Join(known));
}

Value Labels(Graph& graph, DType dtype, Shape shape) {
  shape[0] = kBatch;
  return graph.Input("labels", dtype, std::move(shape));
}

struct Logits {
  Value value;
  std::optional<int64_t> class_axis;
};

// Taking probabilities for logits would train, but badly and without a sign of it. Their logarithms
// are logits, so a final Softmax becomes a LogSoftmax.
Logits BeforeSoftmax(const Value& output) {
  Graph graph = output.graph();
  std::vector<Node> moves;
  Value value = output;
  while (value.node().op->rearranges) {
    moves.push_back(value.node());
    value = Value(graph, moves.back().inputs[0]);
  }
  if (!value.node().Is("Softmax") && !value.node().Is("LogSoftmax")) return {output};

  Logits logits{LogSoftmax(Value(graph, value.node().inputs[0])), value.rank() - 1};
  for (auto move = moves.rbegin(); move != moves.rend(); ++move) {
    std::vector<Value> inputs = {logits.value};
    for (size_t i = 1; i < move->inputs.size(); ++i) inputs.emplace_back(graph, move->inputs[i]);
    logits.value = graph.Add(move->op->name, inputs, move->attrs);
    if (move->Is("Transpose") && logits.class_axis) {
      const Ints& order = move->attrs.GetInts("order");
      const auto is_classes = [&](int64_t axis) {
        return logits.value.shape().Axis(axis) == *logits.class_axis;
      };
      logits.class_axis = std::find_if(order.begin(), order.end(), is_classes) - order.begin();
    } else if (!move->Is("Identity")) {
      logits.class_axis.reset();
    }
  }
  return logits;
}

Value WithAxisLast(const Value& x, int axis) {
  if (axis == x.rank() - 1) return x;
  Ints order(x.rank());
  std::iota(order.begin(), order.end(), 0);
  std::rotate(order.begin() + axis, order.begin() + axis + 1, order.end());
  return Transpose(x, order);
}

}  // namespace

WeightedMean AddSquaredErrorLoss(Graph graph, const std::string& output) {
  const Value predictions = PredictionOf(graph, output).value;
  const Value labels = Labels(graph, predictions.dtype(), predictions.shape());
  return graph.Metric("loss", nn::SquaredError(predictions, labels));
}

WeightedMean AddCrossEntropyLoss(Graph graph, const CrossEntropyOptions& options) {
  const auto [name, output] = PredictionOf(graph, options.output);
  const Logits found = BeforeSoftmax(output);
  const int rank = output.rank();
  const int64_t asked = options.class_axis.value_or(found.class_axis.value_or(rank > 3 ? 1 : -1));
  if (asked <= -rank || asked >= rank || output.shape().Axis(asked) == 0) {
    Fail("cross-entropy needs an axis of classes after the batch, but the output '{}' is {}{}",
         name, ToString(output.type()),
         options.class_axis ? fmt::format(" and the class axis {}", asked) : "");
  }
  const Value logits = WithAxisLast(found.value, output.shape().Axis(asked));
  if (logits.shape().back() == 1) {
    Fail(
        "cross-entropy over one class is always 0, and the output '{}' is {}; give the model a new "
        "head of 2 classes, or take the mean squared error",
        name, ToString(output.type()));
  }

  const Value labels =
      Labels(graph, kInt64, Shape(Ints(logits.shape().begin(), logits.shape().end() - 1)));
  const auto add_metrics = [&](const auto&... ignore) {
    WeightedMean loss = graph.Metric("loss", nn::CrossEntropy(logits, labels, ignore...));
    graph.Metric("accuracy", nn::Accuracy(logits, labels, ignore...));
    return loss;
  };
  return options.ignored_label ? add_metrics(nn::Ignore(*options.ignored_label)) : add_metrics();
}

}  // namespace gr
