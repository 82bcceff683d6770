// Exports graphs, imports them again, and compares with what the graphs themselves compute.
//
// With GRAPHRUN_KEEP_ONNX=FOLDER the files stay there, for tests/peers/onnx_compare.py.
#include "graphrun/onnx/export.h"

#include <fmt/core.h>
#include <gmock/gmock.h>

#include <algorithm>
#include <cmath>

#include "graphrun/base/files.h"
#include "graphrun/data/tensor_files.h"
#include "graphrun/graph/graph_file.h"
#include "graphrun/nn/nn.h"
#include "graphrun/ops/ops.h"
#include "graphrun/runtime/session.h"
#include "tests/ops/each_op.h"
#include "tests/support/errors.h"
#include "tests/support/files.h"

namespace gr::testing {
namespace {

const SessionOptions kOneThread = {.devices = "cpu:0", .threads = 1};

::testing::AssertionResult Near(const Tensor& got, const Tensor& expected) {
  if (got.type() != expected.type()) {
    return ::testing::AssertionFailure()
           << ToString(got.type()) << ", not " << ToString(expected.type());
  }
  if (got == expected) return ::testing::AssertionSuccess();
  if (!IsFloat(got.dtype())) return ::testing::AssertionFailure() << "the integers differ";
  double largest = 0;
  for (const double value : expected.ToDoubles()) {
    if (std::isfinite(value)) largest = std::max(largest, std::abs(value));
  }
  for (int64_t i = 0; i < got.elements(); ++i) {
    const double a = got.At(i);
    const double b = expected.At(i);
    if (a == b || (std::isnan(a) && std::isnan(b)) || std::abs(a - b) <= 2e-5 * largest) continue;
    return ::testing::AssertionFailure() << "element " << i << " is " << a << ", not " << b;
  }
  return ::testing::AssertionSuccess();
}

class OnnxExport : public ::testing::Test {
 protected:
  std::string Stem(const std::string& name) const {
    return keep_ != nullptr ? keep_ + ("/" + name) : dir_.Path(name);
  }

  void ExpectRoundTrip(const std::string& name, const Graph& graph, const TensorMap& weights,
                       const TensorMap& data, const TensorMap& expected) const {
    const std::string stem = Stem(name);
    ExportOnnx(graph, weights, stem + ".onnx");
    if (keep_ != nullptr) {
      WriteSafetensors(data, stem + ".data.safetensors");
      WriteSafetensors(expected, stem + ".expected.safetensors");
    }
    const OnnxModel model = ImportOnnx(stem + ".onnx");
    Feeds feeds;
    for (const std::string& input : model.inputs()) feeds.emplace_back(input, data.at(input));
    const TensorMap got = Session(model.graph(), kOneThread).Run(feeds);
    for (const auto& [output, value] : expected) EXPECT_TRUE(Near(got.at(output), value)) << output;
  }

  // With random weights, statistics and data. A size that is not known is `free_size`.
  void ExpectRoundTrip(const std::string& name, const Graph& graph, int64_t free_size = 7) {
    SCOPED_TRACE(name);
    Session session(graph, kOneThread);
    TensorMap weights = session.Weights();
    for (auto& [variable, value] : weights) {
      if (value.shape().rank() == 1) value = Random(value.type());
    }
    session.SetWeights(weights);
    TensorMap data;
    Feeds feeds;
    for (auto [input, type] : session.inputs()) {
      std::ranges::replace(type.shape, kBatch, 3);
      std::ranges::replace(type.shape, kAnyDim, free_size);
      feeds.emplace_back(input, data[input] = Random(type));
    }
    ExpectRoundTrip(name, graph, weights, data, session.Run(feeds));
  }

  Tensor Random(const TensorType& type) {
    Tensor tensor(type);
    std::uniform_real_distribution<double> draw(0.1, type.dtype == kBool ? 2 : 3);
    for (int64_t i = 0; i < tensor.elements(); ++i) {
      tensor.Set(i, IsFloat(type.dtype) ? draw(random_) : std::floor(draw(random_)));
    }
    return tensor;
  }

