#include "graphrun/graph/mean_weight.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <set>

#include "graphrun/graph/passes.h"

namespace gr {
namespace {

// Ops that make valid weights from valid weights.
constexpr std::array<std::string_view, 5> kKeepValid = {"BroadcastLike", "Cast", "ExpandDims",
                                                        "Mul", "ReduceSum"};

bool IsValidSource(const GraphDef& graph, ValueId value) {
  if (const Tensor* constant = graph.constant(value)) {
    return constant->elements() == 1 && constant->At(0) >= 0 && std::isfinite(constant->At(0));
  }
  const Node& node = graph.producer(value);
  return graph.type(value).dtype == kBool || node.Is("CheckWeights") || node.Is("DimSize") ||
         node.name == reserved::kRows;
}

bool IsSurelyValid(const GraphDef& graph, ValueId weight) {
  std::set<ValueId> open = {weight};
  while (!open.empty()) {
    // From the latest down, so that none is visited twice.
    const ValueId value = open.extract(std::prev(open.end())).value();
    if (IsValidSource(graph, value)) continue;
    const Node& node = graph.producer(value);
    if (std::ranges::count(kKeepValid, node.op->name) == 0) return false;
    const int read = std::min(static_cast<int>(node.inputs.size()), node.op->shape_only_from);
    open.insert(node.inputs.begin(), node.inputs.begin() + read);
  }
  return true;
}

}  // namespace

Value CheckedMeanWeight(const Value& weight) {
  Graph graph = weight.graph();
  if (IsSurelyValid(graph.def(), weight.id()) || LateNodes(graph.def())[weight.id().node]) {
    return weight;
  }
  const Serving beside(weight, weight.node().role, "check_weight");
  graph.scope().after.clear();
  const Value floats = IsFloat(weight.dtype())
                           ? weight
                           : graph.Add("Cast", {weight}, {{"dtype", ToString(kFloat64)}});
  return graph.Add("CheckWeights", {floats});
}

}  // namespace gr
