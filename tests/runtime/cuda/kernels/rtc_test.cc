// NVRTC needs no GPU.
#include "graphrun/runtime/cuda/kernels/vendor/rtc.h"

#include <gmock/gmock.h>

#include <filesystem>
#include <set>

#include "graphrun/base/error.h"
#include "graphrun/base/files.h"
#include "graphrun/runtime/compiler/fusion/elementwise_program.h"
#include "graphrun/runtime/cuda/kernels/libraries.h"
#include "tests/runtime/cuda/kernels/cases.h"
#include "tests/support/errors.h"
#include "tests/support/files.h"

namespace gr::cuda {
namespace {

namespace fs = std::filesystem;
using ::testing::HasSubstr;
using ::testing::StartsWith;

constexpr const char* kCopy =
    "StoreFour(a, 0, first, LoadFour<float, Spread::kDense>(a, 0, first));";

class Nvrtc : public ::testing::Test {
 protected:
  Nvrtc() { setenv("XDG_CACHE_HOME", cache_.Path().c_str(), 1); }
  ~Nvrtc() override { unsetenv("XDG_CACHE_HOME"); }

  testing::TempDir cache_;
};

TEST_F(Nvrtc, CompilesTheLoopOfEveryCase) {
  std::set<std::string> bodies;
  for (const std::string& op : ElementwiseOps()) {
    for (const testing::OpCase& test : testing::GpuCasesOf(op)) {
      Graph graph;
      const Value node = test.AddTo(graph);
      if (node.type().bytes() > 0) bodies.insert(LoopSourceOf({graph.def(), node.node()}));
    }
  }
  ASSERT_GT(bodies.size(), 200);
  // As PTX, since the assembler would take most of the time.
  EXPECT_THAT(CompiledLoops({bodies.begin(), bodies.end()}, 990),
              HasSubstr(".entry loop" + std::to_string(bodies.size() - 1) + "("));
}

TEST_F(Nvrtc, GivesNativeCodeForTheGpusThatItKnows) {
  for (const int capability : {80, 90, 100, 120})
    EXPECT_THAT(CompiledLoops({kCopy}, capability), StartsWith("\177ELF"));
  EXPECT_TRUE(
      testing::Refuses<RunError>([] { CompiledLoops({"nonsense;"}, 90); }, {"NVRTC", "nonsense"}));
}

TEST_F(Nvrtc, KeepsItsCodeAndDoesNotTrustADamagedFile) {
  const std::string code = CompiledLoops({kCopy}, 90);
  const fs::path file = *fs::directory_iterator(cache_.Path("graphrun/kernels"));
  const auto long_ago = fs::last_write_time(file) - std::chrono::hours(1);
  fs::last_write_time(file, long_ago);
  EXPECT_EQ(CompiledLoops({kCopy}, 90), code);
  EXPECT_EQ(fs::last_write_time(file), long_ago);

  const std::string whole = ReadFile(file);
  for (const size_t bytes : {size_t{0}, whole.size() - 1}) {
    fs::resize_file(file, bytes);
    EXPECT_EQ(CompiledLoops({kCopy}, 90), code);
    EXPECT_EQ(ReadFile(file), whole);
  }
  setenv("XDG_CACHE_HOME", file.c_str(), 1);
  EXPECT_EQ(CompiledLoops({kCopy}, 90), code) << "without a folder to write to";
}

}  // namespace
}  // namespace gr::cuda
