// What 1,000 sequence lengths in rotation cost, against one length of the same mean work.
//
//   lengths_benchmark [transformer|no-attention train|run TOWERS]
//
// It counts the process's CPU time on one thread. Each tower gets one sequence.
#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <ctime>
#include <numeric>
#include <random>

#include "graphrun/graphrun.h"

namespace {

namespace nn = gr::nn;

constexpr int64_t kLengths = 1000;
constexpr int64_t kWidth = 64;
constexpr int64_t kBytes = 256;
constexpr int kBlocks = 2;

struct Workload {
  bool attends;
  bool trains;
  int towers;
};

// That of examples/text_transformer.cc.
gr::Graph Model(bool attends) {
  gr::Graph g;
  const gr::Value tokens = g.Input("tokens", gr::kInt64, {gr::kBatch, gr::kAnyDim});
  const gr::Value next = g.Input("next", gr::kInt64, {gr::kBatch, gr::kAnyDim});
  gr::Value x = nn::Embedding("bytes", tokens, kBytes, kWidth) +
                nn::Embedding("places", Iota(g, SizeAlong(tokens, 1)), kLengths, kWidth);
  for (int block = 0; block < kBlocks; ++block) {
    const gr::NameScope scope(g, fmt::format("block{}", block));
    if (attends) {
      x = x + nn::MultiHeadAttention("attention", nn::LayerNorm("norm1", x), 4, {.causal = true});
    }
    const gr::Value hidden = GeluTanh(nn::Dense("expand", nn::LayerNorm("norm2", x), 4 * kWidth));
    x = x + nn::Dropout(nn::Dense("shrink", hidden, kWidth), 0.1);
  }
  const gr::Value logits = nn::Dense("head", nn::LayerNorm("norm", x), kBytes);
  g.Output("likeliest", ArgMax(logits));
  nn::AdamW({.rate = 1e-4})
      .Minimize(g.Metric("loss", nn::CrossEntropy(logits, next)), {.clip_norm = 1});
  return g;
}

// The length whose matmuls have as many products as those of the lengths 1 to kLengths on average.
int64_t LengthOfMeanWork(bool attends) {
  const auto work = [&](int64_t length) {
    const int64_t block = 8 * kWidth + (attends ? 4 * kWidth + 2 * length : 0);
    return length * kWidth * (kBlocks * block + kBytes);
  };
  int64_t total = 0;
  for (int64_t length = 1; length <= kLengths; ++length) total += work(length);
  int64_t length = 1;
  while (work(length + 1) * kLengths <= total) ++length;
  return length;
}

class Stepper {
 public:
  explicit Stepper(const Workload& workload)
      : workload_(workload),
        session_(Model(workload.attends),
                 {.towers = workload.towers, .devices = "cpu:0", .threads = 1}),
        text_(workload.towers * kLengths + 1) {
    std::ranges::generate(text_, [random = std::mt19937()]() mutable { return random() % kBytes; });
  }

  double Milliseconds(int64_t length) {
    const gr::Shape shape = {workload_.towers, length};
    const gr::Feeds feeds = {{"tokens", gr::Tensor::View(text_.data(), shape)},
                             {"next", gr::Tensor::View(text_.data() + 1, shape)}};
    const std::clock_t start = std::clock();
    if (workload_.trains) {
      session_.Train(feeds);
    } else {
      session_.Run(feeds);
    }
    return 1e3 * static_cast<double>(std::clock() - start) / CLOCKS_PER_SEC;
  }

 private:
  Workload workload_;
  gr::Session session_;
  std::vector<int64_t> text_;
};

void PrintRow(const Workload& workload) {
  std::vector<int64_t> lengths(kLengths);
  std::iota(lengths.begin(), lengths.end(), 1);
  std::ranges::shuffle(lengths, std::mt19937());
  const int64_t mean = LengthOfMeanWork(workload.attends);
  Stepper rotating(workload);
  Stepper steady(workload);
  steady.Milliseconds(mean);

  // The two take turns, so that a change in the machine's speed meets both.
  constexpr int kTurn = 50;
  double steady_total = 0;
  const auto ratio_of_a_pass = [&] {
    double many = 0;
    double one = 0;
    for (int first = 0; first < kLengths; first += kTurn) {
      for (int i = 0; i < kTurn; ++i) many += rotating.Milliseconds(lengths[first + i]);
      for (int i = 0; i < kTurn; ++i) one += steady.Milliseconds(mean);
    }
    steady_total += one;
    return many / one;
  };
  const double first = ratio_of_a_pass();
  const double second = ratio_of_a_pass();
  fmt::print("| {} | {} | {} | {:.3g} | {:.2f}× | {:.2f}× |\n",
             workload.attends ? "transformer" : "no-attention", workload.trains ? "train" : "run",
             workload.towers, steady_total / (2 * kLengths), first, second);
  std::fflush(stdout);
}

}  // namespace

int main(int argc, char** argv) try {
  if (argc != 1 && argc != 4) {
    fmt::print(stderr, "usage: lengths_benchmark [transformer|no-attention train|run TOWERS]\n");
    return 2;
  }
  fmt::print("| model | call | towers | one length, ms | first pass | second pass |\n");
  fmt::print("|---|---|--:|--:|--:|--:|\n");
  if (argc == 4) {
    PrintRow({std::string_view(argv[1]) == "transformer", std::string_view(argv[2]) == "train",
              std::stoi(argv[3])});
    return 0;
  }
  for (const bool attends : {true, false}) {
    for (const Workload& workload :
         {Workload{attends, true, 1}, {attends, true, 4}, {attends, false, 1}}) {
      PrintRow(workload);
    }
  }
} catch (const std::exception& error) {
  std::fprintf(stderr, "lengths_benchmark: %s\n", error.what());
  return 1;
}
