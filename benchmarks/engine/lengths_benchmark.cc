// What 1,000 sequence lengths in rotation cost, against one length of the same mean work.
//
//   lengths_benchmark [transformer|no-attention train|run TOWERS]
//
// It counts the process's CPU time on one thread, and gives each ratio for the first pass through
// the lengths and for the second. Each tower gets one sequence.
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

// Mean milliseconds per step.
struct Pass {
  double rotating = 0;
  // At the same lengths, if each step has the length of the one before.
  double repeated = 0;
  double one_length = 0;
};

// The three take turns, so that a change in the machine's speed meets them all.
Pass TimePass(Stepper& stepper, Stepper& steady, int64_t mean_length) {
  constexpr int kTurn = 20;
  constexpr int kSteadySteps = 4;
  std::vector<int64_t> lengths(kLengths);
  std::iota(lengths.begin(), lengths.end(), 1);
  std::ranges::shuffle(lengths, std::mt19937());
  Pass pass;
  for (int i = 0; i < kLengths; ++i) {
    pass.rotating += stepper.Milliseconds(lengths[i]) / kLengths;
    pass.repeated += stepper.Milliseconds(lengths[i]) / kLengths;
    if (i % kTurn != 0) continue;
    steady.Milliseconds(mean_length);
    for (int step = 0; step < kSteadySteps; ++step) {
      pass.one_length += steady.Milliseconds(mean_length) * kTurn / (kLengths * kSteadySteps);
    }
  }
  return pass;
}

void PrintRow(const Workload& workload) {
  Stepper stepper(workload);
  Stepper steady(workload);
  const Pass first = TimePass(stepper, steady, LengthOfMeanWork(workload.attends));
  const Pass second = TimePass(stepper, steady, LengthOfMeanWork(workload.attends));
  fmt::print("| {} | {} | {} | {:.3g} | {:.2f}×, {:.2f}× | {:.2f}×, {:.2f}× |\n",
             workload.attends ? "transformer" : "no-attention", workload.trains ? "train" : "run",
             workload.towers, second.one_length, first.rotating / first.one_length,
             second.rotating / second.one_length, first.rotating / first.repeated,
             second.rotating / second.repeated);
  std::fflush(stdout);
}

}  // namespace

int main(int argc, char** argv) try {
  if (argc != 1 && argc != 4) {
    fmt::print(stderr, "usage: lengths_benchmark [transformer|no-attention train|run TOWERS]\n");
    return 2;
  }
  fmt::print("| model | call | towers | one length, ms | against one length | against repeats |\n");
  fmt::print("|---|---|--:|--:|--:|--:|\n");
  if (argc == 4) {
    PrintRow({std::string_view(argv[1]) == "transformer", std::string_view(argv[2]) == "train",
              std::stoi(argv[3])});
    return 0;
  }
  for (const bool trains : {true, false}) {
    PrintRow({.attends = true, .trains = trains, .towers = 1});
    for (const int towers : {1, 4})
      PrintRow({.attends = false, .trains = trains, .towers = towers});
  }
} catch (const std::exception& error) {
  std::fprintf(stderr, "lengths_benchmark: %s\n", error.what());
  return 1;
}
