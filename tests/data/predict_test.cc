#include <gmock/gmock.h>

#include <filesystem>
#include <sstream>

#include "graphrun/base/files.h"
#include "graphrun/graphrun.h"
#include "tests/support/command.h"
#include "tests/support/errors.h"

namespace gr::testing {
namespace {

using ::testing::HasSubstr;
using ::testing::StartsWith;

class Predictions : public Command {
 protected:
  // Runs y = model(x) on 10 rows of 4, with a batch of 4 by default. Whether it was cut into
  // batches or not, the result must be that of one call.
  int64_t Batches(const std::function<Value(const Value&)>& model, int towers = 1) {
    Graph g;
    g.Output("y", model(g.Input("x", kFloat32, {kBatch, 4})));
    g.defaults().batch = 4;
    Tensor x(kFloat32, {10, 4});
    for (int at = 0; at < 40; ++at) x.Set(at, at * at % 7);
    Session session(g, {.towers = towers, .devices = "cpu:0"});
    const Tensor whole = session.Run({{"x", x}}).at("y");
    const Dataset data({{"x", x}});
    const PredictionSummary summary = PredictToFile(session, data, dir_.Path("y.npy"));
    for (const Tensor& y : {ReadArray(dir_.Path("y.npy")), Predict(session, data).at("y")}) {
      EXPECT_EQ(y.type(), whole.type());
      EXPECT_THAT(y.ToDoubles(),
                  ::testing::Pointwise(::testing::DoubleNear(1e-5), whole.ToDoubles()));
    }
    return summary.batches;
  }

