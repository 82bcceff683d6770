#include "graphrun/runtime/planned_memory.h"

#include <algorithm>

#include "graphrun/base/messages.h"
#include "graphrun/graph/core_ops.h"
#include "graphrun/runtime/compiler/calls.h"
#include "graphrun/runtime/compiler/feeding.h"
#include "graphrun/runtime/compiler/lower_collectives.h"
#include "graphrun/runtime/compiler/memory_checks.h"
#include "graphrun/runtime/compiler/planner.h"
#include "graphrun/runtime/cpu/fusions.h"
#include "graphrun/runtime/cuda/fusions.h"
#include "graphrun/runtime/cuda/gpu_support.h"

namespace gr {
namespace {

// Answers as the devices would, and makes no kernels.
class AbsentDevices final : public KernelSource {
 public:
  explicit AbsentDevices(const Placement& placement) : placement_(placement) {}

  bool HasKernel(const OpContext& context) const override {
    const int device = context.node().device;
    return device >= 0 && placement_.devices[device].is_gpu()
               ? HasGpuKernel(context)
               : CpuKernels().Has(context.node().op->name);
  }
  Kernel MakeKernel(const OpContext&, int) override { return {}; }
  std::vector<FusionPass> OwnFusions() const override {
    return std::ranges::any_of(placement_.devices, &PlacedDevice::is_gpu) ? GpuFusions()
                                                                          : CpuFusions();
  }
  size_t ReuseThreshold() const override { return 0; }

 private:
  const Placement& placement_;
};

}  // namespace

std::vector<size_t> PlannedMemory(const GraphDef& placed, int64_t batch) {
  if (!placed.placement) Fail("the graph is not placed");
  if (batch < 0) Fail("a batch cannot have {} rows", batch);
  ExpectMemoryToPlan(placed);
  const InputTypes inputs = InputsOf(placed);
  FeedTypes fed;
  for (auto [name, type] : inputs) {
    std::replace(type.shape.begin(), type.shape.end(), kBatch, batch);
    std::replace(type.shape.begin(), type.shape.end(), kAnyDim, int64_t{1});
    fed.emplace_back(name, type);
  }
  const Feeding feeding(inputs, *placed.placement, {fed}, false, true);
  AbsentDevices devices(*placed.placement);
  const auto plan_of = [&](GraphDef call) {
    return MakePlan(Specialize(WithSizesAsInputs(std::move(call)),
                               {.bind = [&](const Node& input) { return feeding.Bind(input); },
                                .backend = &devices}),
                    devices);
  };
  const Plan plan = [&] {
    // A graph that only predicts still has the placer's own metric, which counts the rows.
    if (placed.updates.empty() && placed.metrics.size() <= 1) {
      try {
        return plan_of(LowerCollectives(placed));
      } catch (const InputError&) {
        // Its outputs need other sizes than were assumed above.
      }
    }
    return plan_of(MetricsCall(LowerCollectives(placed), true));
  }();

  std::vector<size_t> bytes = plan.device_bytes;
  for (const Plan::Slot& feed : plan.feeds) {
    const Node& input = plan.graph->nodes[feed.node];
    bytes[input.device] += input.types[0].bytes();
  }
  for (const Node& node : placed.nodes) {
    if (node.is_variable()) bytes[node.device] += node.types[0].bytes();
  }
  return bytes;
}

}  // namespace gr
