// A saved model reads tables and images as it was trained on them.
#include <gmock/gmock.h>

#include <filesystem>

#include "graphrun/c_api.h"
#include "graphrun/graphrun.h"
#include "tests/data/makers/file_bytes.h"
#include "tests/data/makers/image_bytes.h"
#include "tests/support/background.h"
#include "tests/support/command.h"

namespace gr::testing {
namespace {

namespace fs = std::filesystem;
using ::testing::AllOf;
using ::testing::ElementsAre;
using ::testing::HasSubstr;
using ::testing::Not;

// At the rate 0, the weights stay as they are, so results can be worked out by hand.
const std::string kStill = " --devices cpu:0 --lr 0 ";

class TableRecipe : public Command {
 protected:
  // The logits are 100 area + 10 rooms + age, and 200.
  TableRecipe() {
    Graph g;
    const Value x = g.Input("x", kFloat32, {kBatch, 3});
    const Value labels = g.Input("labels", kInt64, {kBatch});
    const Value w = g.Variable(
        "w", {3, 2}, Initializer::Values(Tensor::Of<float>({3, 2}, {100, 0, 10, 0, 1, 0})));
    const Value b = g.Variable("b", {2}, Initializer::Values(Tensor::Of<float>({2}, {0, 200})));
    const Value y = g.Output("y", MatMul(x, w) + b);
    nn::Sgd().Minimize(g.Metric("loss", nn::CrossEntropy(y, labels)));
    g.Metric("accuracy", nn::Accuracy(y, labels));
    Save(g, dir_.Path("g.pbtxt"));
    dir_.Write("a.csv", "area,rooms,age,kind\n1,2,3,small\n3,2,1,big\n");
    dir_.Write("b.csv", "id,Age,kind,Area,Rooms\n7,3,small,1,2\n");
  }

  std::string Predictions(const std::string& model, const std::string& feed = "x=b.csv") {
    fs::remove(dir_.Path("p.csv"));
    Succeed("run " + model + " --devices cpu:0 --out p.csv --feed " + feed);
    return Read("p.csv");
  }

