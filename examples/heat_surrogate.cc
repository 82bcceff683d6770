// Writes heat_surrogate.pbtxt, the model that heat_solver.f90 trains. It guesses from a patch of
// temperatures how the one in the middle will change. The solver chooses the loss and the
// optimizer.
#include <graphrun/graphrun.h>

#include <iostream>

namespace nn = gr::nn;

int main() try {
  gr::Graph g;
  auto patches = g.Input("patches", gr::kFloat32, {gr::kBatch, 9, 9});
  // Only differences of temperature drive a change.
  auto x = nn::Flatten(patches - Slice(Slice(patches, 1, 4, 5), 2, 4, 5));
  x = Tanh(nn::Dense("dense1", x, 32));
  g.Output("change", nn::Dense("dense2", x, 1) * 0.25);
  gr::Save(g, "heat_surrogate.pbtxt");
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
