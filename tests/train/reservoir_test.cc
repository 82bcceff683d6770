#include <gmock/gmock.h>

#include <numeric>
#include <set>

#include "graphrun/graphrun.h"
#include "tests/runtime/distributed/workers.h"
#include "tests/support/errors.h"

namespace gr::testing {
namespace {

using ::testing::ElementsAre;

// y = w·x + b.
Graph Affine() {
  Graph g;
  const Value y = g.Variable("w", {}) * g.Input("x", kFloat32, {kBatch}) + g.Variable("b", {});
  nn::Sgd({.rate = 0.3})
      .Minimize(g.Metric("loss", nn::SquaredError(y, g.Input("labels", kFloat32, {kBatch}))));
  return g;
}

// Each label is the negative of its x.
Feeds Numbered(int first, int count) {
  std::vector<float> x(count);
  std::iota(x.begin(), x.end(), first);
  std::vector<float> labels(count);
  std::ranges::transform(x, labels.begin(), std::negate());
  return {{"x", std::move(x)}, {"labels", std::move(labels)}};
}

std::vector<double> Column(const Feeds& feeds, const std::string& name = "x") {
  return std::ranges::find(feeds, name, &Feed::name)->value.ToDoubles();
}

TEST(Reservoir, HoldsEarlyAndLateRowsAlike) {
  const Session session(Affine(), {.devices = "cpu:0"});
  Reservoir reservoir(session, 2000);
  for (int first = 0; first < 20'000; first += 50) reservoir.Add(Numbered(first, 50));
  EXPECT_EQ(reservoir.size(), 2000);
  EXPECT_EQ(reservoir.added(), 20'000);
  for (const int batch : {5000, 1000}) {
    const Feeds sample = reservoir.Sample(batch);
    const std::vector<double> x = Column(sample);
    ASSERT_EQ(std::set(x.begin(), x.end()).size(), std::min(batch, 2000));
    EXPECT_EQ(Column(sample, "labels")[7], -x[7]);
    // Each tenth of the stream has a binomial count, which stays within four deviations.
    std::vector<double> tenths(10);
    for (const double row : x) ++tenths[static_cast<int>(row) / 2000];
    const double mean = static_cast<double>(x.size()) / 10;
    for (const double count : tenths) EXPECT_NEAR(count, mean, 4 * std::sqrt(0.9 * mean));
  }
}

TEST(Reservoir, DependsOnTheSeedButNotOnHowTheRowsCameOrOnABreak) {
  const auto sample = [](uint64_t seed, int at_once, bool breaks) {
    const Session session(Affine(), {.devices = "cpu:0", .seed = seed});
    Reservoir reservoir(session, 40);
    for (int first = 0; first < 600; first += at_once) {
      reservoir.Add(Numbered(first, at_once));
      if (first == 0) reservoir.Sample(8);
      if (!breaks) continue;
      Reservoir resumed(session, 40);
      resumed.SetState(reservoir.State());
      reservoir = resumed;
    }
    return Column(reservoir.Sample(8));
  };
  EXPECT_EQ(sample(1, 600, false), sample(1, 3, true));
  EXPECT_NE(sample(1, 600, false), sample(2, 600, false));
}

// The best line through y = x² on [0, 1] is x - 1/6, but that near the end is 2x - 1.
TEST(Reservoir, RemembersWhatTrainingInOrderForgets) {
  Session sampled(Affine(), {.devices = "cpu:0"});
  Session in_order(Affine(), {.devices = "cpu:0"});
  Reservoir reservoir(sampled, 1000);
  for (int time = 0; time < 2000; ++time) {
    const float x = static_cast<float>(time) / 2000;
    const Feeds rows = {{"x", std::vector{x}}, {"labels", std::vector{x * x}}};
    in_order.Train(rows);
    reservoir.Add(rows);
    sampled.Train(reservoir.Sample(256));
  }
  EXPECT_NEAR(sampled.Variable("w").At(0), 1, 0.06);
  EXPECT_NEAR(sampled.Variable("b").At(0), -1.0 / 6, 0.03);
  EXPECT_GT(std::abs(in_order.Variable("b").At(0) + 1.0 / 6), 0.2);
}

TEST(Reservoir, SharesABatchByTheRowsThatEachWorkerHasAdded) {
  OnWorkers(3, {.devices = "cpu:0", .threads = 1}, [](const SessionOptions& options, int rank) {
    Session session(Affine(), options);
    Reservoir reservoir(session, 20);
    EXPECT_FALSE(session.EvaluateOwn(reservoir.Sample(8)));
    const int added[] = {300, 0, 100};
    reservoir.Add(Numbered(0, added[rank]));
    const Feeds sample = reservoir.Sample(8);
    EXPECT_EQ(sample.empty() ? 0 : sample[0].value.elements(), added[rank] / 50);
    EXPECT_EQ(session.EvaluateOwn(sample)->at("loss").weight, 8);
  });
}

TEST(Reservoir, RefusesWhatDoesNotFitAndKeepsItsRows) {
  const Session session(Affine(), {.devices = "cpu:0"});
  EXPECT_TRUE(Refuses([&] { Reservoir(session, 0); }, {"0 rows"}));
  Reservoir reservoir(session, 4);
  const Feed x = Numbered(0, 2)[0];
  EXPECT_TRUE(Refuses([&] { reservoir.Add({x}); }, {"labels"}));
  reservoir.Add(Numbered(5, 2));
  EXPECT_TRUE(Refuses([&] { reservoir.Add({x}); }, {"labels"}));
  EXPECT_TRUE(Refuses([&] { reservoir.Add({x, Numbered(0, 3)[1]}); }, {"rows"}));
  EXPECT_TRUE(Refuses([&] { reservoir.Add({x, {"z", x.value}}); }, {"no input 'z'"}));
  EXPECT_TRUE(Refuses<NumericsError>(
      [&] {
        reservoir.Add({x, {"labels", std::vector{1.0F, NAN}}});
      },
      {"'labels'"}));
  EXPECT_TRUE(Refuses([&] { Reservoir(session, 5).SetState(reservoir.State()); }, {"4 rows"}));
  TensorMap damaged = reservoir.State();
  damaged.at("reservoir/counts").Set(1, 3);
  EXPECT_TRUE(Refuses([&] { reservoir.SetState(damaged); }, {"damaged"}));
  EXPECT_THAT(Column(reservoir.Sample(4)), ElementsAre(5, 6));
}

}  // namespace
}  // namespace gr::testing
