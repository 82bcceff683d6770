// A residual network with batch norm for Fashion-MNIST. The statistics are those of the global
// batch, so it learns the same on any number of towers.
//
// Usage: fashion_resnet [DATA [EPOCHS]]
// Writes fashion_resnet.safetensors.
#include <graphrun/graphrun.h>

#include <iostream>

namespace nn = gr::nn;

gr::Value ConvNorm(const std::string& name, const gr::Value& x, int64_t filters, int64_t size,
                   int64_t stride) {
  const gr::NameScope scope(x.graph(), name);
  const nn::Conv2DOptions options = {.strides = {stride},
                                     .padding = gr::Padding::Same(),
                                     .bias = false,
                                     .init = {.kernel = nn::HeNormal}};
  return nn::BatchNorm("norm", nn::Conv2D("conv", x, filters, size, options));
}

gr::Value Block(const std::string& name, const gr::Value& x, int64_t filters, int64_t stride) {
  const gr::NameScope scope(x.graph(), name);
  auto y = Relu(ConvNorm("first", x, filters, 3, stride));
  y = ConvNorm("second", y, filters, 3, 1);
  return Relu(y + (stride == 1 ? x : ConvNorm("shortcut", x, filters, 1, stride)));
}

gr::Graph BuildGraph(int64_t epochs) {
  gr::Graph g;
  auto images = g.Input("images", gr::kUInt8, {gr::kBatch, 28, 28});
  auto labels = g.Input("labels", gr::kInt64, {gr::kBatch});

  auto x = Reshape(Cast(images, gr::kFloat32) / 255, {gr::kBatch, 28, 28, 1});
  x = Relu(ConvNorm("stem", x, 16, 3, 1));
  x = Block("block1", x, 16, 1);
  x = Block("block2", x, 32, 2);
  x = Block("block3", x, 64, 2);
  auto logits = g.Output("logits", nn::Dense("head", ReduceMean(x, {1, 2}), 10));

  auto loss = g.Metric("loss", nn::CrossEntropy(logits, labels));
  g.Metric("accuracy", nn::Accuracy(logits, labels));
  const nn::Schedule cosine = nn::CosineDecay(epochs, nn::Unit::kEpochs);
  nn::Sgd({.rate = 0.1, .momentum = 0.9, .weight_decay = 1e-4, .schedule = cosine}).Minimize(loss);
  return g;
}

int main(int argc, char** argv) try {
  const std::string source = argc > 1 ? argv[1] : "/usr/share/datasets/fashion-mnist";
  const int64_t epochs = argc > 2 ? std::stoll(argv[2]) : 5;

  gr::Session session(BuildGraph(epochs), {.towers = 2});
  gr::FitOptions options = {
      .epochs = epochs, .batch = 64, .callbacks = {gr::ShowProgress(std::cout)}};
  if (gr::HasTestSet(source)) options.eval_data = gr::LoadData({source}, gr::DataSplit::kTest);
  gr::Fit(session, gr::LoadData({source}), options);
  gr::WriteSafetensors(session.Weights(), "fashion_resnet.safetensors");
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
