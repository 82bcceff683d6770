// The C API and the command each add a loss and an optimizer by name, and must build one graph.

#include <filesystem>

#include "tests/bindings/c/fixture.h"
#include "tests/support/process.h"

namespace gr::testing {
namespace {

TEST_F(CApi, LoadsTheCheckpointsOfTheCommand) {
  const std::string model = SourcePath("tests/reference/resnet.onnx");
  const std::string data = SourcePath("tests/reference/resnet.data.safetensors");
  for (const std::string optimizer : {"sgd", "adam", "adamw"}) {
    const std::string run = dir_.Path(optimizer);
    const Outcome outcome =
        RunProgram("graphrun",
                   {"train", model, "--data", data, "--devices", "cpu:0", "--batch", "8", "--steps",
                    "1", "--loss", "cross-entropy", "--optimizer", optimizer, "--run-dir", run});
    ASSERT_EQ(outcome.status, 0) << outcome.err;
    std::string checkpoint;
    for (const auto& entry : std::filesystem::directory_iterator(run)) {
      if (entry.path().extension() == ".safetensors") checkpoint = entry.path();
    }

    const Handle same = Open(model, "loss=cross-entropy optimizer=" + optimizer);
    EXPECT_TRUE(Ok(graphrun_load_checkpoint(same.get(), checkpoint.c_str())));
    EXPECT_EQ(Steps(same), 1);
    const Handle other = Open(model, "loss=mse optimizer=" + optimizer);
    EXPECT_EQ(graphrun_load_checkpoint(other.get(), checkpoint.c_str()), GRAPHRUN_INPUT_ERROR);
  }
}

TEST_F(CApi, ReadsTablesAndEvaluatesAsTheCommandDoes) {
  const std::string table = dir_.Write("my table.csv", "x,y\n2,6\n-2,-6\n");
  const std::string files = "data=\"x=" + table + ":x\" data='labels=" + table + ":y'";
  const Handle session = Open(Saved(Line()), "loss=mse optimizer=sgd lr=0.0625 clip-value=8");
  ASSERT_TRUE(Ok(graphrun_evaluate_all(session.get(), nullptr, 0, files.c_str())));
  EXPECT_EQ(Loss(session), 16);
  const char* notes = nullptr;
  ASSERT_TRUE(Ok(graphrun_notes(session.get(), &notes)));
  EXPECT_THAT(notes, ::testing::HasSubstr("my table.csv"));
  // The slope of 16 is clipped to 8.
  ASSERT_TRUE(Ok(graphrun_fit_and_evaluate(session.get(), nullptr, 0, batch_, 2, files.c_str())));
  double after = 0;
  EXPECT_TRUE(Ok(graphrun_metric(session.get(), "eval/loss", &after, nullptr)));
  EXPECT_EQ(W(session), 1.5);
  EXPECT_EQ(after, 9);
  EXPECT_TRUE(Fails(graphrun_fit(session.get(), batch_, 2, files.c_str()), "not both"));
}

TEST_F(CApi, LoadsWhatWasStoredWithAnEarlierImport) {
  const std::string model = SourcePath("tests/onnx/training/sources/temperature.graphrun.onnx");
  const std::string stored = SourcePath("tests/onnx/training/import_version1/temperature");
  const Handle resumed = Open(model, "loss=cross-entropy lr=0.1 towers=2");
  EXPECT_TRUE(Ok(graphrun_load_checkpoint(resumed.get(), stored.c_str())));
  EXPECT_EQ(Steps(resumed), 2);
  const Handle predictor = Open(model, "");
  EXPECT_TRUE(Ok(graphrun_load_weights(predictor.get(), (stored + ".safetensors").c_str())));
}

}  // namespace
}  // namespace gr::testing
