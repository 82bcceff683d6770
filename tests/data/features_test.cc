// HDF5 files, ragged rows, and the coding of a table's columns.
#include <gmock/gmock.h>

#include <filesystem>
#include <numeric>

#include "graphrun/base/files.h"
#include "graphrun/graphrun.h"
#include "tests/support/command.h"
#include "tests/support/errors.h"

namespace gr::testing {
namespace {

using ::testing::ElementsAre;
using ::testing::HasSubstr;

const std::string kKinds = SourcePath("tests/data/files/kinds.h5");

// Through a graph that gives its input back.
Tensor AsFed(const Dataset& data, const TensorType& input, int64_t batch = 3) {
  Graph g;
  g.Output("y", g.Input("x", input.dtype, input.shape));
  Session session(g, {.devices = "cpu:0"});
  return Predict(session, data, {.batch = batch}).at("y");
}

TEST(Hdf5, GivesItsNumbersFromMemoryAndByRows) {
  std::vector<double> counted(60);
  std::iota(counted.begin(), counted.end(), 0);
  for (const int64_t most_bytes : {0, 1 << 20}) {
    for (const char* name : {"train/x", "/big_endian", "half"}) {
      const Dataset data =
          OpenData({"x=" + kKinds + ":" + name}, {.most_bytes_in_memory = most_bytes});
      EXPECT_EQ(AsFed(data, {kFloat32, {kBatch, 2, 3}}).ToDoubles(), counted) << name;
    }
  }
  const Dataset all = LoadData({kKinds});
  EXPECT_THAT(all.arrays().at("flags").values.ToDoubles(), ElementsAre(1, 0));
  EXPECT_EQ(all.arrays().at("scalar").values, Tensor::Scalar(2.5, kFloat64));
  EXPECT_FALSE(all.arrays().contains("link"));
  EXPECT_THAT(OpenData({kKinds + ":train"}).arrays(),
              ElementsAre(::testing::Key("labels"), ::testing::Key("x")));
}

TEST(Hdf5, NamesWhatItCannotRead) {
  const std::pair<const char*, const char*> cases[] = {{"names", "no plain numbers"},
                                                       {"lzf", "gzip"},
                                                       {"unwritten", "were written"},
                                                       {"elsewhere", "other files"}};
  for (const auto& bad : cases) {
    EXPECT_TRUE(Refuses(
        [&] {
          AsFed(OpenData({"x=" + kKinds + ":" + bad.first}), {kFloat32, {kBatch}});
        },
        {"kinds.h5", bad.second}));
  }
  EXPECT_TRUE(Refuses([] { OpenData({kKinds + ":test"}); }, {"no data sets", "test"}));
  const TempDir dir;
  EXPECT_TRUE(Refuses([&] { OpenData({dir.Write("cut.h5", ReadFile(kKinds).substr(0, 3000))}); },
                      {"cut.h5", "damaged"}));
}

Dataset Ragged(const Ints& offsets, TensorMap more = {}) {
  more["x"] = Tensor::Of<float>({7}, {1, 2, 3, 4, 5, 6, 7});
  more["x_offsets"] = Tensor::Of({std::ssize(offsets)}, offsets);
  return Dataset(more);
}

TEST(RaggedRows, ArePaddedToTheLongestOfTheirBatch) {
  Graph g;
  const Value x = g.Input("x", kFloat32, {kBatch, kAnyDim});
  const Value mask = g.Input("x_mask", kFloat32, {kBatch, kAnyDim});
  const Value w = g.Variable("w", {}, Initializer::Constant(1));
  nn::Sgd().Minimize(g.Metric("loss", nn::MeanOverRows(x * w, mask)));
  g.Metric("padded", nn::MeanOverRows(x));
  g.SumMetric("lengths", ReduceSum(g.Input("x_lengths", kInt32, {kBatch})));
  for (const int towers : {1, 3}) {
    Session session(g, {.towers = towers, .devices = "cpu:0"});
    const Metrics metrics = Evaluate(session, Ragged({0, 1, 1, 5, 7}), 2);
    EXPECT_NEAR(metrics.at("loss").value, 4, 1e-6);
    EXPECT_EQ(metrics.at("padded").weight, 2 * 1 + 2 * 4);
    EXPECT_EQ(metrics.at("lengths").value, 7);
    Fit(session, Ragged({0, 1, 1, 5, 7}), {.epochs = 1, .batch = 4});
    EXPECT_NEAR(session.Variable("w").At(0), 0.96, 1e-6);
  }
}

TEST(RaggedRows, ArePredictedAtOneWidth) {
  const Dataset data = Ragged({0, 1, 4, 7}, {{"x_padding", Tensor::Scalar(-1)}});
  EXPECT_THAT(AsFed(data, {kFloat32, {kBatch, kAnyDim}}, 1).ToDoubles(),
              ElementsAre(1, -1, -1, 2, 3, 4, 5, 6, 7));
  EXPECT_EQ(AsFed(data, {kFloat32, {kBatch, 5}}).shape(), (Shape{3, 5}));
}

TEST(RaggedRows, RefuseBadOffsets) {
  const auto feed = [](const Ints& offsets, const Shape& shape = {kBatch, kAnyDim}) {
    AsFed(Ragged(offsets), {kFloat32, shape});
  };
  EXPECT_TRUE(Refuses(
      [&] {
        feed({0, 4, 2, 7});
      },
      {"'x_offsets'", "out of order", "number 1 is 4"}));
  EXPECT_TRUE(Refuses([&] { feed({0, 4, 6}); }, {"from 0 to the 7 values"}));
  EXPECT_TRUE(Refuses([&] { feed({}); }, {"one offset for each row"}));
  EXPECT_TRUE(Refuses([&] { feed({0, 4, 7}, {kBatch, 3}); }, {"row 0 has the length 4"}));
  EXPECT_TRUE(Refuses([&] { feed({0, 4, 7}, {kBatch}); }, {"[batch, length"}));
}

TEST(RaggedRows, OfLabelsNeedTheirPaddingLeftOut) {
  for (const DType dtype : {kFloat32, kInt64}) {
    Graph g;
    g.Output("y", g.Input("labels", dtype, {kBatch, kAnyDim}));
    Session session(g, {.devices = "cpu:0"});
    const Dataset data(
        {{"labels", Tensor(dtype, {3})}, {"labels_offsets", Tensor::Of<int64_t>({3}, {0, 1, 3})}});
    EXPECT_TRUE(Refuses([&] { Predict(session, data); },
                        {dtype == kInt64 ? "--ignore-label" : "labels_mask"}));
  }
}

class CodedTable : public Command {
 protected:
  CodedTable() {
    Graph g;
    const Value x = g.Output("y", g.Input("x", kFloat32, {kBatch, 3}));
    nn::Sgd().Minimize(g.Metric("loss", nn::MeanOverRows(x * g.Variable("w", {}, {}))));
    Save(g, dir_.Path("g.pbtxt"));
    dir_.Write("a.csv", "size,colour\n1,red\nNA,Blue\n5,\n3,RED\n");
  }

