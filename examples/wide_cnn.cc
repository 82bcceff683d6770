// A convolutional network of 3.3 million weights, with padding and dropout.
//
// Usage: wide_cnn [DATA_FOLDER | --graph-only]
// Writes wide_cnn.pbtxt, trains it, and writes wide_cnn.safetensors.
#include <graphrun/graphrun.h>

#include <iostream>

namespace nn = gr::nn;

gr::Graph BuildGraph() {
  gr::Graph g;
  auto images = g.Input("images", gr::kUInt8, {gr::kBatch, 28, 28});
  auto labels = g.Input("labels", gr::kInt64, {gr::kBatch});

  const nn::Conv2DOptions padded = {.padding = gr::Padding::Same()};
  auto x = Reshape(Cast(images, gr::kFloat32) / 255, {gr::kBatch, 28, 28, 1});
  x = nn::MaxPool(Relu(nn::Conv2D("conv1", x, 32, 5, padded)));
  x = nn::MaxPool(Relu(nn::Conv2D("conv2", x, 64, 5, padded)));
  x = nn::Dropout(Relu(nn::Dense("dense1", nn::Flatten(x), 1024)), 0.4);
  auto logits = g.Output("logits", nn::Dense("dense2", x, 10));

  auto loss = g.Metric("loss", nn::CrossEntropy(logits, labels));
  g.Metric("accuracy", nn::Accuracy(logits, labels));
  nn::Adam({.rate = 1e-4}).Minimize(loss);
  return g;
}

int main(int argc, char** argv) try {
  const std::string argument = argc > 1 ? argv[1] : "/usr/share/datasets/fashion-mnist";
  const gr::Graph graph = BuildGraph();
  gr::Save(graph, "wide_cnn.pbtxt");
  if (argument == "--graph-only") return 0;

  gr::Session session(graph, {.towers = 2});
  gr::Fit(session, gr::LoadData({argument}),
          {.eval_data = gr::LoadData({argument}, gr::DataSplit::kTest),
           .callbacks = {gr::ShowProgress(std::cout)}});
  gr::WriteSafetensors(session.Weights(), "wide_cnn.safetensors");
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
