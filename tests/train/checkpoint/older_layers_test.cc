// layers/ holds what the program below stored before graph format 3, when it built other nodes for
// sizes and towers: the checkpoint of step 2, and one variable after 4 steps.
#include <filesystem>

#include "graphrun/data/tensor_files.h"
#include "graphrun/nn/nn.h"
#include "graphrun/ops/ops.h"
#include "graphrun/train/checkpoint/folder_files.h"
#include "tests/train/checkpoint/small_run.h"

namespace gr::testing {
namespace {

Graph LayersModel() {
  Graph g;
  const Value tokens = g.Input("tokens", kInt32, {kBatch, kAnyDim});
  const Value mask = g.Input("mask", kBool, {kBatch, kAnyDim});
  Value x = nn::BatchNorm("batch", nn::Embedding("words", tokens, 5, 4));
  x = nn::GroupNorm("group", nn::LayerNorm("layer", x), 2);
  x = nn::MultiHeadAttention("attend", x, 2, {.causal = true, .mask = mask, .dropout = 0.1});
  const Size length = SizeAlong(x, 1);
  x = Strided(Pad(x, 1, length - 3, 1, PadMode::kReflect), 1, length - 1, length, -1);
  x = nn::Dense("head", ReshapeTo(x, {SizeAlong(x, 0), length, 4}), 5);
  g.Metric("accuracy", nn::Accuracy(x, tokens, nn::Ignore(-1)));
  nn::Sgd({.rate = 0.1, .momentum = 0.9})
      .Minimize(g.Metric("loss", nn::CrossEntropy(x, tokens, mask)), {.clip_norm = 1});
  return g;
}

Dataset LayersData() {
  Tensor tokens(kInt32, {6, 4});
  Tensor mask(kBool, {6, 4});
  for (int64_t i = 0; i < tokens.elements(); ++i) {
    tokens.Set(i, static_cast<double>(i * i % 7 % 5));
    mask.Set(i, i % 8 != 7);
  }
  return Dataset({{"tokens", tokens}, {"mask", mask}});
}

TEST(OlderLayers, ARunResumesFromItsProgram) {
  const std::string stored = SourcePath("tests/train/checkpoint/layers");
  const TempDir dir;
  std::filesystem::copy_file(stored + "/step2.safetensors", CheckpointPath(dir.Path(), 2));
  RunFolder folder(dir.Path());
  ASSERT_EQ(folder.step(), 2);
  Session session(LayersModel(), OnCpu(2));
  Fit(session, LayersData(), {.steps = 4, .batch = 3, .run_folder = &folder});
  const Tensor expected = ReadSafetensors(stored + "/step4.words.safetensors").at("words");
  const Tensor got = session.Variable("words/table");
  // Another kind of processor may round differently.
  for (int64_t i = 0; i < expected.elements(); ++i) EXPECT_NEAR(got.At(i), expected.At(i), 1e-5);
}

}  // namespace
}  // namespace gr::testing
