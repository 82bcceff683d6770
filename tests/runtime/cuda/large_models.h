// Published architectures with random weights, at their real size or far smaller.
#pragma once

#include <random>

#include "graphrun/nn/nn.h"
#include "graphrun/ops/ops.h"
#include "graphrun/ops/precision.h"
#include "graphrun/runtime/session.h"

namespace gr::testing {

struct DecoderSize {
  int64_t words = 50257, length = 1024, width = 768, heads = 12, blocks = 12;
  double dropout = 0;
};

// GPT-2, whose head is its table of words.
inline Graph Decoder(const DecoderSize& size = {},
                     const nn::Optimizer& optimizer = nn::AdamW({.rate = 1e-4})) {
  Graph g;
  const Initializer small = Initializer::Normal(0, 0.02);
  const Value words = g.Variable("words", {size.words, size.width}, small);
  Value x = Gather(words, g.Input("tokens", kInt64, {kBatch, size.length})) +
            g.Variable("places", {size.length, size.width}, small);
  for (int block = 0; block < size.blocks; ++block) {
    const NameScope scope(g, "block" + std::to_string(block));
    x = x + nn::MultiHeadAttention("attention", nn::LayerNorm("norm1", x), size.heads,
                                   {.causal = true, .dropout = size.dropout});
    const Value hidden = Gelu(nn::Dense("up", nn::LayerNorm("norm2", x), 4 * size.width));
    x = x + nn::Dense("down", hidden, size.width);
  }
  const Value logits = MatMul(nn::LayerNorm("norm", x), words, {.transpose_b = true});
  const Value next = g.Input("next", kInt64, {kBatch, size.length});
  optimizer.Minimize(g.Metric("loss", nn::CrossEntropy(logits, next)));
  return g;
}

struct ResNetSize {
  int64_t pixels = 224, filters = 64, classes = 1000;
  Ints blocks = {3, 4, 6, 3};
};

inline Graph ResNet(const ResNetSize& size = {}) {
  Graph g;
  const auto conv = [](const std::string& name, const Value& x, int64_t filters, int64_t taps,
                       int64_t stride) {
    const nn::Conv2DOptions options = {
        .strides = {stride}, .padding = Padding::Explicit(Ints(4, taps / 2)), .bias = false};
    return nn::BatchNorm(name + "_norm", nn::Conv2D(name, x, filters, taps, options));
  };
  Value x = Cast(g.Input("images", kUInt8, {kBatch, size.pixels, size.pixels, 3}), kFloat32) / 255;
  x = MaxPool(Relu(conv("stem", x, size.filters, 7, 2)),
              {.window = {3}, .strides = {2}, .padding = Padding::Explicit(Ints(4, 1))});
  for (size_t stage = 0; stage < size.blocks.size(); ++stage) {
    for (int block = 0; block < size.blocks[stage]; ++block) {
      const NameScope scope(g, "block" + std::to_string(stage) + "_" + std::to_string(block));
      const int64_t filters = size.filters << stage;
      const int64_t stride = stage > 0 && block == 0 ? 2 : 1;
      Value y = Relu(conv("narrow", x, filters, 1, 1));
      y = conv("widen", Relu(conv("mix", y, filters, 3, stride)), 4 * filters, 1, 1);
      x = Relu(y + (block > 0 ? x : conv("shortcut", x, 4 * filters, 1, stride)));
    }
  }
  const Value logits = nn::Dense("head", ReduceMean(x, {1, 2}), size.classes);
  const Value labels = g.Input("labels", kInt64, {kBatch});
  nn::Sgd({.rate = 0.01, .momentum = 0.9})
      .Minimize(g.Metric("loss", nn::CrossEntropy(logits, labels)));
  return g;
}

// Any bytes, whole numbers below `classes`, and floats in [0, 1).
inline Feeds RandomRows(const Session& session, int64_t rows, int64_t classes, int seed = 1) {
  std::minstd_rand random(seed);
  Feeds feeds;
  for (auto [name, type] : session.inputs()) {
    type.shape[0] = rows;
    Tensor value(type);
    for (int64_t i = 0; i < value.elements(); ++i) {
      const auto drawn = static_cast<double>(random() % (type.dtype == kInt64 ? classes : 256));
      value.Set(i, IsFloat(type.dtype) ? drawn / 256 : drawn);
    }
    feeds.emplace_back(name, value);
  }
  return feeds;
}

}  // namespace gr::testing
