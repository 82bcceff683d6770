// Data that turns out to be bad only once the run has begun.
#include <gtest/gtest.h>

#include <cmath>
#include <filesystem>

#include "tests/edges/classifier.h"
#include "tests/support/errors.h"
#include "tests/support/files.h"

namespace gr::testing {
namespace {

TEST(BadWeight, OfAMetricThatWasWrittenByHandIsAnError) {
  const Graph graph(FromText(R"(
    version: 1
    metric { name: "mean" sum: "sum" weight: "weight" }
    node { name: "sum" op: "Input" attr { name: "type" type: "float32[]" } }
    node { name: "weight" op: "Input" attr { name: "type" type: "float32[]" } })"));
  Session session(graph, {.towers = 2, .devices = "cpu:0"});
  const auto mean = [&](float weight) {
    const Feeds feeds = {{"sum", Tensor::Scalar(6)}, {"weight", Tensor::Of<float>({}, {weight})}};
    return session.Evaluate(feeds).at("mean").value;
  };
  EXPECT_EQ(mean(2), 3);
  for (const float bad : {-1.0F, NAN, INFINITY}) {
    EXPECT_TRUE(Refuses([&] { mean(bad); }, {"a weight is"}));
  }
}

TEST(CutFile, EndsTrainingWithItsNameAndLeavesTheSessionUsable) {
  const TempDir dir;
  const TensorMap rows = ClassifierRows(4000);
  const std::string file = dir.Path("rows.safetensors");
  WriteSafetensors(rows, file);
  Session session(Classifier(4), {.towers = 2, .devices = "cpu:0"});
  const FitCallbacks cut = {.on_step = [&](const Progress& at, const Metrics&) {
    if (at.step == 3) std::filesystem::resize_file(file, 1000);
  }};
  const Dataset in_file = OpenData({file}, {.most_bytes_in_memory = 0});
  EXPECT_TRUE(Refuses([&] { Fit(session, in_file, {.batch = 4, .callbacks = {cut}}); },
                      {"rows.safetensors", "cut short"}));

  Session unbroken(Classifier(4), {.towers = 2, .devices = "cpu:0"});
  Fit(unbroken, Dataset(rows), {.steps = session.step(), .batch = 4});
  EXPECT_TRUE(session.Weights() == unbroken.Weights());
}

}  // namespace
}  // namespace gr::testing
