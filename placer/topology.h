// Which devices there are, and which towers each runs. Not part of the public API.
#pragma once

#include <map>
#include <string>
#include <vector>

#include "graphrun/placer/placer.h"

namespace gr {

// A split lies within a worker, or has whole workers.
bool SplitFits(int64_t split, int workers, int devices_each);

class Topology {
 public:
  // Consecutive devices, stage by stage, and the towers that share them.
  struct Split {
    // The first, if it spans several.
    int worker = 0;
    int first_device = 0;
    int first_tower = 0;
    int towers = 0;
  };

  explicit Topology(const Layout& layout);

  const Cluster& cluster() const { return cluster_; }
  const Placement& placement() const { return placement_; }
  int towers() const { return placement_.towers; }
  int micro_batches() const { return placement_.micro_batches; }
  int devices_per_split() const { return placement_.devices_per_split; }
  int stages() const { return devices_per_split() / placement_.devices_per_stage; }
  int memory(int device) const { return placement_.devices[device].memory; }

  // Leaves only the splits of the worker's replica, if there are more than two and each has as many
  // towers. Two are placed together, as they can swap their sums in one round.
  void KeepReplicaOf(int worker);

  // Those that have towers, in tower order, and those towers.
  const std::vector<Split>& splits() const { return splits_; }
  int first_tower() const { return splits_.front().first_tower; }
  int end_tower() const { return splits_.back().first_tower + splits_.back().towers; }
  int placed_towers() const { return end_tower() - first_tower(); }
  int split_of(int tower) const { return split_of_[tower] - split_of_[first_tower()]; }
  // "tower_W_S": tower S of worker W.
  const std::string& tower_name(int tower) const { return tower_names_[tower]; }

  // The device's index. It is added if it is new.
  int Device(const std::string& name);

 private:
  Cluster cluster_;
  bool separate_cpu_memories_;
  Placement placement_;
  std::vector<Split> splits_;
  std::vector<int> split_of_;
  std::vector<std::string> tower_names_;
  std::map<std::string, int> devices_;
  std::map<std::string, int> memories_;
};

}  // namespace gr
