#include "graphrun/runtime/cuda/fusions.h"

#include <algorithm>

#include "graphrun/runtime/compiler/fusion/fused_attention.h"
#include "graphrun/runtime/compiler/fusion/fused_products.h"
#include "graphrun/runtime/compiler/fusion/rewriter.h"
#include "graphrun/runtime/cuda/unroll_scans.h"

namespace gr {
namespace {

using fusion::HasKernel;
using fusion::Rewriter;

// Whether node `n` may take in the later `user`, which must not wait for what may depend on `n`.
bool MayAbsorb(const Rewriter& r, int n, int user) {
  return r.MayJoin(n, user) &&
         std::ranges::all_of(r.node(user).after, [&](int other) { return other < n; });
}

// The inputs of the node behind `value`, if it is an `op` that waits for nothing else.
const std::vector<ValueId>* InputsOf(const Rewriter& r, ValueId value, std::string_view op) {
  const Node& node = r.node(value.node);
  return node.Is(op) && node.after.empty() ? &node.inputs : nullptr;
}

bool IsOne(const Tensor* constant) {
  return constant != nullptr && constant->elements() == 1 && constant->At(0) == 1;
}

// The x of 1 - x.
std::optional<ValueId> TakenFromOne(const Rewriter& r, ValueId value) {
  const std::vector<ValueId>* inputs = InputsOf(r, value, "Sub");
  if (inputs == nullptr || !IsOne(r.graph().constant((*inputs)[0]))) return std::nullopt;
  return (*inputs)[1];
}

struct Slope {
  std::string activation;
  ValueId y;
};

// If node `n` takes its input 0 back through an activation, as autodiff writes that.
std::optional<Slope> SlopeOf(const Rewriter& r, int n) {
  const Node& node = r.node(n);
  if (node.Is("ReluGrad")) return Slope{"Relu", node.inputs[1]};
  if (!node.Is("Mul")) return std::nullopt;
  if (const std::vector<ValueId>* factors = InputsOf(r, node.inputs[1], "Mul")) {
    if (TakenFromOne(r, (*factors)[1]) == (*factors)[0]) return Slope{"Sigmoid", (*factors)[0]};
  } else if (const std::optional<ValueId> square = TakenFromOne(r, node.inputs[1])) {
    factors = InputsOf(r, *square, "Mul");
    if (factors != nullptr && (*factors)[0] == (*factors)[1]) return Slope{"Tanh", (*factors)[0]};
  }
  return std::nullopt;
}

void JoinSlope(Rewriter& r, int n) {
  const std::optional<Slope> slope = SlopeOf(r, n);
  if (!slope) return;
  const ValueId gradient = r.node(n).inputs[0];
  const TensorType& type = r.node(n).types[0];
  if (r.graph().type(gradient) != type || r.graph().type(slope->y) != type) return;

  std::optional<int> reshape = r.PrivateProducer(n, 0, "ReshapeLike");
  if (!reshape) reshape = r.PrivateProducer(n, 0, "Reshape");
  std::optional<int> source = r.PrivateProducer(reshape.value_or(n), 0, "MatMul");
  if (!source) source = r.PrivateProducer(n, 0, "ConvPoolGradInput");
  if (!source || slope->y.node > *source || !MayAbsorb(r, *source, n)) return;

  Node fused = r.node(*source);
  const bool product = fused.Is("MatMul");
  if (!product && slope->activation != "Relu") return;
  if (product) fused.attrs.Set("activation", slope->activation);
  // In the convolution's gradient, y takes the place of the input that only lent its type.
  fused.inputs.resize(product ? 2 : 3);
  fused.inputs.push_back(slope->y);
  if (r.Become(*source, product ? "MatMulActivationGrad" : "ReluConvPoolGradInput", fused.inputs,
               fused.attrs, {n})) {
    r.Redirect({n, 0}, gradient);
  }
}

void JoinCheck(Rewriter& r, int check) {
  if (!r.node(check).Is("Check")) return;
  const std::optional<int> test = r.PrivateProducer(check, 0, "AllFinite");
  if (!test) return;
  std::vector<ValueId> inputs = r.node(*test).inputs;
  Attrs attrs = r.node(check).attrs;
  std::vector<int> absorbed = {*test};

  const int user = r.SoleUser({check, 0}).value_or(check);
  if (r.node(user).Is("And") && r.node(user).types == r.node(check).types &&
      MayAbsorb(r, check, user)) {
    const std::vector<ValueId>& both = r.node(user).inputs;
    const ValueId gate = both[both[0].node == check ? 1 : 0];
    const bool ready = r.node(gate.node).inputs.empty() && r.node(gate.node).after.empty();
    if (gate.node < check || ready) {
      inputs.push_back(gate);
      attrs.Set("gated", true);
      absorbed.push_back(user);
    }
  }
  if (r.Become(check, "CheckAllFinite", inputs, attrs, absorbed) && absorbed.size() > 1) {
    r.Redirect({user, 0}, {check, 0});
  }
}

void SaveLaunches(GraphDef& graph, const HasKernel& has_kernel) {
  fusion::Sweep(graph, has_kernel, [](Rewriter& r, int n) {
    JoinSlope(r, n);
    JoinCheck(r, n);
  });
}

void LaunchFacts(const OpContext& context, Ints& facts) {
  if (context.node().Is("Sub")) facts.push_back(IsOne(context.constant(0)));
}

}  // namespace

std::vector<FusionPass> GpuFusions() {
  return {UnrollScansPass(),
          WinogradPass(),
          AttentionPass(),
          {"save-launches", SaveLaunches, LaunchFacts}};
}

}  // namespace gr
