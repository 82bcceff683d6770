#include <gtest/gtest.h>

#include <algorithm>
#include <ostream>

#include "tests/edges/classifier.h"
#include "tests/support/heap.h"
#include "tests/support/sanitizers.h"

namespace gr::testing {
namespace {

TEST(LongRun, AHundredThousandStepsHoldMemoryFlat) {
  constexpr int64_t kStepsPerEpoch = kSanitized ? 4 : 100;
  constexpr int64_t kEpochs = 1000;
  Graph g;
  const Value x = Dropout(g.Input("x", kFloat32, {kBatch, kFeatures}), 0.25);
  const Value labels = g.Input("labels", kInt64, {kBatch});
  nn::Adam().Minimize(g.Metric("loss", nn::CrossEntropy(nn::Dense("dense", x, 3), labels)));
  Session session(g, {.towers = 3,
                      .devices = "cpu:0-1",
                      .placer = {.separate_cpu_memories = true},
                      .observer = std::make_shared<Profile>()});

  std::vector<int64_t> heap;
  heap.reserve(kEpochs);
  const FitCallbacks measure = {
      .on_eval = [&](const Progress&, const Metrics&) { heap.push_back(LiveHeapBytes()); }};
  std::ostream nowhere(nullptr);
  // Each epoch ends in a batch of one row.
  Fit(session, Dataset(ClassifierRows(4 * kStepsPerEpoch - 3)),
      {.epochs = kEpochs,
       .batch = 4,
       .eval_data = Dataset(ClassifierRows(6)),
       .callbacks = {ShowProgress(nowhere, {.log_every = 10, .bar_columns = 80}), measure}});
  ASSERT_EQ(session.step(), kEpochs * kStepsPerEpoch);

  // The least of a hundred epochs, since other threads allocate and free meanwhile. The smallest
  // block that leaked once an epoch would add up to three times what is allowed.
  const int64_t early = *std::min_element(heap.begin() + 100, heap.begin() + 200);
  const int64_t late = *std::min_element(heap.end() - 100, heap.end());
  ASSERT_GT(early, 0);
  EXPECT_LT(late - early, 8 << 10);
  RecordProperty("growth_in_bytes", std::to_string(late - early));
}

}  // namespace
}  // namespace gr::testing
