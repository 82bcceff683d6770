// A graph file may hold anything, so a type rule must refuse whatever its kernel cannot run.
#include <algorithm>
#include <optional>

#include "graphrun/base/error.h"
#include "graphrun/graph/kernel.h"
#include "tests/ops/cases/table.h"
#include "tests/ops/each_op.h"
#include "tests/ops/mutations.h"

namespace gr::testing {
namespace {

constexpr int64_t kMostHostileElements = 5000;

bool IsSmall(const TensorType& type) {
  try {
    return type.shape.is_static() && type.shape.elements() <= kMostHostileElements;
  } catch (const InputError&) {
    return false;
  }
}

// The reference visits every tap, and every place of an empty tensor's other axes.
bool IsCheapForTheReference(const OpContext& context) {
  constexpr double kMostFlops = 1e5;
  constexpr int64_t kLongestWindow = 100;
  const auto exceeds = [](const Ints& sizes, int64_t limit) {
    return std::ranges::any_of(sizes, [=](int64_t size) { return size > limit; });
  };
  for (int i = 0; i < context.input_count(); ++i) {
    if (exceeds(context.input(i).shape, kMostHostileElements)) return false;
  }
  const auto* window = std::get_if<Ints>(context.attrs().Find("pool_window"));
  return Flops(context) <= kMostFlops && !exceeds(context.output().shape, kMostHostileElements) &&
         (window == nullptr || !exceeds(*window, kLongestWindow));
}

// The formula then passes through infinity, and the result depends on the order of its terms.
bool OverflowsAdam(const OpCase& test, const std::vector<Tensor>& inputs) {
  if (!test.op.starts_with("ApplyAdam")) return false;
  const auto* decay = std::get_if<double>(test.attrs.Find("weight_decay"));
  return inputs[3].At(0) < 1 || (decay != nullptr && *decay > 1e30);
}

// What a planner asks of a node before it knows whether the node fits in memory.
void ExpectSoundRules(const OpContext& context) {
  const OpDef& op = *context.node().op;
  EXPECT_GE(Flops(context), 0);
  if (const std::optional<size_t> offset = op.view ? op.view(context) : std::nullopt) {
    EXPECT_LE(*offset + context.output().bytes(), context.input(0).bytes());
  }
  if (const std::optional<int> input = op.forwards ? op.forwards(context) : std::nullopt) {
    EXPECT_EQ(context.input(*input), context.output());
  }
}

class HostileNodes : public ::testing::Test {
 protected:
  // The node is refused, or runs within its buffers and gives what the reference gives. Returns the
  // type of its result if it ran.
  std::optional<TensorType> Try(OpCase test) {
    const bool small = std::ranges::all_of(test.inputs, IsSmall, &CaseInput::type);
    for (CaseInput& input : test.inputs) {
      if (!small && input.source == CaseInput::kConstant) input.source = CaseInput::kFed;
    }
    try {
      Graph graph;
      const OpContext context(graph.def(), test.AddTo(graph).node());
      const auto is_static = [](const Node& node) { return node.types[0].shape.is_static(); };
      if (!std::ranges::all_of(graph.def().nodes, is_static)) return std::nullopt;
      SCOPED_TRACE(test.Describe());
      ExpectSoundRules(context);
      if (!small || !std::ranges::all_of(context.node().types, IsSmall)) return std::nullopt;
      Run(test, context);
      return context.output();
    } catch (const InputError&) {
      ++refused_;
    } catch (const NumericsError&) {
      ++refused_;
    } catch (const std::exception& error) {
      ADD_FAILURE() << test.Describe() << ": " << error.what();
    }
    return std::nullopt;
  }

  // A stride, dilation, pad or window, up to the largest that the type rules allow.
  int64_t Setting(int64_t lowest) {
    return Pick({lowest, lowest, 1, 1, 1, 2, 2, 3, 40, 5000, 32767, 32768});
  }
  int64_t Pick(const Ints& choices) { return choices[random_() % choices.size()]; }
  void SetWindows(Attrs& attrs, const std::string& prefix) {
    const bool same = Pick({0, 0, 1}) == 1;
    attrs.Set(prefix + "strides", Ints{Setting(1), Setting(1)});
    attrs.Set(prefix + "padding", std::string(same ? "same" : "explicit"));
    attrs.Set(prefix + "pads", same ? Ints() : Ints{Setting(0), Setting(0), 0, Setting(0)});
  }

  std::mt19937_64 random_{7};
  int refused_ = 0;
  int compared_ = 0;

