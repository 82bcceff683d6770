// C++ leaves open which argument of a call is evaluated first. The builder functions must not let
// that decide the order of their nodes, or a run stored by one build would not resume in another.
#include <gtest/gtest.h>

#include "graphrun/graph/autodiff.h"
#include "graphrun/graph/op.h"
#include "graphrun/nn/analog/layers.h"
#include "graphrun/nn/nn.h"
#include "graphrun/ops/ops.h"

namespace gr::testing {
namespace {

// FNV-1a of the nodes' names and inputs, in order. The expected values are those of a build with
// GCC for x86-64. Whoever changes one must see that stored runs still resume.
uint32_t WiringOf(const Graph& graph) {
  uint32_t hash = 0x811c9dc5;
  for (const Node& node : graph.def().nodes) {
    std::string line = node.name + " = " + node.op->name;
    for (const ValueId input : node.inputs) line += " " + graph.def().NameOf(input);
    for (const char c : line + "\n") hash = (hash ^ static_cast<uint8_t>(c)) * 0x01000193;
  }
  return hash;
}

TEST(NodeOrder, OfElementwiseOpsReductionsAndCollectives) {
  Graph g;
  const Value w = g.Variable("w", {3});
  Value x = g.Input("x", kFloat32, {kBatch, 3}) * w;
  for (const auto op : {Abs, Sqrt, Log1p, Sin, Cos, Erf, Sigmoid, Gelu, GeluTanh, Silu, Softplus}) {
    x = op(x);
  }
  x = LogSoftmax(Softmax(Clip(Mod(Pow(LeakyRelu(x), w), w) / w, -1, 1)));
  x = AllReduce(ReduceProd(CumSum(x, 1), {0}), Reduction::kMax);
  Gradients(ReduceMax(AllReduce(x, Reduction::kMean)), {w});
  EXPECT_EQ(WiringOf(g), 3253437929U);
}

TEST(NodeOrder, OfWindowsOverOpenSizes) {
  Graph g;
  const Value x = g.Input("x", kFloat32, {kBatch, kAnyDim, kAnyDim, kAnyDim, 2});
  nn::Conv3D("conv", x, 4, 3, {.strides = {2}, .padding = Padding::Same()});
  nn::ConvTranspose("up", x, 4, {2, 2, 2}, {.strides = {2}});
  MaxPool(x, {.padding = Padding::Ceil(Ints(6, 1)), .dilations = {2}});
  AveragePool(x, {.window = {3}, .padding = Padding::Same(), .count_padding = true});
  const Size length = SizeAlong(x, 1);
  for (const PadMode mode : {PadMode::kConstant, PadMode::kEdge, PadMode::kReflect}) {
    Pad(x, 1, length - 3, 1, mode);
  }
  Strided(x, 1, length - 1, length, -1);
  ReshapeTo(x, {SizeAlong(x, 0), -1, length, 2});
  ReshapeTo(ReduceSum(x, {0}), {-1, length, 2});
  EXPECT_EQ(WiringOf(g), 876513754U);
}

TEST(NodeOrder, OfLayersLossesAndOptimizers) {
  Graph g;
  const Value tokens = g.Input("tokens", kInt32, {kBatch, kAnyDim});
  const Value mask = g.Input("mask", kBool, {kBatch, kAnyDim});
  Value x = nn::BatchNorm("batch", nn::Embedding("words", tokens, 5, 4));
  x = nn::GroupNorm("group", nn::LayerNorm("layer", x), 2);
  x = nn::MultiHeadAttention("attend", x, 2, {.causal = true, .mask = mask, .dropout = 0.1});
  g.Metric("accuracy", nn::Accuracy(x, tokens, nn::Ignore(-1)));
  const WeightedMean loss = nn::CrossEntropy(x, tokens, mask);
  const Value narrow = g.Variable("narrow", {2});
  const Value wide = g.Variable("wide", {2}, {}, {kFloat64});
  const Value penalty = nn::L2Penalty({wide, narrow});
  nn::AdamW({.schedule = nn::WarmUp(3, nn::Unit::kSteps, nn::CosineDecay(9))})
      .Minimize(loss + penalty,
                {.clip_value = 1, .clip_norm = 1, .skip_non_finite = true, .average_decay = 0.9});
  EXPECT_EQ(WiringOf(nn::EvaluateOnAverages(g)), 203552029U);
}

TEST(NodeOrder, OfAnalogLayers) {
  using Modifier = nn::WeightModifier;
  Graph g;
  Value x = g.Input("x", kFloat32, {kBatch, 4});
  for (const Modifier::Type type : {Modifier::kDiscretize, Modifier::kPoly}) {
    x = nn::AnalogDense("layer" + std::to_string(type), x, 4,
                        {.mapping = {.max_input_size = 2, .weight_scaling_omega = 1},
                         .clip = {nn::WeightClip::kLayerGaussian},
                         .modifier = {.type = type, .std_dev = 0.1, .res = 0.1, .pdrop = 0.1}});
  }
  nn::Sgd().Minimize(nn::MeanOverRows(x));
  EXPECT_EQ(WiringOf(g), 583411697U);
}

}  // namespace
}  // namespace gr::testing
