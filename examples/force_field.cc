// Learns a potential from forces alone, by passing messages between the atoms of clusters of
// different sizes. The forces are those of a Morse potential, so the result can be checked.
//
// Usage: force_field [EPOCHS | --graph-only]
// It writes forces.csv. --graph-only writes force_field.pb and clusters.safetensors.
#include <graphrun/graphrun.h>

#include <cmath>
#include <fstream>
#include <iostream>
#include <random>

namespace nn = gr::nn;

constexpr int64_t kWidth = 64;

gr::Graph BuildGraph() {
  gr::Graph g;
  auto positions = g.Input("positions", gr::kFloat32, {gr::kBatch, gr::kAnyDim, 3});
  auto is_atom = g.Input("positions_mask", gr::kFloat32, {gr::kBatch, gr::kAnyDim});
  auto senders = g.Input("senders", gr::kInt64, {gr::kBatch, gr::kAnyDim});
  auto receivers = g.Input("receivers", gr::kInt64, {gr::kBatch, gr::kAnyDim});
  auto is_edge = g.Input("senders_mask", gr::kFloat32, {gr::kBatch, gr::kAnyDim, 1});
  auto forces = g.Input("forces", gr::kFloat32, {gr::kBatch, gr::kAnyDim, 3});

  auto from = BatchGather(positions, senders);
  auto squares = ReduceSum(Square(from - BatchGather(positions, receivers)), {2}, true);
  // An edge of padding joins atom 0 with itself, and a root has no slope at 0.
  auto distances = Sqrt(squares + (1 - is_edge));
  auto basis = Exp(Square(distances * 5 - Cast(Iota(g, 20), gr::kFloat32)) * -0.5) * is_edge;
  auto atoms = ExpandDims(is_atom, {2});
  auto h = nn::Dense("start", atoms, kWidth);
  for (const char* round : {"first", "second"}) {
    const gr::NameScope scope(g, round);
    auto filters = Tanh(nn::Dense("filter1", basis, kWidth));
    filters = nn::Dense("filter2", filters, kWidth) * is_edge;
    auto messages = BatchGather(h, senders) * filters;
    h = h +
        Tanh(nn::Dense("update", BatchSegmentSum(messages, receivers, SizeAlong(h, 1)), kWidth));
  }
  auto energies = g.Output("energy", ReduceSum(nn::Dense("energy_of_atom", h, 1) * atoms, {1, 2}));
  auto predicted = g.Output("predicted", -Vjp(energies, positions, OnesLike(energies)));

  auto loss = g.Metric("loss", nn::SquaredError(predicted, forces, is_atom));
  nn::Adam({.rate = 0.003, .schedule = nn::StepDecay(0.5, 4, nn::Unit::kEpochs)}).Minimize(loss);
  g.defaults().batch = 32;
  return g;
}

// Each has 8 to 16 atoms near the corners of a grid, and an edge for each pair in both directions.
gr::TensorMap MakeClusters(int count, unsigned seed) {
  std::minstd_rand random(seed);
  std::vector<float> positions, forces;
  std::vector<int64_t> senders, receivers, atom_offsets = {0}, edge_offsets = {0};
  for (int cluster = 0; cluster < count; ++cluster) {
    const int atoms = 8 + static_cast<int>(random() % 9);
    for (int i = 0; i < atoms; ++i) {
      for (const int corner : {i % 2, i / 2 % 3, i / 6})
        positions.push_back(
            static_cast<float>(1.1 * corner + static_cast<double>(random() % 1000) * 4e-4));
    }
    forces.resize(positions.size());
    const float* at = &positions[3 * atom_offsets.back()];
    for (int64_t i = 0; i < atoms; ++i) {
      for (int64_t j = 0; j < atoms; ++j) {
        if (i == j) continue;
        senders.push_back(j);
        receivers.push_back(i);
        const float apart[] = {at[3 * i] - at[3 * j], at[3 * i + 1] - at[3 * j + 1],
                               at[3 * i + 2] - at[3 * j + 2]};
        const float r = std::hypot(apart[0], apart[1], apart[2]);
        const float decay = std::exp(1.5F * (1.1F - r));
        for (int k = 0; k < 3; ++k)
          forces[3 * (atom_offsets.back() + i) + k] += 3 * decay * (decay - 1) * apart[k] / r;
      }
    }
    atom_offsets.push_back(atom_offsets.back() + atoms);
    edge_offsets.push_back(std::ssize(senders));
  }
  const auto list = [](const std::vector<int64_t>& values) {
    return gr::Tensor::Of({std::ssize(values)}, values);
  };
  return {{"positions", gr::Tensor::Of({atom_offsets.back(), 3}, positions)},
          {"positions_offsets", list(atom_offsets)},
          {"forces", gr::Tensor::Of({atom_offsets.back(), 3}, forces)},
          {"forces_offsets", list(atom_offsets)},
          {"senders", list(senders)},
          {"senders_offsets", list(edge_offsets)},
          {"receivers", list(receivers)},
          {"receivers_offsets", list(edge_offsets)}};
}

int main(int argc, char** argv) try {
  const std::string argument = argc > 1 ? argv[1] : "20";
  const gr::Graph graph = BuildGraph();
  const gr::TensorMap clusters = MakeClusters(1024, 1);
  if (argument == "--graph-only") {
    gr::Save(graph, "force_field.pb");
    gr::WriteSafetensors(clusters, "clusters.safetensors");
    return 0;
  }
  gr::Session session(graph, {.towers = 2, .devices = "cpu:0", .micro_batches = 4});
  gr::Fit(session, gr::Dataset(clusters), {.epochs = std::stoi(argument)});

  const gr::TensorMap unseen = MakeClusters(8, 2);
  const gr::Tensor predicted = gr::Predict(session, gr::Dataset(unseen)).at("predicted");
  const auto offsets = unseen.at("forces_offsets").values<int64_t>();
  std::ofstream table("forces.csv");
  table << "exact,network\n";
  double errors = 0;
  double squares = 0;
  for (int cluster = 0; cluster < 8; ++cluster) {
    for (int64_t i = 0; i < 3 * (offsets[cluster + 1] - offsets[cluster]); ++i) {
      const double exact = unseen.at("forces").At(3 * offsets[cluster] + i);
      const double force = predicted.Rows(cluster, 1).At(i);
      table << exact << ',' << force << '\n';
      errors += std::pow(force - exact, 2);
      squares += exact * exact;
    }
  }
  std::cout << "relative error: " << std::sqrt(errors / squares) << '\n';
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