  const std::string data_ = kStill + "--data x=a.csv:^kind --data labels=a.csv:kind ";
  const std::string train_ = "train g.pbtxt" + data_;
  // exp(-77)
  const std::string right_ = "class,y_big,y_small,p_big,p_small\nsmall,123,200,3.62514e-34,1\n";
  const std::string all_right_ = R"("accuracy":{"value":1,"weight":1})";
};

TEST_F(TableRecipe, IsInsideEachKindOfFile) {
  Succeed(train_ + "--run-dir r --keep-best loss --save w.safetensors");
  Succeed(train_ + "--save m.onnx");
  for (const auto& file : fs::recursive_directory_iterator(dir_.Path())) {
    EXPECT_THAT(file.path().string(), Not(HasSubstr("classes")));
  }
  for (const char* weights : {"w.safetensors", "r", "r/checkpoint-00000001.safetensors"}) {
    EXPECT_EQ(Predictions(std::string("g.pbtxt --weights ") + weights), right_);
  }
  EXPECT_EQ(Predictions("m.onnx"), right_);
  EXPECT_EQ(Predictions("m.onnx --workers 2"), right_);
  EXPECT_THAT(Read("w.safetensors"),
              HasSubstr(R"({"__metadata__":{"graphrun.input_recipe":"{\"inputs\":{\"labels\":{)"
                        R"(\"classes\":[\"big\",\"small\"],\"columns\":[{\"name\":\"kind\"}]},)"));
  Succeed("convert m.onnx m.pb");
  for (const char* file : {"w.safetensors", "m.onnx", "m.pb", "r"}) {
    EXPECT_THAT(Succeed(std::string("inspect ") + file),
                AllOf(HasSubstr("area, rooms, age"), HasSubstr("0 big, 1 small")));
  }
}

TEST_F(TableRecipe, SurvivesConvertingAndTrainingOnArrays) {
  Succeed(train_ + "--save w.safetensors");
  for (const char* line : {"g.pbtxt 1.pbtxt --weights w.safetensors", "1.pbtxt 2.onnx",
                           "2.onnx 3.pb", "2.onnx 4.onnx"}) {
    Succeed(std::string("convert ") + line);
  }
  Succeed("place 1.pbtxt --devices cpu:0 --towers 2 --out 5.pb");
  for (const char* model : {"1.pbtxt", "2.onnx", "3.pb", "4.onnx", "5.pb"}) {
    EXPECT_EQ(Predictions(model), right_) << model;
  }
  WriteSafetensors({{"x", Tensor::Of<float>({1, 3}, {3, 1, 2})}, {"labels", Tensor(kInt64, {1})}},
                   dir_.Path("d.safetensors"));
  Succeed("train g.pbtxt --data d.safetensors --weights w.safetensors --save v.safetensors" +
          kStill);
  EXPECT_EQ(Read("v.safetensors"), Read("w.safetensors"));
  EXPECT_EQ(Predictions("2.onnx", "d.safetensors"),
            "class,y_big,y_small,p_big,p_small\nbig,312,200,1,2.28569e-49\n");
}

TEST_F(TableRecipe, SurvivesTheCApi) {
  Succeed(train_ + "--save w.safetensors");
  const auto resave = [&](const std::string& model, const std::string& weights,
                          const std::string& to) {
    graphrun_session* session = nullptr;
    ASSERT_EQ(graphrun_open(dir_.Path(model).c_str(), "devices=cpu:0", &session), GRAPHRUN_OK);
    if (!weights.empty()) graphrun_load_weights(session, dir_.Path(weights).c_str());
    EXPECT_EQ(graphrun_save_weights(session, dir_.Path(to).c_str()), GRAPHRUN_OK);
    graphrun_close(session);
  };
  resave("g.pbtxt", "w.safetensors", "m.onnx");
  resave("m.onnx", "", "v.safetensors");
  EXPECT_EQ(Read("v.safetensors"), Read("w.safetensors"));
}

TEST_F(TableRecipe, NeedsNothingSaidInCpp) {
  const Graph graph = Load(dir_.Path("g.pbtxt"));
  Session trained(graph, {.devices = "cpu:0", .rate = 0});
  Fit(trained, OpenData({"x=" + dir_.Path("a.csv:1-3"), "labels=" + dir_.Path("a.csv:4")}));
  const std::string path = dir_.Path("w.safetensors");
  SaveModel(trained, path);
  SaveCheckpoint(trained, dir_.Path("c.safetensors"));
  const auto predict = [&](Session& session, const ModelDataOptions& options = {}) {
    EXPECT_THAT(ClassesToPredict(session, options), ElementsAre("big", "small"));
    const Dataset data = OpenToPredict(session, {"x=" + dir_.Path("b.csv")}, options);
    EXPECT_THAT(Predict(session, data).at("y").ToDoubles(), ElementsAre(123, 200));
  };
  predict(trained);
  Session loaded(graph, {.devices = "cpu:0"});
  predict(loaded, {.weights = path});
  predict(loaded, {.weights = dir_.Path("c.safetensors")});
  LoadWeights(loaded, path);
  predict(loaded);
  Session restored(graph, {.devices = "cpu:0", .rate = 0});
  RestoreCheckpoint(restored, dir_.Path("c.safetensors"));
  predict(restored);
}

TEST_F(TableRecipe, ReachesAnEvaluatorThatStartsBeforeTheRun) {
  Background evaluator(
      "eval g.pbtxt --devices cpu:0 --json --data x=b.csv --data labels=b.csv --follow r",
      dir_.Path());
  evaluator.WaitUntil([&] { return evaluator.Err().find("following") != std::string::npos; });
  EXPECT_THAT(Succeed(train_ + "--json --run-dir r --eval-data x=b.csv --eval-data labels=b.csv"),
              HasSubstr(all_right_));
  EXPECT_THAT(evaluator.Finish().out, HasSubstr(all_right_));
}

TEST_F(TableRecipe, OfARunOutlivesTheWeightsThatItBeganWith) {
  Succeed(train_ + "--save w.safetensors");
  const std::string more = "train g.pbtxt --data x=b.csv --data labels=b.csv --run-dir r" + kStill;
  Succeed(more + "--weights w.safetensors");
  Succeed(more + "--epochs 2 --save v.safetensors");
  EXPECT_EQ(Predictions("g.pbtxt --weights v.safetensors", "x=a.csv"),
            right_ + "big,321,200,1,2.82077e-53\n");
}

TEST_F(TableRecipe, TakesOtherNamesOnlyWhereTheyAreMeant) {
  Succeed(train_ + "--save m.onnx");
  EXPECT_EQ(Predictions("m.onnx", "x=b.csv:age,area,rooms"), right_);
  dir_.Write("bare.csv", "1,2,3\n");
  EXPECT_EQ(Predictions("m.onnx", "x=bare.csv"), right_);
  dir_.Write("c.csv", "years,area,rooms\n3,1,2\n");
  const std::string run = "run m.onnx --devices cpu:0 --feed x=";
  for (const char* source : {"c.csv", "c.csv:1-3"}) {
    EXPECT_TRUE(
        Fails(2, run + source, {"c.csv", "area, rooms, age", "lack age", "x=FILE:COLUMNS"}));
  }
  EXPECT_EQ(Predictions("m.onnx", "x=c.csv:area,rooms,years"), right_);
  dir_.Write("d.csv", "u,v,w\n1,2,3\n");
  EXPECT_TRUE(Fails(2, run + "d.csv", {"lack area, rooms, age"}));
}

TEST_F(TableRecipe, TellsAHeaderOfNumbersFromData) {
  dir_.Write("a.csv", "2022,2023,2024,kind\n1,2,3,small\n3,2,1,big\n");
  Succeed(train_ + "--header 1 --save m.onnx");
  dir_.Write("b.csv", "2024,2022,2023\n3,1,2\n");
  EXPECT_EQ(Predictions("m.onnx"), right_);
}

TEST_F(TableRecipe, IsReplacedByFineTuningWithANewHead) {
  Succeed(train_ + "--save m.onnx");
  Succeed("convert m.onnx fresh.onnx --new-head 3");
  EXPECT_THAT(Succeed("inspect fresh.onnx"), AllOf(HasSubstr("rooms"), Not(HasSubstr("small"))));
  dir_.Write("n.csv", "u,v,w,pet\n1,2,3,cat\n1,2,3,ant\n1,2,3,bee\n");
  Succeed(
      "train m.onnx --new-head 3 --loss cross-entropy --data x=n.csv:^pet "
      "--data labels=n.csv:pet --save n.onnx" +
      kStill);
  EXPECT_THAT(
      Succeed("inspect n.onnx"),
      AllOf(HasSubstr("u, v, w"), HasSubstr("0 ant, 1 bee, 2 cat"), Not(HasSubstr("rooms"))));
}

TEST_F(TableRecipe, TakesTheNamesOfAClassesFile) {
  Session session(Load(dir_.Path("g.pbtxt")), {.devices = "cpu:0"});
  WriteSafetensors(session.Weights(), dir_.Path("w.safetensors"));
  Succeed("convert g.pbtxt m.onnx");
  RunFolder(dir_.Path("r")).Save(session);
  for (const char* name : {"w.safetensors.classes.json", "m.onnx.classes.json", "r/classes.json"}) {
    dir_.Write(name, R"({"version": 1, "classes": {"labels": ["big", "small"]}})");
  }
  Succeed("convert m.onnx alone.onnx");
  for (const char* model : {"g.pbtxt --weights w.safetensors", "g.pbtxt --weights r", "m.onnx",
                            "alone.onnx", "g.pbtxt --weights r/checkpoint-00000000.safetensors"}) {
    EXPECT_EQ(Predictions(model, "x=b.csv:area,rooms,age"), right_) << model;
  }
  // They were the names of the model that this replaces.
  SaveModel(session, dir_.Path("w.safetensors"));
  EXPECT_EQ(Predictions("g.pbtxt --weights w.safetensors", "x=a.csv:1-3"),
            "y_0,y_1\n123,200\n321,200\n");
}

TEST_F(TableRecipe, HasTheNamesThatWereGivenForAnArray) {
  WriteNpy(Tensor::Of<int64_t>({2}, {1, 0}), dir_.Path("y.npy"));
  Succeed(
      "train g.pbtxt --data x=a.csv:^kind --data labels=y.npy --classes big,small --save m.onnx" +
      kStill);
  EXPECT_EQ(Predictions("m.onnx"), right_);
}

TEST_F(TableRecipe, IsRefusedIfDamagedOrOfALaterVersion) {
  for (const auto& [recipe, cause] : {std::pair{R"({\"version\":2})", "version 2"},
                                      {R"({\"version\":1,\"inputs\":{\"x\":7}})", "damaged"},
                                      {"[", "damaged"}}) {
    const std::string header = R"({"__metadata__":{"graphrun.input_recipe":")";
    dir_.Write("w.safetensors", Safetensors(header + recipe + "\"}}", ""));
    EXPECT_TRUE(
        Fails(2, "run g.pbtxt --devices cpu:0 --weights w.safetensors", {"w.safetensors", cause}));
  }
}

class ImageRecipe : public Command {
 protected:
  // The output is the pixels, whose size the graph leaves open.
  ImageRecipe() {
    Graph g;
    const Value images = g.Input("pixels", kFloat32, {kBatch, kAnyDim, kAnyDim});
    const Value y = g.Output("y", images * g.Variable("w", {}, Initializer::Constant(1)));
    nn::Sgd().Minimize(g.Metric("loss", nn::MeanOverRows(ReduceSum(y, {1, 2}))));
    Save(g, dir_.Path("g.pbtxt"));
    fs::create_directory(dir_.Path("photos"));
    dir_.Write("photos/1.png", Png(1, 2, {9, 9}));
    dir_.Write("wide.png", Png(1, 3, {0, 255, 0}));
    dir_.Write("flat.png", Png(3, 3, Pixels(9, 255)));
  }

