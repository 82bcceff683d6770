// mnist_mlp on simulated analog tiles, trained by two processes that take 64 rows a step each. It
// is the recipe of aihwkit's example of distributed training.
//
// Usage: analog_mlp [DATA_FOLDER [EPOCHS] | --graph-only]
// The folder holds MNIST or Fashion-MNIST. Writes analog_mlp.pbtxt, a checkpoint after each epoch
// in analog_mlp.run/, and analog_mlp.safetensors. Run again, it goes on from the last checkpoint.
#include <graphrun/graphrun.h>

#include <filesystem>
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

void Train(const std::shared_ptr<gr::Communicator>& workers, const std::string& data,
           std::optional<int64_t> epochs) {
  gr::RunFolder folder("analog_mlp.run", {.communicator = workers});
  gr::Session session(BuildGraph(),
                      gr::ShareMachine(*workers, {.towers = 2, .communicator = workers}));
  gr::Fit(session, gr::LoadData({data}),
          {.epochs = epochs,
           .eval_data = gr::LoadData({data}, gr::DataSplit::kTest),
           .callbacks = {gr::ShowProgress(std::cout)},
           .run_folder = &folder});
  if (session.is_chief()) gr::WriteSafetensors(session.Weights(), "analog_mlp.safetensors");
}

int main(int argc, char** argv) try {
  const std::string argument = argc > 1 ? argv[1] : "/usr/share/datasets/fashion-mnist";
  // The program starts itself twice, unless a launcher such as mpirun has started it.
  if (const auto job = gr::JobFromEnvironment(); job && argument != "--graph-only") {
    Train(gr::JoinJob(*job), argument,
          argc > 2 ? std::optional<int64_t>(std::stoll(argv[2])) : std::nullopt);
    return 0;
  }
  gr::Save(BuildGraph(), "analog_mlp.pbtxt");
  if (argument == "--graph-only") return 0;

  std::vector<std::string> command(argv, argv + argc);
  command[0] = std::filesystem::read_symlink("/proc/self/exe");
  const gr::LaunchResult result = gr::LaunchWorkers({.command = command, .workers = 2});
  if (!result.message.empty()) std::cerr << result.message << '\n';
  return result.status;
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
