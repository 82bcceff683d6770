// Times training steps on random images in ordinary host memory, upload and loss included.
//
// Reads one case per line, "GRAPH BATCH SECONDS DEVICES TOWERS STREAMS", and answers each with a
// line of JSON.

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <chrono>
#include <functional>
#include <iostream>
#include <random>

#include "graphrun/graph/graph_file.h"
#include "graphrun/runtime/session.h"

namespace {

constexpr int64_t kRows = 61440;

std::vector<gr::Feeds> RandomBatches(int64_t batch) {
  std::mt19937 random(0);
  gr::Tensor images(gr::kUInt8, {kRows, 28, 28});
  gr::Tensor labels(gr::kInt64, {kRows});
  std::generate_n(images.data<uint8_t>(), images.elements(), [&] { return random() % 256; });
  std::generate_n(labels.data<int64_t>(), kRows, [&] { return random() % 10; });
  std::vector<gr::Feeds> batches;
  for (int64_t row = 0; row + batch <= kRows; row += batch) {
    batches.push_back({{"images", images.Rows(row, batch)}, {"labels", labels.Rows(row, batch)}});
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
  gr::Session session(gr::Load(graph), options);
  const std::vector<gr::Feeds> batches = RandomBatches(batch);
  size_t taken = 0;
  const auto next = [&]() -> const gr::Feeds& { return batches[taken++ % batches.size()]; };
  double loss = 0;
  const double waiting = MillisecondsPerStep(seconds, [&](int steps) {
    for (int i = 0; i < steps; ++i) loss = session.Train(next()).at("loss").value;
  });
  const double overlapped = MillisecondsPerStep(seconds, [&](int steps) {
    session.StartTrain(next());
    for (int i = 1; i <= steps; ++i) {
      if (i < steps) session.StartTrain(next());
      loss = session.FinishTrain().at("loss").value;
    }
  });
  std::cout << fmt::format(R"({{"overlapped": {:.4f}, "waiting": {:.4f}, "loss": {:.4f}}})",
                           overlapped, waiting, loss)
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
