// Forecasts all three coordinates of the Lorenz system, ten steps ahead, from the past of the first
// alone. An LSTM's state has to stand in for the two that it does not see.
//
// Usage: lorenz_forecast [EPOCHS | --graph-only]
// It writes forecast.csv. --graph-only writes lorenz_forecast.pb and lorenz.safetensors.
#include <graphrun/graphrun.h>

#include <array>
#include <cmath>
#include <fstream>
#include <iostream>

namespace nn = gr::nn;

constexpr int64_t kLength = 100;
constexpr int64_t kAhead = 10;
// The forecasts before this step have too little past to count.
constexpr int64_t kWarmUp = 20;

gr::Graph BuildGraph() {
  gr::Graph g;
  auto past = g.Input("past", gr::kFloat32, {gr::kBatch, kLength, 1});
  auto labels = g.Input("labels", gr::kFloat32, {gr::kBatch, kLength - kWarmUp, 3});
  auto states = Slice(nn::Lstm("lstm", past, 128).sequence, 1, kWarmUp);
  auto forecast = g.Output("forecast", nn::Dense("head", states, 3));
  auto loss = g.Metric("loss", nn::SquaredError(forecast, labels));
  nn::Adam({.rate = 0.01, .schedule = nn::StepDecay(0.5, 10, nn::Unit::kEpochs)})
      .Minimize(loss, {.clip_norm = 1});
  g.defaults().batch = 64;
  return g;
}

// Pieces of one trajectory, in steps of 0.02 and in units of 10.
gr::TensorMap Simulate(int64_t pieces, std::array<double, 3> at) {
  std::vector<std::array<double, 3>> path;
  for (int64_t i = 0; i < (pieces * kLength + kAhead) * 20; ++i) {
    const auto [x, y, z] = at;
    if (i % 20 == 0) path.push_back({x / 10, y / 10, (z - 25) / 10});
    at = {x + 0.001 * 10 * (y - x), y + 0.001 * (x * (28 - z) - y),
          z + 0.001 * (x * y - 8 * z / 3)};
  }
  std::vector<double> past, labels;
  for (int64_t i = 0; i < pieces * kLength; ++i) {
    past.push_back(path[i][0]);
    if (i % kLength >= kWarmUp)
      labels.insert(labels.end(), path[i + kAhead].begin(), path[i + kAhead].end());
  }
  return {{"past", gr::Tensor::Of({pieces, kLength, 1}, past)},
          {"labels", gr::Tensor::Of({pieces, kLength - kWarmUp, 3}, labels)}};
}

int main(int argc, char** argv) try {
  const std::string argument = argc > 1 ? argv[1] : "40";
  const gr::Graph graph = BuildGraph();
  const gr::TensorMap train = Simulate(1024, {-5, -7, 20});
  if (argument == "--graph-only") {
    gr::Save(graph, "lorenz_forecast.pb");
    gr::WriteSafetensors(train, "lorenz.safetensors");
    return 0;
  }
  // A turn is too small to share between cores, so each takes half of the rows.
  gr::Session session(graph, {.towers = 2, .devices = "cpu:0"});
  gr::Fit(session, gr::Dataset(train), {.epochs = std::stoi(argument)});

  const gr::TensorMap unseen = Simulate(16, {3, 4, 25});
  const gr::Tensor forecast = gr::Predict(session, gr::Dataset(unseen)).at("forecast");
  std::ofstream table("forecast.csv");
  table << "coordinate,step,network,exact\n";
  double errors = 0;
  double squares = 0;
  for (int64_t i = 0; i < forecast.elements(); ++i) {
    const double exact = unseen.at("labels").At(i);
    if (i / 3 < kLength - kWarmUp)
      table << "xyz"[i % 3] << ',' << i / 3 << ',' << forecast.At(i) << ',' << exact << '\n';
    errors += std::pow(forecast.At(i) - exact, 2);
    squares += exact * exact;
  }
  std::cout << "relative error: " << std::sqrt(errors / squares) << '\n';
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
