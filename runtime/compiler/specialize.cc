#include "graphrun/runtime/compiler/specialize.h"

#include <algorithm>
#include <set>

#include "graphrun/base/messages.h"
#include "graphrun/graph/core_ops.h"
#include "graphrun/graph/kernel.h"
#include "graphrun/graph/simplify.h"
#include "graphrun/runtime/compiler/fusion/fusion.h"
#include "graphrun/runtime/compiler/missing_kernels.h"
#include "graphrun/runtime/compiler/size_rules.h"
#include "graphrun/runtime/compiler/stale_reads.h"
#include "graphrun/runtime/compiler/step_float_mode.h"

namespace gr {
namespace {

constexpr const char* kFold = "fold-constants";
constexpr const char* kMerge = "merge-subexpressions";

// Returns the names of the nodes that are not fed.
std::set<std::string> BindInputs(GraphDef& graph, const Specialization& how) {
  std::set<std::string> unfed;
  for (int n = 0; n < std::ssize(graph.nodes); ++n) {
    Node& node = graph.nodes[n];
    if (!node.is_input()) continue;
    const InputBinding binding = how.bind(node);
    if (how.rules != nullptr) how.rules->NoteInput(n, node, binding);
    if (binding.constant) {
      node.op = &FindOp("Constant");
      node.attrs = {{"value", *binding.constant}};
    } else {
      node.attrs.Set("type", binding.type);
      if (!binding.fed) unfed.insert(node.name);
    }
  }
  return unfed;
}

// So that a value is neither computed nor kept just for its shape.
void BlankShapeOnlyInputs(GraphDef& graph) {
  std::map<std::string, ValueId> blanks;
  const size_t count = graph.nodes.size();
  for (size_t n = 0; n < count; ++n) {
    for (size_t i = graph.nodes[n].op->shape_only_from; i < graph.nodes[n].inputs.size(); ++i) {
      const TensorType type = graph.type(graph.nodes[n].inputs[i]);
      const auto [blank, is_new] = blanks.try_emplace(ToString(type));
      if (is_new) {
        blank->second = graph.Add({.name = fmt::format("$blank/{}", blanks.size()),
                                   .op = &FindOp("Blank"),
                                   .attrs = {{"type", type}},
                                   .device = graph.nodes[n].device});
      }
      graph.nodes[n].inputs[i] = blank->second;
    }
  }
  Prune(graph);
}

void CheckComplete(const GraphDef& graph, const std::set<std::string>& unfed) {
  for (const Node& node : graph.nodes) {
    if (!node.is_input() || !unfed.contains(node.name)) continue;
    Fail("the input '{}' is needed, but was not given", PublicName(node));
  }
  for (const Node& node : graph.nodes) {
    for (const TensorType& type : node.types) {
      if (type.shape.is_static()) continue;
      Fail("{}: what was fed does not settle its shape {}", Describe(node), ToString(type.shape));
    }
  }
}

// A step is all or nothing, which a check that fails after a write would break.
void CheckChecksComeFirst(const GraphDef& graph) {
  const std::vector<bool> late = LateNodes(graph);
  for (size_t n = 0; n < late.size(); ++n) {
    if (!late[n] || !graph.nodes[n].op->checks) continue;
    Fail(
        "{} depends on a write to a variable, which it could not undo; check the value before it "
        "is written",
        Describe(graph.nodes[n]));
  }
}

// What the steps after folding ask about a node's sizes.
SizeRules::Facts FactsFor(const std::vector<FusionPass>& passes,
                          const fusion::HasKernel& has_kernel) {
  return [passes, has_kernel](const OpContext& context, Ints& facts) {
    const OpDef& op = *context.node().op;
    facts.push_back(op.view && op.view(context));
    facts.push_back(has_kernel(context));
    for (const FusionPass& pass : passes) {
      if (pass.facts != nullptr) pass.facts(context, facts);
    }
  };
}

}  // namespace

std::vector<std::string> OptionalPassNames(const std::vector<FusionPass>& own) {
  std::vector<std::string> names = {kFold, kMerge};
  for (const FusionPass& pass : FusionPasses(own)) names.push_back(pass.name);
  return names;
}

GraphDef Specialize(GraphDef call, const Specialization& how) {
  const auto enabled = [&](const std::string& pass) {
    return std::count(how.disabled_passes.begin(), how.disabled_passes.end(), pass) == 0;
  };
  const Evaluator on_cpu = [](const OpContext& context, std::vector<Tensor>& inputs) {
    const StepFloatMode mode;
    return RunKernel(CpuKernels(), context, inputs);
  };
  const fusion::HasKernel has_kernel = [backend = how.backend](const OpContext& context) {
    return backend != nullptr ? backend->HasKernel(context)
                              : CpuKernels().Has(context.node().op->name);
  };
  std::vector<FusionPass> fusions;
  if (how.backend != nullptr) fusions = FusionPasses(how.backend->OwnFusions());
  std::erase_if(fusions, [&](const FusionPass& pass) { return !enabled(pass.name); });
  SizeRules* const rules = how.rules;
  const FoldWatcher watch = [&](int n, const Evaluator& evaluate, const Simplification& result) {
    if (rules != nullptr) rules->NoteNode(call, n, evaluate, result);
  };

  Prune(call);
  DecomposeWhereKernelsLack(call, has_kernel);
  if (rules != nullptr) rules->Start(call, FactsFor(fusions, has_kernel));
  const std::set<std::string> unfed = BindInputs(call, how);
  FoldConstants(call, enabled(kFold) ? on_cpu : Evaluator(), watch);
  BlankShapeOnlyInputs(call);
  if (rules != nullptr) rules->NoteConstants(call);
  CheckComplete(call, unfed);
  CheckChecksComeFirst(call);
  if (enabled(kMerge)) MergeCommonSubexpressions(call);
  if (how.keep_own_part) how.keep_own_part(call);
  CopyStaleReads(call);
  for (const FusionPass& pass : fusions) {
    const size_t before = call.nodes.size();
    pass.run(call, has_kernel);
    if (rules != nullptr && pass.adds_sizes && call.nodes.size() != before) rules->GiveUp();
  }
  if (rules != nullptr) rules->Finish(call);
  return call;
}

}  // namespace gr