  const std::string train_ = "train g.pbtxt --devices cpu:0 --data x=a.csv --save w.safetensors ";
  const std::string run_ =
      "run g.pbtxt --devices cpu:0 --weights w.safetensors --out p.csv --feed x=b.csv";
};

TEST_F(CodedTable, IsReadLaterAsInTraining) {
  Succeed(train_ + "--categorical colour --fill-missing x --standardize x");
  // The mean is 3 and the deviation √2.
  dir_.Write("b.csv", "colour,id,size\nred,a,3\nblue,b,\ngreen,c,4.41421356237\n");
  EXPECT_THAT(Run(run_).err, HasSubstr("'green'"));
  EXPECT_EQ(Read("p.csv"), "y_0,y_1,y_2\n0,0,1\n0,1,0\n1,0,0\n");
  EXPECT_THAT(Succeed("inspect w.safetensors"),
              HasSubstr("1 categorical, missing values filled, standardised"));
}

TEST_F(CodedTable, IsFittedOnTheTrainingRowsAlone) {
  const std::string table =
      dir_.Write("c.csv", "a,b,c\n1,0,0\n2,0,0\n4,0,0\n8,0,0\n16,0,0\n32,0,0\n");
  Session session(Load(dir_.Path("g.pbtxt")), {.devices = "cpu:0", .seed = 3});
  const TrainingData data =
      OpenToTrain(session, {"x=" + table}, {},
                  {.reading = {.tables = {.standardize = {"x"}}}, .eval_fraction = 0.5});
  const std::vector<double> fed = AsFed(data.train, {kFloat32, {kBatch, 3}}).ToDoubles();
  EXPECT_NEAR(std::accumulate(fed.begin(), fed.end(), 0.0), 0, 1e-6);
  EXPECT_NEAR(std::inner_product(fed.begin(), fed.end(), fed.begin(), 0.0), 3, 1e-6);
}

TEST_F(CodedTable, IsAsWideWhicheverRowsAreHeldOut) {
  dir_.Write("a.csv", "kind\na\nb\nc\n");
  Succeed(train_ + "--categorical kind --eval-fraction 0.34");
  EXPECT_THAT(Read("w.safetensors"), HasSubstr(R"([\"a\",\"b\",\"c\"])"));
}

TEST_F(Command, InspectsHdf5) { EXPECT_THAT(Succeed("inspect " + kKinds), HasSubstr("train/x")); }

TEST_F(CodedTable, ErrorsNameTheFlag) {
  EXPECT_TRUE(Fails(2, train_, {"'red'", "--categorical"}));
  EXPECT_TRUE(Fails(2, train_ + "--categorical colour", {"row 3", "--fill-missing"}));
  EXPECT_TRUE(Fails(2, train_ + "--categorical 2 --categorical shape --fill-missing x",
                    {"no column 'shape'"}));
  EXPECT_TRUE(Fails(2, train_ + "--categorical 2 --fill-missing x --standardize z",
                    {"--standardize", "'z'"}));
  dir_.Write("a.csv", "a,b,c\n-,-,-\n1,2,3\n");
  EXPECT_TRUE(Fails(2, train_ + "--fill-missing x", {"row 2", "units"}));
  EXPECT_FALSE(std::filesystem::exists(dir_.Path("w.safetensors")));
  dir_.Write("a.csv", "a,b,c\n1,2,3\n");
  dir_.Write("b.csv", "a,b,c\n1,2,3\n");
  Succeed(train_);
  EXPECT_TRUE(Fails(2, run_ + " --standardize x", {"not trained with"}));
}

}  // namespace
}  // namespace gr::testing
