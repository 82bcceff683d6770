#include "graphrun/onnx/training.h"

#include <algorithm>
#include <numeric>

#include "graphrun/base/messages.h"
#include "graphrun/graph/core_ops.h"
#include "graphrun/graph/op.h"
#include "graphrun/graph/size.h"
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

Prediction OutputNamed(const Graph& graph, const std::string& name) {
  const GraphDef& def = graph.def();
  if (def.outputs.empty()) Fail("a loss needs an output, and the graph has none");
  std::vector<std::string> known;
  for (const OutputDef& output : def.outputs) {
    known.push_back("'" + output.name + "'");
    if (!name.empty() && output.name != name) continue;
    const Value value(graph, output.value);
    // An import rounds to 16 bits only at its end, and its loss need not.
    const bool is_rounded = IsHalf(value.dtype()) && value.node().Is("Cast");
    const Value exact = is_rounded ? Value(graph, value.node().inputs[0]) : value;
    return {output.name, IsHalf(value.dtype()) ? Cast(exact, kFloat32) : value};
  }
  Fail("the graph has no output '{}'; it has {}", name, Join(known));
}

Prediction WithRowsFirst(Prediction output) {
  const Shape& shape = output.value.shape();
  if (!IsFloat(output.value.dtype()) || !output.value.per_tower() || shape.empty() ||
      shape[0] >= 0 || std::find(shape.begin() + 1, shape.end(), kBatch) != shape.end()) {
    Fail("a loss needs floats whose first axis is the batch, but the output '{}' is {}",
         output.name, ToString(output.value.type()));
  }
  return output;
}

Prediction PredictionOf(const Graph& graph, const std::string& name) {
  if (graph.def().Find("labels"))
    Fail("a loss adds the input 'labels', but the graph has that name already");
  return WithRowsFirst(OutputNamed(graph, name));
}

Value Labels(Graph& graph, DType dtype, Shape shape) {
  shape[0] = kBatch;
  return graph.Input("labels", dtype, std::move(shape));
}

struct Logits {
  Value value;
  std::optional<int64_t> class_axis;
};

// An output as the last value that was computed for it, and the nodes that then only move that.
class Ending {
 public:
  explicit Ending(const Value& output) : last_(output) {
    while (last_.node().op->rearranges) {
      moves_.insert(moves_.begin(), last_.node());
      last_ = Value(output.graph(), moves_[0].inputs[0]);
    }
  }

  bool Is(std::string_view op) const { return last_.node().Is(op); }
  Value input() const { return {last_.graph(), last_.node().inputs[0]}; }

  // `x` in place of the last value, and where its last axis goes.
  Logits Moved(const Value& x) const {
    Graph graph = x.graph();
    Logits logits{x, x.rank() - 1};
    for (const Node& move : moves_) {
      std::vector<Value> inputs = {logits.value};
      for (size_t i = 1; i < move.inputs.size(); ++i) inputs.emplace_back(graph, move.inputs[i]);
      logits.value = graph.Add(move.op->name, inputs, move.attrs);
      if (move.Is("Transpose") && logits.class_axis) {
        const Ints& order = move.attrs.GetInts("order");
        const auto is_classes = [&](int64_t axis) {
          return logits.value.shape().Axis(axis) == *logits.class_axis;
        };
        logits.class_axis = std::find_if(order.begin(), order.end(), is_classes) - order.begin();
      } else if (!move.Is("Identity")) {
        logits.class_axis.reset();
      }
    }
    return logits;
  }

 private:
  Value last_;
  std::vector<Node> moves_;
};

// Taking probabilities for logits would train, but badly and without a sign of it. Their logarithms
// are logits, so a final Softmax becomes a LogSoftmax.
Logits BeforeSoftmax(const Value& output) {
  const Ending ending(output);
  return ending.Is("Softmax") || ending.Is("LogSoftmax") ? ending.Moved(LogSoftmax(ending.input()))
                                                         : Logits{output};
}

// The output, and new labels of its shape.
std::pair<Value, Value> WithTargets(Graph& graph, const std::string& output) {
  const Value predictions = PredictionOf(graph, output).value;
  return {predictions, Labels(graph, predictions.dtype(), predictions.shape())};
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
  const auto [predictions, labels] = WithTargets(graph, output);
  return graph.Metric("loss", nn::SquaredError(predictions, labels));
}

WeightedMean AddAbsoluteErrorLoss(Graph graph, const std::string& output) {
  const auto [predictions, labels] = WithTargets(graph, output);
  return graph.Metric("loss", nn::AbsoluteError(predictions, labels));
}

WeightedMean AddHuberLoss(Graph graph, const std::string& output) {
  const auto [predictions, labels] = WithTargets(graph, output);
  return graph.Metric("loss", nn::Huber(predictions, labels));
}

WeightedMean AddBinaryCrossEntropyLoss(Graph graph, const std::string& output) {
  const auto [predictions, labels] = WithTargets(graph, output);
  const Ending ending(predictions);
  if (ending.Is("Softmax") || ending.Is("LogSoftmax"))
    Fail(
        "binary cross-entropy takes logits, but the model ends in a softmax; take the loss "
        "cross-entropy");
  const Value logits = ending.Is("Sigmoid") ? ending.Moved(ending.input()).value : predictions;
  WeightedMean loss = graph.Metric("loss", nn::BinaryCrossEntropy(logits, labels));
  const Value predicted = logits > 0;
  graph.Metric("accuracy", nn::MeanOverRows(Equal(predicted, labels > 0.5)));
  return loss;
}

WeightedMean AddOutputAsLoss(Graph graph, const std::string& output) {
  const Prediction loss = OutputNamed(graph, output);
  if (!IsFloat(loss.value.dtype()) || loss.value.shape().elements() != 1) {
    return graph.Metric("loss", nn::MeanOverRows(WithRowsFirst(loss).value));
  }
  // A scalar weighs as many rows as it stands for, so that a short last batch counts less.
  const auto& nodes = graph.def().nodes;
  const auto fed = std::ranges::find_if(nodes, [](const Node& node) {
    return node.is_input() && !IsReservedInput(node) && node.per_tower;
  });
  const Size rows =
      fed == nodes.end() ? 1 : SizeAlong({graph, {static_cast<int>(fed - nodes.begin())}}, 0);
  const Value weight = rows.In(graph);
  return graph.Metric("loss", nn::Weighted(Reshape(loss.value, {}), weight));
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
        "head of 2 classes, or take the loss bce or mse",
        name, ToString(output.type()));
  }

  const Value labels =
      Labels(graph, kInt64, Shape(Ints(logits.shape().begin(), logits.shape().end() - 1)));
  WeightedMean loss = graph.Metric(
      "loss",
      nn::CrossEntropyWith(
          logits, labels, {options.class_weights, options.label_smoothing, options.ignored_label}));
  graph.Metric("accuracy", options.ignored_label
                               ? nn::Accuracy(logits, labels, nn::Ignore(*options.ignored_label))
                               : nn::Accuracy(logits, labels));
  return loss;
}

}  // namespace gr