  // A classifier of three fruits by their size: up to 2, about 5, and from 8.
  void WriteFruit() {
    Graph g;
    const Value size = g.Input("size", kFloat32, {kBatch, 1});
    const Value labels = g.Input("labels", kInt64, {kBatch});
    const Value logits = g.Output("logits", nn::Dense("dense", size - 5, 3));
    nn::Adam({.rate = 0.3}).Minimize(g.Metric("loss", nn::CrossEntropy(logits, labels)));
    g.Metric("accuracy", nn::Accuracy(logits, labels));
    Save(g, dir_.Path("fruit.pbtxt"));
    dir_.Write("all.csv", "size,kind\n9,melon\n1,cherry\n5,pear\n2,cherry\n8,melon\n");
    dir_.Write("few.csv", "Kind;Size\nPear;5,0\nPear;5,1\n");
  }
};

TEST_F(Predictions, ComeInBatchesWhereRowsStayApart) {
  for (const int towers : {1, 3}) {
    EXPECT_EQ(Batches([](const Value& x) { return Softmax(nn::Dense("d", x, 3)); }, towers), 3);
    EXPECT_EQ(
        Batches([](const Value& x) { return nn::Dropout(nn::BatchNorm("n", x), 0.5); }, towers), 3);
  }
  EXPECT_EQ(Batches([](const Value& x) { return x - ReduceMean(x, {1}, true); }), 3);
  EXPECT_EQ(Batches([](const Value& x) { return ArgMax(Transpose(x, {1, 0}), 0); }), 3);
  EXPECT_EQ(Batches([](const Value& x) {
              return ReshapeLike(Softmax(Reshape(x, {-1, 2})), x);
            }),
            3);
}

TEST_F(Predictions, ComeAtOnceWhereRowsMixOrAreGone) {
  EXPECT_EQ(Batches([](const Value& x) { return x - ReduceMean(x, {0}); }), 1);
  EXPECT_EQ(Batches([](const Value& x) { return x - ReduceMax(x, {0}, true); }), 1);
  EXPECT_EQ(Batches([](const Value& x) { return ReduceSum(x, {0}); }), 1);
  EXPECT_EQ(Batches([](const Value& x) { return x / Cast(DimSize(x, 0), kFloat32); }), 1);
  EXPECT_EQ(Batches([](const Value& x) { return Concat({x, x}, 0); }), 1);
  EXPECT_EQ(Batches([](const Value& x) { return ReshapeLike(Softmax(Reshape(x, {-1})), x); }), 1);
  EXPECT_EQ(Batches([](const Value& x) {
              return ReshapeLike(Softmax(Reshape(x, {-1, 8})), x);
            }),
            1);
  EXPECT_EQ(Batches([](const Value& x) { return ReshapeLike(Transpose(x, {1, 0}), x); }), 1);
  EXPECT_EQ(Batches([](const Value& x) { return MatMul(MatMul(x, x, {.transpose_b = true}), x); }),
            1);
}

TEST_F(Predictions, AreWrittenInEachFormatOrNotAtAll) {
  Graph g;
  const Value x = g.Input("x", kFloat32, {kBatch, 2});
  g.Output("scores", x / 2);
  g.Output("best", ArgMax(x, 1));
  Session session(g, {.devices = "cpu:0"});
  const Dataset data({{"x", Tensor::Of<float>({3, 2}, {1, 0.2F, 3, 4, 0, -6})}});

  PredictToFile(session, data, dir_.Path("p.safetensors"), {.batch = 2});
  WriteSafetensors({{"scores", Tensor::Of<float>({3, 2}, {0.5, 0.1F, 1.5, 2, 0, -3})},
                    {"best", Tensor::Of<int64_t>({3}, {0, 1, 0})}},
                   dir_.Path("expected"));
  EXPECT_EQ(Read("p.safetensors"), Read("expected"));
  PredictToFile(session, data, dir_.Path("p.tsv"), {.batch = 2});
  EXPECT_EQ(Read("p.tsv"), "scores_0\tscores_1\tbest\n0.5\t0.1\t0\n1.5\t2\t1\n0\t-3\t0\n");
  PredictToFile(session, data, dir_.Path("p.csv"),
                {.fetches = {"scores"}, .classes = {"a,\"b", "=c"}});
  const std::string table = Read("p.csv");
  EXPECT_EQ(table, R"(class,"scores_a,""b",scores_=c,"p_a,""b",p_=c
"a,""b",0.5,0.1,0.598688,0.401312
'=c,1.5,2,0.377541,0.622459
"a,""b",0,-3,0.952574,0.0474259
)");

  WriteNpy(Tensor::Of<int64_t>({2, 2}, {1, 2, 3, 16777217}), dir_.Path("x.npy"));
  const Dataset fails_late = OpenData({"x=" + dir_.Path("x.npy")}, {.most_bytes_in_memory = 0});
  const auto count_files = [&] {
    return std::distance(std::filesystem::directory_iterator(dir_.Path()), {});
  };
  const auto files = count_files();
  EXPECT_TRUE(Refuses([&] { PredictToFile(session, fails_late, dir_.Path("p.csv"), {.batch = 1}); },
                      {"row 1"}));
  EXPECT_EQ(Read("p.csv"), table);
  EXPECT_EQ(count_files(), files);
}

TEST_F(Predictions, ClassesKeepTheirNumbersFromTrainingToPrediction) {
  WriteFruit();
  const std::string few = " size=few.csv:size --data labels=few.csv:kind ";
  const Outcome trained =
      Run("train fruit.pbtxt --devices cpu:0 --data size=all.csv:size --data labels=all.csv:kind "
          "--eval-data size=few.csv:size --eval-data labels=few.csv:kind --epochs 40 --json "
          "--run-dir r "
          "--save w.safetensors");
  ASSERT_EQ(trained.status, 0) << trained.err;
  const std::string all_right = R"("accuracy":{"value":1,"weight":2})";
  EXPECT_THAT(trained.err, HasSubstr("0 cherry, 1 melon, 2 pear"));
  EXPECT_THAT(trained.out.substr(trained.out.rfind("\"eval\"")), HasSubstr(all_right));

  const std::string eval = "eval fruit.pbtxt --devices cpu:0 --json --data" + few + "--weights ";
  EXPECT_THAT(Succeed(eval + "w.safetensors"), HasSubstr(all_right));
  EXPECT_THAT(Succeed(eval + "r"), HasSubstr(all_right));
  Succeed(
      "run fruit.pbtxt --devices cpu:0 --weights w.safetensors --feed size=few.csv:2 --out p.csv");
  EXPECT_THAT(
      Read("p.csv"),
      StartsWith("class,logits_cherry,logits_melon,logits_pear,p_cherry,p_melon,p_pear\npear,"));

  // This leaves the recipe out.
  WriteSafetensors(ReadSafetensors(dir_.Path("w.safetensors")), dir_.Path("w.safetensors"));
  EXPECT_TRUE(Fails(2, eval + "w.safetensors", {"few.csv", "1 class", "--classes"}));
  EXPECT_THAT(Succeed(eval + "w.safetensors --classes cherry,melon,pear"), HasSubstr(all_right));
  dir_.Write("names", "cherry\r\nmelon\r\npear\r\n");
  EXPECT_THAT(Succeed(eval + "w.safetensors --classes names"), HasSubstr(all_right));
  EXPECT_THAT(Succeed("inspect all.csv"), HasSubstr("3 classes  0 cherry, 1 melon, 2 pear"));
}

TEST_F(Predictions, TablesAreNeitherMixedUpNorReplaced) {
  Graph g;
  const Value y = g.Output("y", nn::Dense("dense", g.Input("x", kFloat32, {kBatch, 2}), 1));
  nn::Sgd().Minimize(g.Metric("loss", nn::MeanOverRows(y)));
  Save(g, dir_.Path("g.pbtxt"));
  dir_.Write("a.csv", "u,v\n1,2\n");
  dir_.Write("b.csv", "V,U\n2,1\n");
  const std::string train = "train g.pbtxt --devices cpu:0 --data x=a.csv --eval-data x=b.csv";
  EXPECT_THAT(Run(train).err, HasSubstr("'x' is columns 2 ('U'), 1 ('V')"));
  EXPECT_THAT(Run(train + ":u,v").err, HasSubstr("'x' is columns 2 ('U'), 1 ('V')"));
  EXPECT_TRUE(Fails(2, "run g.pbtxt --devices cpu:0 --data x=a.csv --out ./a.csv", {"replace"}));
  Session session(g, {.devices = "cpu:0"});
  const std::string table = dir_.Path("a.csv");
  EXPECT_TRUE(
      Refuses([&] { PredictToFile(session, OpenData({"x=" + table}), table); }, {"replace"}));
  EXPECT_EQ(Read("a.csv"), "u,v\n1,2\n");
  dir_.Write("years.csv", "2023;2024\n1,5;2\n");
  EXPECT_THAT(Succeed("inspect years.csv --header 1 --decimal ,"), HasSubstr("2 ('2024')"));
}

TEST_F(Predictions, ATableHasALimitOnColumns) {
  Graph g;
  g.Input("x", kFloat32, {kBatch, 1});
  g.Output("y", Zeros(g, {0, 1'000'000'000'000}));
  Save(g, dir_.Path("g.pbtxt"));
  dir_.Write("a.csv", "1\n");
  EXPECT_TRUE(Fails(2, "run g.pbtxt --devices cpu:0 --feed x=a.csv --out y.csv",
                    {"y.csv", "'y'", "at most", "columns"}));
}

TEST_F(Predictions, AModelWithAFixedBatchSaysHowToFreeIt) {
  Graph g;
  // The import frees the batch where the rows stay apart.
  const Value x = g.Input("x", kFloat32, {1, 2});
  g.Output("y", MatMul(x, x, {.transpose_a = true}));
  Save(g, dir_.Path("g.pbtxt"));
  Succeed("convert g.pbtxt g.onnx");
  dir_.Write("one.csv", "1,2\n");
  dir_.Write("two.csv", "1,2\n3,4\n");
  Succeed("run g.onnx --devices cpu:0 --feed x=one.csv");
  EXPECT_TRUE(Fails(2, "run g.onnx --devices cpu:0 --feed x=two.csv", {"fixed", "docs/onnx.md"}));
}

TEST_F(Predictions, EvalFractionHoldsRowsOut) {
  const std::string flags = "--json --eval-fraction 0.1 --seed 3 ";
  const std::string lines = Succeed(kTrain + flags + "--epochs 1 --save w.safetensors");
  const std::string eval = "eval mlp.pbtxt --devices cpu:0 --weights w.safetensors " + flags;
  EXPECT_EQ(Succeed(eval + "--data rows.safetensors"), lines.substr(lines.rfind("{\"event\"")));
  EXPECT_TRUE(Fails(2, eval + "--eval-data rows.safetensors", {"--eval-fraction", "--data"}));
  EXPECT_THAT(lines.substr(lines.find("\"event\":\"epoch\"")), HasSubstr("\"weight\":270}"));
  EXPECT_THAT(lines.substr(lines.find("\"event\":\"eval\"")), HasSubstr("\"weight\":30}"));
  EXPECT_TRUE(Fails(2, kTrain + "--eval-fraction 1", {"--eval-fraction"}));
  EXPECT_TRUE(Fails(2, kTrain + "--eval-fraction 0.1 --eval-data rows.safetensors", {"not both"}));
}

TEST_F(Predictions, TheRegressionExampleComesCloseToTheNoise) {
#ifndef GRAPHRUN_HAS_EXAMPLES
  GTEST_SKIP() << "the examples are not built";
#endif
  const Outcome run = RunProgram("csv_regression", {}, {.folder = dir_.Path()});
  ASSERT_EQ(run.status, 0) << run.err;
  // The noise alone gives 33, and the prices' variance is about 17,000.
  EXPECT_LT(std::stod(run.out.substr(run.out.rfind(':') + 1)), 66) << run.out;
  Succeed(
      "run csv_regression.pbtxt --weights csv_regression.safetensors "
      "--feed features=houses.csv:^price --out again.csv");
  EXPECT_THAT(Read("again.csv"), StartsWith("price\n"));
  EXPECT_EQ(std::ranges::count(Read("again.csv"), '\n'), 2001);
  EXPECT_TRUE(Read("again.csv") == Read("predictions.csv"));
}

}  // namespace
}  // namespace gr::testing
