#include "graphrun/runtime/cpu/row_loops.h"

#include <algorithm>
#include <set>

#include "graphrun/graph/half_kernels.h"
#include "graphrun/graph/passes.h"
#include "graphrun/graph/subgraph.h"
#include "graphrun/ops/scalar_ops.h"
#include "graphrun/ops/type_rules.h"
#include "graphrun/runtime/compiler/fusion/rewriter.h"

namespace gr {
namespace {

using fusion::Rewriter;

bool HasRowsOf(const Shape& shape, const Shape& other) {
  return shape.rank() > 1 && shape.rank() == other.rank() &&
         std::equal(shape.begin(), shape.end() - 1, other.begin());
}

bool ReducesRows(const OpContext& context) {
  const Node& node = context.node();
  if (node.Is("LayerNorm") || node.Is("LayerNormGrad") || node.Is("Softmax")) return true;
  const bool reduces = node.Is("ReduceSum") || node.Is("ReduceMax") || node.Is("SumLike");
  return reduces && HasRowsOf(context.input(0).shape, context.output().shape) &&
         context.output().shape.back() == 1;
}

// Whether each row of the results follows from that row of the inputs, of which some have none.
bool WorksByRow(const OpContext& context, const Shape& rows) {
  const Node& node = context.node();
  const bool is_scalar_op = !node.op->view && ScalarOpNamed(node.op->name);
  if (!(is_scalar_op || ReducesRows(context)) || HasHalves(context)) return false;
  for (int i = 0; i < context.input_count(); ++i) {
    const Shape& shape = context.input(i).shape;
    if (shape.rank() > 1 && !HasRowsOf(shape, rows)) return false;
  }
  return HasRowsOf(context.output().shape, rows);
}

// A smaller tensor stays in the second-level cache as it is.
bool IsWorthALoop(const OpContext& context) {
  constexpr size_t kLeastBytes = 1 << 20;
  constexpr int64_t kLongestRow = 1 << 14;
  if (!ReducesRows(context)) return false;
  const TensorType& x = context.input(0);
  return x.bytes() >= kLeastBytes && x.shape.back() <= kLongestRow;
}

Types InferRowLoop(const OpContext& context) {
  const Shape& rows = context.input(0).shape;
  if (rows.rank() < 2 || rows.elements() < 1) Fail("the first argument needs rows");
  Types arguments;
  for (int i = 0; i < context.input_count(); ++i) arguments.push_back(context.input(i));
  const GraphDef body = BodyFor(context.attrs().GetGraph("body"), arguments);
  for (const Node& node : body.nodes) {
    if (!node.is_leaf() && !WorksByRow({body, node}, rows)) Fail("{} mixes rows", Describe(node));
  }
  Types results = ResultTypes(body);
  for (const TensorType& type : results) {
    if (!HasRowsOf(type.shape, rows)) Fail("the result {} lacks the rows", ToString(type));
  }
  return results;
}

const OpFamily kRowLoopOps({{.name = "RowLoop",
                             .summary = "(arguments...) -> a body's results, a few rows at a time",
                             .max_inputs = kAnyCount,
                             .attrs = {{"body", Subgraph(), kRequired}},
                             .infer = InferRowLoop,
                             .belongs_in = OpDef::BelongsIn::kPlans}});

// The nodes before `root` that can run in its place: whatever else uses them comes after it.
std::set<int> LoopEndingIn(const Rewriter& r, int root) {
  constexpr size_t kMostNodes = 48;
  const Shape& rows = r.node(root).types[0].shape;
  std::set<int> members;
  // From the latest down, so that a node's users are settled before it is.
  for (std::set<int> open = {root}; !open.empty() && members.size() < kMostNodes;) {
    const int n = open.extract(std::prev(open.end())).value();
    const auto is_in_the_way = [&](const Rewriter::Use& use) {
      return use.user != kOutside && use.user < root && !members.contains(use.user);
    };
    if (!r.MayJoin(n, root) || !WorksByRow({r.graph(), r.node(n)}, rows) ||
        std::ranges::any_of(r.uses(n), is_in_the_way)) {
      continue;
    }
    members.insert(n);
    for (const ValueId input : r.node(n).inputs) open.insert(input.node);
  }
  return members;
}

void MakeRowLoops(GraphDef& graph, const fusion::HasKernel& has_kernel) {
  const auto is_worth = [&](const Node& node) { return IsWorthALoop({graph, node}); };
  if (std::ranges::none_of(graph.nodes, is_worth)) return;
  Rewriter r(graph, has_kernel);
  for (int root = r.size() - 1; root >= 0; --root) {
    if (r.node(root).types.empty() || r.node(root).is_leaf()) continue;
    const std::set<int> members = LoopEndingIn(r, root);
    const bool has_reduction =
        std::ranges::any_of(members, [&](int n) { return is_worth(r.node(n)); });
    if (!has_reduction || members.size() < 2) continue;
    BecomeLoop(r, members, "RowLoop", {},
               [](const TensorType& type) { return type.shape.rank() > 1; });
  }
  r.Finish();
}

}  // namespace

std::vector<ValueId> LoopResults(const Rewriter& r, const std::set<int>& members) {
  // The last one becomes the loop, so its own results keep their numbers.
  const int root = *members.rbegin();
  std::vector<ValueId> results;
  results.reserve(members.size());
  for (int k = 0; k < std::ssize(r.node(root).types); ++k) results.push_back({root, k});
  for (const int n : members) {
    for (const auto [user, output] : r.uses(n)) {
      if (members.contains(user) || std::ranges::count(results, ValueId{n, output}) > 0) continue;
      results.push_back({n, output});
    }
  }
  return results;
}

void BecomeLoop(Rewriter& r, const std::set<int>& members, std::string_view op, Attrs attrs,
                const std::function<bool(const TensorType&)>& has_rows) {
  const int root = *members.rbegin();
  const std::vector<ValueId> results = LoopResults(r, members);
  const auto inside = [&](int n) { return members.contains(n); };
  std::vector<ValueId> arguments = BodyMaker(r.graph(), inside, {}).Needs(results);
  std::stable_partition(arguments.begin(), arguments.end(),
                        [&](ValueId a) { return has_rows(r.graph().type(a)); });
  attrs.Set("body", BodyMaker(r.graph(), inside, arguments).Make(results));
  if (!r.Become(root, op, arguments, std::move(attrs), {members.begin(), std::prev(members.end())}))
    return;
  for (int k = 0; k < std::ssize(results); ++k) {
    if (results[k].node != root) r.Redirect(results[k], {root, k});
  }
}

FusionPass RowLoopPass() {
  const auto facts = [](const OpContext& context, Ints& answers) {
    if (ReducesRows(context)) answers.push_back(IsWorthALoop(context));
  };
  return {.name = "row-loops", .run = MakeRowLoops, .facts = facts, .after_repeats = true};
}

}  // namespace gr
