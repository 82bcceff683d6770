// Loops and branches, against the same work written out.
#include "graphrun/graph/autodiff.h"
#include "graphrun/graphrun.h"
#include "tests/nn/layouts.h"
#include "tests/support/files.h"

namespace gr::testing {
namespace {

using Values = std::vector<Value>;
constexpr int64_t kTurns = 5;

Tensor WavyTensor(const Shape& shape, double phase = 0) {
  return Tensor::Of(shape, Wavy(shape.elements(), phase)).ConvertedTo(kFloat64);
}

Value WavyVariable(Graph& g, const std::string& name, const Shape& shape) {
  return g.Variable(name, shape,
                    Initializer::Values(WavyTensor(shape, static_cast<double>(name.size()))),
                    {kFloat64});
}

// The loss holds derivatives up to `order`, so that training takes one more.
Graph Minimizing(Value y, const Value& x, int order) {
  for (int i = 0; i < order; ++i) y = y + Gradients(ReduceSum(Sin(y)), {x})[0];
  nn::Sgd({.rate = 0.1}).Minimize(y.graph().Metric("loss", nn::MeanOverRows(Square(y))));
  return y.graph();
}

Graph Recurrence(bool as_loop, const ScanOptions& options, int order) {
  Graph g;
  const Value x = g.Input("x", kFloat64, {kBatch, kTurns, 3});
  const Value w = WavyVariable(g, "w", {3, 3});
  const Value gain = WavyVariable(g, "gain", {3});
  const auto turn = [&](const Values& carries, const Values& slices) {
    const Value next = Tanh(MatMul(carries[0], w) + slices[0]);
    return ScanResult{{next}, {next * gain}};
  };
  ScanResult all = {{ReduceMean(x, {1})}};
  if (as_loop) {
    all = Scan(all.carries, {x}, turn, options);
  } else {
    Values outputs(kTurns);
    for (int64_t i = 0; i < kTurns; ++i) {
      const int64_t t = options.reverse ? kTurns - 1 - i : i;
      all = turn(all.carries, {Squeeze(Slice(x, 1, t, t + 1), {1})});
      outputs[t] = all.outputs[0];
    }
    all.outputs = {Stack(outputs, 1)};
  }
  return Minimizing(g.Output("y", all.outputs[0] + ExpandDims(all.carries[0], {1})), x, order);
}

void ExpectSameTraining(const Graph& written_out, const Graph& graph, const Feeds& feeds) {
  Session plain(written_out, Towers(1));
  const double first = plain.Train(feeds).at("loss").value;
  const double second = plain.Train(feeds).at("loss").value;
  ASSERT_GT(std::abs(first - second), 1e-5);
  OnEachLayout(graph, [&](Session& session) {
    EXPECT_NEAR(session.Train(feeds).at("loss").value, first, first * 1e-12);
    EXPECT_NEAR(session.Train(feeds).at("loss").value, second, second * 1e-12);
  });
}

TEST(Scan, TrainsAsItsTurnsDo) {
  const Feeds feeds = {{"x", WavyTensor({6, kTurns, 3})}};
  for (const ScanOptions& options :
       {ScanOptions{.axis = 1}, {.axis = 1, .reverse = true, .recompute = true}}) {
    for (const int order : {0, 1, 2}) {
      SCOPED_TRACE(order);
      ExpectSameTraining(Recurrence(false, options, order), Recurrence(true, options, order),
                         feeds);
    }
  }
}

TEST(Scan, TakesManyRowsInBlocks) {
  ExpectSameTraining(Recurrence(false, {.axis = 1}, 1), Recurrence(true, {.axis = 1}, 1),
                     {{"x", WavyTensor({131, kTurns, 3})}});

  Graph g;
  const Value table = g.Constant(Tensor::Of<int64_t>({3}, {1, 2, 3}));
  const auto follow = [&](const Values& now, const Values&) {
    return ScanResult{{Gather(table, now[0])}};
  };
  g.Output("end", Scan({g.Input("start", kInt64, {kBatch})}, {}, follow, {.length = 3}).carries[0]);
  Session session(g, Towers(1));
  Ints starts(40, 0);
  EXPECT_THAT(session.Run({{"start", starts}}).at("end").ToDoubles(), ::testing::Each(3));
  starts.back() = 1;
  EXPECT_TRUE(Refuses([&] { session.Run({{"start", starts}}); }, {"turn 3", "index 3"}));
}

TEST(Scan, ALongRolloutIsASmallGraph) {
  Graph g;
  const Value rate = ScalarVariable(g, "rate", 1.001, kFloat64);
  const auto grow = [&](const Values& now, const Values&) { return ScanResult{{now[0] * rate}}; };
  const Value end =
      g.Output("end", Scan({g.Scalar(1, kFloat64)}, {}, grow, {.length = 1000}).carries[0]);
  g.Output("slope", Gradients(end, {rate})[0]);
  EXPECT_LT(g.def().nodes.size(), 60);
  const TensorMap results = Session(g, Towers(1)).Run();
  EXPECT_NEAR(results.at("end").At(0), std::pow(1.001, 1000), 1e-11);
  EXPECT_NEAR(results.at("slope").At(0), 1000 * std::pow(1.001, 999), 1e-8);
}

TEST(Scan, DrawsAnewInEachTurnAndAlikeOnAnyTowers) {
  Graph g;
  const Value x = g.Input("x", kFloat32, {kBatch, 4});
  const auto draw = [](const Values& now, const Values&) {
    return ScanResult{now, {RandomUniformLike(now[0])}};
  };
  g.Output("y", Scan({x}, {}, draw, {.axis = 1, .length = 2}).outputs[0]);
  const Feeds feeds = {{"x", Tensor(kFloat32, {5, 4})}};
  const Tensor draws = Session(g, Towers(1)).Run(feeds).at("y");
  EXPECT_NE(draws.At(0), draws.At(4));
  EXPECT_EQ(Session(g, Towers(3)).Run(feeds).at("y"), draws);
}

// Squashes x until the sum of its squares, over the whole batch, is below 1.
Graph Shrinking(std::optional<int> turns, int order) {
  Graph g;
  const Value x = g.Input("x", kFloat64, {kBatch, 2});
  const Value factor = ScalarVariable(g, "factor", 0.7, kFloat64);
  const auto turn = [&](const Values& now) { return Values{Tanh(now[0]) * factor}; };
  Values y = {x};
  for (int i = 0; i < turns.value_or(0); ++i) y = turn(y);
  if (!turns)
    y = While(
        y, [](const Values& now) { return ReduceSum(Square(now[0])) > 1; }, turn);
  return Minimizing(g.Output("y", y[0]), x, order);
}

TEST(While, TrainsAsItsTurnsDo) {
  // The sums of squares are 24, 2.7 and 1.0 less a little.
  const Feeds feeds = {{"x", Tensor::Of<double>({3, 2}, {2, -2, 2, 2, -2, 1.1})}};
  for (const int order : {0, 1})
    ExpectSameTraining(Shrinking(2, order), Shrinking({}, order), feeds);
}

TEST(While, ThatNeverEndsFailsAndWritesNothing) {
  Graph g;
  const Value w = ScalarVariable(g, "w", 2);
  const Value x = g.Input("x", kFloat32, {kBatch});
  const Values end = While(
      {ReduceSum(x)}, [](const Values& now) { return now[0] > 0; },
      [&](const Values& now) { return Values{now[0] + w}; });
  nn::Sgd().Minimize(end[0] * w);
  Session session(g, Towers(2));
  EXPECT_TRUE(Refuses([&] { session.Train({{"x", Floats{1, 2}}}); }, {"100000"}));
  EXPECT_EQ(Read(session, "w"), 2);
  session.Train({{"x", Floats{-1, -2}}});
  EXPECT_NEAR(Read(session, "w"), 2.03, 1e-6);
}

Graph Branching(std::optional<bool> taken, int order) {
  Graph g;
  const Value x = g.Input("x", kFloat64, {kBatch, 2});
  const Value w = WavyVariable(g, "w", {2, 2});
  // Its slope is NaN where the other branch is taken.
  const auto root = [&] { return Values{MatMul(Sqrt(x), w)}; };
  const auto wave = [&] { return Values{Sin(MatMul(x, w))}; };
  const Values y = !taken ? Cond(ReduceMin(x) > 0, root, wave) : *taken ? root() : wave();
  return Minimizing(g.Output("y", y[0]), x, order);
}

TEST(Cond, TrainsAsItsBranchDoes) {
  for (const double first : {0.5, -0.5}) {
    const Feeds feeds = {{"x", Tensor::Of<double>({3, 2}, {first, 1, 2, 3, 0.3, 1})}};
    for (const int order : {0, 2})
      ExpectSameTraining(Branching(first > 0, order), Branching({}, order), feeds);
  }
}

TEST(Bodies, SurviveGraphFilesAndOnnx) {
  const TempDir dir;
  const Tensor pairs = Tensor::Of<double>({3, 2}, {2, -2, 2, 2, -2, 1.1});
  const std::pair<Graph, Tensor> cases[] = {
      {Recurrence(true, {.axis = 1, .reverse = true}, 0), WavyTensor({4, kTurns, 3})},
      {Shrinking({}, 0), pairs},
      {Branching({}, 0), pairs}};
  for (const auto& [graph, x] : cases) {
    Session session(graph, Towers(1));
    const Doubles expected = session.Run({{"x", x}}).at("y").ToDoubles();
    ExportOnnx(graph, session.Weights(), dir.Path("g.onnx"));
    EXPECT_THAT(Session(ImportOnnx(dir.Path("g.onnx")).graph(), Towers(2))
                    .Run({{"x", x}})
                    .at("y")
                    .ToDoubles(),
                Near(expected, 1e-12));
    const double loss = session.Train({{"x", x}}).at("loss").value;
    for (const char* name : {"g.pb", "g.pbtxt"}) {
      Save(graph, dir.Path(name));
      Session loaded(Load(dir.Path(name)), Towers(1));
      EXPECT_EQ(loaded.Train({{"x", x}}).at("loss").value, loss);
      EXPECT_EQ(loaded.Weights(), session.Weights());
    }
  }
}

TEST(Bodies, RefuseWhatTheyCannotHold) {
  Graph g;
  const Value x = g.Input("x", kFloat32, {kBatch, 2});
  const auto scan = [&](const std::function<Value(const Value&)>& step) {
    Scan({x}, {}, [&](const Values& now, const Values&) { return ScanResult{{step(now[0])}}; },
         {.length = 3});
  };
  EXPECT_TRUE(
      Refuses([&] { scan([](const Value& now) {
                      return Concat({now, now}, 1);
                    }); }, {"carry"}));
  EXPECT_TRUE(Refuses([&] { scan([](const Value& now) { return nn::BatchNorm("norm", now); }); },
                      {"no loop or branch"}));
}

TEST(DataSizes, FollowEachBatchOnAnyLayout) {
  Graph g;
  const Value x = g.Input("x", kFloat64, {kBatch});
  const Value w = ScalarVariable(g, "w", 1, kFloat64);
  const Value kept = g.Output("kept", Compress(x * w, x > 0));
  nn::Sgd({.rate = 0.1}).Minimize(g.Metric("loss", nn::Weighted(ReduceSum(kept), g.Scalar(1))));
  OnEachLayout(g, [](Session& session) {
    EXPECT_THAT(session.Run({{"x", Doubles{-1, 2, -3, 4, 5}}}).at("kept").ToDoubles(),
                Near({2, 4, 5}));
    EXPECT_EQ(session.Run({{"x", Doubles{-1, -2, -3, -4, -5}}}).at("kept").elements(), 0);
    EXPECT_NEAR(session.Train({{"x", Doubles{1, 2, -3, -4, -5}}}).at("loss").value, 3, 1e-12);
    EXPECT_NEAR(session.Train({{"x", Doubles{1, 1, 1, 1, -5}}}).at("loss").value, 4 * 0.7, 1e-12);
  });
}

}  // namespace
}  // namespace gr::testing
