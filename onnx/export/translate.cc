// Walks a graph, and gathers what cannot be translated.
#include <algorithm>
#include <set>

#include "graphrun/base/messages.h"
#include "graphrun/graph/core_ops.h"
#include "graphrun/graph/decompose.h"
#include "graphrun/onnx/export/control_flow.h"

namespace gr::onnx_export {
namespace {

using Kind = DraftNode::Kind;

const Rules& AllRules() {
  static const Rules kRules = [] {
    Rules rules = ElementwiseRules();
    rules.merge(ShapeRules());
    rules.merge(ReductionRules());
    rules.merge(WindowRules());
    return rules;
  }();
  return kRules;
}

// Control dependencies order the writes of a step, and mean nothing to inference.
std::vector<bool> Ancestors(const GraphDef& graph) {
  std::vector<bool> reached(graph.nodes.size());
  for (const OutputDef& output : graph.outputs) reached[output.value.node] = true;
  for (size_t n = graph.nodes.size(); n-- > 0;) {
    if (!reached[n]) continue;
    for (const ValueId input : graph.nodes[n].inputs) reached[input.node] = true;
  }
  return reached;
}

// For each output of a node, whether the graph's outputs need it.
std::vector<bool> UsedOutputs(const GraphDef& graph, const Node& node) {
  std::vector<bool> used(node.types.size());
  const auto mark = [&](ValueId value) {
    if (&graph.producer(value) == &node) used[value.output] = true;
  };
  const std::vector<bool> reached = Ancestors(graph);
  for (size_t n = 0; n < reached.size(); ++n) {
    if (reached[n]) std::ranges::for_each(graph.nodes[n].inputs, mark);
  }
  for (const OutputDef& output : graph.outputs) mark(output.value);
  return used;
}

class Translator {
 public:
  explicit Translator(const GraphDef& graph)
      : graph_(graph), reached_(Ancestors(graph)), values_(graph.nodes.size()) {}

  Translation Run() && {
    // First, since the number of rows is read from one of them.
    for (size_t n = 0; n < graph_.nodes.size(); ++n) {
      if (!IsFed(graph_.nodes[n])) continue;
      draft_.set_source(graph_.nodes[n]);
      values_[n] = {draft_.AddLeaf(Kind::kInput)};
    }
    for (size_t n = 0; n < graph_.nodes.size(); ++n) {
      if (reached_[n] && !IsFed(graph_.nodes[n])) values_[n] = TranslateNode(graph_.nodes[n]);
    }
    Refs outputs;
    for (const OutputDef& output : graph_.outputs) outputs.push_back(RefOf(output.value));
    return {std::move(draft_), std::move(outputs)};
  }

 private:
  static bool IsFed(const Node& node) { return node.is_input() && !IsReservedInput(node); }

  Ref RefOf(ValueId value) {
    const Node& node = graph_.producer(value);
    draft_.set_source(node);
    return OutputOf(node, values_[value.node], value.output);
  }

  Ref OutputOf(const Node& node, const Refs& outputs, int k) {
    if (k < std::ssize(outputs)) return outputs[k];
    return draft_.Refuse(fmt::format("output {} of {}", k, node.op->name));
  }

  Refs TranslateNode(const Node& node) {
    Refs inputs;
    for (const ValueId input : node.inputs) inputs.push_back(RefOf(input));
    draft_.set_source(node);
    if (node.is_input()) return {Reserved(node.name)};
    if (node.is_variable()) return {Variable(OptionsOf(node))};
    return Apply(Call(graph_, node, draft_, inputs), CausesAmong(node, inputs), 0);
  }

  // If the node is refused, the reserved inputs that it takes are no further cause.
  Refs CausesAmong(const Node& node, const Refs& inputs) const {
    Refs causes;
    for (size_t i = 0; i < inputs.size(); ++i) {
      if (!IsReservedInput(graph_.producer(node.inputs[i]))) causes.push_back(inputs[i]);
    }
    return causes;
  }

  // By the op's rule, or else by its decomposition.
  Refs Apply(const Call& call, const Refs& causes, int depth) {
    const Node& node = call.node();
    if (node.is_constant()) return {draft_.Constant(node.attrs.GetTensor("value"))};
    if (node.Is("Scan") || node.Is("While") || node.Is("Cond")) {
      return TranslateWithBodies(call, UsedOutputs(call.graph, node),
                                 [&](const GraphDef& body, const Refs& arguments) {
                                   return Inline(body, arguments, depth);
                                 });
    }
    const auto rule = AllRules().find(node.op->name);
    if (rule == AllRules().end()) {
      if (node.op->decompose) return ApplyParts(call, depth);
      return {draft_.Refuse(node.op->name, causes)};
    }
    try {
      return {rule->second(call)};
    } catch (const InputError& error) {
      return {draft_.Refuse(fmt::format("{} {}", node.op->name, error.what()), causes)};
    }
  }

  Refs ApplyParts(const Call& call, int depth) {
    ExpectDecompositionToEnd(call.node(), depth);
    return Inline(DecompositionOf(call), call.in, depth + 1);
  }

