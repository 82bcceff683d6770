// Training ONNX models with the real program. models/make.py wrote the files, with PyTorch.
#include <gmock/gmock.h>

#include <filesystem>
#include <nlohmann/json.hpp>
#include <sstream>

#include "graphrun/data/tensor_files.h"
#include "graphrun/onnx/export.h"
#include "graphrun/onnx/import.h"
#include "graphrun/ops/elementwise.h"
#include "graphrun/ops/model_weights.h"
#include "graphrun/runtime/session.h"
#include "tests/support/command.h"

namespace gr::testing {
namespace {

using ::testing::AllOf;
using ::testing::ContainsRegex;
using ::testing::ElementsAre;
using ::testing::HasSubstr;
using ::testing::Not;

const std::string kData = " --devices cpu:0 --data convnet.safetensors --loss cross-entropy ";
const std::string kTrainConvNet = "train convnet.onnx --steps 2" + kData;

class OnnxCommand : public Command {
 protected:
  OnnxCommand() { std::filesystem::copy(SourcePath("tests/onnx/training/models"), dir_.Path()); }

  // From the lines of one kind of event.
  std::vector<double> Losses(const std::string& line, const std::string& event = "step") const {
    std::istringstream out(Succeed(line + " --json"));
    std::vector<double> losses;
    for (std::string text; std::getline(out, text);) {
      const auto json = nlohmann::json::parse(text);
      if (json["event"] == event) losses.push_back(json["metrics"]["loss"]["value"]);
    }
    return losses;
  }

  OnnxModel Import(const std::string& name) const { return ImportOnnx(dir_.Path(name)); }
  TensorMap WeightsIn(const std::string& name) const {
    return InitialWeights(Import(name).graph());
  }

