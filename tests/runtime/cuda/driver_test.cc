// What the command says about GPUs that are absent or cannot be used, behind a fake driver.

#include <fmt/core.h>
#include <gmock/gmock.h>

#include <cstdlib>
#include <filesystem>

#include "graphrun/graph/graph_file.h"
#include "graphrun/ops/conv.h"
#include "tests/support/files.h"
#include "tests/support/process.h"

namespace gr::testing {
namespace {

using ::testing::HasSubstr;

// The build folder, or the unpacked bundle.
std::string Root() {
  return std::filesystem::canonical("/proc/self/exe").parent_path().parent_path();
}

// "status N: " and all that the program printed.
std::string Behind(const char* driver, const char* program,
                   const std::vector<std::string>& arguments = {}) {
  const char* set = std::getenv("LD_LIBRARY_PATH");
  const std::string path = set != nullptr ? set : "";
  setenv("FAKE_DRIVER", driver, 1);
  setenv("LD_LIBRARY_PATH", fmt::format("{}/lib/fake_driver:{}", Root(), path).c_str(), 1);
  const Outcome outcome = RunProgram(program, arguments);
  setenv("LD_LIBRARY_PATH", path.c_str(), 1);
  return fmt::format("status {}: {}{}", outcome.status, outcome.out, outcome.err);
}

std::string Graphrun(const char* driver, const std::vector<std::string>& arguments) {
  return Behind(driver, "graphrun", arguments);
}

auto IsRefusal(const char* cause) {
  return ::testing::AllOf(HasSubstr("status 2"), HasSubstr(cause));
}

TEST(Driver, WithoutAGpuTheCpuIsTheDefault) {
  EXPECT_THAT(Graphrun("no_gpu", {"devices"}), HasSubstr("status 0"));
  EXPECT_THAT(Graphrun("no_gpu", {"devices", "--devices", "gpu:0"}),
              IsRefusal("cannot use gpu:0: the NVIDIA driver shows no GPU"));
}

TEST(Driver, AnUnusableGpuIsNoSilentFallback) {
  EXPECT_THAT(Graphrun("old_driver", {"devices"}), IsRefusal("supports CUDA 12.4, and 13.0"));
  EXPECT_THAT(Graphrun("old_gpu", {"devices"}),
              IsRefusal("GPU 0 (Fake) has compute capability 7.5"));
  EXPECT_THAT(Graphrun("mismatch", {"devices"}), IsRefusal("unsupported driver combination"));
  EXPECT_THAT(Graphrun("old_driver", {"devices", "--devices", "cpu:0"}), HasSubstr("status 0"));
}

TEST(Driver, AnAbsentGpuIsRefused) {
  const bool has_module = std::filesystem::exists(Root() + "/lib/libgraphrun_cuda.so");
  EXPECT_THAT(Graphrun("working", {"devices", "--devices", "gpu:0,3"}),
              IsRefusal(has_module ? "cannot use gpu:3: this machine has only gpu:0 (Fake)"
                                   : "build graphrun with CUDA 13"));
}

TEST(Driver, WorkersDivideOnlyGpusThatAreTheSame) {
  if (!std::filesystem::exists(Root() + "/lib/libgraphrun_cuda.so"))
    GTEST_SKIP() << "the CUDA module is not built";
  EXPECT_EQ(Behind("two_for_each", "share_gpus"), "status 0: gpu:0,1");
  EXPECT_EQ(Behind("two_for_all", "share_gpus"), "status 0: gpu:0");
}

TEST(Driver, PlaceNamesFallbacksWithoutAGpu) {
  const TempDir folder;
  const std::string example = SourcePath("examples/graphs/fashion_cnn.pbtxt");
  EXPECT_THAT(Graphrun("no_gpu", {"place", "--devices", "gpu:0-1", example}),
              HasSubstr("falls back to the CPU: nothing"));

  Graph g;
  g.Output("y", Conv(g.Input("x", kFloat64, {kBatch, 3, 3, 1}),
                     g.Constant(Tensor(kFloat64, {2, 2, 1, 1}))));
  Save(g, folder.Path("doubles.pbtxt"));
  EXPECT_THAT(Graphrun("no_gpu", {"place", "--devices", "gpu:0-1", folder.Path("doubles.pbtxt")}),
              HasSubstr("falls back to the CPU: Conv (2 nodes)"));
}

TEST(Driver, BadGpuFlagsAreRefused) {
  const std::string graph = SourcePath("examples/graphs/mnist_mlp.pbtxt");
  EXPECT_THAT(Graphrun("no_gpu", {"bench", graph, "--gpu-links", "pier"}), IsRefusal("got 'pier'"));
  EXPECT_THAT(Graphrun("no_gpu", {"bench", graph, "--gpu-streams", "0"}),
              IsRefusal("--gpu-streams"));
}

}  // namespace
}  // namespace gr::testing
