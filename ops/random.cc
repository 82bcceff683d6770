#include "graphrun/ops/random.h"

#include "graphrun/graph/autodiff.h"
#include "graphrun/ops/random_source.h"
#include "graphrun/ops/shape.h"
#include "graphrun/ops/type_rules.h"

namespace gr {
namespace {

// `random` is the place of that input, and `shaped` that of the one that gives the result's type.
Types InferRandom(const OpContext& context, int random, int shaped) {
  const TensorType& type = context.input(shaped);
  ExpectFloat(type, "the result");
  ExpectRandomSource(context, random, type.shape);
  return {type};
}

Types InferDropout(const OpContext& context) {
  ExpectType(context.input(3), {kBool, {}}, "the training flag");
  const double rate = context.attrs().GetFloat("rate");
  if (!(rate >= 0 && rate < 1)) Fail("the rate must be at least 0 and below 1, but is {}", rate);
  return InferRandom(context, 1, 0);
}

ShardingRule RandomRule(const OpContext& context, int random, int shaped) {
  const Labels labels = rules::Count(context.output().shape.rank());
  ShardingRule rule{.outputs = {labels}};
  for (int i = 0; i <= shaped; ++i) {
    rule.inputs.push_back(i == shaped ? labels : Labels(context.input(i).shape.size(), kNoLabel));
  }
  return ByRandomRows(context, rule, random);
}

OpDef RandomOp(OpDef op) {
  for (AttrDef& def : RandomSourceAttrDefs()) op.attrs.push_back(std::move(def));
  op.flops = [](const OpContext& context) {
    return 32 * static_cast<double>(context.output().shape.elements());
  };
  op.random = true;
  op.gpu = OpDef::Gpu::kAnyDType;
  return op;
}

OpDef SourceOp(std::string name, std::string summary) {
  return RandomOp({.name = std::move(name),
                   .summary = std::move(summary),
                   .min_inputs = 3,
                   .infer = [](const OpContext& context) { return InferRandom(context, 0, 2); },
                   .gradient = NoGradient,
                   .shape_only_from = 2,
                   .sharding_rule = [](const OpContext& c) { return RandomRule(c, 0, 2); }});
}

const OpFamily kRandomOps({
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
              },
              .in_place = true,
              .sharding_rule =
                  [](const OpContext& c) { return RandomRule(c, 1, 0).LinearIn({{0}}); }}),
});

Value Draw(std::string_view op, const Value& like, bool per_tower) {
  const RandomSource source(like, per_tower);
  return like.graph().Add(op, {source.random, source.first_row, like}, source.attrs);
}

}  // namespace

Value RandomUniform(const Graph& graph, const Shape& shape, const RandomOptions& options) {
  return Draw("RandomUniform", Zeros(graph, shape, options.dtype), options.per_tower);
}

Value RandomNormal(const Graph& graph, const Shape& shape, const RandomOptions& options) {
  return Draw("RandomNormal", Zeros(graph, shape, options.dtype), options.per_tower);
}

Value RandomUniformLike(const Value& like) { return Draw("RandomUniform", like, false); }
Value RandomNormalLike(const Value& like) { return Draw("RandomNormal", like, false); }

Value Dropout(const Value& x, double rate) {
  RandomSource source(x);
  source.attrs.Set("rate", rate);
  Graph graph = x.graph();
  return graph.Add("Dropout", {x, source.random, source.first_row, graph.Training()}, source.attrs);
}

}  // namespace gr
