// Writes, into the working folder, the graphs of one layer that analog.py compares with aihwkit.
#include <graphrun/graphrun.h>

#include <iostream>

namespace nn = gr::nn;

namespace {

// Without noise. The loss is half the squared distance from "y" to the input "target".
void Write(const std::string& name, nn::AnalogDenseOptions options) {
  options.forward.out_noise = 0;
  gr::Graph g;
  const gr::Value x = g.Input("x", gr::kFloat32, {gr::kBatch, 601});
  const gr::Value y = g.Output("y", nn::AnalogDense("a", x, 530, options));
  const gr::Value loss = ReduceSum(Square(y - g.Input("target", gr::kFloat32, y.shape()))) / 2;
  const std::vector<gr::Value> gradients = Gradients(loss, {x, g.Get("a/kernel")});
  g.Output("dx", gradients[0]);
  g.Output("dw", SumOverBatch(gradients[1]));
  nn::Sgd({.rate = 1e-4, .momentum = 0.5}).Minimize(gr::WeightedMean{loss, g.Scalar(1)});
  gr::Save(g, name + ".pb");
}

}  // namespace

int main() try {
  using Clip = nn::WeightClip;
  Write("default", {});
  Write("perfect", {.forward = {.is_perfect = true}});
  Write("unmanaged", {.forward = {.noise_management = false, .bound_management = false}});
  Write("coarse", {.forward = {.inp_res = 30, .out_bound = 5, .out_scale = 2, .nm_thres = 0.8}});
  Write("scaled", {.mapping = {.max_input_size = 256, .weight_scaling_omega = 0.6},
                   .clip = {Clip::kFixedValue, 0.5}});
  Write("columnwise", {.mapping = {.weight_scaling_omega = 1, .weight_scaling_columnwise = true},
                       .clip = {.type = Clip::kLayerGaussian, .sigma = 2}});
  Write("discretized", {.clip = {Clip::kAverageChannelMax},
                        .modifier = {.type = nn::WeightModifier::kDiscretize, .res = 0.1}});
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
