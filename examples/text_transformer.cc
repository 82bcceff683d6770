// A small transformer that learns to continue the lines of a text file, byte by byte. Lines differ
// in length, so the towers hold different numbers of real tokens; the loss is still the mean over
// all of them.
//
// Usage: text_transformer [TEXT_FILE [STEPS [TOWERS]]]
#include <graphrun/graphrun.h>

#include <algorithm>
#include <fstream>
#include <iostream>

namespace nn = gr::nn;

constexpr int64_t kLength = 64;
constexpr int64_t kWidth = 64;
constexpr int64_t kBytes = 256;
constexpr int64_t kPadding = -1;

gr::Value Block(const std::string& name, gr::Value x) {
  const gr::NameScope scope(x.graph(), name);
  // Padding comes last, so the causal mask hides it from every real token.
  x = x + nn::MultiHeadAttention("attention", nn::LayerNorm("norm1", x), 4, {.causal = true});
  auto hidden = GeluTanh(nn::Dense("expand", nn::LayerNorm("norm2", x), 4 * kWidth));
  return x + nn::Dropout(nn::Dense("shrink", hidden, kWidth), 0.1);
}

gr::Graph BuildGraph(int64_t steps) {
  gr::Graph g;
  // The length is left open, so that the same graph can write a line as it grows.
  auto tokens = g.Input("tokens", gr::kUInt8, {gr::kBatch, gr::kAnyDim});
  auto next = g.Input("next", gr::kInt64, {gr::kBatch, gr::kAnyDim});

  const nn::EmbeddingOptions small = {.start = gr::Initializer::Normal(0, 0.1)};
  auto x = nn::Embedding("bytes", tokens, kBytes, kWidth, small);
  x = x + nn::Embedding("places", Iota(g, SizeAlong(tokens, 1)), kLength, kWidth, small);
  x = Block("block2", Block("block1", x));
  auto logits = nn::Dense("head", nn::LayerNorm("norm", x), kBytes);
  g.Output("likeliest", ArgMax(logits));

  auto loss = g.Metric("loss", nn::CrossEntropy(logits, next, nn::Ignore(kPadding)));
  g.Metric("accuracy", nn::Accuracy(logits, next, nn::Ignore(kPadding)));
  nn::AdamW({.rate = 5e-3, .schedule = nn::WarmUp(10, nn::Unit::kSteps, nn::CosineDecay(steps))})
      .Minimize(loss, {.clip_norm = 1});
  return g;
}

// A row for each line that is not empty, cut to kLength. Newlines mark its start and its end.
gr::Dataset ReadLines(const std::string& path) {
  std::ifstream file(path);
  std::vector<uint8_t> tokens;
  std::vector<int64_t> next;
  for (std::string line; std::getline(file, line);) {
    if (line.empty()) continue;
    line.insert(0, 1, '\n').push_back('\n');
    for (size_t i = 0; i < kLength; ++i) {
      const bool real = i + 1 < line.size();
      tokens.push_back(real ? line[i] : 0);
      next.push_back(real ? static_cast<uint8_t>(line[i + 1]) : kPadding);
    }
  }
  if (tokens.empty()) throw std::runtime_error("found no text in '" + path + "'");
  const gr::Shape shape = {std::ssize(tokens) / kLength, kLength};
  return gr::Dataset(gr::TensorMap{{"tokens", gr::Tensor::Of(shape, tokens)},
                                   {"next", gr::Tensor::Of(shape, next)}});
}

std::string WriteLine(gr::Session& session) {
  std::vector<uint8_t> line = {'\n'};
  do {
    const gr::Tensor tokens = gr::Tensor::Of({1, std::ssize(line)}, line);
    const gr::Tensor likeliest = session.Run({{"tokens", tokens}}).at("likeliest");
    line.push_back(likeliest.values<int64_t>().back());
  } while (line.back() != '\n' && line.size() <= kLength);
  return {line.begin() + 1, std::ranges::find(line.begin() + 1, line.end(), '\n')};
}

int main(int argc, char** argv) try {
  const gr::Dataset data = ReadLines(argc > 1 ? argv[1] : "/usr/share/common-licenses/GPL-3");
  const int64_t steps = argc > 2 ? std::stoll(argv[2]) : 600;
  gr::Session session(BuildGraph(steps), {.towers = argc > 3 ? std::stoi(argv[3]) : 2});
  gr::Fit(session, data, {.steps = steps, .batch = 32, .callbacks = {gr::ShowProgress(std::cout)}});
  std::cout << "loss without dropout: " << gr::Evaluate(session, data).at("loss").value << '\n'
            << "likeliest line: " << WriteLine(session) << '\n';
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