  std::vector<double> Result(const std::string& flags) {
    Succeed("run m.onnx --devices cpu:0 --out y.npy " + flags);
    return ReadArray(dir_.Path("y.npy")).ToDoubles();
  }

  const std::string train_ = "train g.pbtxt --data photos --save m.onnx" + kStill;
  const std::string flags_ = "--resize 1 --image-mean 0.5 --image-std 0.25 ";
};

TEST_F(ImageRecipe, CutsAndNormalisesUnasked) {
  Succeed(train_ + flags_ + "--flip --crop 1");
  // The middle pixel, as (1 - 0.5) / 0.25.
  EXPECT_THAT(Result("--feed wide.png"), ElementsAre(2));
  EXPECT_THAT(Result("--feed wide.png --image-mean 0.5"), ElementsAre(2));
  EXPECT_THAT(Run("run m.onnx --devices cpu:0 --feed wide.png").err, Not(HasSubstr("0 to 255")));
  EXPECT_THAT(Succeed("inspect m.onnx"),
              AllOf(HasSubstr(flags_.substr(0, flags_.size() - 1)), Not(HasSubstr("flip"))));
}

TEST_F(ImageRecipe, HasTheSizeThatTheFirstImageSettled) {
  Succeed(train_);
  EXPECT_THAT(Result("--feed flat.png"), ElementsAre(255, 255));
}

TEST_F(ImageRecipe, GivesWayToAFlagWithAWarning) {
  Succeed(train_ + flags_);
  EXPECT_THAT(Result("--feed wide.png --image-std 1"), ElementsAre(1));
  EXPECT_THAT(Result("--feed flat.png --resize 2"), ElementsAre(2, 2, 2, 2));
  EXPECT_THAT(
      Run("run m.onnx --devices cpu:0 --feed wide.png --image-std 1").err,
      AllOf(HasSubstr("warning"), HasSubstr("trained with"), HasSubstr("--image-std 0.25")));
}

TEST_F(ImageRecipe, IsKeptByAResumeThatLeavesTheFlagsOut) {
  Succeed(train_ + flags_ + "--run-dir r");
  Succeed(train_ + flags_ + "--run-dir r --epochs 2");
  Succeed(train_ + "--run-dir r --epochs 3");
  EXPECT_THAT(Result("--feed wide.png"), ElementsAre(2));
  EXPECT_TRUE(
      Fails(2, train_ + "--run-dir r --epochs 4 --image-mean 0.4", {"another recipe", "mean 0.4"}));
}

}  // namespace
}  // namespace gr::testing