  const char* keep_ = std::getenv("GRAPHRUN_KEEP_ONNX");
  TempDir dir_;
  std::mt19937_64 random_;
};

// They train, tell towers apart, or are made after the placer.
bool HasNoMeaning(const std::string& op) {
  if (FindOp(op).decompose) return false;
  // Transposed convolutions and segment sums are built from the last three.
  for (const char* kept : {"StopGradient", "ConvGradInput", "GatherGrad", "GatherElementsGrad"}) {
    if (op == kept) return false;
  }
  const auto holds = [&](const char* part) { return op.find(part) != std::string::npos; };
  return std::ranges::any_of(
      std::initializer_list<const char*>{"Analog", "Apply", "Assign", "Carve", "CheckAllFinite",
                                         "ConvPool", "Fused", "Grad", "Nccl", "Piece",
                                         "TouchedRows", "TreeReduce", "Unshard"},
      holds);
}

// A few of each op's cases, spread over its types and shapes.
std::vector<OpCase> SomeCases(const std::string& op) {
  constexpr size_t kMost = 12;
  std::vector<OpCase> all = CasesOf(op);
  std::erase_if(all, [](const OpCase& test) { return test.fails || InputElements(test) > 5000; });
  std::vector<OpCase> some;
  for (size_t i = 0; i < std::min(kMost, all.size()); ++i) {
    some.push_back(all[i * all.size() / std::min(kMost, all.size())]);
  }
  return some;
}

TEST_F(OnnxExport, EachOpAgreesWithItsReferenceOrIsRefusedByName) {
  for (const std::string& op : OpsWithCases()) {
    // These take the random state and the mode from the session, and have tests below.
    if (op.starts_with("Random") || op == "Dropout") continue;
    int number = 0;
    for (const OpCase& test : SomeCases(op)) {
      SCOPED_TRACE(test.Describe());
      Graph graph;
      const Value y = graph.Output("y", test.AddTo(graph));
      if (HasNoMeaning(op)) {
        EXPECT_TRUE(Refuses([&] { CheckOnnxExport(graph); }, {op.c_str()}));
        continue;
      }
      std::vector<Tensor> inputs = test.MakeInputs();
      TensorMap values;
      for (size_t i = 0; i < inputs.size(); ++i) values[graph.def().nodes[i].name] = inputs[i];
      const Tensor expected = RunReference({graph.def(), y.node()}, inputs)[0];
      EXPECT_NO_THROW(ExpectRoundTrip(fmt::format("op_{}_{}", op, number++), graph, values, values,
                                      {{"y", expected}}));
    }
  }
}

TEST_F(OnnxExport, ExampleGraphs) {
  for (const std::string name : {"fashion_cnn", "mnist_mlp", "split_mlp", "wide_cnn"}) {
    const Graph graph = Load(SourcePath("examples/graphs/" + name + ".pbtxt"));
    ExpectRoundTrip(name, graph);
    const OnnxModel model = ImportOnnx(Stem(name) + ".onnx");
    EXPECT_THAT(model.inputs(), ::testing::ElementsAre("images"));
    EXPECT_EQ(model.output().shape(), (Shape{kBatch, 10}));
  }
}

Graph WindowLayers(int64_t size) {
  Graph g;
  const Value x = g.Input("x", kFloat32, {kBatch, size, size, 4});
  int number = 0;
  const auto add = [&](const Value& y) { g.Output(fmt::format("y{}", number++), y); };
  const auto name = [&] { return fmt::format("layer{}", number); };
  for (const Padding& padding :
       {Padding::Valid(), Padding::Same(), Padding::SameLower(), Padding::Explicit({1, 0, 0, 1})}) {
    add(nn::Conv2D(name(), x, 3, Ints{2, 3}, {.dilations = {1, 2}, .padding = padding}));
    add(nn::Conv2D(name(), x, 6, Ints{2, 3}, {.strides = {2}, .padding = padding, .groups = 2}));
    add(nn::ConvTranspose(name(), x, 2, {3, 2}, {.strides = {2, 3}, .padding = padding}));
    add(MaxPool(x, {.window = {3, 2}, .strides = {2}, .padding = padding}));
    add(AveragePool(x, {.window = {2, 3}, .strides = {1}, .padding = padding}));
  }
  add(nn::ConvTranspose(name(), x, 4, {3, 3}, {.strides = {2}, .groups = 2}, {1, 0}));
  add(MaxPool(x, {.window = {3}, .strides = {2}, .padding = Padding::Ceil({1, 0, 1, 0})}));
  add(AveragePool(x, {.window = {2}, .padding = Padding::Ceil({0, 0, 0, 0})}));
  return g;
}

TEST_F(OnnxExport, ConvolutionsAndPools) {
  ExpectRoundTrip("windows_7", WindowLayers(7));
  ExpectRoundTrip("windows_8", WindowLayers(8));
  ExpectRoundTrip("windows_free_7", WindowLayers(kAnyDim), 7);
  ExpectRoundTrip("windows_free_8", WindowLayers(kAnyDim), 8);
}

TEST_F(OnnxExport, LayersOverOneAndThreeAxes) {
  Graph g;
  const Value line = g.Input("line", kFloat32, {kBatch, 9, 2});
  const Value cube = g.Input("cube", kFloat32, {kBatch, 4, 5, 4, 2});
  g.Output("a", MaxPool(nn::Conv1D("conv1", line, 3, 3, {.padding = Padding::Same()})));
  g.Output("b", nn::ConvTranspose("up1", line, 3, {3}, {.strides = {2}}));
  g.Output("c", AveragePool(nn::Conv3D("conv3", cube, 3, 2)));
  g.Output("d", nn::ConvTranspose("up3", cube, 2, {2, 2, 2}, {.strides = {2}}));
  g.Output("e", MaxPool(line, {.window = {2}, .dilations = {2}}));
  ExpectRoundTrip("other_ranks", g);
}

TEST_F(OnnxExport, NormsAndDropoutAreInEvaluationMode) {
  Graph g;
  const Value x = g.Input("x", kFloat32, {kBatch, 3, 5, 4});
  g.Output("batch", Dropout(nn::BatchNorm("bn", x), 0.5));
  g.Output("flat", nn::BatchNorm("bn_flat", nn::Flatten(x), {.epsilon = 0.5}));
  g.Output("layer", nn::LayerNorm("ln", x));
  g.Output("group", nn::GroupNorm("gn", x, 2));
  g.Output("instance", nn::InstanceNorm("in", x));
  ExpectRoundTrip("norms", g);
}

TEST_F(OnnxExport, TransformerOfAnyLength) {
  Graph g;
  const Value tokens = g.Input("tokens", kInt64, {kBatch, kAnyDim});
  Value x = nn::Embedding("words", tokens, 3, 8);
  x = x + nn::Embedding("places", Iota(g, SizeAlong(tokens, 1)), 16, 8);
  x = x + nn::MultiHeadAttention("attention", nn::LayerNorm("norm", x), 2,
                                 {.causal = true, .mask = tokens > 0, .dropout = 0.1});
  g.Output("y", Softmax(nn::Dense("head", Gelu(x), 3)));
  ExpectRoundTrip("transformer_5", g, 5);
  ExpectRoundTrip("transformer_9", g, 9);
}

TEST_F(OnnxExport, TheBatchSizeStaysFree) {
  Graph g;
  const Value x = g.Input("x", kFloat32, {kBatch, 2, 3});
  g.Output("zeros", Zeros(g, {kBatch, 2}));
  g.Output("centered", x - AllReduce(ReduceSum(x, {0})) / Cast(DimSize(x, 0), kFloat32));
  g.Output("moved", Transpose(Reshape(Slice(x, 1, 1), {1, kBatch, kAnyDim}), {1, 0, 2}));
  g.Output("one_hot", OneHot(ArgMax(x), 3));
  g.Output("padded", Pad(Pad(x, 2, 1, 2, PadMode::kReflect), 1, 1, 0));
  // Outputs that are an input, and each other.
  g.Output("x", x);
  g.Output("first", g.Output("second", Softplus(x)));
  ExpectRoundTrip("free_batch", g);
}

TEST_F(OnnxExport, RandomValuesStayRandom) {
  Graph g;
  const Value x = g.Input("x", kFloat32, {kBatch, 2});
  g.Output("y", x + RandomNormalLike(x) + RandomUniformLike(x));
  ExportOnnx(g, {}, dir_.Path("random.onnx"));
  EXPECT_THAT(ReadFile(dir_.Path("random.onnx")),
              ::testing::AllOf(::testing::HasSubstr("RandomNormalLike"),
                               ::testing::HasSubstr("RandomUniformLike")));
}

TEST_F(OnnxExport, OneRefusalListsAllThatOutputsNeed) {
  Graph g;
  const Value x = g.Input("x", kInt64, {kBatch});
  const Value count = g.Variable("count", {}, {}, {kInt64, VariableUse::kState});
  g.Output("fine", x + count);
  g.Update(AssignAdd(count, g.Step()));
  CheckOnnxExport(g);

  g.Output("a", x + TowerIndex(g) + TowerIndex(g) + g.Step());
  g.Output("b", AssignSub(count, g.Scalar(1, kInt64)));
  EXPECT_TRUE(Refuses([&] { CheckOnnxExport(g); },
                      {"TowerIndex (node 'TowerIndex' and 1 more)", "$step", "AssignSub"}));
}

TEST_F(OnnxExport, RefusesGraphsWithoutAPlainResult) {
  Graph g;
  const Value x = g.Input("x", kFloat32, {kBatch});
  EXPECT_TRUE(Refuses([&] { CheckOnnxExport(g); }, {"no outputs"}));
  g.Output("x", x + 1);
  EXPECT_TRUE(Refuses([&] { CheckOnnxExport(g); }, {"'x'", "name of an input"}));
}

}  // namespace
}  // namespace gr::testing
