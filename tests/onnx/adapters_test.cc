// Low-rank adapters, and the head of a model that ends in features.
#include <gmock/gmock.h>

#include <filesystem>
#include <nlohmann/json.hpp>

#include "graphrun/base/files.h"
#include "graphrun/data/tensor_files.h"
#include "graphrun/nn/nn.h"
#include "graphrun/onnx/export.h"
#include "graphrun/ops/elementwise.h"
#include "graphrun/train/model_files.h"
#include "tests/onnx/models.h"
#include "tests/support/errors.h"
#include "tests/support/files.h"

namespace gr::testing {
namespace {

using ::testing::ElementsAre;

// A table, three layers that store their matrices in three ways, and a head.
Model LayersOfEachKind() {
  Model model;
  model.Input("ids", "int64[batch]").Initializer("words.weight", Random({5, 4}, 1));
  model.Initializer("linear.weight", Random({3, 4}, 2)).Initializer("linear.bias", Random({3}, 3));
  model.Initializer("conv1d.weight", Random({3, 6}, 4))
      .Initializer("flipped.weight", Random({4, 6}, 5));
  model.Initializer("head.weight", Random({4, 2}, 6)).Node("x = Gather words.weight, ids");
  model.Node("a = Gemm x, linear.weight, linear.bias", {{"transB", 1}}).Node("b = Tanh a");
  model.Node("c = MatMul b, conv1d.weight").Node("t = Transpose flipped.weight");
  return model.Node("d = MatMul c, t").Node("y = MatMul d, head.weight").Output("y");
}

OnnxModel WithLora(const Model& model, const LoraOptions& lora) {
  return ImportModelWithLora({"m.onnx", model.proto}, lora);
}

std::vector<std::string> TrainedNames(const OnnxModel& model) {
  std::vector<std::string> names;
  for (const OnnxInitializer& entry : model.initializers()) {
    if (entry.kind == OnnxInitializer::Kind::kTrainable) names.push_back(entry.name);
  }
  return names;
}

const TensorMap kWordIds = {{"ids", Tensor::Of<int64_t>({4}, {0, 3, 4, 1})}};

Session AfterSomeSteps(const OnnxModel& model) {
  nn::Adam({.rate = 0.1}).Minimize(nn::MeanOverRows(model.output() * model.output()));
  Session session(model.graph(), OnCpu(2));
  for (int step = 0; step < 3; ++step) session.Train({{"ids", kWordIds.at("ids")}});
  return session;
}

TEST(Lora, AdaptsTheInnerLayersAndStartsAsTheModel) {
  const OnnxModel model = WithLora(LayersOfEachKind(), {2});
  EXPECT_THAT(TrainedNames(model),
              ElementsAre("conv1d.lora_A.weight", "conv1d.lora_B.weight", "flipped.lora_A.weight",
                          "flipped.lora_B.weight", "linear.lora_A.weight", "linear.lora_B.weight"));
  EXPECT_EQ(model.Get("conv1d.lora_A.weight").shape(), (Shape{2, 3}));
  EXPECT_EQ(model.Get("flipped.lora_B.weight").shape(), (Shape{4, 2}));
  EXPECT_TRUE(Close(RunModel(model, kWordIds).at("y"), LayersOfEachKind().Run(kWordIds)));
  EXPECT_THAT(TrainedNames(WithLora(LayersOfEachKind(), {2, {"head"}})),
              ElementsAre("head.lora_A.weight", "head.lora_B.weight"));
}

TEST(Lora, RefusesWhatItCannotAdapt) {
  EXPECT_TRUE(Refuses([] { WithLora(LayersOfEachKind(), {2, {"words"}}); }, {"picks no matrix"}));
  EXPECT_TRUE(Refuses([] { WithLora(LayersOfEachKind(), {7}); }, {"rank 7", "[3,6]"}));
  EXPECT_TRUE(Refuses([] { WithLora(LayersOfEachKind(), {-1}); }, {"at least 1"}));
}

TEST(Lora, SavesTheMergedModelWithTheNodesThatItHad) {
  const OnnxModel model = WithLora(LayersOfEachKind(), {2});
  Session session = AfterSomeSteps(model);
  const Tensor y = session.Run({{"ids", kWordIds.at("ids")}}).at("y");
  EXPECT_FALSE(Close(y, LayersOfEachKind().Run(kWordIds), 0.1));
  for (const auto& [name, value] : session.State().variables) {
    EXPECT_FALSE(name.find("conv1d.weight/") != std::string::npos) << name;
  }

  const TempDir dir;
  SaveModel(session, dir.Path("merged.onnx"), model);
  const OnnxModel merged = ImportOnnx(dir.Path("merged.onnx"));
  EXPECT_TRUE(Close(RunModel(merged, kWordIds).at("y"), y));
  EXPECT_EQ(merged.source().proto.graph().node_size(),
            LayersOfEachKind().proto.graph().node_size());
  EXPECT_EQ(TrainedNames(merged), TrainedNames(LayersOfEachKind().Import()));
}

TEST(Lora, SavesAnAdapterUnderPeftsNamesAndLoadsItAgain) {
  const LoraOptions lora = {.rank = 2, .on = {"linear"}, .head = {3}};
  const OnnxModel model = WithLora(LayersOfEachKind(), lora);
  Session session = AfterSomeSteps(model);
  const TempDir dir;
  const std::string path = dir.Path("adapter_model.safetensors");
  SaveModel(session, path, model);
  EXPECT_THAT(ReadSafetensors(path),
              ElementsAre(::testing::Key("base_model.model.head.weight"),
                          ::testing::Key("base_model.model.linear.lora_A.weight"),
                          ::testing::Key("base_model.model.linear.lora_B.weight")));
  EXPECT_EQ(nlohmann::json::parse(ReadFile(dir.Path("adapter_config.json"))),
            nlohmann::json::parse(R"({"peft_type": "LORA", "r": 2, "lora_alpha": 2,
                "target_modules": "linear", "modules_to_save": ["head"]})"));

  Session again(WithLora(LayersOfEachKind(), lora).graph(), OnCpu());
  LoadWeights(again, path);
  EXPECT_TRUE(again.Weights() == session.Weights());
  Session other(WithLora(LayersOfEachKind(), {2}).graph(), OnCpu());
  EXPECT_TRUE(Refuses([&] { LoadWeights(other, path); }, {"conv1d.lora_A", "--lora-on"}));
  WriteSafetensors(ReadSafetensors(path), path);
  EXPECT_TRUE(Refuses([&] { LoadWeights(again, path); }, {"another program"}));
}

TEST(Lora, AnAdapterKeepsWhatItWasLoadedWithAndIsRefusedWherePeftWouldDiffer) {
  const OnnxModel model = WithLora(LayersOfEachKind(), {2, {"linear"}});
  Session session(model.graph(), OnCpu());
  session.SetVariable("head.weight", Random({4, 2}, 7));
  const TempDir dir;
  const std::string path = dir.Path("adapter_model.safetensors");
  SaveModel(session, path, model);
  std::filesystem::rename(path, dir.Path("best.safetensors"));
  EXPECT_TRUE(ReadWeightsFor(model.graph(), dir.Path("best.safetensors")) == session.Weights());

  session.SetVariable("linear.bias", Random({3}, 8));
  EXPECT_TRUE(Refuses([&] { SaveModel(session, path, model); }, {"'linear'", "merged"}));
  Model tied = LayersOfEachKind().Node("back = Transpose words.weight").Node("z = MatMul d, back");
  const OnnxModel with_head = WithLora(tied.Output("z"), {.rank = 2, .head = {3, "z"}});
  EXPECT_TRUE(Refuses([&] { CheckAdapterFile(with_head, "", path); }, {"new_head", "merged"}));
}

// With a new head's weights set to pass its two features on. A sequence goes through a residual
// block whose layer gives 0, and an image through one with a convolution.
Tensor PooledBy(Model model, const std::string& type, const TensorMap& feeds) {
  const bool is_image = feeds.at("x").shape().rank() == 4;
  model.Input("x", type).Initializer("w",
                                     Tensor(kFloat32, is_image ? Shape{2, 2, 1, 1} : Shape{2, 2}));
  model.Node(is_image ? "h = Conv x, w" : "h = MatMul x, w").Node("y = Add x, h");
  *model.proto.mutable_graph()->add_output() = *model.proto.graph().input().rbegin();
  model.proto.mutable_graph()->mutable_output(0)->set_name("y");
  const OnnxModel imported = ImportModelWithNewHead({"m.onnx", model.proto}, {2});
  Session session(imported.graph(), OnCpu(2));
  session.SetVariable("new_head.weight", Floats({2, 2}, {1, 0, 0, 1}));
  session.SetVariable("new_head.bias", Floats({2}, {0, 0}));
  Feeds batch;
  for (const auto& [name, value] : feeds) batch.push_back({name, value});
  return session.Run(batch).at("y");
}

TEST(PooledHead, TakesTheMeanOfThePlacesThatCount) {
  const Tensor x = Floats({2, 2, 2}, {1, 0, 1, 1, -1, 0, 0, 1});
  EXPECT_TRUE(Close(PooledBy(Model(), "float32[batch,?,2]", {{"x", x}}),
                    Floats({2, 2}, {1, 0.5, -0.5, 0.5})));
  EXPECT_TRUE(
      Close(PooledBy(Model(11).Input("attention_mask", "int64[batch,?]"), "float32[batch,?,2]",
                     {{"x", x}, {"attention_mask", Tensor::Of<int64_t>({2, 2}, {1, 1, 1, 0})}}),
            Floats({2, 2}, {1, 0.5, -1, 0})));
  EXPECT_TRUE(Close(PooledBy(Model(), "float32[batch,2,1,2]", {{"x", x.Reshaped({2, 2, 1, 2})}}),
                    Floats({2, 2}, {0.5, 1, -0.5, 0.5})));
}

TEST(PooledHead, IsNotPutOnLogits) {
  for (const char* ending : {"y = Add a, b", "y = Softmax sum", "y = Add biased, c"}) {
    Model model;
    model.Input("x", "float32[batch,2]")
        .Initializer("w", Random({2, 2}, 1))
        .Initializer("c", Random({2}, 2));
    model.Node("a = MatMul x, w")
        .Node("b = Gemm x, w")
        .Node("sum = Add x, a")
        .Node("biased = Add a, c")
        .Node(ending);
    *model.proto.mutable_graph()->add_output() = model.proto.graph().input(0);
    model.proto.mutable_graph()->mutable_output(0)->set_name("y");
    EXPECT_TRUE(Refuses(
        [&] {
          ImportModelWithNewHead({"m.onnx", model.proto}, {3});
        },
        {"new head"}))
        << ending;
  }
}

}  // namespace
}  // namespace gr::testing
