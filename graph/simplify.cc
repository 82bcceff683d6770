// The passes of passes.h that remove work.
#include <algorithm>
#include <unordered_set>

#include "graphrun/graph/kernel.h"
#include "graphrun/graph/messages.h"
#include "graphrun/graph/passes.h"

namespace gr {
namespace {

// A folded result may be as large as its inputs, or have this many elements.
constexpr int64_t kSmallConstant = 4096;

// The results of a node that is worth folding and whose inputs are all known; otherwise none.
std::optional<Tensor> Evaluate(const OpContext& context, const Evaluator& evaluate) {
  const OpDef& op = *context.node().op;
  if (!evaluate || context.input_count() == 0 || context.output_count() != 1 || op.impure ||
      op.checks || op.writes || op.sharing != Sharing::kFollowsInputs ||
      !context.output().shape.is_static()) {
    return std::nullopt;
  }
  std::vector<Tensor> inputs(context.input_count());
  int64_t input_elements = 0;
  for (int i = 0; i < context.input_count(); ++i) {
    if (!context.input(i).shape.is_static()) return std::nullopt;
    if (i >= op.shape_only_from) continue;
    if (context.constant(i) == nullptr) return std::nullopt;
    inputs[i] = *context.constant(i);
    input_elements += inputs[i].elements();
  }
  if (context.output().shape.elements() > std::max(input_elements, kSmallConstant)) {
    return std::nullopt;
  }
  try {
    return evaluate(context, inputs)[0];
  } catch (const Error&) {
    RethrowAt(Describe(context.node()), std::current_exception());
  }
}

// Whether the node's shape follows from the values of its inputs, which are then integer scalars.
bool TakesSizes(const GraphDef& graph, const Node& node) {
  const auto is_size = [&](ValueId input) { return graph.type(input) == TensorType{kInt64, {}}; };
  return node.types.size() == 1 && !node.types[0].shape.is_static() &&
         std::ranges::all_of(node.inputs, is_size);
}

// For each node of a sorted graph: whether some shape follows from its value.
std::vector<bool> SizeArithmetic(const GraphDef& graph) {
  std::vector<bool> needed(graph.nodes.size());
  for (size_t n = needed.size(); n-- > 0;) {
    const Node& node = graph.nodes[n];
    if (!needed[n] && !TakesSizes(graph, node)) continue;
    const int read = std::min(static_cast<int>(node.inputs.size()), node.op->shape_only_from);
    for (int i = 0; i < read; ++i) needed[node.inputs[i].node] = true;
  }
  return needed;
}

// The node stays, as an Identity or a Constant, for those that name it as a control dependency.
void Become(const GraphDef& graph, Node& node, std::string_view op, std::vector<ValueId> inputs,
            Attrs attrs) {
  node.op = &FindOp(op);
  node.inputs = std::move(inputs);
  node.attrs = std::move(attrs);
  InferNode(graph, node);
}

void BecomeConstant(const GraphDef& graph, Node& node, const Tensor& value) {
  // A constant that waits for something hands that on.
  for (const ValueId input : node.inputs) {
    if (graph.constant(input) == nullptr) continue;
    const std::vector<int>& after = graph.producer(input).after;
    node.after.insert(node.after.end(), after.begin(), after.end());
  }
  Become(graph, node, "Constant", {}, {{"value", value}});
}

void Redirect(Node& node, const std::map<ValueId, ValueId>& replacements) {
  for (ValueId& input : node.inputs) {
    if (const auto found = replacements.find(input); found != replacements.end()) {
      input = found->second;
    }
  }
}

size_t HashOfWork(const Node& node) {
  size_t hash = std::hash<const OpDef*>()(node.op) ^ node.attrs.Hash();
  const auto mix = [&](int number) { hash = hash * 1000003 + static_cast<size_t>(number); };
  for (const ValueId input : node.inputs) {
    mix(input.node);
    mix(input.output);
  }
  for (const int number : node.after) mix(number);
  for (const int number : {node.tower, node.micro_batch, node.device}) mix(number);
  return hash;
}

bool SameWork(const Node& a, const Node& b) {
  return a.op == b.op && a.inputs == b.inputs && a.after == b.after && a.tower == b.tower &&
         a.micro_batch == b.micro_batch && a.device == b.device && a.split == b.split &&
         a.attrs == b.attrs;
}

}  // namespace

void FoldConstants(GraphDef& graph, const Evaluator& evaluate) {
  const Evaluator on_cpu = [](const OpContext& context, std::vector<Tensor>& inputs) {
    return RunKernel(CpuKernels(), context, inputs);
  };
  const std::vector<bool> settles_shapes = SizeArithmetic(graph);
  std::map<ValueId, ValueId> replacements;
  for (int n = 0; n < std::ssize(graph.nodes); ++n) {
    Node& node = graph.nodes[n];
    Redirect(node, replacements);
    InferNode(graph, node);
    const OpContext context(graph, node);
    if (const auto kept = node.op->forwards ? node.op->forwards(context) : std::nullopt) {
      const ValueId result = node.inputs[*kept];
      Become(graph, node, "Identity", {result}, {});
      // A user that comes after a write would see another value in the variable itself.
      if (node.after.empty() && !graph.producer(result).Is("Variable")) {
        replacements[{n, 0}] = result;
      }
      continue;
    }
    std::optional<Tensor> value = node.op->folds ? node.op->folds(context) : std::nullopt;
    if (!value) value = Evaluate(context, !evaluate && settles_shapes[n] ? on_cpu : evaluate);
    if (value) BecomeConstant(graph, node, *value);
  }
  ReplaceUses(graph, replacements);
  Prune(graph);
}

void MergeCommonSubexpressions(GraphDef& graph) {
  const auto hash = [&](int n) { return HashOfWork(graph.nodes[n]); };
  const auto same = [&](int a, int b) { return SameWork(graph.nodes[a], graph.nodes[b]); };
  std::unordered_set<int, decltype(hash), decltype(same)> firsts(graph.nodes.size(), hash, same);
  // Between two late nodes a variable may change.
  const std::vector<bool> late = LateNodes(graph);
  std::map<ValueId, ValueId> replacements;
  for (int n = 0; n < std::ssize(graph.nodes); ++n) {
    Node& node = graph.nodes[n];
    Redirect(node, replacements);
    if (node.op->impure || late[n]) continue;
    const auto [first, is_new] = firsts.insert(n);
    for (int output = 0; !is_new && output < std::ssize(node.types); ++output) {
      replacements[{n, output}] = {*first, output};
    }
  }
  ReplaceUses(graph, replacements);
  Prune(graph);
}

}  // namespace gr
