// Imported models that mix the rows of the batch give one device's answer, however it is cut. The
// expected values come from plain loops.
#include <fmt/core.h>

#include <cmath>
#include <functional>

#include "graphrun/nn/nn.h"
#include "graphrun/ops/ops.h"
#include "tests/onnx/models.h"
#include "tests/support/errors.h"

namespace gr::testing {
namespace {

constexpr int kMixedRows = 7;
using Column = std::vector<double>;

// With h = x * w, where x is a column and w starts at 1.5.
Model WithScaledColumn() {
  Model model;
  model.Input("x", "float64[batch,1]").Initializer("w.weight", Tensor::Of<double>({1}, {1.5}));
  return model.Integers("rows", {0}).Integers("one", {1}).Node("h = Mul x, w.weight").Output("y");
}

double SumOf(const Column& h, const std::function<double(double)>& term) {
  double sum = 0;
  for (const double value : h) sum += term(value);
  return sum;
}

double MeanOf(const Column& h) { return SumOf(h, std::identity()) / kMixedRows; }

// The loss is the mean of exp(y), and `plain` gives it from h. One step of SGD shows its slope.
void ExpectOneAnswer(const Model& model, const std::function<double(const Column&)>& plain) {
  const Tensor x = Random({kMixedRows, 1}, 3, kFloat64);
  const auto loss = [&](double w) {
    Column h = x.ToDoubles();
    for (double& value : h) value *= w;
    return plain(h);
  };
  const OnnxModel imported = model.Import();
  Graph g = imported.graph();
  const Value mean = ReduceMean(Exp(imported.output()));
  nn::Sgd({.rate = 1}).Minimize(g.Metric("loss", nn::Weighted(mean, g.Scalar(1, kFloat64))));
  for (const auto& [towers, micro_batches] : {std::pair{1, 1}, {4, 1}, {9, 1}, {1, 2}, {3, 2}}) {
    SCOPED_TRACE(fmt::format("{} towers, {} micro-batches", towers, micro_batches));
    SessionOptions options = OnCpu(towers);
    options.micro_batches = micro_batches;
    Session session(g, options);
    EXPECT_NEAR(session.Train({{"x", x}}).at("loss").value, loss(1.5), 1e-9);
    EXPECT_NEAR(1.5 - session.Variable("w.weight").At(0),
                (loss(1.5 + 1e-6) - loss(1.5 - 1e-6)) / 2e-6, 1e-7);
  }
}

double MeanExp(const Column& h, const std::function<double(double)>& y) {
  return SumOf(h, [&](double value) { return std::exp(y(value)); }) / kMixedRows;
}

TEST(MixedRows, SoftmaxAlongTheBatch) {
  ExpectOneAnswer(WithScaledColumn().Node("y = Softmax h", {{"axis", 0}}), [](const Column& h) {
    const double total = MeanExp(h, std::identity()) * kMixedRows;
    return MeanExp(h, [&](double value) { return std::exp(value) / total; });
  });
}

TEST(MixedRows, ProductsOfAllPairs) {
  Model model = WithScaledColumn().Node("t = Transpose h").Node("y = MatMul h, t");
  ExpectOneAnswer(model, [](const Column& h) {
    return SumOf(h, [&](double a) { return MeanExp(h, [&](double b) { return a * b; }); }) /
           kMixedRows;
  });
}

TEST(MixedRows, RunningSums) {
  ExpectOneAnswer(WithScaledColumn().Node("y = CumSum h, rows"), [](const Column& h) {
    double sum = 0;
    return MeanExp(h, [&](double value) { return sum += value; });
  });
}

TEST(MixedRows, DifferencesFromTheFirstRowAndFromTheMean) {
  ExpectOneAnswer(
      WithScaledColumn().Node("first = Slice h, rows, one").Node("y = Sub h, first"),
      [](const Column& h) { return MeanExp(h, [&](double value) { return value - h[0]; }); });
  ExpectOneAnswer(
      WithScaledColumn().Node("mean = ReduceMean h, rows").Node("y = Sub h, mean"),
      [](const Column& h) { return MeanExp(h, [&](double value) { return value - MeanOf(h); }); });
}

TEST(MixedRows, InfoNceWithRowNumbersAsLabels) {
  Model model = WithScaledColumn().Node("scores = Gemm h, h", {{"transB", 1}});
  model.Initializer("0", Tensor::Scalar(0, kInt64)).Initializer("1", Tensor::Scalar(1, kInt64));
  model.Node("shape = Shape h").Node("count = Gather shape, 0").Node("labels = Range 0, count, 1");
  model.Node("y = SoftmaxCrossEntropyLoss scores, labels");
  ExpectOneAnswer(model, [](const Column& h) {
    const auto loss = [&](double a) {
      return std::log(SumOf(h, [&](double b) { return std::exp(a * b); })) - a * a;
    };
    return std::exp(SumOf(h, loss) / kMixedRows);
  });
}

TEST(MixedRows, BatchDice) {
  Model model = WithScaledColumn().Node("p = Sigmoid h").Node("t = Abs h");
  model.Node("both = Mul p, t").Node("overlap = ReduceSum both", {{"keepdims", 0}});
  model.Node("either = Add p, t").Node("area = ReduceSum either", {{"keepdims", 0}});
  ExpectOneAnswer(model.Node("y = Div overlap, area"), [](const Column& h) {
    const auto p = [](double value) { return 1 / (1 + std::exp(-value)); };
    return std::exp(SumOf(h, [&](double value) { return p(value) * std::abs(value); }) /
                    SumOf(h, [&](double value) { return p(value) + std::abs(value); }));
  });
}

Model WithNormalizedColumn() {
  Model model = WithScaledColumn();
  for (const char* name : {"bn.weight", "bn.var"}) {
    model.Initializer(name, Tensor::Of<double>({1}, {1}));
  }
  for (const char* name : {"bn.bias", "bn.mean"}) {
    model.Initializer(name, Tensor::Of<double>({1}, {0}));
  }
  return model.Node("y = BatchNormalization h, bn.weight, bn.bias, bn.mean, bn.var",
                    {{"epsilon", 0.25}});
}

TEST(MixedRows, BatchNorm) {
  ExpectOneAnswer(WithNormalizedColumn(), [](const Column& h) {
    const double mean = MeanOf(h);
    const double variance = SumOf(h, [&](double v) { return std::pow(v - mean, 2); }) / kMixedRows;
    return MeanExp(h, [&](double value) { return (value - mean) / std::sqrt(variance + 0.25); });
  });
}

TEST(MixedRows, ALocalBatchNormSeesItsOwnPiece) {
  const Graph g = WithNormalizedColumn().Import({.local_batch_norm = true}).graph();
  // In each half of h, the variance and epsilon add up to 2.5.
  const Tensor x = Tensor::Of<double>({4, 1}, {0, 2, 11, 9});
  const double y = 1.5 / std::sqrt(2.5);
  for (const auto& [towers, micro_batches] : {std::pair{2, 1}, {1, 2}}) {
    SessionOptions options = OnCpu(towers);
    options.micro_batches = micro_batches;
    EXPECT_TRUE(Close(Session(g, options).Run({{"x", x}}, {}, true).at("y"),
                      Tensor::Of<double>({4, 1}, {-y, y, y, -y})));
  }
}

TEST(MixedRows, InputsWhoseRowsAreNamedApartMayDifferInCount) {
  const auto model = [](const std::string& edge_rows) {
    Model made;
    made.Input("inside", "float32[batch,1]").Input("edge", "float32[batch,1]");
    auto* type = made.proto.mutable_graph()->mutable_input(1)->mutable_type();
    type->mutable_tensor_type()->mutable_shape()->mutable_dim(0)->set_dim_param(edge_rows);
    return made.Node("mean = ReduceMean edge").Node("y = Sub inside, mean").Output("y");
  };
  const TensorMap feeds = {{"inside", Floats({5, 1}, {1, 2, 3, 4, 5})},
                           {"edge", Floats({2, 1}, {1, 3})}};
  for (const int towers : {1, 3}) {
    EXPECT_TRUE(Close(model("points").Run(feeds, towers), Floats({5, 1}, {-1, 0, 1, 2, 3})));
    EXPECT_TRUE(Refuses([&] { model("batch").Run(feeds, towers); }, {"'inside'", "'edge'"}));
  }
}

}  // namespace
}  // namespace gr::testing
