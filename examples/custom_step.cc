// A training step written by hand, with no optimizer and no feeds. Each tower draws its own data
// and clips its own gradient before the towers average them.
//
// Usage: custom_step
#include <graphrun/graphrun.h>

#include <iostream>

gr::Graph BuildGraph() {
  gr::Graph g;
  auto w = g.Variable("w", {});

  // From here on, the values differ between towers. The w to be found is 3.
  auto x = RandomNormal(g, {16}, {.per_tower = true});
  auto target = 3 * x;
  auto loss = ReduceMean(Square(w * x - target));
  auto own_gradient = Clip(gr::Gradients(loss, {w})[0], -4, 4);
  g.Output("losses", loss);

  // Only a reduced value may be written to a variable that the towers share.
  g.Output("before", ReadVariable(w));
  auto update = AssignSub(w, 0.25 * AllReduce(own_gradient, gr::Reduction::kMean));

  // This read waits for the update, so fetching it performs the step.
  const gr::ControlDependencies after_update(g, {update});
  g.Output("after", ReadVariable(w));
  return g;
}

int main() try {
  gr::Session session(BuildGraph(), {.towers = 4});
  for (int step = 1; step <= 12; ++step) {
    const gr::TensorMap results = session.Run();
    std::cout << "w: " << results.at("before").At(0) << " -> " << results.at("after").At(0)
              << ", losses per tower:";
    for (const double loss : results.at("losses").ToDoubles()) std::cout << ' ' << loss;
    std::cout << '\n';
  }
  std::cout << "learnt w = " << session.Variable("w").At(0) << '\n';
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
