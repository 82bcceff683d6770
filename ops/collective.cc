#include "graphrun/ops/collective.h"

#include "graphrun/base/limits.h"
#include "graphrun/base/messages.h"
#include "graphrun/graph/autodiff.h"
#include "graphrun/graph/op.h"
#include "graphrun/ops/elementwise.h"
#include "graphrun/ops/shape.h"
#include "graphrun/ops/type_rules.h"

namespace gr {
namespace {

using Values = std::vector<Value>;

void ExpectReduction(const OpContext& c) {
  const std::string& reduction = c.attrs().GetString("reduction");
  if (reduction != "sum" && reduction != "max" && reduction != "min") {
    Fail("expected the reduction 'sum', 'max' or 'min', got '{}'", reduction);
  }
}

Types InferReduced(const OpContext& c) {
  ExpectNumber(c.input(0), "the input");
  return {c.input(0)};
}

Types InferWithRoot(const OpContext& c) {
  const int64_t root = c.attrs().GetInt("root");
  if (root < 0) Fail("expected a tower's number as the root, got {}", root);
  return {c.input(0)};
}

// The number of rows depends on the number of towers.
Types InferOtherRows(const OpContext& c) {
  TensorType type = c.input(0);
  if (type.shape.empty()) Fail("expected a value with rows, got {}", ToString(type));
  type.shape[0] = kAnyDim;
  return {type};
}

Types InferNumber(const OpContext&) { return {{kInt64, {}}}; }

Types InferTreeReduce(const OpContext& c) {
  ExpectReduction(c);
  const int64_t tensors = c.attrs().GetInt("tensors");
  if (tensors < 1 || c.input_count() % tensors != 0) {
    Fail("{} inputs are not whole contributions of {} tensors", c.input_count(), tensors);
  }
  Types types;
  for (int i = 0; i < c.input_count(); ++i) {
    const TensorType& input = c.input(i);
    ExpectNumber(input, "a contribution");
    if (i < tensors) types.push_back(input);
    const TensorType& first = types[i % tensors];
    if (input.dtype != types[0].dtype || !Compatible(input.shape, first.shape)) {
      Fail("the towers disagree: one gives {} and another {}", ToString(first), ToString(input));
    }
  }
  const int64_t stacked = c.attrs().GetInt("stacked");
  if (stacked == 1) return types;
  const int64_t elements = types[0].shape.elements();
  if (stacked < 1 || stacked > kMaxProcesses || tensors != 1 || elements < 0 ||
      elements % stacked != 0)
    Fail("{} is not {} contributions to one tensor", ToString(types[0]), stacked);
  types[0].shape = {elements / stacked};
  return types;
}

Value KeepOnTower(const Value& x, int64_t root) {
  return x.graph().Add("KeepOnTower", {x}, {{"root", root}});
}

// Autodiff has already summed the gradient of a shared result over the towers.
Values AllReduceGradient(const GradientContext& c) {
  if (c.attrs.GetString("reduction") == "sum") return {c.gradient()};
  const Value holds_extreme = Cast(Equal(c.input(0), c.output()), c.output().dtype());
  const Value holders = AllReduce(holds_extreme);
  return {c.gradient() * holds_extreme / holders};
}

Values RootGradient(const GradientContext& c) {
  return {KeepOnTower(c.gradient(), c.attrs.GetInt("root"))};
}

const AttrDef kReduction{"reduction", std::string("sum")};
// Why the placer inserted it.
const AttrDef kReason{"reason", std::string()};
const AttrDef kRoot{"root", int64_t{0}};

const OpFamily kCollectiveOps({
    {.name = "AllReduce",
     .summary = "(x) -> the sum, maximum or minimum over the towers",
     .attrs = {kReduction, kReason},
     .infer =
         [](const OpContext& c) {
           ExpectReduction(c);
           return InferReduced(c);
         },
     .gradient = AllReduceGradient,
     .sharing = Sharing::kCrossToShared,
     .belongs_in = OpDef::BelongsIn::kUnplacedGraphs,
     .collective = OpDef::Collective::kAllReduce},
    {.name = "SumOverBatch",
     .summary = "(x) -> the sum over all towers and micro-batches",
     .attrs = {kReason},
     .infer = InferReduced,
     .gradient = [](const GradientContext& c) { return Values{c.gradient()}; },
     .sharing = Sharing::kCrossToShared,
     .belongs_in = OpDef::BelongsIn::kUnplacedGraphs,
     .collective = OpDef::Collective::kAllReduce,
     .spans_batch = true},
    {.name = "ReduceScatter",
     .summary = "(x) -> this tower's piece of the rows of the sum over the towers",
     .infer =
         [](const OpContext& c) {
           ExpectNumber(c.input(0), "the input");
           return InferOtherRows(c);
         },
     .gradient =
         [](const GradientContext& c) {
           return Values{ReshapeLike(AllGather(c.gradient()), c.input(0))};
         },
     .sharing = Sharing::kCrossToPerTower,
     .belongs_in = OpDef::BelongsIn::kUnplacedGraphs,
     .collective = OpDef::Collective::kReduceScatter},
    {.name = "BroadcastFromTower",
     .summary = "(x) -> the value of the tower `root`",
     .attrs = {kRoot},
     .infer = InferWithRoot,
     .gradient = RootGradient,
     .sharing = Sharing::kCrossToShared,
     .belongs_in = OpDef::BelongsIn::kUnplacedGraphs},
    {.name = "FirstCopy",
     .summary = "(x) -> the value of the first tower and micro-batch",
     .infer = [](const OpContext& c) { return Types{c.input(0)}; },
     .sharing = Sharing::kCrossToShared,
     .belongs_in = OpDef::BelongsIn::kUnplacedGraphs},
    {.name = "KeepOnTower",
     .summary = "(x) -> x on the tower `root`, and zeros on the others",
     .attrs = {kRoot},
     .infer = InferWithRoot,
     .gradient = RootGradient,
     .sharing = Sharing::kPerTower,
     .belongs_in = OpDef::BelongsIn::kUnplacedGraphs},
    {.name = "AllGather",
     .summary = "(x) -> the towers' rows, joined in tower order",
     .attrs = {kReason},
     .infer = InferOtherRows,
     .gradient =
         [](const GradientContext& c) {
           return Values{c.output().graph().Add("OwnRows", {c.gradient(), c.input(0)})};
         },
     .sharing = Sharing::kCrossToShared,
     .belongs_in = OpDef::BelongsIn::kUnplacedGraphs,
     .collective = OpDef::Collective::kAllGather},
    {.name = "OwnRows",
     .summary = "(gathered, like) -> the rows that AllGather(like) takes from this tower",
     .min_inputs = 2,
     .infer =
         [](const OpContext& c) {
           if (c.input(1).shape.empty() || c.input(0).shape.rank() != c.input(1).shape.rank()) {
             Fail("{} cannot be gathered from {}", ToString(c.input(0)), ToString(c.input(1)));
           }
           return Types{{c.input(0).dtype, c.input(1).shape}};
         },
     .shape_only_from = 1,
     .sharing = Sharing::kCrossToPerTower,
     .belongs_in = OpDef::BelongsIn::kUnplacedGraphs},
    {.name = "Barrier",
     .summary = "(xs...) -> true, once every tower has its xs",
     .max_inputs = kAnyCount,
     .infer =
         [](const OpContext&) {
           return Types{{kBool, {}}};
         },
     .sharing = Sharing::kCrossToShared,
     .belongs_in = OpDef::BelongsIn::kUnplacedGraphs,
     .collective = OpDef::Collective::kBarrier},
    {.name = "TowerIndex",
     .summary = "() -> the tower's number in the whole job",
     .min_inputs = 0,
     .infer = InferNumber,
     .sharing = Sharing::kPerTower,
     .belongs_in = OpDef::BelongsIn::kUnplacedGraphs},
    {.name = "TowerCount",
     .summary = "() -> the number of towers in the whole job",
     .min_inputs = 0,
     .infer = InferNumber,
     .impure = true,
     .belongs_in = OpDef::BelongsIn::kUnplacedGraphs},
    // If `stacked`, each input has that many rows. The first rows of all come first in the tree.
    {.name = "TreeReduce",
     .summary = "(contributions...) -> their sum, maximum or minimum, over the fixed tree",
     .max_inputs = kAnyCount,
     .attrs = {kReduction, {"tensors", int64_t{1}}, {"stacked", int64_t{1}}},
     .infer = InferTreeReduce,
     .flops =
         [](const OpContext& c) {
           double flops = 0;
           for (int i = 0; i < c.input_count(); ++i)
             flops += static_cast<double>(c.input(i).shape.elements());
           for (int i = 0; i < c.output_count(); ++i)
             flops -= static_cast<double>(c.output(i).shape.elements());
           return flops;
         },
     .gpu = OpDef::Gpu::kAnyDType,
     .takes_halves = true},
});

}  // namespace

Value AllReduce(const Value& x, Reduction reduction) {
  Graph graph = x.graph();
  if (reduction == Reduction::kMean) {
    const Value towers = Cast(TowerCount(graph), x.dtype());
    return AllReduce(x) / towers;
  }
  if (reduction == Reduction::kSum) return graph.Add("AllReduce", {x});
  const std::string name = reduction == Reduction::kMax ? "max" : "min";
  return graph.Add("AllReduce", {x}, {{"reduction", name}});
}

Value SumOverBatch(const Value& x) { return x.graph().Add("SumOverBatch", {x}); }

Value ReduceToTower(const Value& x, int root, Reduction reduction) {
  return KeepOnTower(AllReduce(x, reduction), root);
}

Value ReduceScatter(const Value& x) { return x.graph().Add("ReduceScatter", {x}); }

Value BroadcastFromTower(const Value& x, int root) {
  return x.graph().Add("BroadcastFromTower", {x}, {{"root", int64_t{root}}});
}

Value AllGather(const Value& x) { return x.graph().Add("AllGather", {x}); }

Value Barrier(const std::vector<Value>& values) {
  if (values.empty()) Fail("a barrier needs at least one value to wait for");
  return values[0].graph().Add("Barrier", values);
}

Value TowerIndex(Graph graph) { return graph.Add("TowerIndex", {}); }

Value TowerCount(Graph graph) { return graph.Add("TowerCount", {}); }

}  // namespace gr
