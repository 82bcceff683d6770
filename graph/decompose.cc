#include "graphrun/graph/decompose.h"

#include <algorithm>

#include "graphrun/base/messages.h"

namespace gr {
namespace {

using Wanted = std::function<bool(const OpContext&)>;

// The placer has not seen the parts, so they may do nothing that concerns it.
bool IsPlainArithmetic(const Node& part) {
  const OpDef& op = *part.op;
  return !op.impure && !op.writes && !op.random && op.sharing == Sharing::kFollowsInputs;
}

// Copies graphs into one, node by node.
class Decomposer {
 public:
  // What became of a node.
  struct Copy {
    int node;
    std::vector<ValueId> values;
  };

  explicit Decomposer(const Wanted& wanted) : wanted_(wanted) {}

  GraphDef& result() { return result_; }

  // Appends the nodes that have no entry in `copies` yet, and gives them one.
  void AppendAll(std::vector<Node> nodes, std::vector<Copy>& copies, const std::vector<int>& after,
                 int depth) {
    while (copies.size() < nodes.size()) {
      Node& node = nodes[copies.size()];
      for (ValueId& input : node.inputs) input = copies[input.node].values[input.output];
      for (int& earlier : node.after) earlier = copies[earlier].node;
      node.after.insert(node.after.end(), after.begin(), after.end());
      // Before placement, a part differs between towers if its inputs do.
      if (depth > 0 && !result_.placement) InferNode(result_, node);
      const bool replace = node.op->decompose && wanted_({result_, node});
      copies.push_back(replace ? AppendParts(std::move(node), depth) : Append(std::move(node)));
    }
  }

 private:
  Copy Append(Node node) {
    Copy copy{static_cast<int>(result_.nodes.size())};
    for (int k = 0; k < std::ssize(node.types); ++k) copy.values.push_back({copy.node, k});
    result_.nodes.push_back(std::move(node));
    return copy;
  }

  Copy AppendParts(Node node, int depth) {
    ExpectDecompositionToEnd(node, depth);
    GraphDef parts = DecompositionOf({result_, node});
    std::vector<Copy> copies;
    for (const ValueId input : node.inputs) copies.push_back({input.node, {input}});
    AppendAll(std::move(parts.nodes), copies, node.after, depth + 1);

    std::vector<ValueId> values;
    for (const OutputDef& output : parts.outputs) {
      values.push_back(copies[output.value.node].values[output.value.output]);
    }
    node.op = &FindOp("Identity");
    node.inputs = {values[0]};
    node.attrs = {};
    values[0] = result_.Add(std::move(node));
    return {values[0].node, values};
  }

  const Wanted& wanted_;
  GraphDef result_;
};

}  // namespace

std::vector<Value> AddDecomposition(const Graph& graph, const Node& node,
                                    const std::vector<Value>& inputs) {
  const std::vector<Node>& nodes = graph.def().nodes;
  const size_t first = nodes.size();
  try {
    std::vector<Value> outputs = node.op->decompose(inputs, node.attrs);
    if (outputs.empty() || outputs.size() != node.types.size()) {
      Fail("it gives {} outputs, not {}", outputs.size(), node.types.size());
    }
    for (size_t k = 0; k < outputs.size(); ++k) {
      const TensorType& type = outputs[k].type();
      if (outputs[k].graph() != graph) Fail("output {} is in another graph", k);
      if (type.dtype == node.types[k].dtype && Compatible(type.shape, node.types[k].shape))
        continue;
      Fail("output {} is {}, not {}", k, ToString(type), ToString(node.types[k]));
    }
    for (size_t n = first; n < nodes.size(); ++n) {
      if (!IsPlainArithmetic(nodes[n])) Fail("it may not use the op {}", nodes[n].op->name);
    }
    return outputs;
  } catch (const InputError& error) {
    Fail("the decomposition of {}: {}", Describe(node), error.what());
  }
}

GraphDef DecompositionOf(const OpContext& context) {
  const Node& node = context.node();
  Graph graph;
  std::vector<Value> inputs;
  inputs.reserve(context.input_count());
  for (int i = 0; i < context.input_count(); ++i) {
    inputs.push_back(graph.Add("Blank", {}, {{"type", context.input(i)}}));
  }
  const std::vector<Value> outputs = AddDecomposition(graph, node, inputs);
  GraphDef parts{.nodes = graph.def().nodes};
  for (const Value& output : outputs) parts.outputs.push_back({output.name(), output.id()});
  for (Node& part : parts.nodes) {
    part.name = node.name + "/" + part.name;
    part.role = node.role;
    part.origin = node.origin;
    part.stage = node.stage;
    part.local = node.local;
    part.built_in = node.local && node.built_in;
    part.source = node.source;
    part.device = node.device;
    part.tower = node.tower;
    part.micro_batch = node.micro_batch;
  }
  return parts;
}

void Decompose(GraphDef& graph, const Wanted& wanted) {
  const auto is_replaced = [&](const Node& node) {
    return node.op->decompose && wanted({graph, node});
  };
  if (std::ranges::none_of(graph.nodes, is_replaced)) return;

  Decomposer decomposer(wanted);
  decomposer.result().placement = graph.placement;
  std::vector<Decomposer::Copy> copies;
  decomposer.AppendAll(std::move(graph.nodes), copies, {}, 0);
  graph.nodes = std::move(decomposer.result().nodes);
  const auto follow = [&](ValueId& value) { value = copies[value.node].values[value.output]; };
  for (MetricDef& metric : graph.metrics) {
    follow(metric.sum);
    if (metric.weight) follow(*metric.weight);
  }
  for (OutputDef& output : graph.outputs) follow(output.value);
  for (int& update : graph.updates) update = copies[update].node;
}

void ExpectDecompositionToEnd(const Node& node, int depth) {
  constexpr int kDeepest = 8;
  if (depth < kDeepest) return;
  Fail("the decomposition of op '{}' is nested more than {} deep; does it use the op itself?",
       node.op->name, kDeepest);
}

}  // namespace gr
