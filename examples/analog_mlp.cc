// mnist_mlp on simulated analog tiles, as in aihwkit's example of distributed training.
//
// Usage: analog_mlp [DATA_FOLDER | --graph-only]
#include <graphrun/graphrun.h>

#include <iostream>

namespace nn = gr::nn;

gr::Graph BuildGraph() {
  gr::Graph g;
  auto images = g.Input("images", gr::kUInt8, {gr::kBatch, 28, 28});
  auto labels = g.Input("labels", gr::kInt64, {gr::kBatch});

  auto x = nn::Flatten(Cast(images, gr::kFloat32) / 255);
  x = Sigmoid(nn::AnalogDense("dense1", x, 256));
  x = Sigmoid(nn::AnalogDense("dense2", x, 128));
  auto logits = g.Output("logits", nn::AnalogDense("dense3", x, 10));

  auto loss = g.Metric("loss", nn::CrossEntropy(logits, labels));
  g.Metric("accuracy", nn::Accuracy(logits, labels));
  nn::Sgd({.rate = 0.1, .momentum = 0.1, .schedule = nn::StepDecay(0.5, 10, nn::Unit::kEpochs)})
      .Minimize(loss);
  g.defaults().epochs = 30;
  return g;
}

int main(int argc, char** argv) try {
  const std::string argument = argc > 1 ? argv[1] : "/usr/share/datasets/fashion-mnist";
  const gr::Graph graph = BuildGraph();
  gr::Save(graph, "analog_mlp.pbtxt");
  if (argument == "--graph-only") return 0;

  gr::Session session(graph, {.towers = 2});
  gr::Fit(session, gr::LoadData({argument}),
          {.eval_data = gr::LoadData({argument}, gr::DataSplit::kTest),
           .callbacks = {gr::ShowProgress(std::cout)}});
  gr::WriteSafetensors(session.Weights(), "analog_mlp.safetensors");
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
