#include "graphrun/graph/subgraph.h"

#include <algorithm>
#include <set>

#include "graphrun/base/messages.h"
#include "graphrun/graph/op.h"

namespace gr {
namespace {

bool SameNode(const Node& a, const Node& b) {
  return a.op == b.op && a.inputs == b.inputs && a.role == b.role && a.attrs == b.attrs;
}

}  // namespace

void ExpectFitForBody(const Node& node) {
  const OpDef& op = *node.op;
  const char* fault = op.writes                               ? "writes a variable"
                      : op.sharing != Sharing::kFollowsInputs ? "needs the other towers"
                      : op.decides_size                       ? "has a size that the data decides"
                      : op.leaf != OpDef::Leaf::kNo && !node.is_constant() ? "is no operation"
                      : op.belongs_in == OpDef::BelongsIn::kPlacedGraphs   ? "is the placer's"
                                                                           : nullptr;
  if (fault != nullptr) Fail("{} {}, so no loop or branch may hold it", Describe(node), fault);
}

Subgraph::Subgraph() : Subgraph(GraphDef()) {}

Subgraph::Subgraph(GraphDef def) {
  for (size_t n = ArgumentCount(def); n < def.nodes.size(); ++n) ExpectFitForBody(def.nodes[n]);
  def_ = std::make_shared<const GraphDef>(std::move(def));
}

bool Subgraph::operator==(const Subgraph& other) const {
  return def_ == other.def_ || (std::ranges::equal(def_->nodes, other.def_->nodes, SameNode) &&
                                std::ranges::equal(def_->outputs, other.def_->outputs, {},
                                                   &OutputDef::value, &OutputDef::value));
}

int ArgumentCount(const GraphDef& body) {
  return static_cast<int>(std::ranges::find_if_not(body.nodes, &Node::is_blank) -
                          body.nodes.begin());
}

GraphDef BodyFor(const Subgraph& body, std::span<const TensorType> arguments) {
  GraphDef def = body.def();
  if (ArgumentCount(def) != std::ssize(arguments)) {
    Fail("its body takes {} arguments, not {}", ArgumentCount(def), arguments.size());
  }
  for (size_t n = 0; n < def.nodes.size(); ++n) {
    Node& node = def.nodes[n];
    if (n < arguments.size()) node.attrs.Set("type", arguments[n]);
    InferNode(def, node);
    if (n < arguments.size()) node.per_tower = std::ranges::count(arguments[n].shape, kBatch) > 0;
  }
  return def;
}

std::vector<TensorType> ResultTypes(const GraphDef& body) {
  std::vector<TensorType> types;
  types.reserve(body.outputs.size());
  for (const OutputDef& output : body.outputs) types.push_back(body.type(output.value));
  return types;
}

std::vector<Value> Inline(const GraphDef& body, Graph graph, const std::vector<Value>& arguments) {
  std::vector<Value> values = arguments;
  while (values.size() < body.nodes.size()) {
    const Node& node = body.nodes[values.size()];
    std::vector<Value> inputs;
    for (const auto [n, k] : node.inputs)
      inputs.push_back(k == 0 ? values[n] : values[n].output(k));
    values.push_back(graph.Add(node.op->name, inputs, node.attrs));
  }
  return values;
}

std::vector<Value> ResultsAmong(const GraphDef& body, const std::vector<Value>& inlined) {
  std::vector<Value> results;
  for (const OutputDef& output : body.outputs) {
    const auto [n, k] = output.value;
    results.push_back(k == 0 ? inlined[n] : inlined[n].output(k));
  }
  return results;
}

ValueId BodyMaker::Replaced(ValueId value) const {
  const auto found = replaced_.find(value);
  return found == replaced_.end() ? value : found->second;
}

std::vector<int> BodyMaker::PartsFor(const std::vector<ValueId>& results) const {
  const std::set<ValueId> given(arguments_.begin(), arguments_.end());
  std::set<int> parts;
  for (std::vector<ValueId> open = results; !open.empty();) {
    const ValueId value = Replaced(open.back());
    open.pop_back();
    if (given.contains(value) || !inside_(value.node) || !parts.insert(value.node).second) continue;
    const std::vector<ValueId>& inputs = graph_.producer(value).inputs;
    open.insert(open.end(), inputs.begin(), inputs.end());
  }
  return {parts.begin(), parts.end()};
}

std::vector<ValueId> BodyMaker::Needs(const std::vector<ValueId>& results) const {
  const std::vector<int> parts = PartsFor(results);
  std::vector<ValueId> needs;
  std::set<ValueId> seen;
  const auto note = [&](ValueId input) {
    const ValueId value = Replaced(input);
    if (!std::ranges::binary_search(parts, value.node) && seen.insert(value).second) {
      needs.push_back(value);
    }
  };
  for (const int n : parts) std::ranges::for_each(graph_.nodes[n].inputs, note);
  std::ranges::for_each(results, note);
  return needs;
}

void BodyMaker::Capture(const std::vector<ValueId>& results) {
  const std::set<ValueId> given(arguments_.begin(), arguments_.end());
  for (const ValueId value : Needs(results)) {
    if (!given.contains(value)) arguments_.push_back(value);
  }
}

Subgraph BodyMaker::Make(const std::vector<ValueId>& results) {
  Capture(results);
  GraphDef body;
  std::map<ValueId, ValueId> own;
  for (const ValueId argument : arguments_) {
    own[argument] = body.Add({.name = fmt::format("$argument{}", body.nodes.size()),
                              .op = &FindOp("Blank"),
                              .attrs = {{"type", graph_.type(argument)}}});
  }
  for (const int n : PartsFor(results)) {
    const Node& node = graph_.nodes[n];
    Node part{.name = node.name, .op = node.op, .attrs = node.attrs, .role = node.role};
    for (const ValueId input : node.inputs) part.inputs.push_back(own.at(Replaced(input)));
    const int index = body.Add(std::move(part)).node;
    for (int k = 0; k < std::ssize(node.types); ++k) own.emplace(ValueId{n, k}, ValueId{index, k});
  }
  for (const ValueId result : results) {
    body.outputs.push_back({std::to_string(body.outputs.size()), own.at(Replaced(result))});
  }
  return Subgraph(std::move(body));
}

}  // namespace gr
