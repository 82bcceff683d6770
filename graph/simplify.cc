// The passes of passes.h that remove work.
#include "graphrun/graph/simplify.h"

#include <algorithm>
#include <unordered_set>

#include "graphrun/base/messages.h"
#include "graphrun/graph/kernel.h"

namespace gr {
namespace {

// A folded result may have this many elements, whatever its inputs.
constexpr int64_t kSmallConstant = 4096;
// Inputs may be joined up to this many. Otherwise a few dozen nodes could double one into
// terabytes.
constexpr int64_t kJoinedConstant = 1 << 18;
// More work than this, and than a few passes over the inputs, is left to the run.
constexpr double kMostFoldedFlops = 1 << 30;
constexpr double kMostFoldedFlopsPerElement = 64;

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
  int64_t largest_input = 0;
  for (int i = 0; i < context.input_count(); ++i) {
    if (!context.input(i).shape.is_static()) return std::nullopt;
    if (i >= op.shape_only_from) continue;
    if (context.constant(i) == nullptr) return std::nullopt;
    inputs[i] = *context.constant(i);
    input_elements += inputs[i].elements();
    largest_input = std::max(largest_input, inputs[i].elements());
  }
  const int64_t most_elements =
      std::max({kSmallConstant, largest_input, std::min(input_elements, kJoinedConstant)});
  if (context.output().shape.elements() > most_elements ||
      Flops(context) >
          kMostFoldedFlops + kMostFoldedFlopsPerElement * static_cast<double>(input_elements)) {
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

void Redirect(Node& node, const std::map<ValueId, ValueId>& replacements) {
  for (ValueId& input : node.inputs) {
    if (const auto found = replacements.find(input); found != replacements.end()) {
      input = found->second;
    }
  }
}

// Turns nodes into constants, and holds no more of their values than are still needed.
class ConstantMaker {
 public:
  explicit ConstantMaker(GraphDef& graph) : graph_(graph) {
    for (const std::vector<int>& users : Users(graph)) uses_.push_back(users.size());
  }

  // The users of node `from` will take node `to`.
  void MoveUses(int from, int to) { uses_[to] += uses_[from]; }

  void Fold(Node& node, const Tensor& value) {
    for (const ValueId input : node.inputs) {
      if (graph_.constant(input) == nullptr) continue;
      InheritWaits(node, input.node);
      if (--uses_[input.node] == 0) graph_.nodes[input.node].attrs.Set("value", Tensor());
    }
    Become(graph_, node, "Constant", {}, {{"value", value}});
  }

 private:
  static constexpr size_t kMostInherited = 64;

  // A constant that waits for something hands that on. Along a chain the lists would grow without
  // bound, so for a long one the constant itself stands in.
  void InheritWaits(Node& node, int constant) {
    const std::vector<int>& after = graph_.nodes[constant].after;
    if (after.size() <= kMostInherited) {
      node.after.insert(node.after.end(), after.begin(), after.end());
    } else {
      node.after.push_back(constant);
      ++uses_[constant];
    }
  }

  GraphDef& graph_;
  // By node. May count too many, but never too few.
  std::vector<size_t> uses_;
};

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
         a.micro_batch == b.micro_batch && a.device == b.device && a.stage == b.stage &&
         a.attrs == b.attrs;
}

}  // namespace

Simplification Simplify(const OpContext& context, const Evaluator& evaluate) {
  const OpDef& op = *context.node().op;
  if (const auto kept = op.forwards ? op.forwards(context) : std::nullopt) return {kept};
  std::optional<Tensor> value = op.folds ? op.folds(context) : std::nullopt;
  return {.value = value ? std::move(value) : Evaluate(context, evaluate)};
}

void FoldConstants(GraphDef& graph, const Evaluator& evaluate) {
  FoldConstants(graph, evaluate, {});
}

void FoldConstants(GraphDef& graph, const Evaluator& evaluate, const FoldWatcher& watch) {
  const Evaluator on_cpu = [](const OpContext& context, std::vector<Tensor>& inputs) {
    return RunKernel(CpuKernels(), context, inputs);
  };
  const std::vector<bool> settles_shapes = SizeArithmetic(graph);
  ConstantMaker constants(graph);
  std::map<ValueId, ValueId> replacements;
  for (int n = 0; n < std::ssize(graph.nodes); ++n) {
    Node& node = graph.nodes[n];
    Redirect(node, replacements);
    InferNode(graph, node);
    const Evaluator& evaluator = !evaluate && settles_shapes[n] ? on_cpu : evaluate;
    const Simplification how = Simplify({graph, node}, evaluator);
    if (watch) watch(n, evaluator, how);
    if (how.value) {
      constants.Fold(node, *how.value);
    } else if (how.forwarded) {
      const ValueId result = node.inputs[*how.forwarded];
      Become(graph, node, "Identity", {result}, {});
      // A user that comes after a write would see another value in the variable itself.
      if (node.after.empty() && !graph.producer(result).is_variable()) {
        replacements[{n, 0}] = result;
        constants.MoveUses(n, result.node);
      }
    }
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
