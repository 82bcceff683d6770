// KERNEL_SUITE names the machine that these run on.
#include <gmock/gmock.h>

#include <algorithm>

#include "graphrun/base/error.h"
#include "graphrun/runtime/compiler/fusion/elementwise_program.h"
#include "tests/ops/cases/table.h"
#include "tests/runtime/cuda/kernels/cases.h"
#include "tests/runtime/cuda/kernels/machine.h"
#include "tests/runtime/cuda/kernels/run_node.h"

namespace gr::testing {
namespace {

using cuda::KernelMaker;
using Libraries = cuda::KernelOptions::Libraries;

// Enough for several blocks of any tile. The larger cases run once, with the default options.
constexpr double kSomeFlops = 2e6;

std::vector<Tensor> Clones(std::vector<Tensor> tensors) {
  for (Tensor& tensor : tensors) tensor = tensor.Clone();
  return tensors;
}

// Runs the kernel plainly and, unless it is among the largest, awkwardly for the same bits.
Evaluator RunTwice(const KernelMaker& maker) {
  return [maker](const OpContext& context, std::vector<Tensor>& inputs) {
    const std::vector<TensorType>& types = context.node().types;
    if (std::ranges::all_of(types, [](const TensorType& type) { return type.bytes() == 0; })) {
      return std::vector<Tensor>(types.begin(), types.end());
    }
    const Kernel kernel = maker.Make(context);
    std::vector<Tensor> copies = Clones(inputs);
    cuda::Status status = {};
    std::vector<Tensor> outputs = RunNode(kernel, context, inputs, status);
    if (status.halted != 0) {
      EXPECT_EQ(cuda::FailedInstruction(status), RunOptions().instruction);
      std::rethrow_exception(cuda::ErrorOf(status, context));
    }
    if (Flops(context) <= 10 * kSomeFlops &&
        outputs != RunNode(kernel, context, copies, status, {.awkward = true})) {
      throw std::logic_error("the bits depend on the addresses");
    }
    return outputs;
  };
}

bool IsLoop(const std::string& op) { return std::ranges::count(ElementwiseOps(), op) > 0; }

class KERNEL_SUITE : public ::testing::Test {
 protected:
  void SetUp() override {
    if (const std::string why = machine::WhyAbsent(); !why.empty()) GTEST_SKIP() << why;
  }

  static void ExpectAgreement(const std::vector<std::string>& ops,
                              const cuda::KernelOptions& options = {}, double most_flops = kInf) {
    const KernelMaker maker(options);
    const Evaluator run = RunTwice(maker);
    // On the host, the loops that have been made are compiled together.
    for (const std::string& op : ops) {
      for (const OpCase& test : IsLoop(op) ? GpuCasesOf(op) : Cases()) {
        Graph graph;
        const Value node = test.AddTo(graph);
        if (node.type().bytes() > 0) maker.Make({graph.def(), node.node()});
      }
    }
    for (const std::string& op : ops) {
      const std::vector<OpCase> cases = GpuCasesOf(op, most_flops);
      EXPECT_FALSE(cases.empty()) << op;
      for (const OpCase& test : cases) EXPECT_TRUE(AgreesWithReference(test, run));
    }
  }

