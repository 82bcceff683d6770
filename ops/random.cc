#include "graphrun/ops/random.h"

#include <algorithm>

#include "graphrun/graph/autodiff.h"
#include "graphrun/ops/collective.h"
#include "graphrun/ops/elementwise.h"
#include "graphrun/ops/philox.h"
#include "graphrun/ops/shape.h"
#include "graphrun/ops/type_rules.h"

namespace gr {
namespace {

// `random` is the place of that input, and `shaped` that of the one that gives the result's type.
Types InferRandom(const OpContext& context, int random, int shaped) {
  const TensorType& type = context.input(shaped);
  ExpectFloat(type, "the result");
  ExpectType(context.input(random), {kInt64, {2}}, "the seed and counter");
  ExpectType(context.input(random + 1), {kInt64, {}}, "the first row");
  const int64_t stream = context.attrs().GetInt("stream");
  if (stream < 0 || stream >= kRandomStreams) {
    Fail("the stream must be from 0 to {}, but is {}", kRandomStreams - 1, stream);
  }
  const int64_t axis = context.attrs().GetInt("batch_axis");
  if (axis < -1 || axis >= type.shape.rank()) {
    Fail("the batch axis must be -1 or an axis of {}, but is {}", ToString(type.shape), axis);
  }
  return {type};
}

Types InferDropout(const OpContext& context) {
  ExpectType(context.input(3), {kBool, {}}, "the training flag");
  const double rate = context.attrs().GetFloat("rate");
  if (!(rate >= 0 && rate < 1)) Fail("the rate must be at least 0 and below 1, but is {}", rate);
  return InferRandom(context, 1, 0);
}

OpDef RandomOp(OpDef op) {
  op.attrs.push_back({"stream", int64_t{0}, kRequired});
  op.attrs.push_back({"batch_axis", int64_t{-1}});
  op.flops = [](const OpContext& context) {
    return 32 * static_cast<double>(context.output().shape.elements());
  };
  return op;
}

OpDef SourceOp(std::string name, std::string summary) {
  return RandomOp({.name = std::move(name),
                   .summary = std::move(summary),
                   .min_inputs = 3,
                   .infer = [](const OpContext& context) { return InferRandom(context, 0, 2); },
                   .gradient = NoGradient,
                   .shape_only_from = 2});
}

const OpFamily kFamily({
    SourceOp("RandomUniform", "(random, first_row, like) -> uniform values in [0, 1)"),
    SourceOp("RandomNormal", "(random, first_row, like) -> standard normal values"),
    RandomOp({.name = "Dropout",
              .summary = "(x, random, first_row, training) -> x with some elements zeroed",
              .min_inputs = 4,
              .attrs = {{"rate", 0.0, kRequired}},
              .infer = InferDropout,
              .gradient = [](const GradientContext& context) -> std::vector<Value> {
                std::vector<Value> inputs = context.inputs;
                inputs[0] = context.gradient();
                return {inputs[0].graph().Add("Dropout", inputs, context.attrs)};
              },
              .forwards = [](const OpContext& context) -> std::optional<int> {
                const Tensor* training = context.constant(3);
                const bool off = training != nullptr && training->At(0) == 0;
                if (off || context.attrs().GetFloat("rate") == 0) return 0;
                return std::nullopt;
              }}),
});

// The inputs and attributes that place a new random op's values in the job's random numbers.
struct Source {
  Source(const Value& like, bool per_tower) {
    Graph graph = like.graph();
    const Shape& shape = like.shape();
    const auto batch = std::find(shape.begin(), shape.end(), kBatch);
    const int64_t axis = batch == shape.end() ? -1 : batch - shape.begin();
    attrs = {{"stream", graph.NewRandomStream()}, {"batch_axis", axis}};
    random = graph.Reserved(reserved::kRandom);
    if (axis >= 0) {
      first_row = graph.Reserved(reserved::kFirstRow);
    } else if (per_tower) {
      // Unique to a tower. Its micro-batches differ only if they start at different rows.
      const Value start = graph.Reserved(reserved::kFirstRow);
      const Value base = start * TowerCount(graph);
      first_row = base + TowerIndex(graph);
    } else {
      first_row = graph.Scalar(0, kInt64);
    }
  }

  Value random;
  Value first_row;
  Attrs attrs;
};

Value Draw(std::string_view op, const Value& like, bool per_tower) {
  const Source source(like, per_tower);
  return like.graph().Add(op, {source.random, source.first_row, like}, source.attrs);
}

}  // namespace

Value RandomUniform(const Graph& graph, const Shape& shape, const RandomOptions& options) {
  return Draw("RandomUniform", Zeros(graph, shape, options.dtype), options.per_tower);
}

Value RandomNormal(const Graph& graph, const Shape& shape, const RandomOptions& options) {
  return Draw("RandomNormal", Zeros(graph, shape, options.dtype), options.per_tower);
}

Value RandomUniformLike(const Value& like) { return Draw("RandomUniform", like, like.per_tower()); }
Value RandomNormalLike(const Value& like) { return Draw("RandomNormal", like, like.per_tower()); }

Value Dropout(const Value& x, double rate) {
  Source source(x, x.per_tower());
  source.attrs.Set("rate", rate);
  Graph graph = x.graph();
  return graph.Add("Dropout", {x, source.random, source.first_row, graph.Training()}, source.attrs);
}

}  // namespace gr
