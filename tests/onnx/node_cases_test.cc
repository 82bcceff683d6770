// ONNX's own operator cases, from the archives that GRAPHRUN_ONNX_CASES names, with colons between.
// They hold a folder for each, with model.onnx and test_data_set_0/{input,output}_N.pb.
#include <fmt/core.h>

#include <algorithm>
#include <cstdlib>
#include <filesystem>

#include "graphrun/base/error.h"
#include "tests/onnx/models.h"
#include "tests/support/files.h"

namespace gr::testing {
namespace {

namespace fs = std::filesystem;

struct Case {
  explicit Case(const fs::path& folder) : source(ReadModel(folder / "model.onnx")) {
    const auto read = [&](std::string_view kind, const auto& declared, TensorMap& tensors) {
      for (int i = 0; i < declared.size(); ++i) {
        const fs::path file = folder / "test_data_set_0" / fmt::format("{}_{}.pb", kind, i);
        tensors[declared[i].name()] = ReadOnnxTensor(file);
      }
    };
    read("input", source.proto.graph().input(), feeds);
    read("output", source.proto.graph().output(), expected);
  }

  void ExpectMetBy(const TensorMap& results) const {
    for (const auto& [name, value] : expected) {
      // The expected values of a Fourier transform carry float32's rounding of its terms.
      const std::string& op = source.proto.graph().node(0).op_type();
      const auto [relative, absolute] =
          value.dtype() == kBFloat16  ? std::pair(2e-2, 1e-2)
          : value.dtype() == kFloat16 ? std::pair(4e-3, 2e-3)
                                      : std::pair(1e-3, op == "DFT" || op == "STFT" ? 1e-4 : 1e-6);
      EXPECT_TRUE(Close(results.at(name), value, relative, absolute))
          << source.path << ", output " << name;
    }
  }

  // Those that docs/onnx-operators.md says must be fixed.
  bool NeedsSize(const std::string& input, int axis) const {
    return std::ranges::any_of(source.proto.graph().node(), [&](const auto& node) {
      if (node.op_type() == "GroupNormalization") return node.input(0) != input || axis == 1;
      if (std::ranges::count(node.attribute(), "keep_aspect_ratio_policy",
                             &onnx_proto::AttributeProto::name) > 0)
        return true;
      const auto gives_shape = [](const auto& attribute) {
        return attribute.name() == "output_shape";
      };
      return node.op_type().starts_with("Conv") &&
             (node.input(1) == input || std::ranges::any_of(node.attribute(), gives_shape));
    });
  }

  OnnxSource source;
  TensorMap feeds;
  TensorMap expected;
};

class NodeCases : public ::testing::Test {
 protected:
  void SetUp() override {
    if (std::getenv("GRAPHRUN_ONNX_CASES") == nullptr) {
      GTEST_SKIP() << "GRAPHRUN_ONNX_CASES does not name an archive of ONNX's node cases";
    }
    const std::string unpack = fmt::format(
        "IFS=:; for archive in $GRAPHRUN_ONNX_CASES; do tar -xf \"$archive\" -C '{}' || exit; done",
        dir_.Path());
    ASSERT_EQ(std::system(unpack.c_str()), 0);
    for (const fs::directory_entry& entry : fs::recursive_directory_iterator(dir_.Path())) {
      if (entry.path().filename() == "model.onnx") folders_.push_back(entry.path().parent_path());
    }
    std::ranges::sort(folders_);
    ASSERT_FALSE(folders_.empty());
  }

  void ExpectAllPass(const std::function<TensorMap(const Case&)>& run) const {
    for (const fs::path& folder : folders_) {
      try {
        const Case test(folder);
        test.ExpectMetBy(run(test));
      } catch (const std::exception& error) {
        ADD_FAILURE() << folder << ": " << error.what();
      }
    }
  }

  TempDir dir_;
  std::vector<fs::path> folders_;
};

TEST_F(NodeCases, Pass) {
  const auto run = [](const Case& test) {
    return RunModel(ImportModel(test.source, {.feeds = test.feeds}), test.feeds);
  };
  ExpectAllPass(run);
}

// The cases have known shapes. With sizes left free, each operator takes its other path.
TEST_F(NodeCases, PassWithFreeSizes) {
  const auto run = [](const Case& test) {
    const OnnxModel fixed = ImportModel(test.source, {.feeds = test.feeds});
    Graph graph;
    OnnxImportOptions options{.feeds = test.feeds};
    for (const std::string& name : fixed.inputs()) {
      TensorType type = test.feeds.at(name).type();
      for (int axis = 0; axis < type.shape.rank(); ++axis) {
        if (type.shape[axis] > 2 && !test.NeedsSize(name, axis)) type.shape[axis] = kAnyDim;
      }
      options.inputs[name] = graph.Input(name, type.dtype, type.shape);
      options.feeds.erase(name);
    }
    const OnnxModel model = ImportModel(graph, test.source, options);
    for (const std::string& name : model.outputs()) graph.Output(name, model.Get(name));
    return RunModel(model, test.feeds);
  };
  ExpectAllPass(run);
}

}  // namespace
}  // namespace gr::testing