 private:
  void Run(OpCase& test, const OpContext& context) {
    constexpr size_t kMostScratchBytes = 128 << 20;
    if (NeedsKernel(context) && CpuKernels().Has(test.op)) {
      const Kernel kernel = CpuKernels().Make(context);
      ASSERT_LE(kernel.scratch_bytes + kernel.piece_scratch_bytes, kMostScratchBytes);
    }
    std::vector<Tensor> inputs = test.MakeInputs();
    // This throws if the kernel refuses the values.
    std::vector<Tensor> outputs = RunAwkwardly(context, inputs);
    if (!IsCheapForTheReference(context) || OverflowsAdam(test, inputs)) return;
    test.fails = false;
    test.tolerance = Tolerance::kOfTensor;
    EXPECT_TRUE(AgreesWithReference(test, [&](const OpContext&, std::vector<Tensor>& written) {
      written = inputs;
      return outputs;
    }));
    ++compared_;
  }
};

// A few, spread over the op's small cases.
std::vector<OpCase> SamplesOf(const std::string& op) {
  constexpr size_t kSamples = 3;
  std::vector<const OpCase*> small;
  for (const OpCase& test : OpCases()) {
    if (test.op != op || test.inputs.size() > 12 || InputElements(test) > 600) continue;
    small.push_back(&test);
  }
  std::vector<OpCase> samples;
  const size_t count = std::min(kSamples, small.size());
  samples.reserve(count);
  for (size_t i = 0; i < count; ++i) samples.push_back(*small[i * small.size() / count]);
  return samples;
}

TEST_F(HostileNodes, EachMutationOfEachOpIsRefusedOrComputedRightly) {
  for (const std::string& op : OpsWithCases()) {
    const std::vector<OpCase> samples = SamplesOf(op);
    EXPECT_FALSE(samples.empty()) << op << " needs a small case";
    for (const OpCase& sample : samples) {
      for (const Mutation& mutate : MutationsOf(sample)) {
        OpCase mutant = sample;
        mutate(mutant);
        Try(std::move(mutant));
      }
    }
  }
  EXPECT_GT(refused_, 10000);
  EXPECT_GT(compared_, 3000);
}

TEST_F(HostileNodes, SoArePairsOfMutations) {
  const auto mutate = [&](OpCase& test) {
    const std::vector<Mutation> mutations = MutationsOf(test);
    if (!mutations.empty()) mutations[random_() % mutations.size()](test);
  };
  for (const std::string& op : OpsWithCases()) {
    for (const OpCase& sample : SamplesOf(op)) {
      for (int i = 0; i < 8; ++i) {
        OpCase mutant = sample;
        mutate(mutant);
        mutate(mutant);
        Try(std::move(mutant));
      }
    }
  }
  EXPECT_GT(refused_, 1000);
  EXPECT_GT(compared_, 100);
}

// A mutation of one setting rarely leaves a gradient op's inputs in agreement, so these two work
// out the gradient's shape from the forward op.

TEST_F(HostileNodes, ConvolutionsTakeTheLargestSettings) {
  for (int trial = 0; trial < 400; ++trial) {
    const DType dtype = trial % 4 == 0 ? kFloat64 : kFloat32;
    const int64_t groups = Pick({1, 1, 2});
    const int64_t ins = Pick({1, 3});
    const CaseInput x = Coarse(dtype, {2, Pick({1, 2, 7}), Pick({1, 4, 9}), ins * groups});
    const CaseInput kernel =
        Coarse(dtype, {Pick({1, 2, 3}), Pick({1, 3}), ins, Pick({1, 3, 16}) * groups});
    Attrs attrs = {{"dilations", Ints{Setting(1), Setting(1)}}};
    SetWindows(attrs, "");
    if (groups > 1) attrs.Set("groups", groups);
    if (const std::optional<TensorType> y = Try({"Conv", attrs, {x, kernel}})) {
      EXPECT_TRUE(Try({"ConvGradInput", attrs, {Coarse(dtype, y->shape), kernel, x}}));
      EXPECT_TRUE(Try({"ConvGradKernel", attrs, {Coarse(dtype, y->shape), x, kernel}}));
    }

    attrs.Set("pool_window", Ints{2, Pick({2, 2, 1, 3})});
    attrs.Set("pool_strides", Ints{Setting(2), Setting(2)});
    if (const std::optional<TensorType> y = Try({"ConvPool", attrs, {x, kernel}})) {
      const CaseInput gradient = Coarse(dtype, y->shape);
      const CaseInput choice = Listed(kInt32, y->shape, {0, -1, 3, INT32_MAX, 1, 4, INT32_MIN});
      EXPECT_TRUE(Try({"ConvPoolGradInput", attrs, {gradient, choice, kernel, x}}));
      EXPECT_TRUE(Try({"ConvPoolGradKernel", attrs, {gradient, choice, x, kernel}}));
    }
  }
  EXPECT_GT(compared_, 400);
}

TEST_F(HostileNodes, PoolsTakeTheLargestSettings) {
  for (int trial = 0; trial < 1000; ++trial) {
    const CaseInput x = Coarse(kFloat32, {1, Pick({1, 2, 7}), Pick({1, 4, 9}), Pick({1, 17})});
    Attrs attrs = {{"window", Ints{Setting(1), Setting(1)}}};
    SetWindows(attrs, "");
    const std::optional<TensorType> y = Try({"MaxPool", attrs, {x}});
    if (!y) continue;
    const CaseInput gradient = Coarse(kFloat32, y->shape);
    const CaseInput choice = Listed(kInt32, y->shape, {0, -1, 3, INT32_MAX, 1, 40, INT32_MIN});
    EXPECT_TRUE(Try({"MaxPoolGrad", attrs, {gradient, choice, x}}));
    EXPECT_TRUE(Try({"AveragePool", attrs, {x}}));
    EXPECT_TRUE(Try({"AveragePoolGrad", attrs, {gradient, x}}));
  }
  EXPECT_GT(compared_, 400);
}

TEST_F(HostileNodes, WhereTakesAnyByteButZeroAsTrue) {
  const uint8_t bytes[] = {0, 255, 2};
  const OpCase test = {"Where", {}, {Any(kBool, {3}), One(kInt64, 5), One(kInt64, 7)}};
  Graph graph;
  const OpContext context(graph.def(), test.AddTo(graph).node());
  std::vector<Tensor> inputs = test.MakeInputs();
  inputs[0] = Tensor::View({kBool, {3}}, bytes);
  EXPECT_EQ(RunAwkwardly(context, inputs)[0].ToDoubles(), (std::vector<double>{7, 5, 5}));
}

}  // namespace
}  // namespace gr::testing
