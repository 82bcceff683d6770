// Rewrites that make a plan faster. Not part of the public API.
#pragma once

#include <functional>
#include <string>
#include <vector>

#include "graphrun/graph/op.h"

namespace gr {
namespace fusion {
// Whether a node that a pass would make can run on that node's device.
using HasKernel = std::function<bool(const OpContext&)>;
}  // namespace fusion

// Takes a placed, pruned graph with static shapes, and leaves it sorted and pruned. It joins only
// nodes of one device and tower, and never a late node (see LateNodes) with an early one.
struct FusionPass {
  // By which users switch it off.
  std::string name;
  std::function<void(GraphDef&, const fusion::HasKernel&)> run;
  // What a pass makes also serves other sizes (see size_rules.h). So it may ask which sizes or
  // constants are equal, and which sizes are 0 or 1. Whatever else it asks about a node, this must
  // append, as a further size or as 0 or 1. It sees the nodes before any fusion.
  void (*facts)(const OpContext&, Ints&) = nullptr;
  // The nodes that it adds have sizes that the graph did not, so such a graph serves no others.
  bool adds_sizes = false;
  // It takes in elementwise ops, so those that a gradient repeats must be there by then.
  bool after_repeats = false;
};

// The general passes and a back end's `own`, in the order in which they run. Its own see the fused
// products, and come before the elementwise ops vanish into chains.
std::vector<FusionPass> FusionPasses(const std::vector<FusionPass>& own);

}  // namespace gr
