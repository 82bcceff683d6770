// Imports that leave the weights in their files.
#include <filesystem>

#include "graphrun/base/files.h"
#include "graphrun/graph/graph_file.h"
#include "graphrun/onnx/export.h"
#include "graphrun/ops/model_weights.h"
#include "tests/onnx/models.h"
#include "tests/support/errors.h"
#include "tests/support/files.h"
#include "tests/support/heap.h"

namespace gr::testing {
namespace {

class WeightsInFile : public ::testing::TestWithParam<bool> {
 protected:
  static constexpr int64_t kUnits = 512;

  // In the model's file, or beside it.
  WeightsInFile() {
    Model model;
    model.Input("x", "float32[batch,512]").Initializer("a", weights_["a"]);
    model.Initializer("b", weights_["b"]).Initializer("table", table_);
    model.Node("h = MatMul x, a").Node("y = MatMul h, b").Output("y");
    model.Node("z = Identity table").Output("z");
    SaveOnnx(model.Import(), weights_, path_, {.external_data = GetParam()});
  }

  OnnxModel Import() const { return ImportOnnx(path_, {.weights_stay_in_file = true}); }

  TensorMap weights_ = {{"a", Random({kUnits, kUnits}, 1)}, {"b", Random({kUnits, kUnits}, 2)}};
  // A constant.
  const Tensor table_ = Tensor::Of<int32_t>({20'000}, std::vector<int32_t>(20'000, 7));
  TempDir dir_;
  const std::string path_ = dir_.Path("model.onnx");
};

TEST_P(WeightsInFile, AreNotHeldAndReachTheSession) {
  Import();
  const int64_t before = LiveHeapBytes();
  const OnnxModel model = Import();
  EXPECT_LT(LiveHeapBytes() - before, kUnits * kUnits * 4 / 2);
  EXPECT_TRUE(Session(model.graph(), OnCpu()).Weights() == weights_);
}

TEST_P(WeightsInFile, AreWrittenOutWithTheGraphOrTheModel) {
  const OnnxModel model = Import();
  Save(model.graph(), dir_.Path("graph.pb"));
  SaveOnnx(model, weights_, dir_.Path("again.onnx"));
  std::filesystem::remove(path_);
  EXPECT_TRUE(InitialWeights(Load(dir_.Path("graph.pb"))) == weights_);
  const OnnxModel again = ImportOnnx(dir_.Path("again.onnx"));
  EXPECT_TRUE(InitialWeights(again.graph()) == weights_);
  EXPECT_EQ(RunModel(again, {{"x", Random({1, kUnits}, 3)}}).at("z"), table_);
}

TEST_P(WeightsInFile, ThatHaveChangedOrGoneAreRefused) {
  const OnnxModel model = Import();
  std::string holder;
  for (const auto& file : std::filesystem::directory_iterator(dir_.Path(""))) {
    if (file.file_size() > kUnits * kUnits) holder = file.path();
  }
  std::string bytes = ReadFile(holder);
  bytes[bytes.size() / 4] ^= 1;
  ReplaceFile(holder, {bytes});
  EXPECT_TRUE(Refuses([&] { Session(model.graph(), OnCpu()); }, {"'a'", "changed"}));
  std::filesystem::remove(holder);
  EXPECT_TRUE(Refuses([&] { Session(model.graph(), OnCpu()); }, {"'a'", "removed"}));
}

TEST_P(WeightsInFile, ThatAreCutShortAreRefusedAtOnce) {
  std::filesystem::resize_file(path_, std::filesystem::file_size(path_) - 9);
  EXPECT_TRUE(Refuses([&] { Import(); }, {"model.onnx", "cut short"}));
}

INSTANTIATE_TEST_SUITE_P(InsideOrBeside, WeightsInFile, ::testing::Bool());

}  // namespace
}  // namespace gr::testing