  // The first nodes of `parts` stand for the arguments.
  Refs Inline(const GraphDef& parts, const Refs& arguments, int depth) {
    std::vector<Refs> values;
    for (const Ref input : arguments) values.push_back({input});
    const auto ref_of = [&](ValueId value) {
      return OutputOf(parts.producer(value), values[value.node], value.output);
    };
    while (values.size() < parts.nodes.size()) {
      const Node& part = parts.nodes[values.size()];
      Refs inputs;
      for (const ValueId input : part.inputs) inputs.push_back(ref_of(input));
      values.push_back(Apply(Call(parts, part, draft_, inputs), inputs, depth));
    }
    Refs outputs;
    for (const OutputDef& output : parts.outputs) outputs.push_back(ref_of(output.value));
    return outputs;
  }

  Ref Variable(const VariableOptions& options) {
    if (options.use == VariableUse::kInternal) {
      return draft_.Refuse("a variable that is not saved with the model");
    }
    if (options.sync != VariableSync::kMirrored) {
      return draft_.Refuse("a variable of which each tower has its own");
    }
    return draft_.AddLeaf(Kind::kVariable);
  }

  Ref Reserved(const std::string& name) {
    if (name == reserved::kTraining) return draft_.Scalar(0, kBool);
    if (reserved::BaseName(name) == reserved::kFirstRow) return draft_.Scalar(0, kInt64);
    // The rows of an input that is needed anyway, if there is one.
    for (const bool needed : {true, false}) {
      for (size_t n = 0; name == reserved::kRows && n < graph_.nodes.size(); ++n) {
        const Node& node = graph_.nodes[n];
        if (reached_[n] != needed || !IsFed(node) || !node.per_tower) continue;
        return draft_.SizeOf(values_[n][0], node.types[0].shape, 0);
      }
    }
    return draft_.Refuse("a reserved input");
  }

  const GraphDef& graph_;
  const std::vector<bool> reached_;
  // By node: as many of its first outputs as ONNX can say.
  std::vector<Refs> values_;
  Draft draft_;
};

std::vector<bool> Needed(const Draft& draft, const Refs& outputs) {
  std::vector<bool> needed(draft.nodes().size());
  for (const Ref output : outputs) needed[output.index] = true;
  for (size_t n = needed.size(); n-- > 0;) {
    if (!needed[n]) continue;
    for (const Ref input : draft.nodes()[n].inputs) needed[input.index] = true;
    std::fill_n(needed.begin() + static_cast<int64_t>(n), draft.nodes()[n].outputs, true);
    for (const DraftBody& body : draft.nodes()[n].bodies) {
      for (const auto& argument : body.arguments) needed[argument.value.index] = true;
      for (const auto& result : body.results) needed[result.value.index] = true;
    }
  }
  return needed;
}

void ExpectNoRefusals(const Translation& translation) {
  std::map<std::string, std::set<std::string>> nodes_by_cause;
  for (size_t n = 0; n < translation.needed.size(); ++n) {
    const DraftNode& node = translation.draft.nodes()[n];
    if (!translation.needed[n] || node.kind != Kind::kRefused) continue;
    nodes_by_cause[node.op].insert(node.source->name);
  }
  std::vector<std::string> causes;
  causes.reserve(nodes_by_cause.size());
  for (const auto& [cause, nodes] : nodes_by_cause) {
    causes.push_back(
        fmt::format("{} (node '{}'{})", cause, *nodes.begin(),
                    nodes.size() > 1 ? fmt::format(" and {} more", nodes.size() - 1) : ""));
  }
  if (!causes.empty())
    Fail("the graph's outputs need what ONNX cannot say: {}", Join(causes, "; "));
}

// In ONNX, a name stands for one value.
void ExpectDistinctNames(const GraphDef& graph, const Translation& translation) {
  std::map<std::string, int> leaves;
  for (int n = 0; n < std::ssize(translation.needed); ++n) {
    const DraftNode& node = translation.draft.nodes()[n];
    if (translation.needed[n] && node.is_leaf()) leaves[node.source->name] = n;
  }
  for (size_t i = 0; i < graph.outputs.size(); ++i) {
    const auto leaf = leaves.find(graph.outputs[i].name);
    if (leaf == leaves.end() || leaf->second == translation.outputs[i].index) continue;
    Fail("the output '{}' has the name of an input or a variable, which ONNX forbids", leaf->first);
  }
}

}  // namespace

Translation Translate(const GraphDef& graph) {
  if (graph.placement) Fail("a placed graph cannot be exported; take the graph that it came from");
  if (graph.outputs.empty()) Fail("the graph has no outputs to export; Graph::Output names one");
  Translation translation = Translator(graph).Run();
  translation.needed = Needed(translation.draft, translation.outputs);
  ExpectNoRefusals(translation);
  ExpectDistinctNames(graph, translation);
  return translation;
}

}  // namespace gr::onnx_export
