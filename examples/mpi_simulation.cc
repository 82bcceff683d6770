// Trains inside an MPI program, on that program's communicator. Each rank simulates throws of its
// own, in any number, and together they learn how far a throw goes.
//
// Usage: mpirun -n 3 mpi_simulation
#include <graphrun/graphrun.h>
#include <graphrun/with_mpi.h>

#include <cmath>
#include <iostream>
#include <numbers>
#include <random>

namespace nn = gr::nn;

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
  try {
    Simulate(gr::JoinMpi(MPI_COMM_WORLD));
  } catch (const std::exception& error) {
    std::cerr << error.what() << '\n';
    MPI_Abort(MPI_COMM_WORLD, 1);
  }
  MPI_Finalize();
}
