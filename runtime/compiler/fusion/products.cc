// The fusions around a matrix product or a convolution.
#include <algorithm>

#include "graphrun/ops/geometry.h"
#include "graphrun/runtime/compiler/fusion/fused_products.h"
#include "graphrun/runtime/compiler/fusion/passes.h"

namespace gr::fusion {
namespace {

// A product, and what has been joined to it so far.
struct Chain {
  std::vector<ValueId> inputs;
  Attrs attrs;
  std::vector<int> nodes;
};

Chain ChainOf(const Rewriter& r, int product) {
  return {r.node(product).inputs, r.node(product).attrs, {product}};
}

bool IsGrouped(const Rewriter& r, int conv) { return GroupsOf({r.graph(), r.node(conv)}) > 1; }

// If node `add` adds a bias to an `op` that nothing else uses: that op, with the bias.
std::optional<Chain> BiasedProduct(const Rewriter& r, int add, std::string_view op) {
  for (int side = 0; side < 2 && r.node(add).Is("Add"); ++side) {
    const std::optional<int> product = r.PrivateProducer(add, side, op);
    const ValueId bias = r.node(add).inputs[1 - side];
    if (!product || r.graph().type(bias).shape != Shape{r.node(*product).types[0].shape.back()}) {
      continue;
    }
    Chain chain = ChainOf(r, *product);
    chain.inputs.push_back(bias);
    return chain;
  }
  return std::nullopt;
}

// Whether node `n` may take in `user`.
bool IsItsActivation(const Rewriter& r, int n, int user) {
  const std::vector<int>& after = r.node(user).after;
  // A later node that it waits for might itself depend on `n`.
  const bool waits = std::any_of(after.begin(), after.end(), [&](int other) { return other > n; });
  return IsActivation(r.node(user).op->name) && r.MayJoin(n, user) && !waits;
}

// Makes node `n` the fused `op`, with the activation behind it if there is one.
void Complete(Rewriter& r, int n, std::string_view op, Chain chain) {
  const int user = r.SoleUser({n, 0}).value_or(n);
  const bool activates = user != n && IsItsActivation(r, n, user);
  if (activates) {
    chain.attrs.Set("activation", r.node(user).op->name);
    chain.nodes.push_back(user);
  }
  if (r.Become(n, op, chain.inputs, chain.attrs, chain.nodes) && activates) {
    r.Redirect({user, 0}, {n, 0});
  }
}

void JoinBias(Rewriter& r, int add) {
  if (std::optional<Chain> chain = BiasedProduct(r, add, "MatMul")) {
    Complete(r, add, "FusedMatMul", std::move(*chain));
  } else if ((chain = BiasedProduct(r, add, "Conv")) && !IsGrouped(r, chain->nodes[0])) {
    Complete(r, add, "FusedConv", std::move(*chain));
  }
}

Attrs WithPool(Attrs attrs, const Node& pool) {
  for (const auto& [name, value] : pool.attrs.entries()) attrs.Set("pool_" + name, value);
  return attrs;
}

void JoinPool(Rewriter& r, int pool) {
  std::optional<Chain> chain;
  if (const std::optional<int> conv = r.PrivateProducer(pool, 0, "Conv")) {
    chain = ChainOf(r, *conv);
  } else if (const std::optional<int> add = r.PrivateProducer(pool, 0, "Add")) {
    chain = BiasedProduct(r, *add, "Conv");
    if (chain) chain->nodes.push_back(*add);
  }
  if (!chain || IsGrouped(r, chain->nodes[0])) return;
  if (IsMostlyPadding(ConvGeometryOf({r.graph(), r.node(chain->nodes[0])}))) return;
  chain->attrs = WithPool(chain->attrs, r.node(pool));
  Complete(r, pool, "ConvPool", std::move(*chain));
}

void JoinPoolGradient(Rewriter& r, int n, std::string_view op) {
  const std::optional<int> spread = r.Producer(n, 0, "MaxPoolGrad");
  if (!spread || IsGrouped(r, n)) return;
  const Node& pool = r.node(*spread);
  // The fused kernels are slower per product, and win only if most cells have no gradient.
  const WindowGeometry windows = PoolGeometryOf({r.graph(), pool});
  if (windows.height.stride * windows.width.stride < 4) return;
  if (windows.height.taps * windows.width.taps > kMaxFusedPoolCells) return;
  const Node& conv = r.node(n);
  if (IsMostlyPadding(ConvGeometryOf({r.graph(), conv}))) return;
  r.Become(n, op, {pool.inputs[0], pool.inputs[1], conv.inputs[1], conv.inputs[2]},
           WithPool(conv.attrs, pool));
}

void JoinConvAndPool(Rewriter& r, int n) {
  if (r.node(n).Is("MaxPool")) JoinPool(r, n);
  if (r.node(n).Is("ConvGradInput")) JoinPoolGradient(r, n, "ConvPoolGradInput");
  if (r.node(n).Is("ConvGradKernel")) JoinPoolGradient(r, n, "ConvPoolGradKernel");
}

}  // namespace

void FuseConvPool(GraphDef& graph, const HasKernel& has_kernel) {
  Sweep(graph, has_kernel, JoinConvAndPool);
}

void ConvPoolFacts(const OpContext& context, Ints& facts) {
  const OpDef::Window window = context.node().op->window;
  if (window == OpDef::Window::kNo || window == OpDef::Window::kPool) return;
  facts.push_back(IsMostlyPadding(ConvGeometryOf(context)));
}

void FuseBiasActivation(GraphDef& graph, const HasKernel& has_kernel) {
  Sweep(graph, has_kernel, JoinBias);
}

}  // namespace gr::fusion
