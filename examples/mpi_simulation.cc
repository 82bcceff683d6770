// Trains inside an MPI program, on that program's communicator. Each rank simulates throws of its
// own, in any number, and together they learn how far a throw goes.
//
// Usage: mpirun -n 3 mpi_simulation
#include <graphrun/graphrun.h>
#include <mpi.h>

#include <cmath>
#include <iostream>
#include <numbers>
#include <random>

namespace nn = gr::nn;

// It does not override any_thread(), so MPI is called only from the program's own thread.
class MpiCommunicator final : public gr::Communicator {
 public:
  // A copy keeps the training's messages apart from the program's.
  explicit MpiCommunicator(MPI_Comm ranks) {
    MPI_Comm_dup(ranks, &ranks_);
    MPI_Comm_rank(ranks_, &rank_);
    MPI_Comm_size(ranks_, &size_);
  }
  ~MpiCommunicator() override { MPI_Comm_free(&ranks_); }

  int rank() const override { return rank_; }
  int size() const override { return size_; }
  void Abort(const std::string& cause) noexcept override {
    std::cerr << "worker " << rank_ << " failed: " << cause << '\n';
    MPI_Abort(ranks_, 1);
  }

 private:
  void Transfer(std::span<const Send> sends, std::span<const Receive> receives) override {
    int on_main_thread = 0;
    MPI_Is_thread_main(&on_main_thread);
    if (on_main_thread == 0) Abort("MPI was called from another thread");

    std::vector<MPI_Request> requests;
    for (const auto& [peer, data, bytes] : receives) {
      MPI_Irecv(data, Count(bytes), MPI_BYTE, peer, 0, ranks_, &requests.emplace_back());
    }
    for (const auto& [peer, data, bytes] : sends) {
      MPI_Isend(data, Count(bytes), MPI_BYTE, peer, 0, ranks_, &requests.emplace_back());
    }
    std::vector<MPI_Status> statuses(requests.size());
    MPI_Waitall(static_cast<int>(requests.size()), requests.data(), statuses.data());
    for (size_t i = 0; i < receives.size(); ++i) {
      int received = 0;
      MPI_Get_count(&statuses[i], MPI_BYTE, &received);
      if (received != Count(receives[i].bytes)) Abort("the ranks make different calls");
    }
  }

  int Count(size_t bytes) {
    if (bytes > INT32_MAX) Abort("a message is too long for MPI");
    return static_cast<int>(bytes);
  }

  MPI_Comm ranks_ = MPI_COMM_NULL;
  int rank_ = 0;
  int size_ = 0;
};

gr::Graph BuildGraph() {
  gr::Graph g;
  auto throws = g.Input("throws", gr::kFloat32, {gr::kBatch, 2});
  auto distances = g.Input("distances", gr::kFloat32, {gr::kBatch, 1});
  auto hidden = Relu(nn::Dense("dense1", throws * 2 - 1, 64));
  auto guess = g.Output("guess", nn::Dense("dense2", hidden, 1));
  nn::Adam({.rate = 0.01}).Minimize(g.Metric("loss", nn::SquaredError(guess, distances)));
  return g;
}

void Simulate(const std::shared_ptr<gr::Communicator>& ranks) {
  gr::Session session(BuildGraph(),
                      gr::ShareMachine(*ranks, {.devices = "cpu:0", .communicator = ranks}));
  std::mt19937 random(ranks->rank());
  std::uniform_real_distribution<float> uniform;
  for (int step = 1; step <= 300; ++step) {
    std::vector<float> throws;
    std::vector<float> distances;
    for (auto left = random() % 32; left > 0; --left) {
      const float speed = uniform(random);
      const float steepness = uniform(random);
      throws.insert(throws.end(), {speed, steepness});
      distances.push_back(speed * speed * std::sin(steepness * std::numbers::pi_v<float>));
    }
    const auto metrics = session.TrainOwn({{"throws", throws}, {"distances", distances}});
    if (metrics && session.is_chief() && step % 100 == 0) {
      std::cout << "step " << step << ": loss " << metrics->at("loss").value << '\n';
    }
  }
  // The last rank asks the model by itself. At this speed and 45 degrees the answer is 0.64.
  if (ranks->rank() == ranks->size() - 1) {
    const gr::TensorMap results = session.RunAlone({{"throws", std::vector<float>{0.8, 0.5}}});
    std::cout << "a throw at speed 0.8 goes " << results.at("guess").At(0) << '\n';
  }
}

int main(int argc, char** argv) {
  int provided = 0;
  MPI_Init_thread(&argc, &argv, MPI_THREAD_FUNNELED, &provided);
  {
    const auto ranks = std::make_shared<MpiCommunicator>(MPI_COMM_WORLD);
    try {
      Simulate(ranks);
    } catch (const std::exception& error) {
      ranks->Abort(error.what());
    }
  }
  MPI_Finalize();
}
