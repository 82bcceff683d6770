#include <algorithm>
#include <set>
#include <span>

#include "graphrun/graph/passes.h"
#include "graphrun/ops/elementwise_program.h"
#include "graphrun/ops/fusion/passes.h"

namespace gr::fusion {
namespace {

// Identity is a view, which costs nothing as it is.
std::optional<ScalarOp> StepOf(const Node& node) {
  return node.Is("Identity") ? std::nullopt : ScalarOpNamed(node.op->name);
}

std::span<const ValueId> OperandsOf(const Node& node) {
  return std::span(node.inputs)
      .first(std::min<size_t>(node.inputs.size(), node.op->shape_only_from));
}

// Nodes that will run as one, in the place of the last of them, the root. Whatever else uses one of
// them comes after the root, so that fusing makes no cycle.
class Group {
 public:
  Group(Rewriter& rewriter, int root) : r_(rewriter), root_(root) {
    Take(root);
    outputs_.push_back(root);
    // From the latest down, so that a node's users are settled before it is.
    while (!candidates_.empty()) {
      const int n = candidates_.extract(std::prev(candidates_.end())).value();
      Consider(n);
    }
  }

  void Fuse() {
    if (members_.size() == 1) return;
    const std::vector<ValueId> inputs(inputs_.begin(), inputs_.end());
    std::map<ValueId, int64_t> numbers;
    for (const ValueId input : inputs) numbers.emplace(input, numbers.size());
    Ints steps;
    for (const int n : members_) {
      const Node& node = r_.node(n);
      const std::span<const ValueId> operands = OperandsOf(node);
      steps.push_back(static_cast<int64_t>(StepOf(node).value_or(ScalarOp::kIdentity)));
      steps.push_back(static_cast<int64_t>(node.types[0].dtype));
      for (size_t i = 0; i < 3; ++i)
        steps.push_back(numbers[operands[i < operands.size() ? i : 0]]);
      numbers.emplace(ValueId{n, 0}, numbers.size());
    }
    Ints outputs;
    for (const int n : outputs_) outputs.push_back(numbers[{n, 0}]);
    Attrs attrs = {{"steps", steps}, {"outputs", outputs}, {"shape", ShapeOf(root_)}};
    const std::vector<int> absorbed(members_.begin(), std::prev(members_.end()));
    if (!r_.Become(root_, "FusedElementwise", inputs, std::move(attrs), absorbed)) return;
    for (int i = 1; i < std::ssize(outputs_); ++i) r_.Redirect({outputs_[i], 0}, {root_, i});
  }

 private:
  const Shape& ShapeOf(int n) const { return r_.node(n).types[0].shape; }

  void Take(int n) {
    members_.insert(n);
    inputs_.erase({n, 0});
    for (const ValueId operand : OperandsOf(r_.node(n))) {
      inputs_.insert(operand);
      candidates_.insert(operand.node);
    }
  }

  void Consider(int n) {
    const Node& node = r_.node(n);
    if (!StepOf(node) || !r_.MayJoin(n, root_) || ShapeOf(n) != ShapeOf(root_)) return;
    bool escapes = false;
    for (const Rewriter::Use use : r_.uses(n)) {
      if (members_.contains(use.user)) continue;
      if (use.user != kOutside && use.user < root_) return;
      escapes = true;
    }
    if (members_.size() == ElementwiseProgram::kMaxSteps ||
        inputs_.size() - 1 + OperandsOf(node).size() > ElementwiseProgram::kMaxInputs ||
        outputs_.size() + escapes > ElementwiseProgram::kMaxOutputs) {
      return;
    }
    Take(n);
    if (escapes) outputs_.push_back(n);
  }

  Rewriter& r_;
  int root_;
  std::set<int> members_;
  std::set<int> candidates_;
  std::set<ValueId> inputs_;
  std::vector<int> outputs_;
};

}  // namespace

void FuseElementwise(GraphDef& graph, const HasKernel& has_kernel) {
  Rewriter rewriter(graph, has_kernel);
  for (int n = rewriter.size() - 1; n >= 0; --n) {
    if (StepOf(rewriter.node(n))) Group(rewriter, n).Fuse();
  }
  rewriter.Finish();
}

}  // namespace gr::fusion
