#include "graphrun/runtime/cpu/sparse_updates.h"

#include <algorithm>
#include <set>

#include "graphrun/graph/passes.h"
#include "graphrun/ops/geometry.h"
#include "graphrun/ops/type_rules.h"
#include "graphrun/ops/update_rules.h"
#include "graphrun/runtime/compiler/fusion/rewriter.h"

namespace gr {
namespace {

Types InferTouchedRows(const OpContext& context) {
  if (context.input(0).shape.empty()) Fail("the table needs an axis of rows");
  Types types = {{kInt64, {0}}};
  for (int i = 1; i < context.input_count(); ++i) {
    const auto& [dtype, shape] = context.input(i);
    if (IsFloat(dtype) || dtype == kBool || !shape.is_static())
      Fail("the indices must be integers of a known shape");
    types[0].shape[0] += context.input(i).shape.elements();
    types.push_back({kInt64, context.input(i).shape});
  }
  return types;
}

// Each takes the inputs of its dense op, and the rows before the gradient.
OpDef UpdateOfRows(OpDef op, const std::vector<int>& written) {
  op.min_inputs = op.max_inputs = written.back() + 3;
  op.infer = [written](const OpContext& context) {
    ExpectType(context.input(0), {kBool, {}}, "the gate");
    ExpectType(context.input(1), {kFloat64, {}}, "the rate");
    ExpectType(context.input(2), {kFloat64, {}}, "the gradient scale");
    if (written[0] > 3) {
      ExpectType(context.input(3), {kInt64, {}}, "the step count");
      ExpectAdamSettings(context);
      if (!context.attrs().GetBool("lazy")) Fail("only lazy Adam leaves the other rows alone");
    }
    const TensorType& table = context.input(written[0]);
    const TensorType& named = context.input(written.back() + 1);
    ExpectFloat(table, "the variable");
    if (table.shape.empty() || table.shape.elements() == 0 || named.shape.rank() != 1)
      Fail("it needs a table and a list of rows");
    for (const int i : written) ExpectType(context.input(i), table, "a slot");
    TensorType rows = table;
    rows.shape[0] = named.shape[0];
    ExpectType(named, {kInt64, named.shape}, "the rows");
    ExpectType(context.input(written.back() + 2), rows, "the gradient");
    return Types(written.size(), table);
  };
  op.flops = [](const OpContext& c) {
    return 4 * static_cast<double>(c.input(c.input_count() - 1).shape.elements());
  };
  op.writes = [written](const OpContext&) { return written; };
  op.belongs_in = OpDef::BelongsIn::kPlans;
  return op;
}

const OpFamily kSparseUpdateOps({
    {.name = "TouchedRows",
     .summary = "(like, indices...) -> the rows that they name, and their places among those",
     .min_inputs = 2,
     .max_inputs = kAnyCount,
     .attrs = {{"from_end", true}},
     .infer = InferTouchedRows,
     .belongs_in = OpDef::BelongsIn::kPlans},
    UpdateOfRows({.name = "ApplySgdToRows",
                  .summary = "(gate, rate, scale, variable, rows, gradient) -> the new variable"},
                 {3}),
    UpdateOfRows(
        {.name = "ApplyAdamToRows",
         .summary =
             "(gate, rate, scale, t, variable, mean, square, rows, gradient) -> the new state",
         .attrs = AdamAttrDefs()},
        {4, 5, 6}),
});

// For a smaller table, or more indices, sorting costs more than it saves.
bool TouchesFewRows(const OpContext& context) {
  constexpr size_t kLeastBytes = 1 << 20;
  constexpr int64_t kRowsPerIndex = 4;
  if (!context.node().Is("GatherGrad") || context.attrs().GetInt("axis") != 0) return false;
  const TensorType& table = context.output();
  return table.bytes() >= kLeastBytes &&
         context.input(1).shape.elements() * kRowsPerIndex <= table.shape[0];
}

// Whether it updates one variable, and changes nothing where the gradient is 0.
bool LeavesZerosAlone(const Node& node) {
  if (node.Is("ApplyAdam")) return node.types.size() == 3 && node.attrs.GetBool("lazy");
  return node.Is("ApplySgd") && node.types.size() == 1 && node.attrs.GetFloat("weight_decay") == 0;
}

// The gradient of one update, as sums of GatherGrads that nothing else needs whole.
class SparseGradient {
 public:
  SparseGradient(GraphDef& graph, const fusion::Rewriter& rewriter, int update)
      : graph_(graph), r_(rewriter), update_(update) {}

