// grouped/ holds what release 0.1.0 stored for GroupedModel(), when a Conv with groups was the op
// GroupedConv: the graph, the checkpoint of step 2, and the weights after 4 steps.
#include <filesystem>

#include "graphrun/data/tensor_files.h"
#include "graphrun/graph/graph_file.h"
#include "graphrun/nn/nn.h"
#include "graphrun/ops/ops.h"
#include "graphrun/train/checkpoint/folder_files.h"
#include "tests/support/errors.h"
#include "tests/train/checkpoint/small_run.h"

namespace gr::testing {
namespace {

Graph GroupedModel(double rate = 0.01, int64_t stride = 1) {
  Graph g;
  const Value x = g.Input("x", kFloat32, {kBatch, 3, 3, 4});
  const Value plain = Conv(x, g.Variable("plain", {1, 1, 4, 4}, Initializer::Uniform(-1, 1)));
  const Value kernel = g.Variable("grouped", {2, 2, 2, 2}, Initializer::Uniform(-1, 1));
  const Value sum =
      ReduceSum(Square(Conv(plain, kernel, {.strides = {stride, stride}, .groups = 2})));
  nn::Sgd({.rate = rate}).Minimize(g.Metric("loss", {sum, g.Reserved(reserved::kRows)}));
  return g;
}

Dataset GroupedData() {
  Tensor x(kFloat32, {4, 3, 3, 4});
  for (int64_t i = 0; i < x.elements(); ++i) x.Set(i, static_cast<double>(i % 7 - 3) / 4);
  return Dataset({{"x", x}});
}

TEST(FormerOps, ARunOnGroupedConvolutionsResumesFromItsFileOrItsProgram) {
  const std::string stored = SourcePath("tests/train/checkpoint/grouped");
  const TensorMap expected = ReadSafetensors(stored + "/step4.weights.safetensors");
  for (const Graph& graph : {Load(stored + "/graph.pbtxt"), GroupedModel()}) {
    const TempDir dir;
    std::filesystem::copy_file(stored + "/step2.safetensors", CheckpointPath(dir.Path(), 2));
    RunFolder folder(dir.Path());
    Session restored(graph, OnCpu(2));
    folder.Restore(restored);
    EXPECT_EQ(restored.step(), 2);
    Session session(graph, OnCpu(2));
    Fit(session, GroupedData(), {.steps = 4, .batch = 2, .run_folder = &folder});
    for (const auto& [name, weights] : expected) {
      const Tensor got = session.Variable(name);
      // Another kind of processor may round differently.
      for (int64_t i = 0; i < weights.elements(); ++i) EXPECT_NEAR(got.At(i), weights.At(i), 1e-5);
    }
  }
}

// Its outline has other nodes for sizes and towers, and so is compared by what is left.
TEST(FormerOps, AnOlderRunStillRefusesAnotherGraph) {
  for (const Graph& graph : {GroupedModel(0.02), GroupedModel(0.01, 2)}) {
    const TempDir dir;
    std::filesystem::copy_file(SourcePath("tests/train/checkpoint/grouped/step2.safetensors"),
                               CheckpointPath(dir.Path(), 2));
    RunFolder folder(dir.Path());
    Session session(graph, OnCpu(2));
    const FitOptions options = {.steps = 4, .batch = 2, .run_folder = &folder};
    EXPECT_TRUE(Refuses([&] { Fit(session, GroupedData(), options); }, {"another"}));
  }
}

}  // namespace
}  // namespace gr::testing
