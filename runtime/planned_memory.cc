#include "graphrun/runtime/planned_memory.h"

#include <algorithm>

#include "graphrun/base/messages.h"
#include "graphrun/graph/core_ops.h"
#include "graphrun/runtime/compiler/calls.h"
#include "graphrun/runtime/compiler/feeding.h"
#include "graphrun/runtime/compiler/lower_collectives.h"
#include "graphrun/runtime/compiler/memory_checks.h"
#include "graphrun/runtime/compiler/own_part.h"
#include "graphrun/runtime/compiler/planner.h"
#include "graphrun/runtime/compiler/replica_rounds.h"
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

// A cluster with ps or input devices runs in one process.
int WorkersOf(const GraphDef& placed) {
  try {
    return WorkerMap(placed, 0, CountWorkers(*placed.placement)).workers();
  } catch (const InputError&) {
    return 1;
  }
}

// By device of that worker, without the variables.
std::vector<size_t> StepMemory(const GraphDef& placed, const GraphDef& lowered,
                               const WorkerMap& worker_map, int64_t batch) {
  const InputTypes inputs = InputsOf(placed);
  FeedTypes fed;
  for (auto [name, type] : inputs) {
    std::replace(type.shape.begin(), type.shape.end(), kBatch, batch);
    std::replace(type.shape.begin(), type.shape.end(), kAnyDim, int64_t{1});
    fed.emplace_back(name, type);
  }
  const Feeding feeding(inputs, *placed.placement, {fed}, false, true);
  AbsentDevices devices(*placed.placement);
  Specialization how = {.bind = [&](const Node& input) { return feeding.Bind(input); },
                        .backend = &devices};
  if (!worker_map.alone())
    how.keep_own_part = [&](GraphDef& call) { KeepOwnPart(call, worker_map); };
  const auto plan_of = [&](GraphDef call) {
    call = WithReplicaRounds(WithSizesAsInputs(std::move(call)), worker_map, true);
    return MakePlan(Specialize(std::move(call), how), devices);
  };
  const Plan plan = [&] {
    // A graph that only predicts still has the placer's own metric, which counts the rows.
    if (placed.updates.empty() && placed.metrics.size() <= 1) {
      try {
        GraphDef call = lowered;
        call.metrics.clear();
        return plan_of(std::move(call));
      } catch (const InputError&) {
        // Its outputs need other sizes than were assumed above.
      }
    }
    return plan_of(MetricsCall(lowered, true));
  }();

  std::vector<size_t> bytes = plan.device_bytes;
  for (const Plan::Slot& feed : plan.feeds) {
    const Node& input = plan.graph->nodes[feed.node];
    bytes[input.device] += input.types[0].bytes();
  }
  return bytes;
}

}  // namespace

std::vector<size_t> PlannedMemory(const GraphDef& placed, int64_t batch) {
  if (!placed.placement) Fail("the graph is not placed");
  if (batch < 0) Fail("a batch cannot have {} rows", batch);
  ExpectMemoryToPlan(placed);
  const WorkerMap chief(placed, 0, WorkersOf(placed));
  const GraphDef lowered = LowerCollectives(ForEveryWorker(placed, chief, false));
  // Workers with as many towers, and the same place in their split, are taken to be alike.
  std::map<std::pair<int64_t, int>, std::vector<size_t>> kinds;
  std::vector<size_t> bytes(placed.placement->devices.size());
  const Range workers = chief.WorkersIn(placed);
  for (auto worker = static_cast<int>(workers.first); worker < workers.first + workers.count;
       ++worker) {
    std::vector<size_t>& own =
        kinds[{chief.TowersOf(worker).count, worker % chief.workers_per_split()}];
    if (own.empty())
      own = StepMemory(placed, lowered, WorkerMap(placed, worker, chief.workers()), batch);
    std::ranges::copy(own, bytes.begin() + chief.Device(worker, 0));
  }
  for (const Node& node : placed.nodes) {
    if (node.is_variable()) bytes[node.device] += node.types[0].bytes();
  }
  return bytes;
}

std::vector<double> ByMemory(const Placement& placement, const std::vector<size_t>& by_device) {
  std::vector<double> bytes(by_device.size());
  for (size_t d = 0; d < by_device.size(); ++d)
    bytes[placement.devices[d].memory] += static_cast<double>(by_device[d]);
  return bytes;
}

}  // namespace gr
