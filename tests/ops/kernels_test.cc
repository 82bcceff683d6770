// The CPU kernels, and the shortcuts that stand in for kernels, against the reference.
#include <hwy/targets.h>

#include <algorithm>
#include <cmath>
#include <cstdlib>
#include <set>

#include "graphrun/graph/kernel.h"
#include "tests/ops/cases/table.h"
#include "tests/ops/each_op.h"
#include "tests/ops/reference/philox.h"

namespace gr::testing {
namespace {

std::vector<Tensor> RunOnCpu(const OpContext& context, std::vector<Tensor>& inputs) {
  return RunKernel(CpuKernels(), context, inputs);
}

// The same bits, except that one NaN is as good as another.
bool Identical(const Tensor& a, const Tensor& b) {
  if (a == b || !IsFloat(a.dtype())) return a == b;
  for (int64_t i = 0; i < a.elements(); ++i) {
    if (std::isnan(a.At(i)) && std::isnan(b.At(i))) continue;
    if (a.At(i) != b.At(i) || std::signbit(a.At(i)) != std::signbit(b.At(i))) return false;
  }
  return true;
}

bool OnBaseline() { return std::getenv("GRAPHRUN_TEST_BASELINE") != nullptr; }

class CpuKernel : public ::testing::TestWithParam<std::string> {
 protected:
  static void SetUpTestSuite() {
    if (OnBaseline()) hwy::SetSupportedTargetsForTest(HWY_STATIC_TARGET);
  }
};

TEST_P(CpuKernel, AgreesWithTheReferenceWhereverItsBuffersLie) {
  for (const OpCase& test : CasesOf(GetParam())) {
    // Large cases test how work is cut, which does not depend on the vector unit.
    if (OnBaseline() && InputElements(test) > 10000) continue;
    std::vector<Tensor> plain;
    EXPECT_TRUE(AgreesWithReference(test, [&](const OpContext& context, std::vector<Tensor>& in) {
      return plain = RunOnCpu(context, in);
    }));
    if (plain.empty()) continue;

    Graph graph;
    const Value node = test.AddTo(graph);
    std::vector<Tensor> inputs = test.MakeInputs();
    std::vector<Tensor> awkward;
    ASSERT_NO_THROW(awkward = RunAwkwardly({graph.def(), node.node()}, inputs)) << test.Describe();
    for (size_t i = 0; i < plain.size(); ++i) {
      EXPECT_TRUE(Identical(awkward[i], plain[i])) << test.Describe() << ", output " << i;
    }
  }
}

// tests/runtime/cuda/kernels runs the cases of the ops that only GPUs have.
std::vector<std::string> CpuOps() {
  std::vector<std::string> ops = OpsWithCases();
  for (const char* op : {"CheckAllFinite", "MatMulActivationGrad", "ReluConvPoolGradInput"}) {
    std::erase(ops, op);
  }
  return ops;
}

INSTANTIATE_TEST_SUITE_P(, CpuKernel, ::testing::ValuesIn(CpuOps()),
                         [](const auto& info) { return info.param; });

TEST(OpShortcuts, WhatPlansPutInANodesPlaceIsItsResult) {
  int shortcuts = 0;
  for (const OpCase& test : OpCases()) {
    const OpDef& op = FindOp(test.op);
    if (!op.forwards && !op.folds) continue;
    Graph graph;
    const OpContext context(graph.def(), test.AddTo(graph).node());
    const std::optional<int> input = op.forwards ? op.forwards(context) : std::nullopt;
    const std::optional<Tensor> folded = op.folds ? op.folds(context) : std::nullopt;
    if (!input && !folded) continue;
    ++shortcuts;
    EXPECT_TRUE(AgreesWithReference(test, [&](const OpContext&, std::vector<Tensor>& in) {
      return std::vector{input ? in[*input] : *folded};
    }));
  }
  EXPECT_GT(shortcuts, 50);
}

TEST(OpCases, EveryRegisteredOpHasOne) {
  // The placer or the planner consumes these, and their tests cover them.
  const std::set<std::string> never_run = {"Input",
                                           "Constant",
                                           "Variable",
                                           "Blank",
                                           "AllReduce",
                                           "SumOverBatch",
                                           "ReduceScatter",
                                           "BroadcastFromTower",
                                           "FirstCopy",
                                           "KeepOnTower",
                                           "AllGather",
                                           "OwnRows",
                                           "Barrier",
                                           "TowerIndex",
                                           "TowerCount",
                                           "Send",
                                           "Recv",
                                           "Piece",
                                           "Carve",
                                           "Unshard",
                                           "CollectiveReduce",
                                           "CollectiveScatter",
                                           "CollectiveGather",
                                           "CollectiveBarrier",
                                           "DataSize"};
  for (const std::string& op : never_run) EXPECT_FALSE(CpuKernels().Has(FindOp(op).name)) << op;
  // tests/runtime and tests/nn hold these against the ops that they stand for, or against PyTorch.
  const std::set<std::string> made_of_others = {
      "LinearCrossEntropy", "RowLoop", "NarrowLayers", "Argument", "Scan", "While", "Cond",
      "LbfgsStep"};
  const std::vector<std::string> covered = OpsWithCases();
  for (const OpDef* op : RegisteredOps()) {
    EXPECT_TRUE(never_run.contains(op->name) || made_of_others.contains(op->name) ||
                std::binary_search(covered.begin(), covered.end(), op->name))
        << op->name << " needs a case in tests/ops/cases and a formula in tests/ops/reference";
  }
}

TEST(OpCases, TheComparisonNoticesAWrongKernel) {
  const OpCase test = {"Exp", {}, {Any(kFloat32, {9})}, Tolerance::kOfElement};
  const auto spoiled = [&](const std::function<void(Tensor&, Tensor&)>& spoil) {
    return AgreesWithReference(test, [&](const OpContext& context, std::vector<Tensor>& in) {
      std::vector<Tensor> out = RunReference(context, in);
      spoil(in[0], out[0]);
      return out;
    });
  };
  EXPECT_TRUE(spoiled([](Tensor&, Tensor&) {}));
  EXPECT_FALSE(spoiled([](Tensor&, Tensor& y) { y.Set(8, y.At(8) * (1 + 2e-6)); }));
  EXPECT_FALSE(spoiled([](Tensor&, Tensor& y) { y.Set(8, kNan); }));
  EXPECT_FALSE(spoiled([](Tensor& x, Tensor&) { x.Set(0, 7); }));
  EXPECT_FALSE(spoiled([](Tensor&, Tensor&) { throw std::runtime_error("no"); }));
}

// The known answers that D. E. Shaw Research publishes with Random123.
TEST(ReferencePhilox, GivesThePublishedAnswers) {
  using reference::Philox;
  using reference::Words;
  EXPECT_EQ(Philox({0, 0, 0, 0}, {0, 0}), (Words{0x6627e8d5, 0xe169c58d, 0xbc57ac4c, 0x9b00dbd8}));
  EXPECT_EQ(Philox({~0U, ~0U, ~0U, ~0U}, {~0U, ~0U}),
            (Words{0x408f276d, 0x41c83b0e, 0xa20bc7c6, 0x6d5451fd}));
  EXPECT_EQ(Philox({0x243f6a88, 0x85a308d3, 0x13198a2e, 0x03707344}, {0xa4093822, 0x299f31d0}),
            (Words{0xd16cfe09, 0x94fdcceb, 0x5001e420, 0x24126ea1}));
}

}  // namespace
}  // namespace gr::testing
