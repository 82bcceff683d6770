// The larger examples, run briefly.
#include <gmock/gmock.h>

#include "graphrun/base/files.h"
#include "graphrun/graphrun.h"
#include "tests/support/files.h"
#include "tests/support/process.h"

namespace gr::testing {
namespace {

double NumberAfter(const std::string& text, size_t place) {
  return std::stod(text.substr(text.find_first_of("0123456789", place)));
}

TEST(FashionResnet, LearnsAndSavesItsStatistics) {
  const TempDir dir;
  const Outcome run =
      RunProgram("fashion_resnet", {SourcePath("tests/reference/rows300.safetensors"), "4"},
                 {.folder = dir.Path()});
  ASSERT_EQ(run.status, 0) << run.err;
  // Guessing has a loss of 2.3.
  EXPECT_LT(NumberAfter(run.out, run.out.rfind("loss")), 1.8) << run.out;
  const TensorMap weights = ReadSafetensors(dir.Path("fashion_resnet.safetensors"));
  EXPECT_NE(weights.at("block3/shortcut/norm/variance").At(0), 1);
}

TEST(TextTransformer, LearnsItsLinesAlikeOnOneAndThreeTowers) {
  const TempDir dir;
  ReplaceFile(dir.Path("text"), {"to and fro\nto and fro\n\nup\n"});
  std::vector<double> losses;
  for (const char* towers : {"1", "3"}) {
    const Outcome run = RunProgram("text_transformer", {dir.Path("text"), "40", towers});
    ASSERT_EQ(run.status, 0) << run.err;
    EXPECT_THAT(run.out, ::testing::EndsWith("likeliest line: to and fro\n"));
    losses.push_back(NumberAfter(run.out, run.out.rfind("loss without dropout")));
  }
  EXPECT_NEAR(losses[0], losses[1], 1e-4);
}

// Each prints how far it is from an exact solution. Predicting 0 would be 1.
double ErrorOfExample(const std::string& name, const std::vector<std::string>& arguments) {
  const TempDir dir;
  const Outcome run = RunProgram(name, arguments, {.folder = dir.Path()});
  EXPECT_EQ(run.status, 0) << run.err;
  return NumberAfter(run.out, run.out.rfind("relative error"));
}

TEST(BurgersPinn, NearsTheExactSolution) {
  EXPECT_LT(ErrorOfExample("burgers_pinn", {"50", "10"}), 0.2);
}
TEST(ForceField, NearsTheMorseForces) { EXPECT_LT(ErrorOfExample("force_field", {"4"}), 0.2); }
TEST(LorenzForecast, NearsTheTrajectory) {
  EXPECT_LT(ErrorOfExample("lorenz_forecast", {"8"}), 0.3);
}

}  // namespace
}  // namespace gr::testing
