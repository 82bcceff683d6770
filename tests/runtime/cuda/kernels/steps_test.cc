// Whole training steps with the GPU's passes, plan and kernels, all on the host.
#include <gtest/gtest.h>

#include <cmath>
#include <set>

#include "graphrun/runtime/cuda/kernels/launch.h"
#include "graphrun/runtime/session_internal.h"
#include "tests/runtime/cuda/delayed_device.h"
#include "tests/runtime/cuda/kernels/machine.h"
#include "tests/runtime/cuda/large_models.h"

namespace gr::testing {
namespace {

using Libraries = cuda::KernelOptions::Libraries;

// Adds the ops that it makes kernels for to `ops`.
Session OnEmulatedGpu(const Graph& graph, Libraries libraries, std::set<std::string>& ops) {
  const auto make =
      [&ops, maker = cuda::KernelMaker({.libraries = libraries})](const OpContext& context) {
        ops.insert(context.node().op->name);
        Kernel kernel = maker.Make(context);
        kernel.run = [run = kernel.run](KernelArgs args) {
          machine::Run(false, [&](CUstream_st* stream) {
            cuda::LaunchContext launch = {stream, static_cast<cuda::Status*>(args.device)};
            args.device = &launch;
            run(args);
          });
        };
        return kernel;
      };
  return Session::Internal::Open(graph, {.devices = "gpu:0"},
                                 MakeDelayedBackend({.make_kernel = make}));
}

// How three steps change each weight. The third replays a captured graph.
std::vector<double> Changes(Session session) {
  const TensorMap before = session.Weights();
  for (int step = 1; step <= 3; ++step) session.Train(RandomRows(session, 3, 37, step));
  std::vector<double> changes;
  for (const auto& [name, after] : session.Weights()) {
    for (int64_t i = 0; i < after.elements(); ++i)
      changes.push_back(after.At(i) - before.at(name).At(i));
  }
  return changes;
}

// Returns the ops that ran.
std::set<std::string> ExpectToFollowTheCpu(const Graph& model, bool bfloat16, double bound) {
  const std::vector<double> expected = Changes(Session(model, {.devices = "cpu:0"}));
  const Graph graph = bfloat16 ? WithBfloat16Products(model) : model;
  std::set<std::string> ops;
  const std::vector<double> got =
      Changes(OnEmulatedGpu(graph, bfloat16 ? Libraries::kAlways : Libraries::kWhereFaster, ops));
  double error = 0;
  double size = 0;
  for (size_t i = 0; i < expected.size(); ++i) {
    error += std::pow(got.at(i) - expected[i], 2);
    size += std::pow(expected[i], 2);
  }
  EXPECT_LT(std::sqrt(error), bound * std::sqrt(size));
  return ops;
}

TEST(StepsOnHost, ADecoderFollowsTheCpu) {
  // Adam would magnify the rounding errors of a gradient that is 0, as that of the keys' bias.
  const Graph decoder = Decoder({37, 20, 32, 2, 1, 0.1}, nn::Sgd({.rate = 0.01}));
  ExpectToFollowTheCpu(decoder, false, 1e-4);
  EXPECT_TRUE(ExpectToFollowTheCpu(decoder, true, 0.03).contains("FusedAttentionGrad"));
}

TEST(StepsOnHost, AResNetFollowsTheCpu) {
  const Graph resnet = ResNet({16, 4, 37, {1, 1}});
  ExpectToFollowTheCpu(resnet, false, 1e-4);
  ExpectToFollowTheCpu(resnet, true, 0.1);
}

TEST(StepsOnHost, ARecurrentLayerFollowsTheCpu) {
  Graph g;
  const Value x = g.Input("x", kFloat32, {kBatch, 4, 9});
  const Value logits = nn::Dense("out", Tanh(nn::Dense("in", nn::Lstm("lstm", x, 7).state, 5)), 37);
  nn::Sgd({.rate = 0.1})
      .Minimize(g.Metric("loss", nn::CrossEntropy(logits, g.Input("labels", kInt64, {kBatch}))));
  ExpectToFollowTheCpu(g, false, 1e-4);
}

}  // namespace
}  // namespace gr::testing
