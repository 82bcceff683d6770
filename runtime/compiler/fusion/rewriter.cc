#include "graphrun/runtime/compiler/fusion/rewriter.h"

#include <algorithm>
#include <tuple>

#include "graphrun/graph/half_kernels.h"
#include "graphrun/graph/passes.h"

namespace gr::fusion {
namespace {

// For each node, the first that is computed as it is, whatever either waits for.
std::vector<int> FirstTwins(const GraphDef& graph) {
  using Work = std::tuple<std::vector<ValueId>, const OpDef*, size_t, int, int, int, int>;
  std::map<Work, int> firsts;
  std::vector<int> twins;
  for (const Node& node : graph.nodes) {
    const int n = static_cast<int>(twins.size());
    twins.push_back(n);
    if (node.inputs.empty() || node.op->impure || node.op->writes) continue;
    std::vector<ValueId> inputs = node.inputs;
    for (ValueId& input : inputs) input.node = twins[input.node];
    // However often a weight is gathered, it is the same.
    if (node.Is("Unshard")) inputs.clear();
    Work work = {std::move(inputs), node.op,    node.attrs.Hash(), node.device,
                 node.tower,        node.stage, node.micro_batch};
    const int first = firsts.try_emplace(std::move(work), n).first->second;
    if (graph.nodes[first].attrs == node.attrs) twins[n] = first;
  }
  return twins;
}

}  // namespace

Rewriter::Rewriter(GraphDef& graph, const HasKernel& has_kernel)
    : graph_(graph),
      has_kernel_(has_kernel),
      late_(LateNodes(graph)),
      uses_(graph.nodes.size()),
      first_twins_(FirstTwins(graph)) {
  const auto note = [&](ValueId value, int user) {
    uses_[value.node].push_back({user, value.output});
  };
  for (int n = 0; n < size(); ++n) {
    for (const ValueId input : node(n).inputs) note(input, n);
  }
  for (const OutputDef& output : graph.outputs) note(output.value, kOutside);
  for (const MetricDef& metric : graph.metrics) {
    note(metric.sum, kOutside);
    if (metric.weight) note(*metric.weight, kOutside);
  }
}

bool Rewriter::AreTwins(ValueId a, ValueId b) const {
  return a.output == b.output && first_twins_[a.node] == first_twins_[b.node];
}

std::optional<int> Rewriter::SoleUser(ValueId value) const {
  const bool first_is_private = SoleOwnUser({first_twins_[value.node], value.output}).has_value();
  return first_is_private ? SoleOwnUser(value) : std::nullopt;
}

std::optional<int> Rewriter::SoleOwnUser(ValueId value) const {
  std::optional<int> user;
  for (const Use use : uses(value.node)) {
    if (use.output != value.output) continue;
    if (user || use.user == kOutside) return std::nullopt;
    user = use.user;
  }
  return user;
}

bool Rewriter::MayJoin(int a, int b) const {
  const Node& x = node(a);
  const Node& y = node(b);
  return !late_[a] && !late_[b] && x.device == y.device && x.tower == y.tower &&
         x.stage == y.stage && x.micro_batch == y.micro_batch;
}

std::optional<int> Rewriter::Producer(int n, int input, std::string_view op) const {
  const int producer = node(n).inputs[input].node;
  if (!node(producer).Is(op) || !MayJoin(producer, n)) return std::nullopt;
  return producer;
}

std::optional<int> Rewriter::PrivateProducer(int n, int input, std::string_view op) const {
  const std::optional<int> producer = Producer(n, input, op);
  return producer && SoleUser(node(n).inputs[input]) ? producer : std::nullopt;
}

bool Rewriter::Become(int n, std::string_view op, std::vector<ValueId> inputs, Attrs attrs,
                      const std::vector<int>& absorbed) {
  Node fused = node(n);
  fused.op = &FindOp(op);
  fused.inputs = std::move(inputs);
  fused.attrs = std::move(attrs);
  for (ValueId& input : fused.inputs) {
    if (const auto found = redirected_.find(input); found != redirected_.end())
      input = found->second;
  }
  InferNode(graph_, fused);
  // One node rounds to 16 bits less often than several, which a layout might part.
  const auto has_halves = [&](int part) { return HasHalves({graph_, node(part)}); };
  if (has_halves(n) || std::ranges::any_of(absorbed, has_halves) || HasHalves({graph_, fused}) ||
      !has_kernel_({graph_, fused})) {
    return false;
  }

  for (const int part : absorbed) {
    Node& gone = graph_.nodes[part];
    fused.after.insert(fused.after.end(), gone.after.begin(), gone.after.end());
    // A stub stays for the nodes that wait for this one: they now wait for what it waited for.
    for (const ValueId input : gone.inputs) gone.after.push_back(input.node);
    gone.op = &FindOp("Constant");
    gone.inputs.clear();
    gone.attrs = {{"value", Tensor(kBool, {})}};
    stubs_.push_back(part);
  }
  std::sort(fused.after.begin(), fused.after.end());
  fused.after.erase(std::unique(fused.after.begin(), fused.after.end()), fused.after.end());
  std::erase(fused.after, n);
  graph_.nodes[n] = std::move(fused);
  changed_ = true;
  return true;
}

void Rewriter::Finish() {
  if (!changed_) return;
  ReplaceUses(graph_, redirected_);
  for (const int stub : stubs_) InferNode(graph_, graph_.nodes[stub]);
  Prune(graph_);
}

void Sweep(GraphDef& graph, const HasKernel& has_kernel, void (*rewrite)(Rewriter&, int)) {
  Rewriter rewriter(graph, has_kernel);
  for (int n = 0; n < rewriter.size(); ++n) rewrite(rewriter, n);
  rewriter.Finish();
}

}  // namespace gr::fusion
