#include "graphrun/graph/graph_file.h"

#include <gmock/gmock.h>

#include <filesystem>
#include <limits>
#include <random>

#include "graphrun/base/files.h"
#include "graphrun/graph/op.h"
#include "graphrun/nn/nn.h"
#include "graphrun/ops/ops.h"
#include "tests/support/errors.h"
#include "tests/support/files.h"

namespace gr {
namespace {

using testing::Refuses;

Graph SmallModel() {
  Graph g;
  Value x = g.Input("x", kFloat32, {kBatch, 4, 4, 1});
  x = nn::MaxPool(Relu(nn::Conv2D("côté \"1\"", x, 2, 3)));
  const OnSplitDevice second(g, 1);
  x = g.Output("logits", nn::Dense("dense", nn::Flatten(Dropout(x, 0.1)), 3));
  nn::Adam().Minimize(g.Metric("loss", nn::CrossEntropy(x, g.Input("labels", kInt64, {kBatch}))));
  g.defaults().epochs = 3;
  return g;
}

void ExpectSameGraph(const GraphDef& got, const GraphDef& want) {
  ASSERT_EQ(got.nodes.size(), want.nodes.size());
  const auto fields = [](const Node& n) {
    return std::tie(n.name, n.op, n.inputs, n.attrs, n.after, n.role, n.origin, n.stage, n.types);
  };
  for (size_t n = 0; n < got.nodes.size(); ++n) {
    EXPECT_TRUE(fields(got.nodes[n]) == fields(want.nodes[n])) << want.nodes[n].name;
  }
  EXPECT_EQ(got.updates, want.updates);
  EXPECT_EQ(ToText(got), ToText(want));
}

auto Reading(const std::string& body) {
  return [=] { FromText("version: 1\n" + body, "model.pbtxt"); };
}

const std::string kInput =
    "node { name: 'x' op: 'Input' attr { name: 'type' type: 'float32[2]' } }\n";

TEST(GraphFile, BothFormsKeepEverything) {
  const Graph g = SmallModel();
  const testing::TempDir folder;
  for (const char* name : {"model.pb", "model.pbtxt"}) {
    Save(g, folder.Path(name));
    ExpectSameGraph(Load(folder.Path(name)).def(), g.def());
  }
}

TEST(GraphFile, ConstantsKeepTheirBits) {
  using Float = std::numeric_limits<float>;
  Graph g;
  g.Constant(Tensor::Of<float>({7}, {0.1F, -0.0F, 7.038531e-26F, Float::denorm_min(), Float::max(),
                                     -Float::infinity(), Float::quiet_NaN()}));
  g.Constant(Tensor::Of<int64_t>({2}, {INT64_MIN, INT64_MAX}));
  g.Constant(Tensor::Of<bool>({100}, std::vector<bool>(100, true)));
  g.Constant(Tensor::Scalar(1.0 / 3, kFloat64));
  g.Constant(Tensor(kInt32, {0, 3}));
  ExpectSameGraph(FromText(ToText(g.def())), g.def());
  EXPECT_THAT(ToText(g.def()), ::testing::HasSubstr("floats: [0.1, "));
}

TEST(GraphFile, ReadsAFileWrittenByHandInAnyOrder) {
  const GraphDef graph = FromText(
      "\xEF\xBB\xBF# By hand.\r\nversion: 1\r\n"
      "node { name: 'y' op: 'Add' input: ['x', 'two'] }\r\n"
      "node { name: 'two' op: 'Constant' attr { name: 'value' tensor { type: 'float32' ints: 2 } } "
      "}\n" +
      kInput + "output { name: 'y' value: 'y' }");
  EXPECT_EQ(ToString(graph.type(graph.outputs[0].value)), "float32[2]");
  EXPECT_EQ(graph.nodes.back().name, "y");
}

TEST(GraphFile, ErrorsNameTheLineAndTheCause) {
  EXPECT_TRUE(Refuses(Reading(kInput + "node { name: 'y' op: 'Sigmiod' input: 'x' }"),
                      {"model.pbtxt:3", "node 'y'", "did you mean 'Sigmoid'"}));
  EXPECT_TRUE(Refuses(Reading(kInput + "node { name: 'y' op: 'Exp' input: 'z' }"),
                      {"model.pbtxt:3", "input 'z' is not in the graph"}));
  EXPECT_TRUE(Refuses(Reading(kInput + "node { name: 'y' op: 'Exp' input: 'x:1' }"),
                      {"model.pbtxt:3", "'x:1' does not exist"}));
  EXPECT_TRUE(Refuses(Reading("node { name: 'a' op: 'Exp' input: 'b' }\n"
                              "node { name: 'b' op: 'Exp' input: 'a' }"),
                      {"model.pbtxt:2", "cycle: a -> b -> a"}));
  EXPECT_TRUE(
      Refuses(Reading(kInput +
                      "node { name: 'w' op: 'Variable' attr { name: 'type' type: 'float32[3]' } }\n"
                      "node { name: 'y' op: 'Add' input: ['x', 'w'] }"),
              {"model.pbtxt:4", "node 'y'", "[2]", "[3]"}));
  EXPECT_TRUE(Refuses(Reading(kInput + kInput), {"model.pbtxt:3", "two nodes are named 'x'"}));
  EXPECT_TRUE(Refuses(Reading("nod {}\n" + kInput), {"model.pbtxt:2:", "nod"}));
  EXPECT_TRUE(Refuses(Reading("node { name: 'x' op: 'Input' attr { name: 'type' int: 3 } }"),
                      {"model.pbtxt:2", "'type' must be of kind type, not int"}));
  EXPECT_TRUE(Refuses(Reading("node { name: 'c' op: 'Constant' attr { name: 'value' "
                              "tensor { type: 'float32[99999999999]' floats: 1 } } }"),
                      {"model.pbtxt:2", "needs 99999999999 values, but has 1"}));
}

TEST(GraphFile, RefusesOtherVersionsAndOtherFiles) {
  EXPECT_TRUE(Refuses([] { FromText("version: 4\n" + kInput); }, {"version 4", "up to 3"}));
  EXPECT_TRUE(Refuses([] { FromText("version: 4\nnew_field: 1\n"); }, {"version 4", "up to 3"}));
  EXPECT_TRUE(Refuses([] { FromText(kInput); }, {"version: 3"}));
  EXPECT_TRUE(Refuses([] { FromText(" \n", "a.pbtxt"); }, {"a.pbtxt", "empty"}));
  EXPECT_TRUE(Refuses([] { FromText("# Old.\rversion: 1\r"); }, {"CR alone"}));
  EXPECT_TRUE(Refuses(Reading("node { name: “x” }\n" + kInput), {":2:14", "curly quote"}));
  EXPECT_TRUE(Refuses([] { FromBinary("", "a.pb"); }, {"a.pb", "empty"}));
  EXPECT_TRUE(Refuses([] { Load("absent.pb"); }, {"absent.pb", "No such file"}));
  EXPECT_TRUE(Refuses([] { Load("model.json"); }, {"model.json", ".pbtxt"}));
}

TEST(GraphFile, NoticesACutAnywhere) {
  const Graph g = SmallModel();
  const std::string binary = ToBinary(g.def());
  for (size_t size = 0; size < binary.size(); ++size) {
    ASSERT_TRUE(Refuses([&] { FromBinary(binary.substr(0, size), "a.pb"); }, {"a.pb"})) << size;
  }
  const std::string text = ToText(g.def());
  for (size_t size = 0; size + 1 < text.size(); ++size) {
    if (text[size] != '\n' && size % 17 != 0) continue;
    ASSERT_TRUE(Refuses([&] { FromText(text.substr(0, size), "a.pbtxt"); }, {"a.pbtxt"})) << size;
  }
}

TEST(GraphFile, DamageGivesAnInputErrorOrAValidGraph) {
  const std::string whole = ToBinary(SmallModel().def());
  std::mt19937 random(1);
  int refused = 0;
  for (int trial = 0; trial < 2000; ++trial) {
    std::string bytes = whole;
    bytes[random() % bytes.size()] = static_cast<char>(random());
    try {
      FromBinary(bytes);
    } catch (const InputError&) {
      ++refused;
    }
  }
  EXPECT_GT(refused, 1000);
}

TEST(ReplaceFile, WritesThroughALinkAndLeavesNothingBehind) {
  const testing::TempDir folder;
  const std::string target = folder.Write("target", "old");
  std::filesystem::create_symlink(target, folder.Path("link"));
  ReplaceFile(folder.Path("link"), {"n", "ew"});
  EXPECT_EQ(ReadFile(target), "new");
  EXPECT_EQ(std::distance(std::filesystem::directory_iterator(folder.Path()), {}), 2);
  EXPECT_TRUE(Refuses([&] { ReplaceFile(folder.Path("no/file"), {}); }, {"no/file", "No such"}));
  EXPECT_TRUE(Refuses<RunError>([] { ReplaceFile("/dev/full", {"x"}); }, {"No space"}));
}

TEST(GraphFile, NeverHoldsAFusedOp) {
  for (const char* op :
       {"FusedMatMul", "FusedConv", "FusedElementwise", "ConvPool", "ConvPoolGradInput",
        "ConvPoolGradKernel", "MatMulActivationGrad", "ReluConvPoolGradInput", "CheckAllFinite"}) {
    const std::string text = std::string("version: 1\nnode { name: 'a' op: '") + op + "' }\n";
    EXPECT_TRUE(Refuses([&] { FromText(text, "g"); }, {"g:2", op, "plans only"}));
  }
  Graph g;
  const Value matrix = g.Input("matrix", kFloat32, {2, 2});
  g.Add("FusedMatMul", {matrix, matrix, g.Input("bias", kFloat32, {2})});
  EXPECT_TRUE(Refuses([&] { ToText(g.def()); }, {"FusedMatMul", "plans only"}));
}

}  // namespace
}  // namespace gr
