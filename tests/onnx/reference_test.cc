// Two models that PyTorch exported, against what it computes; see tests/reference/README.md.
#include <algorithm>
#include <sstream>

#include "graphrun/base/files.h"
#include "graphrun/data/tensor_files.h"
#include "graphrun/graph/passes.h"
#include "graphrun/nn/nn.h"
#include "graphrun/placer/report.h"
#include "tests/onnx/models.h"
#include "tests/support/files.h"

namespace gr::testing {
namespace {

std::string Reference(const std::string& name) { return SourcePath("tests/reference/" + name); }

std::vector<double> ReferenceLosses(const std::string& model) {
  std::istringstream text(ReadFile(Reference(model + ".losses.json")));
  std::vector<double> losses;
  char separator = 0;
  for (double loss = 0; text >> separator >> loss;) losses.push_back(loss);
  return losses;
}

class ReferenceModel : public ::testing::TestWithParam<std::tuple<std::string, int>> {
 protected:
  const std::string name_ = std::get<0>(GetParam());
  const int towers_ = std::get<1>(GetParam());
  const OnnxModel model_ = ImportOnnx(Reference(name_ + ".onnx"));
  const TensorMap data_ = ReadSafetensors(Reference(name_ + ".data.safetensors"));
};

TEST_P(ReferenceModel, GivesItsOutputs) {
  const Tensor expected = ReadArray(Reference(name_ + ".y.npy")).ConvertedTo(kFloat32);
  EXPECT_TRUE(Close(RunModel(model_, data_, towers_).at("y"), expected, 0, 1e-4));
  // Most towers get no rows.
  const TensorMap two_rows = {{"x", data_.at("x").Rows(0, 2)}};
  EXPECT_TRUE(Close(RunModel(model_, two_rows, towers_).at("y"), expected.Rows(0, 2), 0, 1e-4));
}

TEST_P(ReferenceModel, FollowsItsLosses) {
  Graph graph = model_.graph();
  const Value labels = graph.Input("labels", kInt64, {kBatch});
  nn::Sgd({.rate = 0.05}).Minimize(graph.Metric("loss", nn::CrossEntropy(model_.output(), labels)));
  Session session(graph, OnCpu(towers_));

  const std::vector<double> losses = ReferenceLosses(name_);
  ASSERT_EQ(losses.size(), 6);
  for (int step = 0; step < 6; ++step) {
    const int64_t first = step % 3 * 16;
    const int64_t rows = std::min<int64_t>(16, 40 - first);
    const Metrics metrics = session.Train(
        {{"x", data_.at("x").Rows(first, rows)}, {"labels", data_.at("labels").Rows(first, rows)}});
    EXPECT_NEAR(metrics.at("loss").value, losses[step], 1e-3 * losses[step]) << "step " << step;
  }
}

INSTANTIATE_TEST_SUITE_P(OnTowers, ReferenceModel,
                         ::testing::Combine(::testing::Values("resnet", "transformer"),
                                            ::testing::Values(1, 3, 8)));

// How many nodes of an op the outputs need, of those that work on rows.
int64_t CountOnRows(const OnnxModel& model, std::string_view op) {
  GraphDef graph = model.graph().def();
  Prune(graph);
  return std::ranges::count_if(graph.nodes,
                               [&](const Node& node) { return node.Is(op) && node.per_tower; });
}

TEST(Layout, AResidualNetworkTransposesNoImages) {
  EXPECT_EQ(CountOnRows(ImportOnnx(Reference("resnet.onnx")), "Transpose"), 0);
}

TEST(Layout, ATransformerTransposesOnlyItsHeads) {
  const OnnxModel model = ImportOnnx(Reference("transformer.onnx"));
  // For each of two layers: queries, keys and values, and the result back.
  EXPECT_EQ(CountOnRows(model, "Transpose"), 2 * 4);
  EXPECT_EQ(CountOnRows(model, "BatchMatMul"), 2 * 2);
}

}  // namespace
}  // namespace gr::testing
