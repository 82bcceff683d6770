#include "graphrun/placer/topology.h"

#include <algorithm>

#include "graphrun/base/limits.h"
#include "graphrun/base/messages.h"

namespace gr {
namespace {

// The most that divide the shards and fit, or 0 if none does.
int DevicesPerStage(int stages, int shards, int workers, int devices_each) {
  int devices = std::clamp<int>(shards, 1, kMaxBatchPieces);
  while (devices > 0 &&
         !(shards % devices == 0 && SplitFits(int64_t{stages} * devices, workers, devices_each)))
    --devices;
  return devices;
}

Cluster ClusterOf(const Layout& layout) {
  if (layout.options.cluster) {
    Cluster cluster(*layout.options.cluster);
    if (layout.devices_per_split != 1 &&
        layout.devices_per_split != cluster.num_devices_per_split()) {
      Fail("{} devices per split were asked for, but the cluster has {}", layout.devices_per_split,
           cluster.num_devices_per_split());
    }
    return cluster;
  }
  const int count = static_cast<int>(layout.devices.ids.size());
  if (count == 0) Fail("there are no devices to place the graph on");
  ClusterSpec spec{.mode = ClusterMode::kSync, .job = "trainer_client"};
  (layout.devices.gpu ? spec.worker.gpus_per_replica : spec.worker.cpus_per_replica) = count;
  // A cluster knows only of splits within a worker, and refuses those that do not fit.
  const int stages = layout.devices_per_split;
  const bool fits = DevicesPerStage(stages, layout.tensor_parallel, layout.workers, count) > 0;
  spec.worker.devices_per_split = fits ? 1 : stages;
  spec.worker.replicas = layout.workers;
  return Cluster(std::move(spec));
}

int CheckedCount(const char* what, int count) {
  if (count < 1 || count > kMaxBatchPieces)
    Fail("expected 1 to {} {}, got {}", kMaxBatchPieces, what, count);
  return count;
}

}  // namespace

bool SplitFits(int64_t split, int workers, int devices_each) {
  return split > 0 && (devices_each % split == 0 ||
                       (split % devices_each == 0 && workers % (split / devices_each) == 0));
}

Topology::Topology(const Layout& layout)
    : cluster_(ClusterOf(layout)), separate_cpu_memories_(layout.options.separate_cpu_memories) {
  const auto& workers = cluster_.available_devices();
  const int worker_count = static_cast<int>(workers.size());
  const int each = cluster_.num_devices_per_replica();
  const int stages = std::max(layout.devices_per_split, cluster_.num_devices_per_split());
  const int shards = placement_.tensor_shards =
      CheckedCount("tensor shards", layout.tensor_parallel);
  placement_.devices_per_stage = DevicesPerStage(stages, shards, worker_count, each);
  const int split_size = placement_.devices_per_split = stages * placement_.devices_per_stage;
  placement_.towers =
      CheckedCount("towers", layout.towers != 0 ? layout.towers : worker_count * each / split_size);
  placement_.micro_batches = CheckedCount("micro-batches", layout.micro_batches);
  if (int64_t{towers()} * micro_batches() > kMaxBatchPieces) {
    Fail("{} towers with {} micro-batches cut the batch into more than {} pieces", towers(),
         micro_batches(), kMaxBatchPieces);
  }

  for (const std::vector<std::string>& worker : workers) {
    for (const std::string& name : worker) Device(name);
  }
  const int spanned = std::max(split_size / each, 1);
  const int splits_each = std::max(each / split_size, 1);
  for (int worker = 0; worker < worker_count; worker += spanned) {
    const Range of_worker = EvenPiece(towers(), worker_count / spanned, worker / spanned);
    for (int split = 0; split < splits_each; ++split) {
      const Range own = EvenPiece(of_worker.count, splits_each, split);
      if (own.count == 0) break;
      for (int64_t local = own.first; local < own.first + own.count; ++local) {
        split_of_.push_back(static_cast<int>(splits_.size()));
        tower_names_.push_back(fmt::format("tower_{}_{}", worker, local));
      }
      splits_.push_back({worker, worker * each + split * split_size,
                         static_cast<int>(of_worker.first + own.first),
                         static_cast<int>(own.count)});
    }
  }
}

void Topology::KeepReplicaOf(int worker) {
  const int spanned = std::max(devices_per_split() / cluster_.num_devices_per_replica(), 1);
  const int replicas = static_cast<int>(cluster_.available_devices().size()) / spanned;
  if (worker < 0 || worker >= replicas * spanned) Fail("the job has no worker {}", worker);
  if (replicas <= 2 || towers() % replicas != 0) return;
  placement_.replicas = replicas;
  placement_.own_replica = worker / spanned;
  std::erase_if(splits_, [&](const Split& split) {
    return split.worker / spanned != placement_.own_replica;
  });
}

int Topology::Device(const std::string& name) {
  const auto [device, is_new] = devices_.try_emplace(name, placement_.devices.size());
  if (is_new) {
    PlacedDevice& placed = placement_.devices.emplace_back(PlacedDevice{name});
    const bool alone = placed.is_gpu() || separate_cpu_memories_;
    const std::string owner = alone ? name : name.substr(0, name.rfind('/'));
    placed.memory = memories_.try_emplace(owner, memories_.size()).first->second;
  }
  return device->second;
}

}  // namespace gr
