// Learns y = 2x + 1 on two towers, and succeeds if it then gives 21 for 10.
#include <graphrun/graphrun.h>

#include <cmath>
#include <iostream>

#include "graph/tensor.h"

int main() {
  gr::Graph g;
  auto y = g.Output("y", gr::nn::Dense("line", g.Input("x", gr::kFloat32, {gr::kBatch, 1}), 1));
  auto wanted = g.Input("wanted", gr::kFloat32, {gr::kBatch, 1});
  gr::nn::Sgd({.rate = 0.1}).Minimize(g.Metric("loss", gr::nn::SquaredError(y, wanted)));

  gr::Session session(g, {.towers = 2, .devices = "cpu:0"});
  const Tensor xs = {-1, 0, 1, 2};
  const Tensor ys = {-1, 1, 3, 5};
  for (int step = 0; step < 200; ++step) session.Train({{"x", xs}, {"wanted", ys}});

  try {
    session.Run({{"misspelt", xs}});
    return 1;
  } catch (const gr::InputError& error) {
    std::cout << "caught: " << error.what() << "\n";
  }
  const Tensor ten = {10};
  const double answer = session.Run({{"x", ten}}).at("y").At(0);
  std::cout << "y(10) = " << answer << "\n";
  return std::abs(answer - 21) < 1e-3 ? 0 : 1;
}
