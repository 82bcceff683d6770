#include <gmock/gmock.h>

#include <cmath>
#include <sstream>

#include "graphrun/graphrun.h"
#include "tests/support/errors.h"

namespace gr::testing {
namespace {

using ::testing::ElementsAre;
using ::testing::HasSubstr;
using ::testing::MatchesRegex;

// The loss of a row is w·x, and w starts at 1.
Graph Linear(double rate, double dropout = 0) {
  Graph g;
  const Value x = g.Input("x", kFloat32, {kBatch});
  const Value w = g.Variable("w", {}, Initializer::Constant(1));
  const WeightedMean loss = g.Metric("loss", nn::MeanOverRows(w * Dropout(x, dropout)));
  g.Metric("epoch", nn::MeanOverRows(x * 0 + Cast(g.Epoch(), kFloat32)));
  nn::Adam({.rate = 1}).Minimize(loss);
  g.defaults().rate = rate;
  return g;
}

Session Open(const Graph& graph, int towers = 1, uint64_t seed = 0) {
  return Session(
      graph,
      {.towers = towers, .devices = "cpu:0", .seed = seed, .rate = graph.def().defaults.rate});
}

Dataset OneTo(int64_t rows) {
  Tensor x(kFloat32, {rows});
  for (int64_t row = 0; row < rows; ++row) x.Set(row, static_cast<double>(row + 1));
  return Dataset({{"x", x}});
}

// Writes down each report as "kind epoch step".
FitCallbacks Record(std::vector<std::string>& log) {
  const auto as = [&log](const std::string& kind) {
    return [&log, kind](const Progress& at, const Metrics&) {
      log.push_back(kind + " " + std::to_string(at.epoch) + " " + std::to_string(at.step));
    };
  };
  return {as("step"), as("epoch"), as("eval")};
}

TEST(Fit, WeighsAShortLastBatchThatLeavesTowersEmpty) {
  Session session = Open(Linear(0), 4);
  std::vector<double> losses;
  const FitCallbacks record = {.on_step = [&](const Progress&, const Metrics& metrics) {
    losses.push_back(metrics.at("loss").value);
  }};
  const FitResult result =
      Fit(session, OneTo(9), {.batch = 8, .shuffle = false, .callbacks = {record}});
  EXPECT_THAT(losses, ElementsAre(4.5, 9));
  EXPECT_EQ(result.train.at("loss").value, 5);
  EXPECT_EQ(result.train.at("loss").weight, 9);
}

TEST(Evaluate, CountsEachRowOnce) {
  Session session = Open(Linear(0), 4);
  for (const int64_t batch : {1, 3, 10, 128}) {
    const Metric loss = Evaluate(session, OneTo(10), batch).at("loss");
    EXPECT_EQ(loss.value, 5.5);
    EXPECT_EQ(loss.weight, 10);
  }
}

TEST(Fit, ReportsInOrderAndEvaluatesWhereItEnds) {
  Session session = Open(Linear(0));
  std::vector<std::string> log;
  const FitResult result =
      Fit(session, OneTo(3),
          {.steps = 3, .batch = 2, .eval_data = OneTo(5), .callbacks = {Record(log)}});
  EXPECT_THAT(log, ElementsAre("step 1 1", "step 1 2", "epoch 1 2", "eval 1 2", "step 2 3",
                               "epoch 2 3", "eval 2 3"));
  EXPECT_EQ(result.train.at("epoch").value, 1);
  EXPECT_EQ(result.eval.at("loss").value, 3);
  EXPECT_EQ(session.epoch(), 1);
}

TEST(Fit, StopsAtWhicheverLimitComesFirst) {
  const auto steps = [](const FitOptions& options, int64_t own_epochs = 0) {
    Graph graph = Linear(0);
    graph.defaults().epochs = own_epochs;
    graph.defaults().batch = 2;
    Session session = Open(graph);
    Fit(session, OneTo(5), options);
    return session.step();
  };
  EXPECT_EQ(steps({}), 3);
  EXPECT_EQ(steps({}, 4), 12);
  EXPECT_EQ(steps({.epochs = 2}, 4), 6);
  EXPECT_EQ(steps({.steps = 20}, 4), 20);
  EXPECT_EQ(steps({.epochs = 2, .steps = 20}), 6);
  EXPECT_EQ(steps({.epochs = INT64_MAX, .steps = 4}), 4);
  EXPECT_EQ(steps({.epochs = 0}), 0);
  EXPECT_EQ(steps({.batch = 5}), 1);
}

TEST(Fit, GoesOnAfterABreakWithTheSameBits) {
  const auto train = [](const std::vector<int64_t>& stops, uint64_t seed) {
    Session session = Open(Linear(0.1, 0.5), 2, seed);
    for (const int64_t stop : stops) {
      Fit(session, OneTo(18), {.steps = stop, .batch = 4, .eval_data = OneTo(3)});
    }
    return session.Weights();
  };
  EXPECT_EQ(train({7, 10, 25, 25}, 1), train({25}, 1));
  EXPECT_NE(train({25}, 2), train({25}, 1));
}

TEST(Fit, StopsWhenAskedAndReportsEveryStepThatRan) {
  for (const bool overlap : {false, true}) {
    Session session = Open(Linear(0));
    int64_t reported = 0;
    const FitCallbacks stop = {
        .on_step = [&](const Progress& at, const Metrics&) { reported = at.step; },
        .should_stop = [&] { return reported >= 3; }};
    Fit(session, OneTo(9),
        {.epochs = 5, .batch = 1, .callbacks = {stop}, .overlap_steps = overlap});
    EXPECT_EQ(session.step(), overlap ? 4 : 3);
    EXPECT_EQ(reported, session.step());
  }
}

TEST(Fit, LeavesTheSessionUsableWhenACallbackOrAStepThrows) {
  Session session = Open(Linear(0));
  const FitCallbacks throwing = {.on_step = [](auto&&...) { throw RunError("enough"); }};
  EXPECT_TRUE(Refuses<RunError>(
      [&] { Fit(session, OneTo(9), {.batch = 1, .callbacks = {throwing}}); }, {"enough"}));
  EXPECT_EQ(session.step(), 2);

  const Dataset nan_in_fourth({{"x", Tensor::Of<float>({6}, {1, 1, 1, NAN, 1, 1})}});
  EXPECT_TRUE(Refuses<NumericsError>(
      [&] { Fit(session, nan_in_fourth, {.batch = 1, .shuffle = false}); }, {"step 4"}));
  EXPECT_EQ(session.step(), 3);
  EXPECT_EQ(Evaluate(session, OneTo(3)).at("loss").value, 2);
}

TEST(Fit, RefusesBadDataBeforeTheFirstStep) {
  Session session = Open(Linear(0));
  const Dataset other({{"y", Tensor(kFloat32, {2})}});
  EXPECT_TRUE(Refuses([&] { Fit(session, OneTo(0)); }, {"'x' has no rows"}));
  EXPECT_TRUE(Refuses([&] { Fit(session, other); }, {"no data for the input 'x'", "'y'"}));
  EXPECT_TRUE(Refuses([&] { Fit(session, OneTo(2), {.eval_data = other}); }, {"'x'"}));
  EXPECT_TRUE(Refuses([&] { Fit(session, OneTo(2), {.batch = -1}); }, {"-1"}));
  EXPECT_EQ(session.step(), 0);
}

TEST(Fit, TrainsAGraphThatNeedsNoData) {
  Graph g;
  const Value w = g.Variable("w", {}, Initializer::Constant(8));
  nn::Sgd({.rate = 0.25}).Minimize(w * w);
  Session session = Open(g);
  Fit(session, {}, {.steps = 3});
  EXPECT_EQ(session.Variable("w").At(0), 1);
}

TEST(Bench, RunsWholeBatchesOfRealOrRandomData) {
  Session session = Open(Linear(0));
  const BenchResult random = Bench(session, {}, {.batch = 16, .seconds = 0});
  EXPECT_EQ(random.batch, 16);
  EXPECT_DOUBLE_EQ(random.examples_per_second * random.ms_per_step, 16'000);
  EXPECT_GT(session.step(), 0);
  EXPECT_EQ(Bench(session, OneTo(5), {.seconds = 0}).batch, 5);
}

std::string Shown(const ProgressOptions& options) {
  Session session = Open(Linear(0));
  std::ostringstream out;
  Fit(session, OneTo(9),
      {.batch = 3,
       .shuffle = false,
       .eval_data = OneTo(2),
       .callbacks = {ShowProgress(out, options)}});
  return out.str();
}

TEST(ShowProgress, WritesPlainLinesToAStreamThatIsNoTerminal) {
  EXPECT_THAT(Shown({.log_every = 2}),
              MatchesRegex("step 2/3  loss 5.0000  epoch 0.0000\n"
                           "epoch 1/1  loss 5.0000  epoch 0.0000  [0-9.kM]+ rows/s  [0-9.]+s\n"
                           "     eval  loss 1.5000  epoch 1.0000\n"));
}

TEST(ShowProgress, KeepsItsBarWithinTheLine) {
  EXPECT_THAT(Shown({.bar_columns = 120}),
              HasSubstr("epoch 1/1 [#########...................]  33%"));
  for (const int columns : {1, 20, 50, 80}) {
    const std::string text = Shown({.bar_columns = columns});
    const size_t start = std::string_view("\r\033[K").size();
    EXPECT_LT(text.find('\r', start) - start, columns);
  }
}

}  // namespace
}  // namespace gr::testing
