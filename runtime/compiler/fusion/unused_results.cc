// A loop stacks what its gradient may want, and only a plan knows what that is.
#include <algorithm>
#include <set>

#include "graphrun/graph/passes.h"
#include "graphrun/graph/subgraph.h"
#include "graphrun/runtime/compiler/fusion/passes.h"

namespace gr::fusion {
namespace {

bool HasBody(const Node& node) { return node.attrs.Find("unused") != nullptr; }

// Marks the arguments whose values lead to the body's other results.
void MarkRead(const GraphDef& body, const Ints& unused, std::vector<bool>& read) {
  std::vector<bool> needed(body.nodes.size());
  for (int k = 0; k < std::ssize(body.outputs); ++k) {
    if (std::ranges::count(unused, k) == 0) needed[body.outputs[k].value.node] = true;
  }
  for (size_t n = needed.size(); n-- > 0;) {
    const Node& node = body.nodes[n];
    for (int i = 0; needed[n] && i < std::ssize(node.inputs) && i < node.op->shape_only_from; ++i) {
      needed[node.inputs[i].node] = true;
    }
  }
  const int arguments = ArgumentCount(body);
  for (int i = 0; i < arguments; ++i) {
    if (needed[i]) read[read.size() - arguments + i] = true;
  }
}

// Also lets the inputs that only those results needed lend just their type.
void LeaveOut(GraphDef& graph, int n, const std::set<ValueId>& used) {
  Node node = graph.nodes[n];
  const int64_t carries = node.Is("Cond") ? 0 : node.attrs.GetInt("carries");
  Ints unused;
  for (int k = static_cast<int>(carries); k < std::ssize(node.types); ++k) {
    if (!used.contains({n, k})) unused.push_back(k);
  }
  std::vector<bool> read(node.inputs.size());
  std::fill_n(read.begin(), node.Is("Cond") ? 1 : carries, true);
  for (const auto& [name, attr] : node.attrs.entries()) {
    if (const auto* body = std::get_if<Subgraph>(&attr)) MarkRead(body->def(), unused, read);
  }
  for (size_t i = 0; i < read.size(); ++i) {
    if (read[i]) continue;
    node.inputs[i] = graph.Add({.name = node.name + "/unread",
                                .op = &FindOp("Blank"),
                                .attrs = {{"type", graph.type(node.inputs[i])}},
                                .device = node.device});
  }
  node.attrs.Set("unused", unused);
  InferNode(graph, node);
  graph.nodes[n] = std::move(node);
}

}  // namespace

void DropUnusedResults(GraphDef& graph, const HasKernel& /*has_kernel*/) {
  if (std::ranges::none_of(graph.nodes, HasBody)) return;
  std::set<ValueId> used;
  std::vector<bool> needed(graph.nodes.size());
  const auto use = [&](ValueId value) {
    used.insert(value);
    if (value.node < std::ssize(needed)) needed[value.node] = true;
  };
  for (const OutputDef& output : graph.outputs) use(output.value);
  for (const int update : graph.updates) needed[update] = true;
  for (int n = static_cast<int>(needed.size()) - 1; n >= 0; --n) {
    if (!needed[n]) continue;
    if (HasBody(graph.nodes[n])) LeaveOut(graph, n, used);
    std::ranges::for_each(graph.nodes[n].inputs, use);
    for (const int earlier : graph.nodes[n].after) needed[earlier] = true;
  }
  Prune(graph);
}

}  // namespace gr::fusion
