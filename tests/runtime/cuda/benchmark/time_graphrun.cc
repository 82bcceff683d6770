// Times training steps on random data in host memory, upload and loss included.
//
// Reads one case per line, "GRAPH BATCH SECONDS DEVICES TOWERS STREAMS", and answers each with a
// line of JSON. "Pageable" is "overlapped" on data that is not pinned. The graph is a file, or
// "gpt2" or "resnet50" in bfloat16.

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <chrono>
#include <cstring>
#include <functional>
#include <iostream>

#include "graphrun/graph/graph_file.h"
#include "graphrun/runtime/session.h"
#include "tests/runtime/cuda/large_models.h"

namespace {

constexpr int64_t kRows = 61440;

gr::Feeds Pinned(gr::Session& session, gr::Feeds feeds) {
  for (auto& [name, value] : feeds) {
    gr::Tensor pinned = session.PinnedTensor(value.type());
    std::memcpy(pinned.raw(), value.raw(), value.bytes());
    value = pinned;
  }
  return feeds;
}

std::vector<gr::Feeds> Batches(const gr::Feeds& all, int64_t batch) {
  std::vector<gr::Feeds> batches;
  for (int64_t row = 0; row + batch <= all[0].value.shape()[0]; row += batch) {
    for (auto& [name, value] : batches.emplace_back(all)) value = value.Rows(row, batch);
  }
  return batches;
}

// The median of five rounds, after a warm-up.
double MillisecondsPerStep(double seconds, const std::function<void(int steps)>& train) {
  const auto time = [&](int steps) {
    const auto start = std::chrono::steady_clock::now();
    train(steps);
    const std::chrono::duration<double> taken = std::chrono::steady_clock::now() - start;
    return taken.count() / steps;
  };
  time(5);
  std::array<double, 5> rounds = {};
  const int steps = std::max(5, static_cast<int>(seconds / rounds.size() / time(5)));
  for (double& round : rounds) round = time(steps);
  std::ranges::sort(rounds);
  return rounds[rounds.size() / 2] * 1e3;
}

void Time(const std::string& graph, int64_t batch, double seconds,
          const gr::SessionOptions& options) {
  const bool is_large = graph == "gpt2" || graph == "resnet50";
  gr::Session session(!is_large ? gr::Load(graph)
                                : WithBfloat16Products(graph == "gpt2" ? gr::testing::Decoder()
                                                                       : gr::testing::ResNet()),
                      options);
  const int64_t classes = !is_large         ? 10
                          : graph == "gpt2" ? gr::testing::DecoderSize().words
                                            : 1000;
  const gr::Feeds rows = gr::testing::RandomRows(session, is_large ? 2 * batch : kRows, classes);
  std::vector<gr::Feeds> batches = Batches(Pinned(session, rows), batch);
  size_t taken = 0;
  const auto next = [&]() -> const gr::Feeds& { return batches[taken++ % batches.size()]; };
  double loss = 0;
  const double waiting = MillisecondsPerStep(seconds, [&](int steps) {
    for (int i = 0; i < steps; ++i) loss = session.Train(next()).at("loss").value;
  });
  const auto overlap = [&](int steps) {
    session.StartTrain(next());
    for (int i = 1; i <= steps; ++i) {
      if (i < steps) session.StartTrain(next());
      loss = session.FinishTrain().at("loss").value;
    }
  };
  const double overlapped = MillisecondsPerStep(seconds, overlap);
  batches = Batches(rows, batch);
  const double pageable = MillisecondsPerStep(seconds, overlap);
  std::cout
      << fmt::format(
             R"({{"overlapped": {:.4f}, "waiting": {:.4f}, "pageable": {:.4f}, "loss": {:.4f}}})",
             overlapped, waiting, pageable, loss)
      << std::endl;
}

}  // namespace

int main() {
  try {
    std::string graph;
    int64_t batch = 0;
    double seconds = 0;
    gr::SessionOptions options;
    while (std::cin >> graph >> batch >> seconds >> options.devices >> options.towers >>
           options.gpu.streams) {
      Time(graph, std::clamp<int64_t>(batch, 1, kRows), seconds, options);
    }
  } catch (const std::exception& error) {
    std::cerr << error.what() << '\n';
    return 1;
  }
}
