// Attention in bfloat16 rounds other values than the reference does, so it has a bound of its own.
#include <gmock/gmock.h>

#include "graphrun/runtime/compiler/fusion/fused_attention.h"
#include "graphrun/runtime/cuda/gpu_support.h"
#include "tests/ops/cases/table.h"
#include "tests/runtime/cuda/kernels/machine.h"
#include "tests/runtime/cuda/kernels/run_node.h"

#define JOINED(a, b) a##b
#define NAMED(a, b) JOINED(a, b)

namespace gr::testing {
namespace {

struct Heads {
  int64_t queries, keys, key_width, value_width;
  std::vector<ScoreStep> steps;
  std::vector<CaseInput> operands;
  Attrs attrs;
};

// [queries, keys]: `seen` up to each query's own place, and then `hidden`.
CaseInput Causal(DType dtype, int64_t size, long double seen, long double hidden) {
  Numbers values;
  for (int64_t i = 0; i < size * size; ++i) values.push_back(i % size <= i / size ? seen : hidden);
  return Listed(dtype, {size, size}, values);
}

class NAMED(KERNEL_SUITE, Attention) : public ::testing::Test {
 protected:
  void SetUp() override {
    if (const std::string why = machine::WhyAbsent(); !why.empty()) GTEST_SKIP() << why;
  }

  // Two examples with two heads, which lie as [batch, places, heads, width].
  static OpCase CaseOf(const Heads& heads, bool backward) {
    const auto part = [](int64_t places, int64_t width) {
      return Any(kFloat32, {2, places, 2, width});
    };
    OpCase test = {backward ? "FusedAttentionGrad" : "FusedAttention",
                   heads.attrs,
                   {part(heads.queries, heads.key_width), part(heads.keys, heads.key_width),
                    part(heads.keys, heads.value_width)}};
    test.inputs.insert(test.inputs.end(), heads.operands.begin(), heads.operands.end());
    if (heads.attrs.Find("rate") != nullptr)
      test.inputs.insert(test.inputs.end(), {Listed(kInt64, {2}, {5, 6}), One(kInt64, 7)});
    if (backward) test.inputs.push_back(part(heads.queries, heads.value_width));
    Ints orders;
    for (int i = 0; i < (backward ? 7 : 4); ++i) orders.insert(orders.end(), {0, 2, 1, 3});
    Ints steps;
    for (const ScoreStep step : heads.steps) steps.push_back(static_cast<int64_t>(step));
    test.attrs.Set("orders", orders);
    test.attrs.Set("steps", steps);
    test.attrs.Set("bfloat16", true);
    test.attrs.Set("gives_scores", backward);
    return test;
  }

  static void ExpectClose(const Tensor& got, const Tensor& expected) {
    double largest = 0;
    for (const double value : expected.ToDoubles()) largest = std::fmax(largest, std::abs(value));
    for (int64_t i = 0; i < got.elements(); ++i) {
      ASSERT_THAT(got.At(i), ::testing::NanSensitiveDoubleNear(expected.At(i), largest / 64))
          << "element " << i;
    }
  }

  static void ExpectAgreement(const Heads& heads) {
    for (const bool backward : {false, true}) {
      const OpCase test = CaseOf(heads, backward);
      Graph graph;
      const Value node = test.AddTo(graph);
      const OpContext context(graph.def(), node.node());
      std::vector<Tensor> inputs = test.MakeInputs();
      const Kernel kernel = cuda::KernelMaker().Make(context);
      cuda::Status status = {};
      const std::vector<Tensor> got =
          RunNode(kernel, context, inputs, status, {.awkward = backward});
      const std::vector<Tensor> expected = RunReference(context, inputs);
      for (size_t k = 0; k < got.size(); ++k) {
        SCOPED_TRACE(test.op + ", output " + std::to_string(k));
        ExpectClose(got[k], expected[k]);
      }
    }
  }
};

using enum ScoreStep;

TEST_F(NAMED(KERNEL_SUITE, Attention), WithoutMasks) {
  ExpectAgreement({70, 5, 64, 64, {kMultiply}, {One(kFloat32, 0.125)}});
  ExpectAgreement({3, 66, 7, 81, {}, {}});
}

TEST_F(NAMED(KERNEL_SUITE, Attention), SkipsWhatACausalMaskHides) {
  ExpectAgreement({131,
                   131,
                   8,
                   8,
                   {kDivide, kKeepWhere},
                   {One(kFloat32, 3), Causal(kBool, 131, 1, 0), One(kFloat32, -kInf)}});
  ExpectAgreement(
      {67, 67, 8, 8, {kAdd, kMultiply}, {Causal(kFloat32, 67, 0, -3e38), One(kFloat32, 0.5)}});
}

TEST_F(NAMED(KERNEL_SUITE, Attention), DropsWhatTheDropoutOpWould) {
  for (const int64_t axis : {-1, 0, 1}) {
    ExpectAgreement({66,
                     67,
                     9,
                     6,
                     {kDivide, kAdd, kFillWhere},
                     {One(kFloat32, 4), Any(kFloat32, {2, 1, 67}), Any(kBool, {2, 1, 66, 67}),
                      One(kFloat32, -3)},
                     {{"rate", 0.25}, {"batch_axis", axis}}});
  }
}

TEST_F(NAMED(KERNEL_SUITE, Attention), QueriesThatSeeNoKey) {
  // The second example's are hidden.
  const CaseInput keeps = Listed(kBool, {2, 1, 1, 1}, {1, 0});
  // Evenly over all keys, as zeros, and as NaN.
  ExpectAgreement({5, 70, 8, 8, {kKeepWhere}, {keeps, One(kFloat32, -3e38)}});
  ExpectAgreement({5, 70, 8, 8, {kKeepWhere}, {keeps, One(kFloat32, -kInf)}, {{"guarded", true}}});
  ExpectAgreement({5, 70, 8, 8, {kKeepWhere}, {keeps, One(kFloat32, -kInf)}});
}

}  // namespace
}  // namespace gr::testing