  // The names of the weights in `saved` that are not those in `source`.
  std::vector<std::string> Changed(const std::string& source, const std::string& saved) const {
    TensorMap before = WeightsIn(source);
    std::vector<std::string> names;
    for (const auto& [name, value] : WeightsIn(saved)) {
      if (before[name] != value) names.push_back(name);
    }
    return names;
  }
};

TEST_F(OnnxCommand, LossesAndOptimizersFollowPyTorch) {
  const auto runs = nlohmann::json::parse(Read("losses.json"));
  ASSERT_EQ(runs.size(), 10);
  for (const auto& [line, expected] : runs.items()) {
    // Six rows on four towers are uneven.
    const auto losses = Losses("train " + line + " --devices cpu:0 --towers 4 --steps 5");
    EXPECT_THAT(losses, ::testing::Pointwise(::testing::DoubleNear(1e-5),
                                             expected.get<std::vector<double>>()))
        << line;
  }
}

TEST_F(OnnxCommand, ScientificModelsAndLossesFollowPyTorchAndAreSaved) {
  std::filesystem::copy(
      SourcePath("tests/onnx/training/science"), dir_.Path(),
      std::filesystem::copy_options::recursive | std::filesystem::copy_options::overwrite_existing);
  const auto runs = nlohmann::json::parse(Read("losses.json"));
  ASSERT_EQ(runs.size(), 11);
  for (const auto& [line, all] : runs.items()) {
    SCOPED_TRACE(line);
    std::vector<double> expected = all;
    const double after_the_last = expected.back();
    expected.pop_back();
    for (const char* towers : {"1", "4"}) {
      EXPECT_THAT(
          Losses("train " + line + " --devices cpu:0 --steps 3 --save end.onnx --towers " + towers),
          ::testing::Pointwise(::testing::DoubleNear(1e-5), expected));
    }
    EXPECT_THAT(
        Losses("train end.onnx" + line.substr(line.find(' ')) + " --devices cpu:0 --steps 1"),
        ElementsAre(::testing::DoubleNear(after_the_last, 1e-5)));
  }
}

TEST_F(OnnxCommand, DropoutsOfChannelsAndRowsActInTrainingAlone) {
  const OnnxModel model = ImportOnnx(SourcePath("tests/onnx/training/science/dropping.onnx"));
  const std::vector<float> ones(20'000, 1);
  const Feeds feeds = {{"x", Tensor::Of({1000, 5, 4}, ones)}};
  Session session(model.graph(), {.devices = "cpu:0"});
  EXPECT_THAT(session.Run(feeds).at("output").ToDoubles(),
              ::testing::Each(::testing::DoubleNear(1, 1e-6)));
  const std::vector<double> dropped = session.Run(feeds, {}, true).at("output").ToDoubles();
  EXPECT_NEAR(static_cast<double>(std::ranges::count(dropped, 0)) / 20'000, 1 - 0.5 * 0.75, 0.03);
  for (size_t i = 0; i < dropped.size(); i += 4) ASSERT_EQ(dropped[i], dropped[i + 3]);
  EXPECT_NEAR(std::ranges::max(dropped), 2 / 0.75, 1e-6);
}

TEST_F(OnnxCommand, AFixedBatchSizeIsFreed) {
  const std::string flags = " --steps 3 --batch 4 --towers 3" + kData;
  EXPECT_EQ(Losses("train fixed_batch.onnx" + flags), Losses("train convnet.onnx" + flags));
}

TEST_F(OnnxCommand, SavesTheTrainedWeightsAndStatistics) {
  Succeed(kTrainConvNet + "--save a.onnx");
  Succeed(kTrainConvNet + "--save a.safetensors");
  EXPECT_EQ(WeightsIn("a.onnx"), ReadSafetensors(dir_.Path("a.safetensors")));
  EXPECT_EQ(Changed("convnet.onnx", "a.onnx").size(), 7);

  Succeed("convert convnet.onnx b.onnx --weights a.safetensors");
  EXPECT_EQ(Read("a.onnx"), Read("b.onnx"));
  EXPECT_EQ(Losses("eval a.onnx" + kData, "eval"),
            Losses("eval convnet.onnx --weights a.safetensors" + kData, "eval"));
}

TEST_F(OnnxCommand, SavesForInferenceWhatCanBeTrainedOn) {
  Succeed("convert convnet.onnx saved.onnx");
  // The attribute's name, and its integer field.
  const std::string in_training = "training_mode\x18\x01";
  EXPECT_THAT(Read("convnet.onnx"), HasSubstr(in_training));
  EXPECT_THAT(Read("saved.onnx"), Not(HasSubstr(in_training)));
  // Dropout's mode is a Constant, which has gone.
  EXPECT_THAT(Succeed("inspect convnet.onnx"), HasSubstr("2 Constant"));
  EXPECT_THAT(Succeed("inspect saved.onnx"),
              AllOf(HasSubstr("1 Constant"), HasSubstr("1 Dropout")));
  EXPECT_EQ(Losses("train saved.onnx --steps 2" + kData), Losses(kTrainConvNet));
}

TEST_F(OnnxCommand, SavingLeavesTheSourcesDataAlone) {
  const std::string data = Read("external.onnx.data");
  std::filesystem::copy_file(dir_.Path("external.onnx"), dir_.Path("copy.onnx"));
  Succeed("train copy.onnx --steps 2 --save external.onnx" + kData);
  EXPECT_EQ(Read("external.onnx.data"), data);
  EXPECT_EQ(WeightsIn("copy.onnx"), WeightsIn("convnet.onnx"));

  std::filesystem::remove(dir_.Path("external.onnx.data"));
  Succeed(kTrainConvNet + "--save inside.onnx");
  EXPECT_EQ(WeightsIn("external.onnx"), WeightsIn("inside.onnx"));
}

TEST_F(OnnxCommand, FreezesWeightsAndStatistics) {
  Succeed(kTrainConvNet + "--freeze bn --freeze *.bias --save a.onnx");
  EXPECT_THAT(Changed("convnet.onnx", "a.onnx"), ElementsAre("conv.weight", "fc.weight"));
  Succeed(kTrainConvNet + "--freeze * --unfreeze bn.weight --save b.onnx");
  EXPECT_THAT(Changed("convnet.onnx", "b.onnx"), ElementsAre("bn.weight"));
}

TEST_F(OnnxCommand, ReadsBackAScalarThatWasUnfrozen) {
  Graph graph;
  const Value x = graph.Input("x", kFloat32, {kBatch, 1});
  graph.Output("y", x * graph.Variable("gain", {}, Initializer::Constant(1)));
  ExportOnnx(graph, InitialWeights(graph), dir_.Path("gain.onnx"));
  WriteSafetensors(
      {{"x", Tensor::Of<float>({1, 1}, {1})}, {"labels", Tensor::Of<float>({1, 1}, {3})}},
      dir_.Path("one.safetensors"));
  const std::string model =
      "gain.onnx --unfreeze gain --devices cpu:0 --data one.safetensors --loss mse ";
  // The slope is -4, so the gain becomes 2.
  Succeed("train " + model + "--optimizer sgd --lr 0.25 --save w.safetensors");
  EXPECT_THAT(Losses("eval " + model + "--weights w.safetensors", "eval"), ElementsAre(1));
}

TEST_F(OnnxCommand, TrainsANewHeadAlone) {
  Succeed("convert convnet.onnx fresh.onnx --new-head 5");
  Succeed(kTrainConvNet + "--freeze * --new-head 5 --save tuned.onnx");
  EXPECT_THAT(Changed("convnet.onnx", "fresh.onnx"), ElementsAre("fc.bias", "fc.weight"));
  EXPECT_THAT(Changed("convnet.onnx", "tuned.onnx"), ElementsAre("fc.bias", "fc.weight"));
  EXPECT_THAT(Changed("fresh.onnx", "tuned.onnx"), ElementsAre("fc.bias", "fc.weight"));
  EXPECT_EQ(Import("tuned.onnx").output().shape(), (Shape{kBatch, 5}));

  // Uniform within 1 / sqrt(16).
  const std::vector<double> start = WeightsIn("fresh.onnx")["fc.weight"].ToDoubles();
  EXPECT_THAT(*std::ranges::max_element(start), ::testing::DoubleNear(0.225, 0.025));
  EXPECT_THAT(*std::ranges::min_element(start), ::testing::DoubleNear(-0.225, 0.025));
  Succeed("convert convnet.onnx other.onnx --new-head 5 --seed 1");
  EXPECT_EQ(Changed("fresh.onnx", "other.onnx").size(), 2);
}

TEST_F(OnnxCommand, NewHeadLeavesATiedEmbeddingAlone) {
  Succeed("convert tied.onnx a.onnx --new-head 2");
  EXPECT_THAT(Changed("tied.onnx", "a.onnx"), ElementsAre("new_head.weight"));
  EXPECT_EQ(Import("a.onnx").output().shape(), (Shape{kBatch, 5, 2}));
}

TEST_F(OnnxCommand, NewHeadGoesUnderTheChosenOutput) {
  Succeed("convert segmenter.onnx a.onnx --new-head 6");
  EXPECT_THAT(Changed("segmenter.onnx", "a.onnx"), ElementsAre("classes.bias", "classes.weight"));
  EXPECT_EQ(Import("a.onnx").output().shape(), (Shape{kBatch, 6, 4, 4}));
  Succeed("convert segmenter.onnx b.onnx --new-head 2 --head area");
  EXPECT_THAT(Changed("segmenter.onnx", "b.onnx"), ElementsAre("area.bias", "area.weight"));
  EXPECT_EQ(Import("b.onnx").output(1).shape(), (Shape{kBatch, 2}));
}

TEST_F(OnnxCommand, ConvertsWithoutLosingWeights) {
  Succeed("convert convnet.onnx a.pbtxt");
  Succeed("convert a.pbtxt a.pb");
  Succeed("convert a.pb a.onnx");
  EXPECT_EQ(WeightsIn("a.onnx"), WeightsIn("convnet.onnx"));
  EXPECT_EQ(Losses("train a.pb --steps 2" + kData), Losses(kTrainConvNet));
  // Batch norm is still batch norm.
  EXPECT_THAT(Losses("train a.onnx --steps 2" + kData),
              ::testing::Pointwise(::testing::DoubleNear(1e-6), Losses(kTrainConvNet)));

  Succeed("convert mlp.pbtxt mlp.pb --weights start.safetensors");
  Succeed("convert mlp.pb mlp.onnx");
  EXPECT_EQ(WeightsIn("mlp.onnx"), ReadSafetensors(dir_.Path("start.safetensors")));
  EXPECT_THAT(Run("convert mlp.pbtxt mlp.onnx").err, HasSubstr("random initial values"));
}

TEST_F(OnnxCommand, ExportsATrainedGraph) {
  Succeed(kTrain + "--steps 1 --save mlp.onnx");
  Succeed(kTrain + "--steps 1 --save mlp.safetensors");
  EXPECT_EQ(WeightsIn("mlp.onnx"), ReadSafetensors(dir_.Path("mlp.safetensors")));
}

TEST_F(OnnxCommand, InspectsPlacesAndBenches) {
  EXPECT_THAT(Succeed("inspect convnet.onnx"),
              AllOf(HasSubstr("opset 20, written by pytorch"), HasSubstr("float32[batch,2,4,4]"),
                    HasSubstr("variables, which training updates: 131 values"),
                    ContainsRegex("statistics.*: 8 values\n +bn.running_mean"),
                    HasSubstr("1 BatchNormalization")));
  Succeed("place convnet.onnx --loss cross-entropy --devices cpu:0-1 --out placed.pb");
  EXPECT_EQ(Losses("train placed.pb --steps 2 --data convnet.safetensors"),
            Losses(kTrainConvNet + "--towers 2"));
  EXPECT_THAT(Succeed("bench convnet.onnx --loss mse --devices cpu:0 --seconds 0.01"),
              HasSubstr("ms per step"));
}

TEST_F(OnnxCommand, SaysWhichOutputItTakes) {
  const Outcome outcome =
      Run("eval segmenter.onnx --devices cpu:0 --data classes.safetensors --loss cross-entropy");
  EXPECT_THAT(outcome.err, HasSubstr("the first, 'classes'; --head picks another"));
  EXPECT_THAT(outcome.out, HasSubstr("accuracy"));
}

TEST_F(OnnxCommand, RefusesWhatCannotWorkOrWouldDoNothing) {
  const std::string bare = "train convnet.onnx --devices cpu:0 --data convnet.safetensors ";
  const std::string segmenter = "train segmenter.onnx" + kData;
  const std::vector<std::pair<std::string, std::vector<std::string>>> cases = {
      {bare, {"convnet.onnx", "--loss"}},
      {bare + "--optimizer sgd", {"--optimizer", "no loss"}},
      {bare + "--loss crossentropy", {"did you mean 'cross-entropy'"}},
      {bare + "--loss mse --ignore-label 0", {"--ignore-label needs --loss cross-entropy"}},
      {kTrainConvNet + "--freeze layer9", {"layer9"}},
      {kTrainConvNet + "--freeze *", {"nothing to train"}},
      {kTrainConvNet + "--momentum 0.9", {"--momentum needs --optimizer sgd"}},
      {kTrainConvNet + "--weight-decay 0.1", {"--weight-decay needs"}},
      {kTrainConvNet + "--schedule cosine", {"cosine:LENGTH"}},
      {kTrainConvNet + "--warmup 3days", {"--warmup", "3days"}},
      {kTrainConvNet + "--class-axis 0", {"axis of classes", "[batch,3]"}},
      {kTrainConvNet + "--new-head 2", {"label", "2"}},
      {segmenter + "--head area", {"one class", "'area'"}},
      {segmenter + "--head volume", {"'volume'", "'classes', 'area'"}},
      {kTrain + "--loss mse", {"--loss", "of its own"}},
      {kTrain + "--optimizer sgd", {"--optimizer", "of its own"}},
      {kTrain + "--schedule cosine:5", {"--schedule", "of its own"}},
      {kTrain + "--freeze dense1", {"--freeze needs an .onnx file"}},
      {kTrain + "--new-head 3", {"--new-head needs an .onnx file"}},
      {"convert convnet.onnx a.pb --weights start.safetensors", {"start.safetensors", "lack"}},
  };
  for (const auto& [line, parts] : cases) EXPECT_TRUE(Fails(2, line, parts)) << line;
}

TEST_F(OnnxCommand, RefusesAnExportBeforeTraining) {
  Succeed("place mlp.pbtxt --devices cpu:0 --out placed.pb");
  const Outcome outcome = Run("train placed.pb --data rows.safetensors --json --save a.onnx");
  EXPECT_EQ(outcome.status, 2);
  EXPECT_THAT(outcome.err, HasSubstr("a placed graph cannot be exported"));
  EXPECT_EQ(outcome.out, "");
}

}  // namespace
}  // namespace gr::testing