  // Adds the nodes whose types must be inferred again to `changed`.
  void MakeSparse(std::set<int>& changed) {
    const Node update = graph_.nodes[update_];
    if (!LeavesZerosAlone(update) || !Collect(update.inputs.back()) || !IsPrivate()) return;
    const Node first = graph_.nodes[*leaves_.begin()];
    std::vector<ValueId> inputs = {first.inputs[2]};
    for (const int leaf : leaves_) inputs.push_back(graph_.nodes[leaf].inputs[1]);
    const ValueId rows =
        Add("TouchedRows", inputs, {{"from_end", first.attrs.GetBool("from_end")}});
    TensorType type = first.types[0];
    type.shape[0] = graph_.type(rows).shape[0];
    const ValueId like = Add("Blank", {}, {{"type", type}});
    int output = 0;
    for (const int leaf : leaves_) {
      graph_.nodes[leaf].inputs[1] = {rows.node, ++output};
      graph_.nodes[leaf].inputs[2] = like;
    }
    Node& sparse = graph_.nodes[update_];
    sparse.op = &FindOp(update.op->name + "ToRows");
    if (update.Is("ApplySgd")) sparse.attrs = {};
    sparse.inputs.insert(sparse.inputs.end() - 1, rows);
    for (const ValueId value : values_) changed.insert(value.node);
  }

 private:
  ValueId Add(std::string_view op, std::vector<ValueId> inputs, Attrs attrs) {
    const Node& update = graph_.nodes[update_];
    return graph_.Add({.name = update.name + "/" + std::string(op),
                       .op = &FindOp(op),
                       .inputs = std::move(inputs),
                       .attrs = std::move(attrs),
                       .device = update.device});
  }

  bool Collect(ValueId gradient) {
    for (std::vector<ValueId> open = {gradient}; !open.empty();) {
      const ValueId value = open.back();
      open.pop_back();
      if (!values_.insert(value).second) continue;
      const Node& node = graph_.producer(value);
      if (graph_.type(value) != graph_.type(gradient) ||
          graph_.memory(node) != graph_.memory(graph_.nodes[update_])) {
        return false;
      }
      if (node.Is("Add") || (node.Is("TreeReduce") && node.attrs.GetString("reduction") == "sum" &&
                             node.attrs.GetInt("stacked") == 1)) {
        for (size_t i = value.output; i < node.inputs.size(); i += node.types.size()) {
          open.push_back(node.inputs[i]);
        }
        continue;
      }
      if (!TouchesFewRows({graph_, node})) return false;
      leaves_.insert(value.node);
      if (node.attrs != graph_.nodes[*leaves_.begin()].attrs ||
          node.attrs != graph_.nodes[*leaves_.rbegin()].attrs) {
        return false;
      }
    }
    return true;
  }

  bool IsPrivate() const {
    const auto takes_any_rows = [&](ValueId value, const fusion::Rewriter::Use& use) {
      if (use.output != value.output || use.user == update_) return true;
      if (use.user == kOutside) return false;
      const Node& user = graph_.nodes[use.user];
      for (int i = 0; i < std::ssize(user.inputs) && !user.Is("AllFinite"); ++i) {
        const int output = i % static_cast<int>(user.types.size());
        if (user.inputs[i] == value && !values_.contains({use.user, output})) return false;
      }
      return true;
    };
    return std::ranges::all_of(values_, [&](ValueId value) {
      return std::ranges::all_of(r_.uses(value.node),
                                 [&](const auto& use) { return takes_any_rows(value, use); });
    });
  }

  GraphDef& graph_;
  const fusion::Rewriter& r_;
  const int update_;
  std::set<ValueId> values_;
  std::set<int> leaves_;
};

void MakeUpdatesSparse(GraphDef& graph, const fusion::HasKernel& has_kernel) {
  const auto is_sparse = [&](const Node& node) { return TouchesFewRows({graph, node}); };
  if (std::ranges::none_of(graph.nodes, is_sparse)) return;
  const fusion::Rewriter rewriter(graph, has_kernel);
  std::set<int> changed;
  for (int n = 0, size = rewriter.size(); n < size; ++n)
    SparseGradient(graph, rewriter, n).MakeSparse(changed);
  for (const int n : changed) InferNode(graph, graph.nodes[n]);
  if (!changed.empty()) Sort(graph);
}

}  // namespace

FusionPass SparseUpdatePass() {
  const auto facts = [](const OpContext& context, Ints& answers) {
    if (context.node().Is("GatherGrad")) answers.push_back(TouchesFewRows(context));
  };
  return {"sparse-updates", MakeUpdatesSparse, facts, /*adds_sizes=*/true};
}

}  // namespace gr