  // Returns the inputs afterwards, and then the outputs.
  static std::vector<Tensor> RunCase(const OpCase& test, cuda::Status& status, int instruction = 0,
                                     const cuda::KernelOptions& options = {}) {
    Graph graph;
    const Value node = test.AddTo(graph);
    const OpContext context(graph.def(), node.node());
    std::vector<Tensor> tensors = test.MakeInputs();
    const std::vector<Tensor> outputs = RunNode(KernelMaker(options).Make(context), context,
                                                tensors, status, {.instruction = instruction});
    tensors.insert(tensors.end(), outputs.begin(), outputs.end());
    return tensors;
  }
};

bool IsProduct(const std::string& op) {
  return op.find("MatMul") != std::string::npos || op.find("Conv") != std::string::npos;
}

std::vector<std::string> OpsWhere(const std::function<bool(const std::string&)>& wanted) {
  std::vector<std::string> ops;
  std::ranges::copy_if(GpuOps(), std::back_inserter(ops), wanted);
  return ops;
}

TEST_F(KERNEL_SUITE, ProductsAgreeWithTheReference) { ExpectAgreement(OpsWhere(IsProduct)); }

TEST_F(KERNEL_SUITE, GeneratedLoopsAgreeWithTheReference) { ExpectAgreement(OpsWhere(IsLoop)); }

// Attention has a file of its own.
TEST_F(KERNEL_SUITE, OtherOpsAgreeWithTheReference) {
  ExpectAgreement(OpsWhere([](const std::string& op) {
    return !IsProduct(op) && !IsLoop(op) && !op.starts_with("FusedAttention");
  }));
}

TEST_F(KERNEL_SUITE, ProductsInBfloat16AgreeWithTheReference) {
  const Evaluator run = RunTwice(KernelMaker({.libraries = Libraries::kAlways}));
  Cases cases;
  // With and without padding, and with a bias that cuBLAS adds or leaves.
  for (const auto& [m, k, n] : {std::array<int64_t, 3>{16, 24, 8}, {13, 9, 16}, {5, 17, 11}}) {
    for (const int flips : {0, 1, 2, 3}) {
      const Attrs attrs = {
          {"transpose_a", flips % 2 == 1}, {"transpose_b", flips > 1}, {"bfloat16", true}};
      const Shape a = flips % 2 == 1 ? Shape{k, m} : Shape{m, k};
      const Shape b = flips > 1 ? Shape{n, k} : Shape{k, n};
      cases.push_back({"FusedMatMul",
                       attrs,
                       {Any(kFloat32, a), Any(kFloat32, b), Any(kFloat32, {n})},
                       Tolerance::kOfTensor});
      cases.back().attrs.Set("activation", std::string("Relu"));
      cases.push_back({"BatchMatMul",
                       attrs,
                       {Any(kFloat32, {2, 3, a[0], a[1]}),
                        Any(kFloat32, {m == 5 ? 1 : 2, m == 5 ? 1 : 3, b[0], b[1]})},
                       Tolerance::kOfTensor});
    }
  }
  // Few terms, whose sums bfloat16 holds exactly.
  for (const int64_t groups : {1, 8}) {
    const Attrs attrs = {{"groups", groups}, {"bfloat16", true}};
    const CaseInput x = Coarse(kFloat32, {1, 3, 4, 8});
    const CaseInput kernel = Coarse(kFloat32, {1, 2, 8 / groups, 8});
    const CaseInput gradient = Coarse(kFloat32, {1, 3, 3, 8});
    cases.insert(cases.end(), {{"Conv", attrs, {x, kernel}},
                               {"ConvGradInput", attrs, {gradient, kernel, x}},
                               {"ConvGradKernel", attrs, {gradient, x, kernel}}});
  }
  for (const OpCase& test : cases) EXPECT_TRUE(AgreesWithReference(test, run));
}

TEST_F(KERNEL_SUITE, TheLibrariesAgreeWithTheReference) {
  ExpectAgreement(OpsWhere(IsProduct), {.libraries = Libraries::kAlways}, kSomeFlops);
}

TEST_F(KERNEL_SUITE, EveryTileAgreesWithTheReference) {
  for (int tile = 0; tile < 3; ++tile) {
    SCOPED_TRACE(tile);
    ExpectAgreement(
        {"FusedMatMul", "MatMulActivationGrad", "ConvPool", "ConvGradInput", "ConvGradKernel"},
        {.libraries = Libraries::kNever, .tile = tile, .splits = tile == 1 ? 1 : 3}, kSomeFlops);
  }
}

TEST_F(KERNEL_SUITE, KernelGradientsSumManyRegionsInABlock) {
  ExpectAgreement({"ConvPoolGradKernel"}, {.splits = 2}, 10 * kSomeFlops);
}

TEST_F(KERNEL_SUITE, WritersDoNothingAfterAFailure) {
  int writers = 0;
  for (const std::string& op : GpuOps()) {
    if (!FindOp(op).writes) continue;
    ++writers;
    for (const OpCase& test : GpuCasesOf(op)) {
      cuda::Status status = {.halted = 1};
      std::vector<Tensor> after = RunCase(test, status);
      after.resize(test.inputs.size());
      EXPECT_TRUE(after == test.MakeInputs()) << test.Describe();
    }
  }
  EXPECT_GE(writers, 5);
}

TEST_F(KERNEL_SUITE, TheEarliestValueOfTheEarliestInstructionIsKept) {
  // Nearly every thread has something to report.
  const auto weights = [](double first) -> OpCase {
    return {"CheckWeights", {}, {With(Between(kFloat32, {kLong}, -9, -8), {{0, 1}, {1, first}})}};
  };
  cuda::Status status = {};
  RunCase(weights(-1), status, 7);
  RunCase(weights(-2), status, 3);
  RunCase(weights(-3), status, 4);
  EXPECT_EQ(cuda::FailedInstruction(status), 3);
  EXPECT_EQ(status.real, -2);
  EXPECT_EQ(status.lock, 0);
}

// TF32 would round 1 + 2^-14 to 1.
TEST_F(KERNEL_SUITE, TheLibrariesKeepAllBitsOfAFloatUnlessAsked) {
  const auto filled = [](const Shape& shape) { return Listed(kFloat32, shape, {1 + 0x1p-14}); };
  const auto ones = [](const Shape& shape) { return Listed(kFloat32, shape, {1}); };
  for (const OpCase& test : {OpCase{"MatMul", {}, {filled({256, 128}), ones({128, 256})}},
                             OpCase{"Conv", {}, {filled({4, 17, 17, 32}), ones({2, 2, 32, 64})}}}) {
    cuda::Status status = {};
    const auto excess = [&](bool tf32) {
      return RunCase(test, status, 0, {tf32, Libraries::kAlways}).back().At(0) - 128;
    };
    EXPECT_NEAR(excess(false), 0x1p-7, 0x1p-12) << test.op;
    EXPECT_NEAR(excess(true), 0, 0x1p-6) << test.op;
  }
}

}  // namespace
}  // namespace gr::testing
