// Times one worker's start in a job of any size, up to the end of its first step, and gives its
// peak memory. The other workers are an echo, so nothing here is spent on a network.
//
// usage: worker_start GRAPH WORKERS [sharded]
#include <fmt/core.h>
#include <sys/resource.h>

#include <algorithm>
#include <chrono>
#include <cstring>
#include <deque>

#include "graphrun/runtime/comm/communicator.h"
#include "graphrun/runtime/session.h"
#include "graphrun/train/load_model.h"

namespace {

class Echo final : public gr::Communicator {
 public:
  explicit Echo(int size) : size_(size) {}
  int rank() const override { return 0; }
  int size() const override { return size_; }
  void Abort(const std::string& /*cause*/) noexcept override {}

 private:
  // Slices differ in size between workers. A message ends with what must be right.
  void Transfer(std::span<const Send> sends, std::span<const Receive> receives) override {
    std::vector<std::deque<Send>> by_peer(size_);
    for (const Send& send : sends) by_peer[send.peer].push_back(send);
    for (const auto& [peer, data, bytes] : receives) {
      std::memset(data, 0, bytes);
      if (by_peer[peer].empty()) continue;
      const Send sent = by_peer[peer].front();
      by_peer[peer].pop_front();
      const size_t tail = sent.bytes == bytes ? bytes : std::min({sent.bytes, bytes, size_t{33}});
      std::memcpy(static_cast<char*>(data) + bytes - tail,
                  static_cast<const char*>(sent.data) + sent.bytes - tail, tail);
    }
  }

  const int size_;
};

}  // namespace

int main(int argc, char** argv) try {
  if (argc < 3) throw std::runtime_error("usage: worker_start GRAPH WORKERS [sharded]");
  const auto start = std::chrono::steady_clock::now();
  const int workers = std::stoi(argv[2]);
  gr::ModelOptions how;
  if (std::string_view(argv[1]).ends_with(".onnx")) {
    how = {.loss = "cross-entropy", .optimizer = "adamw", .weights_stay_in_file = true};
  }
  gr::SessionOptions options = {.devices = "cpu:0", .threads = 1};
  options.placer.shard_weights = argc > 3;
  options.communicator = std::make_shared<Echo>(workers);
  gr::Session session(gr::LoadModel(argv[1], how).graph, options);
  gr::Feeds row;
  for (auto [name, type] : session.inputs()) {
    std::ranges::replace(type.shape, gr::kBatch, int64_t{1});
    std::ranges::replace(type.shape, gr::kAnyDim, int64_t{32});
    row.emplace_back(name, gr::Tensor(type));
  }
  session.TrainShare(row, workers);
  const std::chrono::duration<double> took = std::chrono::steady_clock::now() - start;
  rusage usage{};
  getrusage(RUSAGE_SELF, &usage);
  fmt::print("{} workers: {:.2f} s, {} MiB\n", workers, took.count(), usage.ru_maxrss >> 10);
} catch (const std::exception& error) {
  fmt::print(stderr, "{}\n", error.what());
  return 1;
}
