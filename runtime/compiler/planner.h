// Makes a plan from a specialised graph: schedule, assign buffers, derive edges.
#pragma once

#include "graphrun/runtime/compiler/fusion/fusion.h"
#include "graphrun/runtime/compiler/plan.h"

namespace gr {

// What the compiler needs from a back end.
class KernelSource {
 public:
  virtual ~KernelSource() = default;

  // Whether the node can run in its own memory. If not, it is planned for kHostMemory.
  virtual bool HasKernel(const OpContext& context) const = 0;
  virtual Kernel MakeKernel(const OpContext& context, int memory) = 0;
  // In bytes. An input that is a view at another offset is copied first.
  virtual size_t InputAlignment(const OpContext& /*context*/) const { return 1; }
  // The fusion passes that only this back end has.
  virtual std::vector<FusionPass> OwnFusions() const { return {}; }
  // A plan reuses memory only if it would otherwise need more than this. Reuse keeps caches warm,
  // but orders instructions that could have overlapped.
  virtual size_t ReuseThreshold() const = 0;
};

// `graph` comes from Specialize().
Plan MakePlan(std::shared_ptr<const GraphDef> graph, KernelSource& kernels);
inline Plan MakePlan(GraphDef graph, KernelSource& kernels) {
  return MakePlan(std::make_shared<const GraphDef>(std::move(graph)), kernels);
}

}  // namespace gr
