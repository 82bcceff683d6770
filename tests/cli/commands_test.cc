#include <gmock/gmock.h>

#include <cmath>
#include <nlohmann/json.hpp>
#include <sstream>

#include "graphrun/graphrun.h"
#include "tests/support/command.h"
#include "tests/support/trajectory.h"

namespace gr::testing {
namespace {

using Json = nlohmann::json;
using ::testing::AllOf;
using ::testing::ContainsRegex;
using ::testing::HasSubstr;
using ::testing::MatchesRegex;
using ::testing::Not;

std::vector<Json> ParseLines(const std::string& text) {
  std::istringstream stream(text);
  std::vector<Json> lines;
  for (std::string line; std::getline(stream, line);) lines.push_back(Json::parse(line));
  return lines;
}

// Such as "step1 step2 epoch1 eval ".
std::string Events(const std::string& text) {
  std::string events;
  for (const Json& line : ParseLines(text)) {
    const std::string event = line.at("event");
    events += event + (line.contains(event) ? line[event].dump() : "") + " ";
  }
  return events;
}

Metrics MetricsOf(const Json& line) {
  Metrics metrics;
  for (const auto& item : line.at("metrics").items()) {
    metrics[item.key()] = {item.value().at("value"), item.value().at("weight")};
  }
  return metrics;
}

// An IDX file of bytes.
std::string Idx(const Tensor& array) {
  std::string file = {0, 0, 8, static_cast<char>(array.shape().rank())};
  for (const int64_t size : array.shape()) {
    file += {0, 0, static_cast<char>(size / 256), static_cast<char>(size % 256)};
  }
  return file.append(static_cast<const char*>(array.raw()), array.bytes());
}

// 200 rows to train on, and 100 to test.
void WriteMnistFolder(const TempDir& dir) {
  const TensorMap rows = ReadSafetensors(dir.Path("rows.safetensors"));
  dir.Write("train-images-idx3-ubyte", Idx(rows.at("images").Rows(0, 200)));
  dir.Write("train-labels-idx1-ubyte", Idx(rows.at("labels").Rows(0, 200)));
  dir.Write("t10k-images-idx3-ubyte", Idx(rows.at("images").Rows(200, 100)));
  dir.Write("t10k-labels-idx1-ubyte", Idx(rows.at("labels").Rows(200, 100)));
}

TEST_F(Command, TrainFollowsTheReferenceInItsJsonLinesAndSavedWeights) {
  const Outcome outcome = Run(kTrain +
                              "--towers 3 --epochs 2 --no-shuffle --json "
                              "--weights start.safetensors --save end.safetensors");
  ASSERT_EQ(outcome.status, 0) << outcome.err;
  EXPECT_THAT(outcome.err, HasSubstr("3 towers"));
  EXPECT_EQ(Events(outcome.out), "step1 step2 step3 epoch1 step4 step5 step6 epoch2 ");
  EXPECT_THAT(outcome.out, ContainsRegex(R"(^\{"event":"step","step":1,"epoch":1,"metrics":\{)"
                                         R"("loss":\{"value":2\.5752[0-9]*,"weight":128\},)"
                                         R"("accuracy":\{"value":0\.09375,"weight":128\})"));
  Trajectory run = {.weights = ReadSafetensors(dir_.Path("end.safetensors"))};
  for (const Json& line : ParseLines(outcome.out)) {
    if (line["event"] == "step") run.steps.push_back(MetricsOf(line));
    if (line["event"] == "epoch") {
      EXPECT_EQ(MetricsOf(line).at("loss").weight, 300);
    }
  }
  EXPECT_TRUE(FollowsReference(run, "mnist_mlp"));
}

TEST_F(Command, TheSavedBytesFollowTheRecipeAndNotTheLayout) {
  const auto saved = [&](const std::string& flags) {
    Succeed(kTrain + "--steps 4 --towers 2 --save w.safetensors " + flags);
    return std::hash<std::string>()(Read("w.safetensors"));
  };
  const size_t plain = saved("--threads 1");
  EXPECT_EQ(saved("--threads 2 --devices cpu:0-1"), plain);
  EXPECT_EQ(saved("--seed 0 --lr 0.1 --batch-per-tower 64"), plain);
  for (const char* other : {"--seed 1", "--lr 0.2", "--no-shuffle", "--batch 64"}) {
    EXPECT_NE(saved(other), plain) << other;
  }
}

TEST_F(Command, AFolderGivesTrainItsTestSet) {
  WriteMnistFolder(dir_);
  const std::string out = Succeed(
      "train mlp.pbtxt --devices cpu:0 --data . --steps 5 --log-every 2 --json --save "
      "w.safetensors");
  EXPECT_EQ(Events(out), "step2 epoch1 eval step4 epoch2 eval eval ");
  const Json last = ParseLines(out).back();
  EXPECT_EQ(MetricsOf(last).at("accuracy").weight, 100);

  const std::string eval = "eval mlp.pbtxt --devices cpu:0 --json --weights w.safetensors ";
  EXPECT_EQ(Json::parse(Succeed(eval + "--eval-data .")), last);
  EXPECT_EQ(MetricsOf(Json::parse(Succeed(eval + "--data ."))).at("accuracy").weight, 200);
}

TEST_F(Command, TheExampleProgramTrainsAsTheCommandDoes) {
  if (!FindGpus().gpus.empty()) GTEST_SKIP() << "the example would use the GPU";
  WriteMnistFolder(dir_);
  const Outcome example = RunProgram("mnist_mlp", {"."}, {.folder = dir_.Path()});
  ASSERT_EQ(example.status, 0) << example.err;
  EXPECT_THAT(example.out, HasSubstr("epoch 30/30"));
  Succeed("train mnist_mlp.pbtxt --devices cpu:0 --towers 2 --data . --save w.safetensors");
  EXPECT_TRUE(Read("w.safetensors") == Read("mnist_mlp.safetensors"));
}

TEST_F(Command, OnlyATerminalGetsABar) {
  EXPECT_THAT(Succeed(kTrain + "--epochs 1"), MatchesRegex("epoch 1/1  loss [^\r\n]*\n"));
  EXPECT_THAT(Run(kTrain + "--epochs 1", {.out = Stdout::kTerminal}).out,
              ContainsRegex("\r.*epoch 1/1 \\[#+\\.+\\].*rows/s"));
}

TEST_F(Command, JsonStaysValidForAnyMetricNameAndValue) {
  Graph g;
  g.Metric("a \"name\"\\", nn::MeanOverRows(g.Input("x", kFloat32, {kBatch})));
  Save(g, dir_.Path("g.pbtxt"));
  for (const float value : {NAN, -INFINITY}) {
    WriteNpy(Tensor::Of<float>({1}, {value}), dir_.Path("x.npy"));
    const Json line = Json::parse(Succeed("eval g.pbtxt --devices cpu:0 --data x=x.npy --json"));
    EXPECT_EQ(line["metrics"]["a \"name\"\\"], Json::parse(R"({"value":null,"weight":1})"));
  }
}

TEST_F(Command, JsonStaysValidWhenTrainingMeetsANonFiniteMetric) {
  Graph g;
  const Value x = g.Input("x", kFloat32, {kBatch});
  nn::Sgd().Minimize(g.Metric("loss", nn::MeanOverRows(x * g.Variable("w", {}))));
  g.Metric("log", nn::MeanOverRows(Log(x)));
  Save(g, dir_.Path("g.pbtxt"));
  WriteNpy(Tensor::Of<float>({2}, {0, -1}), dir_.Path("x.npy"));
  const std::string out = Succeed(
      "train g.pbtxt --devices cpu:0 --data x=x.npy --eval-data x=x.npy --batch 1 --json "
      "--run-dir run");
  EXPECT_EQ(Events(out), "step1 step2 epoch1 eval ");
  for (const Json& line : ParseLines(out)) EXPECT_EQ(line["metrics"]["log"].at("value"), nullptr);
}

TEST_F(Command, RunTakesInputsWithSeparateRowCounts) {
  Graph g;
  const Value inside = g.Input("inside", kFloat32, {kBatch});
  g.Output("y", inside - ReduceMean(g.Input("edge", kFloat32, {kBatch})));
  Save(g, dir_.Path("g.pbtxt"));
  WriteNpy(Tensor::Of<float>({5}, {1, 2, 3, 4, 5}), dir_.Path("inside.npy"));
  WriteNpy(Tensor::Of<float>({2}, {1, 3}), dir_.Path("edge.npy"));
  Succeed(
      "run g.pbtxt --devices cpu:0 --towers 3 --feed inside=inside.npy --feed edge=edge.npy "
      "--out y.safetensors");
  EXPECT_EQ(ReadSafetensors(dir_.Path("y.safetensors")).at("y"),
            Tensor::Of<float>({5}, {-1, 0, 1, 2, 3}));
}

TEST_F(Command, RunFetchesOutputsOrNodes) {
  dir_.Write("g.pbtxt", R"(version: 1
    output { name: "result" value: "sum" }
    node { name: "a" op: "Input" attr { name: "type" type: "float32[batch]" } }
    node { name: "b" op: "Input" attr { name: "type" type: "float32[batch]" } }
    node { name: "sum" op: "Add" input: "a" input: "b" }
    node { name: "minus" op: "Neg" input: "a" })");
  WriteNpy(Tensor::Of<double>({3}, {1, 2, 3}), dir_.Path("a.npy"));
  WriteNpy(Tensor::Of<uint8_t>({3}, {10, 20, 30}), dir_.Path("b.npy"));
  const std::string run = "run g.pbtxt --devices cpu:0 --towers 2 --feed a=a.npy ";

  Succeed(run + "b=b.npy --out y.safetensors");
  EXPECT_EQ(ReadSafetensors(dir_.Path("y.safetensors")),
            TensorMap({{"result", Tensor::Of<float>({3}, {11, 22, 33})}}));
  Succeed(run + "--fetch minus --out y.npy");
  EXPECT_EQ(ReadArray(dir_.Path("y.npy")), Tensor::Of<float>({3}, {-1, -2, -3}));
  EXPECT_EQ(Succeed(run + "--feed b=b.npy"), "  result  float32[3]  11 22 33\n");
  EXPECT_TRUE(Fails(2, run + "--fetch minos", {"minos"}));
}

TEST_F(Command, APlacedFileTrainsToTheSameBytesAndRefusesAnotherLayout) {
  const std::string layout = " --devices cpu:0-1 --towers 3 --micro-batches 2";
  const std::string rest = " --data rows.safetensors --epochs 1 --save w.safetensors";
  Succeed("train mlp.pbtxt" + layout + rest);
  const std::string expected = Read("w.safetensors");
  for (const std::string name : {"placed.pbtxt", "placed.pb"}) {
    Succeed("place mlp.pbtxt --out " + name += layout);
    const std::string train = "train " + name += rest;
    for (const std::string& flags : {layout, std::string()}) {
      dir_.Write("w.safetensors", "");
      EXPECT_THAT(Run(train + flags).err, HasSubstr("3 towers"));
      EXPECT_TRUE(Read("w.safetensors") == expected);
    }
    for (const char* contradiction : {" --towers 2", " --devices cpu:0-3", " --devices gpu:0-1",
                                      " --micro-batches 1", " --devices-per-split 2"}) {
      EXPECT_TRUE(Fails(2, train + contradiction, {"already placed"}));
    }
  }
}

TEST_F(Command, PlaceNeedsNoneOfTheDevicesAndDraws) {
  EXPECT_THAT(Succeed("place mlp.pbtxt --devices gpu:0-3 --out p.dot"),
              AllOf(HasSubstr("4 towers"), HasSubstr("GPU:3")));
  EXPECT_THAT(Read("p.dot"), HasSubstr("digraph"));

  dir_.Write("p.svg", "old");
  const std::string draw = "place mlp.pbtxt --devices cpu:0-1 --out p.svg";
  const Outcome without_dot = Run(draw, {.path = dir_.Path()});
  EXPECT_EQ(without_dot.status, 1);
  EXPECT_THAT(without_dot.err, HasSubstr("install the package graphviz"));
  EXPECT_EQ(Read("p.svg"), "old");

  if (Run(draw).err.find("cannot start") != std::string::npos) GTEST_SKIP() << "needs Graphviz";
  EXPECT_THAT(Read("p.svg"), HasSubstr("</svg>"));
}

TEST_F(Command, ConvertLosesNothing) {
  Succeed("convert mlp.pbtxt mlp.pb");
  Succeed("convert mlp.pb again.pbtxt");
  EXPECT_EQ(Read("again.pbtxt"), Read("mlp.pbtxt"));
}

TEST_F(Command, InspectSummarisesEachKindOfFile) {
  EXPECT_THAT(Succeed("inspect mlp.pbtxt"),
              AllOf(HasSubstr("235,146 trainable"), ContainsRegex("images +uint8\\[batch,28,28\\]"),
                    ContainsRegex("dense1/kernel +float32\\[784,256\\]"), Not(HasSubstr("$"))));
  EXPECT_THAT(Succeed("inspect start.safetensors"), HasSubstr("6 arrays, 235,146 values"));
  WriteNpy(Tensor::Of<float>({3}, {1, NAN, 4}), dir_.Path("x.npy"));
  EXPECT_EQ(Succeed("inspect x.npy"),
            "x.npy: float32[3]  from 1 to 4, mean 2.5, 1 value not finite\n");
  WriteMnistFolder(dir_);
  EXPECT_THAT(Succeed("inspect ."), AllOf(HasSubstr("[200,28,28]"), HasSubstr("[100,28,28]")));
}

TEST_F(Command, BenchWorksWithAndWithoutData) {
  for (const std::string data : {"", "--data rows.safetensors"}) {
    const Json line = Json::parse(
        Succeed("bench mlp.pbtxt --devices cpu:0 --batch 32 --seconds 0 --json " + data));
    EXPECT_EQ(line["event"], "bench");
    const double rate = line["examples_per_second"];
    EXPECT_NEAR(rate, 32'000 / line["ms_per_step"].get<double>(), 1 + rate * 1e-4);
  }
}

TEST_F(Command, DevicesHelpAndVersion) {
  EXPECT_THAT(Succeed("devices --devices cpu:0-1 --threads 1"),
              HasSubstr("2 towers on cpu:0-1 with 1 thread"));
  EXPECT_THAT(Succeed("--version"), MatchesRegex("graphrun [0-9.]+\n"));
  EXPECT_THAT(Succeed("--help"), HasSubstr("inspect"));
  EXPECT_THAT(Succeed("train --help"), HasSubstr("--batch-per-tower N"));
  EXPECT_EQ(Succeed("help train"), Succeed("train --help"));
}

}  // namespace
}  // namespace gr::testing
