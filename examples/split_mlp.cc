// The perceptron of mnist_mlp.cc, split over two devices and run as a pipeline.
//
// Usage: split_mlp [DATA_FOLDER | --graph-only]
// Writes split_mlp.pbtxt, trains it, and writes split_mlp.safetensors.
#include <graphrun/graphrun.h>

#include <iostream>

namespace nn = gr::nn;

gr::Graph BuildGraph() {
  gr::Graph g;
  auto images = g.Input("images", gr::kUInt8, {gr::kBatch, 28, 28});
  auto labels = g.Input("labels", gr::kInt64, {gr::kBatch});

  const nn::DenseOptions as_torch = {.init = nn::TorchInit()};
  auto x = nn::Flatten(Cast(images, gr::kFloat32) / 255);
  x = Sigmoid(nn::Dense("dense1", x, 256, as_torch));

  // The rest runs on each tower's second device, or on its first if it has only one.
  const gr::OnSplitDevice second(g, 1);
  x = Sigmoid(nn::Dense("dense2", x, 128, as_torch));
  auto logits = g.Output("logits", nn::Dense("dense3", x, 10, as_torch));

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
  gr::Save(graph, "split_mlp.pbtxt");
  if (argument == "--graph-only") return 0;

  // Two towers of two devices each.
  gr::Session session(graph, {.devices = "cpu:0-3", .devices_per_split = 2, .micro_batches = 4});
  gr::Fit(session, gr::LoadData({argument}),
          {.eval_data = gr::LoadData({argument}, gr::DataSplit::kTest),
           .callbacks = {gr::ShowProgress(std::cout)}});
  gr::WriteSafetensors(session.Weights(), "split_mlp.safetensors");
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
