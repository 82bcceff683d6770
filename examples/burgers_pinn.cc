// Solves Burgers' equation u_t + u u_x = ν u_xx with a physics-informed network, by Adam and then
// L-BFGS, and compares it with the exact solution.
//
// Usage: burgers_pinn [ADAM_STEPS LBFGS_STEPS | --graph-only]
// It writes burgers.csv. --graph-only writes burgers_float32.pb, burgers_float64.pb and
// burgers.safetensors.
#include <graphrun/graphrun.h>

#include <cmath>
#include <fstream>
#include <iostream>
#include <numbers>

namespace nn = gr::nn;
using std::numbers::pi;

constexpr double kViscosity = 0.02;
constexpr int64_t kPoints = 4096;

template <typename Optimizer>
gr::Graph BuildGraph(gr::DType dtype, const Optimizer& optimizer) {
  gr::Graph g;
  auto points = g.Input("points", dtype, {gr::kBatch, 2});
  auto x = Slice(points, 1, 0, 1);
  auto t = Slice(points, 1, 1, 2);
  auto h = points;
  for (int i = 0; i < 4; ++i) h = Tanh(nn::Dense("dense" + std::to_string(i), h, 64));
  h = nn::Dense("last", h, 1);
  // In this form u starts as -sin(πx) and is 0 at both ends, whatever the weights are.
  h = h * (1 - Square(x));
  h = h * t;
  auto u = g.Output("u", h - Sin(x * pi));

  auto slopes = Squeeze(Jacobian(u, points), {1});
  auto u_x = Slice(slopes, 1, 0, 1);
  auto u_t = Slice(slopes, 1, 1, 2);
  auto u_xx = Laplacian(u, points, {0});
  auto change = u_t + u * u_x;
  optimizer.Minimize(g.Metric("loss", nn::MeanOverRows(Square(change - u_xx * kViscosity))));
  g.defaults().batch = kPoints;
  return g;
}

// By the transformation of Cole and Hopf.
double Exact(double x, double t) {
  double above = 0;
  double below = 0;
  for (int i = -800; i <= 800; ++i) {
    const double z = i / 100.0;
    const double y = x - z * std::sqrt(4 * kViscosity * t);
    const double weight = std::exp(-z * z - std::cos(pi * y) / (2 * pi * kViscosity));
    above -= std::sin(pi * y) * weight;
    below += weight;
  }
  return above / below;
}

int main(int argc, char** argv) try {
  const nn::Optimizer adam = nn::Adam({.rate = 0.005});
  // A lattice that fills [-1, 1] × [0, 1] evenly.
  std::vector<double> points;
  for (int i = 0; i < kPoints; ++i) {
    points.insert(points.end(), {(2 * i + 1.0) / kPoints - 1, std::fmod(i * std::numbers::phi, 1)});
  }
  const gr::Feeds batch = {{"points", gr::Tensor::Of({kPoints, 2}, points)}};
  if (argc == 2 && std::string(argv[1]) == "--graph-only") {
    gr::Save(BuildGraph(gr::kFloat32, adam), "burgers_float32.pb");
    gr::Save(BuildGraph(gr::kFloat64, adam), "burgers_float64.pb");
    gr::WriteSafetensors({{"points", batch[0].value}}, "burgers.safetensors");
    return 0;
  }

  // Each core works through its points in pieces that stay in its cache.
  const gr::SessionOptions layout = {.towers = 2, .devices = "cpu:0", .micro_batches = 8};
  gr::Session first(BuildGraph(gr::kFloat64, adam), layout);
  for (int step = argc > 2 ? std::stoi(argv[1]) : 500; step > 0; --step) first.Train(batch);
  std::cout << "loss after Adam: " << first.Evaluate(batch).at("loss").value << '\n';
  gr::Session second(BuildGraph(gr::kFloat64, nn::Lbfgs({.history = 50})), layout);
  second.SetWeights(first.Weights());
  for (int step = argc > 2 ? std::stoi(argv[2]) : 50; step > 0; --step) second.Train(batch);
  std::cout << "loss after L-BFGS: " << second.Evaluate(batch).at("loss").value << '\n';

  std::ofstream table("burgers.csv");
  table << "t,x,network,exact\n";
  double errors = 0;
  double squares = 0;
  for (const double t : {0.25, 0.5, 1.0}) {
    for (int i = -50; i <= 50; ++i) {
      const double x = i / 50.0;
      const double u =
          second.Run({{"points", gr::Tensor::Of<double>({1, 2}, {x, t})}}).at("u").At(0);
      table << t << ',' << x << ',' << u << ',' << Exact(x, t) << '\n';
      errors += std::pow(u - Exact(x, t), 2);
      squares += std::pow(Exact(x, t), 2);
    }
  }
  std::cout << "relative error: " << std::sqrt(errors / squares) << '\n';
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
