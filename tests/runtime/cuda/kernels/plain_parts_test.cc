// The parts that run on the host in any case.
#include <gmock/gmock.h>

#include "graphrun/base/error.h"
#include "graphrun/ops/ops.h"
#include "graphrun/runtime/cuda/gpu_support.h"
#include "graphrun/runtime/cuda/kernels/conv.h"
#include "graphrun/runtime/cuda/kernels/vendor/dnn.h"
#include "tests/runtime/cuda/kernels/cases.h"
#include "tests/runtime/cuda/kernels/machine.h"

namespace gr::cuda {
namespace {

constexpr ConvPass kPasses[] = {ConvPass::kForward, ConvPass::kGradInput, ConvPass::kGradKernel};

bool RunsOnGpu(const Value& value) {
  return HasGpuKernel(OpContext(value.graph().def(), value.node()));
}

// With their groups.
std::vector<std::pair<WindowGeometry, int64_t>> Convolutions() {
  std::vector<std::pair<WindowGeometry, int64_t>> convolutions;
  for (const testing::OpCase& test : testing::GpuCasesOf("Conv")) {
    Graph graph;
    const Value y = test.AddTo(graph);
    const OpContext context(graph.def(), y.node());
    if (y.type().bytes() > 0 && context.input(0).bytes() > 0)
      convolutions.emplace_back(ConvGeometryOf(context), GroupsOf(context));
  }
  return convolutions;
}

TEST(GpuSupport, TheRecordsNameTheOpsThatHaveFactories) {
  std::set<std::string> made;
  for (const auto& [op, factory] : AllFactories()) made.insert(FindOp(op).name);
  EXPECT_EQ(made, testing::GpuOps());
}

TEST(GpuSupport, LeavesWhatKernelsCannotIndexToTheCpu) {
  Graph graph;
  EXPECT_TRUE(RunsOnGpu(Abs(graph.Input("some", kFloat32, {kBatch, 1 << 30}))));
  EXPECT_FALSE(RunsOnGpu(Abs(graph.Input("many", kFloat32, {2, 1 << 30}))));
  const Value image = graph.Input("image", kFloat32, {kBatch, 8, 8, 1});
  const Value kernel = graph.Input("kernel", kFloat32, {3, 3, 1, 2});
  EXPECT_TRUE(RunsOnGpu(Conv(image, kernel)));
  EXPECT_TRUE(RunsOnGpu(Conv(graph.Input("sound", kFloat32, {8, 3, 1 << 20, 1}), kernel)));
  const Value line = graph.Input("line", kFloat32, {1, 1, 1 << 30, 1});
  EXPECT_FALSE(RunsOnGpu(MaxPool(line, {.window = {1, 2}})));
  EXPECT_FALSE(RunsOnGpu(Conv(Cast(image, kFloat64), Cast(kernel, kFloat64))));
}

TEST(Divider, AgreesWithDivisionUpToTheLargestInt) {
  for (const int divisor : {1, 2, 3, 7, 10, 641, 1 << 16, (1 << 16) + 1, 1 << 30, INT32_MAX}) {
    const int last = INT32_MAX / divisor * divisor;
    for (const int n : {0, 1, divisor - 1, divisor, 123456789, last - 1, last, INT32_MAX}) {
      const auto [quotient, remainder] = Divider(divisor).Divide(n);
      EXPECT_EQ(quotient, n / divisor) << n << " / " << divisor;
      EXPECT_EQ(remainder, n % divisor) << n << " % " << divisor;
    }
  }
}

// cuDNN works out the size of the result from the pads, and compares.
TEST(DnnCall, IsConsistentByCudnnsOwnRules) {
  ASSERT_FALSE(Convolutions().empty());
  for (const auto& [conv, groups] : Convolutions()) {
    for (const ConvPass pass : kPasses) {
      DnnCall call = DnnCallOf(conv, groups, pass, Precision::kBfloat16, false);
      EXPECT_NO_THROW(DescribeToDnn(call));
      call.pads_after[1] += conv.width.stride;
      EXPECT_THROW(DescribeToDnn(call), RunError);
    }
  }
}

// Otherwise the tiled product would stand in for it in the other tests.
TEST(DnnOnGpu, HasAnEngineForEveryConvolution) {
  if (const std::string why = testing::machine::WhyAbsent(); !why.empty()) GTEST_SKIP() << why;
  Device device;
  for (const auto& [conv, groups] : Convolutions()) {
    for (const ConvPass pass : kPasses) {
      for (const Precision precision : {Precision::kFull, Precision::kTf32, Precision::kBfloat16}) {
        EXPECT_TRUE(MakeDnnConv(DnnCallOf(conv, groups, pass, precision, false), device).run)
            << "pass " << static_cast<int>(pass) << ", precision " << static_cast<int>(precision)
            << ", image " << conv.height.in << "x" << conv.width.in << "x" << conv.in_channels;
      }
    }
  }
}

}  // namespace
}  // namespace gr::cuda
