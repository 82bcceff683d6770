// Writes the training graph of a decoder with 7 billion weights, for timing `graphrun place`.
#include <iostream>

#include "graphrun/graph/graph_file.h"
#include "graphrun/nn/nn.h"
#include "graphrun/ops/ops.h"

namespace nn = gr::nn;

int main(int argc, char** argv) try {
  constexpr int64_t kWidth = 4096;
  constexpr int64_t kHidden = 11008;
  constexpr int64_t kWords = 50257;
  constexpr int64_t kLength = 2048;
  gr::Graph g;
  gr::Value x =
      nn::Embedding("words", g.Input("tokens", gr::kInt64, {gr::kBatch, kLength}), kWords, kWidth);
  for (int block = 0; block < 33; ++block) {
    const gr::NameScope scope(g, "block" + std::to_string(block));
    x = x + nn::MultiHeadAttention("attention", nn::LayerNorm("norm1", x), 32, {.causal = true});
    const gr::Value normed = nn::LayerNorm("norm2", x);
    const gr::Value gate = Gelu(nn::Dense("gate", normed, kHidden));
    x = x + nn::Dense("down", gate * nn::Dense("up", normed, kHidden), kWidth);
  }
  const gr::Value logits = nn::Dense("head", nn::LayerNorm("norm", x), kWords);
  const gr::Value next = g.Input("next", gr::kInt64, {gr::kBatch, kLength});
  nn::AdamW().Minimize(g.Metric("loss", nn::CrossEntropy(logits, next)));
  gr::Save(g.def(), argc > 1 ? argv[1] : "decoder.pb");
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
