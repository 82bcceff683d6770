#include "graphrun/runtime/session_options.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "graphrun/base/messages.h"
#include "graphrun/graph/core_ops.h"
#include "graphrun/runtime/comm/job.h"
#include "graphrun/runtime/compiler/specialize.h"
#include "graphrun/runtime/compiler/worker_map.h"
#include "graphrun/runtime/cpu/backend.h"
#include "graphrun/runtime/cpu/fusions.h"
#include "graphrun/runtime/cuda/fusions.h"

namespace gr {
namespace {

int WorkerCount(const SessionOptions& options) {
  return options.communicator ? options.communicator->size() : 1;
}

std::string Spelled(bool gpu, const std::vector<int>& ids) {
  const auto gap =
      std::adjacent_find(ids.begin(), ids.end(), [](int a, int b) { return b != a + 1; });
  const char* kind = gpu ? "gpu" : "cpu";
  if (ids.size() > 1 && gap == ids.end()) return fmt::format("{}:{}-{}", kind, ids[0], ids.back());
  std::vector<std::string> numbers(ids.size());
  std::transform(ids.begin(), ids.end(), numbers.begin(),
                 [](int id) { return std::to_string(id); });
  return fmt::format("{}:{}", kind, Join(numbers, ","));
}

std::string DefaultDevices() {
  const GpuSurvey& survey = FindGpus();
  if (survey.gpus.empty() && survey.unusable) {
    Fail("{}; to use the CPU, ask for the device cpu:0", survey.why_none);
  }
  std::vector<int> ids;
  for (const GpuInfo& gpu : survey.gpus) ids.push_back(gpu.id);
  return ids.empty() ? "cpu:0" : Spelled(true, ids);
}

void CheckValues(const SessionOptions& options) {
  for (const auto& [what, count] : {std::pair{"towers", options.towers},
                                    {"threads", options.threads},
                                    {"devices per split", options.devices_per_split},
                                    {"micro-batches", options.micro_batches}}) {
    if (count < 0) Fail("the number of {} cannot be {}", what, count);
  }
  if (options.rate && !(std::isfinite(*options.rate) && *options.rate >= 0)) {
    Fail("the learning rate cannot be {}", *options.rate);
  }
  const std::vector<std::string> passes = PassNames();
  for (const std::string& name : options.disabled_passes) {
    if (std::count(passes.begin(), passes.end(), name) == 0) {
      Fail("there is no pass '{}'; the passes are {}", name, Join(passes));
    }
  }
}

void Adopt(int& option, int placed, std::string_view what) {
  if (option != 0 && option != placed) {
    Fail("the graph is already placed, with {} {}, not {}", placed, what, option);
  }
  option = placed;
}

// These shape the placed graph, so once there is one they would do nothing.
void ExpectNoPlacerOptions(const PlacerOptions& given) {
  const PlacerOptions plain;
  for (const auto& [what, differs] :
       {std::pair{"a cluster", given.cluster.has_value()},
        {"a home for its variables", given.variables != plain.variables},
        {"a routing", given.routing != plain.routing},
        {"buckets", given.bucket_bytes != plain.bucket_bytes || given.packs != plain.packs},
        {"a sharded optimizer", given.shard_optimizer},
        {"sharded weights", given.shard_weights},
        {"recomputation", given.recompute}}) {
    if (differs) Fail("the graph is already placed; ask for {} when placing it", what);
  }
}

void AdoptPlacement(const Placement& placement, SessionOptions& options) {
  ExpectNoPlacerOptions(options.placer);
  if (placement.replicas > 1)
    Fail("the graph is one worker's part of a placed one; give the session the unplaced one");
  if (placement.tensor_shards > 1 || options.tensor_parallel != 1) {
    Fail("the graph is already placed; for tensor parallelism, give the session the unplaced one");
  }
  Adopt(options.towers, placement.towers, "towers");
  Adopt(options.devices_per_split, placement.devices_per_split, "devices per split");
  Adopt(options.micro_batches, placement.micro_batches, "micro-batches");
  const bool gpu = std::any_of(placement.devices.begin(), placement.devices.end(),
                               [](const PlacedDevice& device) { return device.is_gpu(); });
  const int workers = WorkerCount(options);
  if (workers > 1 && CountWorkers(placement) != workers) {
    Fail("the graph is already placed, for {} workers, not {}", CountWorkers(placement), workers);
  }
  const size_t count = placement.devices.size() / workers;
  if (options.devices.empty()) {
    options.devices = fmt::format("{}:0", gpu ? "gpu" : "cpu");
    if (count > 1) options.devices += fmt::format("-{}", count - 1);
  }
  if (const DeviceList list = ParseDeviceList(options.devices);
      list.gpu != gpu || list.ids.size() != count) {
    Fail("the graph is already placed, on {} {} devices, not on {}", count, gpu ? "GPU" : "CPU",
         options.devices);
  }
}

// Outside a job, this process stands in for all of the cluster's workers.
void AdoptCluster(const Cluster& cluster, SessionOptions& options) {
  const bool gpu = PlacedDevice{cluster.available_devices()[0][0]}.is_gpu();
  const int workers = WorkerCount(options);
  if (workers > 1 && std::ssize(cluster.available_devices()) != workers) {
    Fail("the cluster has {} workers that train together, but the job has {}",
         cluster.available_devices().size(), workers);
  }
  std::vector<int> ids(cluster.num_splits_per_client() * cluster.num_devices_per_split() / workers);
  std::iota(ids.begin(), ids.end(), 0);
  if (options.devices.empty()) options.devices = Spelled(gpu, ids);
  if (const DeviceList list = ParseDeviceList(options.devices);
      list.gpu != gpu || list.ids.size() != ids.size()) {
    Fail("the cluster has {} {} devices, but {} were asked for", ids.size(), gpu ? "GPU" : "CPU",
         options.devices);
  }
  if (options.devices_per_split == 0) options.devices_per_split = cluster.num_devices_per_split();
}

}  // namespace

std::vector<std::string> PassNames() {
  std::vector<FusionPass> own = CpuFusions();
  for (FusionPass& pass : GpuFusions()) {
    if (std::ranges::count(own, pass.name, &FusionPass::name) == 0) own.push_back(std::move(pass));
  }
  return OptionalPassNames(own);
}

Communicator* WorkersOf(const SessionOptions& options) {
  return WorkerCount(options) > 1 ? options.communicator.get() : nullptr;
}

void ExpectNoUnjoinedJob(const SessionOptions& options) {
  if (options.communicator || options.trains_alone) return;
  try {
    if (JobFromEnvironment().value_or(JobOptions()).size == 1) return;
  } catch (const InputError&) {
    // It is a job, although one that lacks something to be joined over TCP.
  }
  Fail(
      "a launcher has started this process as one of several, but the session has no communicator, "
      "so each would train a model of its own; open it on the MPI communicator, or with the option "
      "join=1 (in C++, JoinJob); or if that is meant, give alone=1 (in C++, trains_alone)");
}

bool ReadsRate(const GraphDef& graph) {
  return std::ranges::any_of(graph.nodes, [](const Node& node) {
    return node.is_input() && PublicName(node) == reserved::kRate;
  });
}

SessionOptions WithDefaults(const GraphDef& graph, SessionOptions options) {
  CheckValues(options);
  if (graph.placement) {
    AdoptPlacement(*graph.placement, options);
  } else if (options.placer.cluster) {
    AdoptCluster(Cluster(*options.placer.cluster), options);
  }
  if (options.devices.empty()) options.devices = DefaultDevices();
  const int cores = AvailableCores();
  options.threads = options.threads == 0 ? cores : std::min(options.threads, cores);
  options.devices_per_split = std::max(options.devices_per_split, 1);
  options.micro_batches = std::max(options.micro_batches, 1);
  if (!options.rate) options.rate = graph.defaults.rate;
  if (*options.rate != graph.defaults.rate && !ReadsRate(graph)) {
    Fail("the learning rate {} would do nothing: the graph does not read '{}'", *options.rate,
         reserved::kRate);
  }
  return options;
}

GraphDef Placed(const GraphDef& graph, const SessionOptions& options,
                std::optional<int> for_worker) {
  if (graph.placement) {
    VerifyPlaced(graph);
    return graph;
  }
  Layout layout = LayoutOf(options);
  layout.for_worker = for_worker;
  return Place(graph, layout);
}

Layout LayoutOf(const SessionOptions& options) {
  return {.towers = options.towers,
          .devices = ParseDeviceList(options.devices),
          .devices_per_split = options.devices_per_split,
          .micro_batches = options.micro_batches,
          .options = options.placer,
          .workers = WorkerCount(options),
          .tensor_parallel = options.tensor_parallel};
}

GraphDef PlaceFor(const Graph& graph, const SessionOptions& options) {
  return Placed(graph.def(), WithDefaults(graph.def(), options));
}

}  // namespace gr
