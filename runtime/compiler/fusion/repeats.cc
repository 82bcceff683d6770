// A function such as x * Sigmoid(x) leaves several values of x's size for its gradient. Where the
// gradient takes x anyway, computing them again is quicker than storing and loading them.
#include <algorithm>

#include "graphrun/graph/passes.h"
#include "graphrun/ops/scalar_ops.h"
#include "graphrun/runtime/compiler/fusion/passes.h"

namespace gr::fusion {
namespace {

class ElementwiseRepeater {
 public:
  ElementwiseRepeater(GraphDef& graph, const HasKernel& has_kernel)
      : graph_(graph), r_(graph, has_kernel), sources_(graph.nodes.size()) {}

  void Run() {
    const int size = r_.size();
    for (int n = 0; n < size; ++n) FindSource(n);
    for (int n = 0; n < size; ++n) {
      if (graph_.nodes[n].role != Role::kBackward || graph_.nodes[n].op->view) continue;
      for (size_t i = 0; i < graph_.nodes[n].inputs.size(); ++i) {
        const int input = graph_.nodes[n].inputs[i].node;
        if (!sources_[input] || !r_.MayJoin(input, n) || !IsWorthRepeating(input)) continue;
        const int repeat = Repeat(input);
        graph_.nodes[n].inputs[i].node = repeat;
      }
    }
    if (!repeats_.empty()) Prune(graph_);
  }

 private:
  // The one value of full size that a node follows from, and in how many steps at most.
  struct Source {
    ValueId value;
    int steps = 1;
    // It is no more than a batch norm and a ReLU.
    bool is_cheap = true;
  };

  bool IsScalarOp(int n) const {
    const OpDef& op = *graph_.nodes[n].op;
    return op.name == "Rescale" || (!op.view && ScalarOpNamed(op.name));
  }

  bool IsBackward(const Rewriter::Use& use) const {
    return use.user != kOutside && graph_.nodes[use.user].role == Role::kBackward;
  }

  bool IsKept(ValueId value) const {
    return std::ranges::any_of(r_.uses(value.node), [&](const Rewriter::Use& use) {
      return use.output == value.output && IsBackward(use);
    });
  }

  void FindSource(int n) {
    constexpr int kMostSteps = 10;
    const Node& node = graph_.nodes[n];
    if (node.role != Role::kForward || !IsScalarOp(n) || !node.after.empty() ||
        node.types[0].shape.rank() < 2) {
      return;
    }
    std::optional<Source> source;
    for (const ValueId input : node.inputs) {
      if (graph_.type(input).shape != node.types[0].shape) continue;
      // A chain starts anew at a value that the gradient takes, unless that can be repeated too.
      const std::optional<Source>& before = sources_[input.node];
      const bool goes_on = before && r_.MayJoin(input.node, n) && IsKept(before->value);
      const Source own =
          goes_on ? Source{before->value, before->steps + 1, before->is_cheap} : Source{input};
      if (source && source->value != own.value) return;
      if (!source || own.steps > source->steps) source = own;
    }
    if (!source || source->steps > kMostSteps) return;
    source->is_cheap &= node.Is("Rescale") || node.Is("Relu");
    sources_[n] = source;
  }

  // For a product's gradient it is written out once more, which only the cheapest repay.
  bool IsWorthRepeating(int n) const {
    return IsKept(sources_[n]->value) &&
           std::ranges::none_of(r_.uses(n), [&](const Rewriter::Use& use) {
             return IsBackward(use) && !IsScalarOp(use.user) &&
                    (!sources_[n]->is_cheap || graph_.nodes[use.user].op->view);
           });
  }

  int Repeat(int n) {
    if (const auto known = repeats_.find(n); known != repeats_.end()) return known->second;
    Node repeat = graph_.nodes[n];
    for (ValueId& input : repeat.inputs) {
      const bool is_step =
          input != sources_[n]->value && graph_.type(input).shape == repeat.types[0].shape;
      if (is_step) input.node = Repeat(input.node);
    }
    repeat.name += "/again";
    return repeats_[n] = graph_.Add(std::move(repeat)).node;
  }

  GraphDef& graph_;
  const Rewriter r_;
  std::vector<std::optional<Source>> sources_;
  std::map<int, int> repeats_;
};

}  // namespace

void RepeatElementwise(GraphDef& graph, const HasKernel& has_kernel) {
  ElementwiseRepeater(graph, has_kernel).Run();
}

}  // namespace gr::fusion
