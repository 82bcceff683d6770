// The examples that extend the library, or use it from C.
#include <gmock/gmock.h>

#include <cmath>

#include "graphrun/graphrun.h"
#include "tests/support/errors.h"
#include "tests/support/files.h"
#include "tests/support/process.h"

namespace gr::testing {
namespace {

double AmplifierLoss(double gain, double level) {
  const auto saturated = [](double x) { return x / std::sqrt(1 + x * x); };
  double sum = 0;
  for (int i = -10; i <= 10; ++i) {
    sum += std::pow(level * saturated(gain * i / 5) - 2 * saturated(3.0 * i / 5), 2);
  }
  return sum / 21;
}

// The gain and the level.
std::pair<double, double> PrintedAt(int step, const std::string& out) {
  const std::string line = out.substr(out.find("step " + std::to_string(step) + ":"));
  return {std::stod(line.substr(line.find("gain") + 4)),
          std::stod(line.substr(line.find("level") + 5))};
}

TEST(CustomOp, FollowsFiniteDifferencesAndFindsItsWeightsOnAnyTowers) {
  constexpr double kNudge = 1e-6;
  constexpr double kRate = 0.5;
  const double by_gain = (AmplifierLoss(1 + kNudge, 1) - AmplifierLoss(1 - kNudge, 1)) / 2 / kNudge;
  const double by_level =
      (AmplifierLoss(1, 1 + kNudge) - AmplifierLoss(1, 1 - kNudge)) / 2 / kNudge;
  const TempDir dir;
  // With 24, some towers have no rows.
  for (const char* towers : {"1", "4", "24"}) {
    const Outcome run = RunProgram("custom_op", {towers}, {.folder = dir.Path()});
    ASSERT_EQ(run.status, 0) << run.err;
    EXPECT_NEAR(PrintedAt(1, run.out).first, 1 - kRate * by_gain, 2e-5) << towers;
    EXPECT_NEAR(PrintedAt(1, run.out).second, 1 - kRate * by_level, 2e-5) << towers;
    EXPECT_NEAR(PrintedAt(200, run.out).first, 3, 1e-3) << towers;
    EXPECT_NEAR(PrintedAt(200, run.out).second, 2, 1e-3) << towers;
  }
  // This program has not registered the op.
  EXPECT_TRUE(Refuses([&] { Load(dir.Path("custom_op.pbtxt")); }, {"custom_op.pbtxt", "Saturate"}));
}

TEST(TrainFromC, LearnsItsFormula) {
  const TempDir dir;
  const Outcome run = RunProgram(
      "train_from_c", {SourcePath("examples/graphs/csv_regression.pbtxt")}, {.folder = dir.Path()});
  ASSERT_EQ(run.status, 0) << run.err;
  // The prices have a standard deviation of about 100.
  EXPECT_NEAR(std::stod(run.out.substr(run.out.rfind(':') + 1)), 240, 10) << run.out;
  EXPECT_TRUE(ReadSafetensors(dir.Path("train_from_c.safetensors")).contains("dense1/kernel"));
}

TEST(TrainFromC, PrintsTheLibrarysError) {
  const Outcome run = RunProgram("train_from_c", {"absent.pbtxt"});
  EXPECT_EQ(run.status, 1);
  EXPECT_THAT(run.err, ::testing::StartsWith("absent.pbtxt: cannot read"));
}

}  // namespace
}  // namespace gr::testing
