// Models with subgraphs, and with sizes that their data decides.
#include <gmock/gmock.h>

#include "graphrun/nn/nn.h"
#include "graphrun/onnx/export.h"
#include "graphrun/onnx/training.h"
#include "graphrun/train/predict.h"
#include "tests/onnx/models.h"
#include "tests/support/errors.h"
#include "tests/support/files.h"

namespace gr::testing {
namespace {

Attribute Subgraph(const std::string& name, const Model& body) {
  Attribute attribute(name, 0);
  attribute.proto.set_type(onnx_proto::AttributeProto::GRAPH);
  *attribute.proto.mutable_g() = body.proto.graph();
  return attribute;
}

Model LoopBody() {
  Model body;
  body.Input("turn", "int64[]").Input("goes", "bool[]").Input("now", "float32[?]");
  return body;
}

TEST(OnnxBodies, TheirOwnWeightsTrainAndAreSaved) {
  // Both branches have a "w" and a "z".
  Model scaled, shifted;
  scaled.Initializer("w", Floats({1}, {3})).Node("z = Mul x, w").Output("z");
  shifted.Initializer("w", Floats({1}, {5})).Node("z = Add x, w").Output("z");
  Model model;
  model.Input("x", "float32[batch,1]").Input("c", "bool[]");
  model.Node("y = If c", {Subgraph("then_branch", scaled), Subgraph("else_branch", shifted)})
      .Output("y");
  const OnnxModel imported = model.Import();
  nn::Sgd({.rate = 1}).Minimize(AddOutputAsLoss(imported.graph()));
  Session session(imported.graph(), OnCpu(2));
  const Tensor x = Floats({2, 1}, {1, 3});
  session.Train({{"x", x}, {"c", Tensor::Scalar(1, kBool)}});
  const TempDir dir;
  SaveOnnx(imported, session.Weights(), dir.Path("m.onnx"));
  const OnnxModel saved = ImportOnnx(dir.Path("m.onnx"));
  EXPECT_TRUE(Close(RunModel(saved, {{"x", x}, {"c", Tensor::Scalar(1, kBool)}}).at("y"), x));
  EXPECT_TRUE(Close(RunModel(saved, {{"x", x}, {"c", Tensor::Scalar(0, kBool)}}).at("y"),
                    Floats({2, 1}, {6, 8})));
}

TEST(OnnxBodies, ALoopStacksAsManyTurnsAsItsDataDecides) {
  Model body = LoopBody();
  body.Node("next = Add now, now")
      .Node("total = ReduceSum next", {{"keepdims", 0}})
      .Node("again = Less total, limit");
  body.Output("again").Output("next").Output("total");
  Model model;
  model.Input("x", "float32[batch]")
      .Initializer("limit", Tensor::Scalar(20))
      .Initializer("yes", Tensor::Scalar(1, kBool));
  model.Node("last, totals = Loop -, yes, x", {Subgraph("body", body)}).Output("totals");
  Session session(model.Import().graph(), OnCpu(2));
  EXPECT_TRUE(
      Close(session.Run({{"x", Floats({2}, {1, 2})}}).at("totals"), Floats({3}, {6, 12, 24})));
  EXPECT_TRUE(Close(session.Run({{"x", Floats({2}, {9, 2})}}).at("totals"), Floats({1}, {22})));
  EXPECT_TRUE(Refuses([&] { session.Run({{"x", Floats({2}, {0, 0})}}); }, {"100000"}));
}

TEST(OnnxBodies, BadOnesAreRefused) {
  const auto import = [](const Model& body, const std::string& line) {
    Model model;
    model.Input("x", "float32[batch]").Initializer("n", Tensor::Scalar(2, kInt64));
    model.Node(line, {Subgraph("body", body)}).Output("y").Import();
  };
  const Model plain = LoopBody().Output("goes").Output("now");
  EXPECT_TRUE(Refuses([&] { import(plain, "y = Loop -, -, x"); }, {"never ends"}));
  EXPECT_TRUE(Refuses([&] { import(plain, "y = Loop n, -, x, x"); }, {"inputs"}));
  EXPECT_TRUE(Refuses([&] { import(LoopBody().Output("goes").Output("y"), "y = Loop n, -, x"); },
                      {"nothing gives"}));
}

TEST(OnnxDataSizes, KeepWhatIsKnownBesideThem) {
  Model model;
  model.Input("x", "float32[batch,4]")
      .Input("lengths", "int64[batch]")
      .Integers("zero", {0})
      .Integers("one", {1})
      .Integers("rest", {-1});
  model.Node("most = ReduceMax lengths").Node("cut = Slice x, zero, most, one");
  model.Node("shape = Concat rest, most", {{"axis", 0}}).Node("y = Reshape cut, shape").Output("y");
  Session session(model.Import().graph(), OnCpu(2));
  const Tensor x = Floats({2, 4}, {1, 2, 3, 4, 5, 6, 7, 8});
  EXPECT_TRUE(Close(session.Run({{"x", x}, {"lengths", Ints{1, 2}}}).at("y"),
                    Floats({2, 2}, {1, 2, 5, 6})));
  EXPECT_TRUE(Close(session.Run({{"x", x}, {"lengths", Ints{4, 2}}}).at("y"), x));
}

TEST(OnnxDataSizes, OfAllRowsKeepAPredictionInOneBatch) {
  Model model;
  model.Input("x", "float32[batch,4]")
      .Input("lengths", "int64[batch]")
      .Integers("zero", {0})
      .Integers("one", {1});
  model.Node("most = ReduceMax lengths")
      .Node("cut = Slice x, zero, most, one")
      .Node("y = ReduceSum cut, one")
      .Output("y");
  Session session(model.Import().graph(), OnCpu());
  Ints lengths(300, 1);
  lengths.back() = 3;
  const Dataset data(
      {{"x", Floats({300, 4}, std::vector(1200, 1.0F))}, {"lengths", Tensor::Of({300}, lengths)}});
  EXPECT_THAT(Predict(session, data).at("y").ToDoubles(), ::testing::Each(3));
}

TEST(OnnxRandom, HasItsDistributionOnAnyTowers) {
  constexpr int64_t kRows = 4000;
  const auto mean_of = [&](const std::string& line, const std::vector<Attribute>& attributes) {
    Model model;
    model.Input("x", "float32[batch,2]").Node(line, attributes).Output("y");
    const TensorMap feeds = {{"x", Floats({kRows, 2}, std::vector(2 * kRows, 0.25F))}};
    const Tensor draws = model.Run(feeds);
    EXPECT_EQ(model.Run(feeds, 3), draws);
    double sum = 0;
    for (const double draw : draws.ToDoubles()) sum += draw;
    return sum / static_cast<double>(draws.elements());
  };
  EXPECT_NEAR(mean_of("y = Bernoulli x", {}), 0.25, 0.02);
  EXPECT_NEAR(mean_of("y = RandomUniformLike x", {{"low", 2.0}, {"high", 4.0}}), 3, 0.03);
  EXPECT_NEAR(mean_of("y = RandomNormalLike x", {{"mean", 7.0}, {"scale", 0.5}}), 7, 0.03);
  EXPECT_NEAR(mean_of("y = RandomNormal", {{"mean", 1.0}, {"shape", Ints{kRows}}}), 1, 0.06);
  EXPECT_NEAR(mean_of("y = Multinomial x", {{"sample_size", 2}}), 0.5, 0.03);
}

TEST(OnnxScaler, ShiftsAndScalesColumns) {
  const auto floats = [](const char* name, float first, float second) {
    Attribute attribute(name, 0);
    attribute.proto.set_type(onnx_proto::AttributeProto::FLOATS);
    for (const float value : {first, second}) attribute.proto.add_floats(value);
    return attribute;
  };
  Model model;
  model.Input("x", "float32[batch,2]")
      .Node("y = Scaler x", {floats("offset", 1, 2), floats("scale", 10, 100)})
      .Output("y");
  model.proto.mutable_graph()->mutable_node(0)->set_domain("ai.onnx.ml");
  EXPECT_TRUE(Close(model.Run({{"x", Floats({1, 2}, {3, 5})}}), Floats({1, 2}, {20, 300})));
}

TEST(OnnxHalves, TrainInFloat32AndAreSavedAsTheyCame) {
  Model model;
  model.Input("x", "float16[batch,1]")
      .Initializer("w", Floats({1, 1}, {1}).ConvertedTo(kFloat16))
      .Node("y = MatMul x, w")
      .Output("y");
  const OnnxModel imported = model.Import();
  // Each step is too small for a float16 to notice.
  nn::Sgd({.rate = 0x1p-14}).Minimize(AddOutputAsLoss(imported.graph()));
  Session session(imported.graph(), OnCpu());
  const Tensor x = Floats({1, 1}, {1}).ConvertedTo(kFloat16);
  for (int step = 0; step < 16; ++step) session.Train({{"x", x}});
  const TempDir dir;
  SaveOnnx(imported, session.Weights(), dir.Path("m.onnx"));
  EXPECT_EQ(ReadModel(dir.Path("m.onnx")).proto.graph().initializer(0).data_type(),
            onnx_proto::TensorProto::FLOAT16);
  EXPECT_EQ(RunModel(ImportOnnx(dir.Path("m.onnx")), {{"x", x}}).at("y"),
            Floats({1, 1}, {1 - 0x1p-10F}).ConvertedTo(kFloat16));
}

}  // namespace
}  // namespace gr::testing
