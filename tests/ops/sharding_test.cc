// Each op under each placement that its sharding rule allows, against the reference on the whole.
#include <fmt/core.h>

#include <algorithm>
#include <cstring>
#include <set>

#include "graphrun/base/error.h"
#include "graphrun/graph/kernel.h"
#include "graphrun/graph/sharding_rule.h"
#include "graphrun/ops/ops.h"
#include "graphrun/placer/placer.h"
#include "graphrun/runtime/session.h"
#include "tests/ops/cases/table.h"
#include "tests/ops/each_op.h"

namespace gr::testing {
namespace {

using Tensors = std::vector<Tensor>;

// The small cases that succeed. Sums in another order may round otherwise.
std::vector<OpCase> CasesToShard(const std::string& op) {
  std::vector<OpCase> cases = CasesOf(op);
  std::erase_if(cases, [](const OpCase& test) { return test.fails || InputElements(test) > 6000; });
  return cases;
}

int AxisLabelled(const Labels& labels, int label) {
  const auto found = std::ranges::find(labels, label);
  return found == labels.end() ? -1 : static_cast<int>(found - labels.begin());
}

// Copies `piece` out of the places [first, ...) of an axis of `whole`, or into them.
void CopyPiece(Tensor& whole, int axis, int64_t first, Tensor& piece, bool into_whole) {
  const Shape& shape = whole.shape();
  const int64_t inner =
      shape.elements(axis + 1, shape.rank()) * static_cast<int64_t>(SizeOf(whole.dtype()));
  const int64_t run = piece.shape()[axis] * inner;
  for (int64_t outer = 0; run > 0 && outer < shape.elements(0, axis); ++outer) {
    char* all = static_cast<char*>(whole.raw()) + (outer * shape[axis] + first) * inner;
    char* own = static_cast<char*>(piece.raw()) + outer * run;
    std::memcpy(into_whole ? all : own, into_whole ? own : all, run);
  }
}

Tensors RunOn(const OpCase& test, const Tensors& inputs) {
  Graph graph;
  std::vector<Value> values;
  for (const Tensor& input : inputs) values.push_back(graph.Constant(input));
  const Value node = graph.Add(test.op, values, test.attrs);
  Tensors copies;
  for (const Tensor& input : inputs) copies.push_back(input.Clone());
  return RunKernel(CpuKernels(), {graph.def(), node.node()}, copies);
}

Tensor Combined(const Tensor& a, const Tensor& b, Combine combine) {
  const char* op = combine == Combine::kSum   ? "Add"
                   : combine == Combine::kMax ? "Maximum"
                                              : "Minimum";
  return RunOn({op}, {a, b})[0];
}

// In three pieces, of which the second is empty and the last the largest.
Tensors RunInPieces(const OpCase& test, const OpContext& whole, Tensors& inputs, int label) {
  const ShardingRule rule = *ShardingRuleOf(whole);
  int64_t size = 0;
  for (size_t i = 0; i < inputs.size(); ++i) {
    if (const int axis = AxisLabelled(rule.inputs[i], label); axis >= 0)
      size = inputs[i].shape()[axis];
  }
  Tensors results;
  for (const auto [first, count] :
       {Range{0, size / 3}, Range{size / 3, 0}, Range{size / 3, size - size / 3}}) {
    Tensors own = inputs;
    for (int i = 0; i < std::ssize(inputs); ++i) {
      if (i == rule.first_row)
        own[i] = Tensor::Of<int64_t>({}, {inputs[i].data<int64_t>()[0] + first});
      const int axis = AxisLabelled(rule.inputs[i], label);
      if (axis < 0) continue;
      Shape shape = inputs[i].shape();
      shape[axis] = count;
      own[i] = Tensor(inputs[i].dtype(), shape);
      CopyPiece(inputs[i], axis, first, own[i], false);
    }
    Tensors pieces = RunOn(test, own);
    for (int k = 0; k < std::ssize(pieces); ++k) {
      const int axis = AxisLabelled(rule.outputs[k], label);
      if (k == std::ssize(results)) {
        results.push_back(axis < 0 ? pieces[k] : Tensor(whole.output(k)));
      } else if (axis < 0) {
        results[k] = Combined(results[k], pieces[k], rule.combine);
      }
      if (axis >= 0) CopyPiece(results[k], axis, first, pieces[k], true);
    }
  }
  return results;
}

// Each input of the set is the sum of two terms, which have its even and its odd elements.
Tensors RunOnTerms(const OpCase& test, const Tensors& inputs, const std::vector<int>& set) {
  Tensors terms[2] = {inputs, inputs};
  for (const int i : set) {
    const size_t bytes = SizeOf(inputs[i].dtype());
    for (const int parity : {0, 1}) {
      Tensor& term = terms[parity][i] = inputs[i].Clone();
      for (int64_t e = (parity + i) % 2; e < term.elements(); e += 2) {
        std::memset(static_cast<char*>(term.raw()) + e * bytes, 0, bytes);
      }
    }
  }
  const Tensors a = RunOn(test, terms[0]);
  const Tensors b = RunOn(test, terms[1]);
  return {Combined(a[0], b[0], Combine::kSum)};
}

// The node, with one axis of one input as the batch of five towers. Empty if it needs fixed sizes.
std::optional<Tensors> RunOnTowers(const OpCase& test, const Tensors& inputs, int cut, int axis,
                                   int micro_batches) {
  Graph graph;
  std::vector<Value> values;
  for (const Tensor& input : inputs) values.push_back(graph.Constant(input));
  Ints swap(inputs[cut].shape().size());
  for (int a = 0; a < std::ssize(swap); ++a) swap[a] = a == 0 ? axis : a == axis ? 0 : a;
  const Tensor fed = RunOn({"Transpose", {{"order", swap}}}, {inputs[cut]})[0];
  Shape shape = fed.shape();
  shape[0] = kBatch;
  values[cut] = Transpose(graph.Input("rows", fed.dtype(), shape), swap);
  Value node;
  try {
    node = graph.Add(test.op, values, test.attrs);
  } catch (const InputError&) {
    return std::nullopt;
  }
  const int outputs = static_cast<int>(node.node().types.size());
  for (int k = 0; k < outputs; ++k) graph.Output(std::to_string(k), node.output(k));
  Session session(graph,
                  {.towers = 5, .devices = "cpu:0", .threads = 1, .micro_batches = micro_batches});
  Tensors results;
  for (const auto& [name, value] : session.Run({{"rows", fed}})) results.push_back(value);
  return results;
}

OpCase AsASum(OpCase test) {
  test.tolerance = Tolerance::kOfTensor;
  return test;
}

// These write variables, test a whole value, or come after the pass. Their inputs are gathered.
const std::set<std::string> kWithoutRule = {"AllFinite",    "ApplyAdam", "ApplySgd", "Assign",
                                            "AssignAdd",    "AssignSub", "Check",    "NcclSum",
                                            "ReadVariable", "TreeReduce"};

// They have no cases. tests/nn runs them on each layout.
const std::set<std::string> kTestedWhole = {"Argument",  "Cond", "DataSize",
                                            "LbfgsStep", "Scan", "While"};

std::vector<std::string> OpsOfUnplacedGraphs() {
  std::vector<std::string> ops;
  for (const OpDef* op : RegisteredOps()) {
    const bool is_placers = op->name == "Piece" || op->name == "Carve" || op->name == "Unshard";
    if (op->belongs_in != OpDef::BelongsIn::kAnyGraph || op->leaf != OpDef::Leaf::kNo) continue;
    if (!is_placers && !kWithoutRule.contains(op->name) && !kTestedWhole.contains(op->name))
      ops.push_back(op->name);
  }
  return ops;
}

class ShardedOp : public ::testing::TestWithParam<std::string> {};

TEST_P(ShardedOp, EachCutOfItsRuleGivesTheWholeResult) {
  int cuts = 0;
  bool is_by_labels = true;
  for (const OpCase& test : CasesToShard(GetParam())) {
    Graph graph;
    const OpContext context(graph.def(), test.AddTo(graph).node());
    const std::optional<ShardingRule> rule = ShardingRuleOf(context);
    ASSERT_TRUE(rule) << "the op needs a sharding rule";
    is_by_labels = rule->kind == ShardingRule::Kind::kLabels;

    std::set<int> labels;
    for (const Labels& of_input : rule->inputs) labels.insert(of_input.begin(), of_input.end());
    for (const int label : labels) {
      if (!is_by_labels || !rule->Cuts(label)) continue;
      const bool sums = AxisLabelled(rule->outputs[0], label) < 0 && rule->combine == Combine::kSum;
      if (sums && !test.smooth && IsFloat(context.output().dtype)) continue;
      ++cuts;
      EXPECT_TRUE(AgreesWithReference(
          sums ? AsASum(test) : test,
          [&](const OpContext& whole, Tensors& in) { return RunInPieces(test, whole, in, label); }))
          << "label " << label;
    }
    for (const std::vector<int>& set : rule->linear) {
      if (!test.smooth || context.input(set[0]).dtype == kBool) continue;
      EXPECT_TRUE(AgreesWithReference(
          AsASum(test), [&](const OpContext&, Tensors& in) { return RunOnTerms(test, in, set); }))
          << "linear in input " << set[0];
    }
  }
  EXPECT_TRUE(cuts > 0 || !is_by_labels) << "the op needs a small case that its rule can cut";
}

// Whether the rule lets that axis be cut or not.
TEST_P(ShardedOp, TowersGiveTheWholeResultWhicheverAxisIsTheBatch) {
  constexpr size_t kMostPlacements = 12;
  std::set<std::string> placements;
  bool takes_rows = false;
  for (const OpCase& test : CasesToShard(GetParam())) {
    const Tensors inputs = test.MakeInputs();
    const bool is_plain =
        test.smooth || std::ranges::none_of(CasesToShard(GetParam()), &OpCase::smooth);
    for (int i = 0; i < std::ssize(inputs) && is_plain; ++i) {
      const Shape& shape = inputs[i].shape();
      takes_rows |= shape.rank() > 0;
      for (int axis = 0; axis < shape.rank() && placements.size() < kMostPlacements; ++axis) {
        const std::string placement = fmt::format("input {}, axis {} of {}", i, axis, shape.rank());
        if (shape[axis] < 2 || placements.contains(placement)) continue;
        const auto results =
            RunOnTowers(test, inputs, i, axis, 1 + static_cast<int>(placements.size() % 2));
        if (!results) continue;
        placements.insert(placement);
        EXPECT_TRUE(AgreesWithReference(AsASum(test), [&](const OpContext&, Tensors&) {
          return *results;
        })) << placement;
      }
    }
  }
  // The others are made from sizes, as in the placer's tests.
  const bool is_from_sizes = GetParam() == "Zeros" || GetParam() == "SizedZeros";
  EXPECT_EQ(takes_rows, !is_from_sizes);
  EXPECT_EQ(placements.empty(), is_from_sizes) << "the op needs a small case with rows";
}

INSTANTIATE_TEST_SUITE_P(, ShardedOp, ::testing::ValuesIn(OpsOfUnplacedGraphs()),
                         [](const auto& info) { return info.param; });

TEST(ShardingTable, TheTableNoticesAWrongRule) {
  const OpCase softmax = {"Softmax", {}, {Any(kFloat64, {4, 6})}, Tolerance::kOfTensor};
  const auto cut_along = [&](int label) {
    return AgreesWithReference(softmax, [&](const OpContext& whole, Tensors& in) {
      return RunInPieces(softmax, whole, in, label);
    });
  };
  EXPECT_TRUE(cut_along(1));
  EXPECT_FALSE(cut_along(0));
  EXPECT_FALSE(AgreesWithReference(
      softmax, [&](const OpContext&, Tensors& in) { return RunOnTerms(softmax, in, {0}); }));
}

}  // namespace
}  // namespace gr::testing
