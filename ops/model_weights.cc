#include "graphrun/ops/model_weights.h"

#include "graphrun/base/messages.h"
#include "graphrun/ops/initial_value.h"

namespace gr {
namespace {

bool IsWeight(const Node& node) {
  return node.is_variable() && OptionsOf(node).use != VariableUse::kInternal;
}

void StartAs(Node& variable, const Tensor& value) {
  const TensorType type = variable.attrs.GetType("type");
  const VariableSync sync = OptionsOf(variable).sync;
  if (sync == VariableSync::kPerTower || sync == VariableSync::kSumOnRead) {
    Fail("its value depends on the number of towers, so a graph cannot hold it");
  }
  if (value.shape() != type.shape) {
    Fail("it is {}, but its weights are {}", ToString(type), ToString(value.type()));
  }
  variable.attrs.Set("init", Initializer().kind);
  variable.attrs.Set("init_a", 0.0);
  variable.attrs.Set("init_b", 0.0);
  variable.attrs.Set("values", value.ConvertedTo(type.dtype).Clone());
  variable.attrs.Set("values_forgotten", std::string());
  variable.read_values = nullptr;
}

}  // namespace

TensorMap InitialWeights(const Graph& graph, uint64_t seed) {
  TensorMap weights;
  for (const Node& node : graph.def().nodes) {
    if (!IsWeight(node) || OptionsOf(node).sync != VariableSync::kMirrored) continue;
    if (!weights.contains(PublicName(node)))
      weights[PublicName(node)] = InitialValue(node, seed, -1);
  }
  return weights;
}

Graph WithInitialWeights(const Graph& graph, const TensorMap& weights) {
  GraphDef def = graph.def();
  TensorMap unused = weights;
  for (Node& node : def.nodes) {
    if (!IsWeight(node)) continue;
    const std::string& name = PublicName(node);
    const auto found = weights.find(name);
    if (found == weights.end()) Fail("the weights lack the variable '{}'", name);
    unused.erase(name);
    try {
      StartAs(node, found->second);
    } catch (const Error&) {
      RethrowAt(fmt::format("variable '{}'", name), std::current_exception());
    }
  }
  if (!unused.empty()) Fail("the graph has no variable '{}'", unused.begin()->first);
  return Graph(std::move(def));
}

}  // namespace gr
