// The copies of a tower's nodes in the placed graph, and how to make more. Not part of the public
// API.
#pragma once

#include <map>
#include <string>
#include <unordered_map>
#include <vector>

#include "graphrun/placer/device_assignment.h"
#include "graphrun/placer/traits.h"
#include "graphrun/placer/writer.h"

namespace gr {

// Whose copy of a node is meant.
struct Site {
  int split = 0;
  // -1 for a shared copy.
  int tower = -1;
  int micro_batch = 0;
};

// Consecutive splits whose copies of a node lie in one memory.
struct MemoryRun {
  int device = 0;
  int first_split = 0;
  int end_split = 0;
  int first_tower = 0;
  int end_tower = 0;

  Range towers() const { return {first_tower, end_tower - first_tower}; }
};

class Copies {
 public:
  Copies(const GraphDef& tower, const std::vector<Traits>& traits, const Topology& topology,
         const DeviceAssignment& assignment, GraphDef& placed);

  PlacedWriter& writer() { return writer_; }
  Site SiteOf(int tower, int micro_batch) const;
  std::vector<MemoryRun> RunsOf(int node) const;

  // The node with its name and place, but no inputs yet. `label` replaces the node's name.
  Node Draft(int node, const Site& site, int device, const std::string& label = "") const;

  // Notes which value stands for the node's first output: for one tower, or for a run's splits.
  void Record(int node, const Site& site, ValueId first_output);
  void Record(int node, const MemoryRun& run, int micro_batch, ValueId first_output);

  // The copy of `value` for the site, where it lies. A portable one is made on `device`.
  ValueId Find(ValueId value, const Site& site, int device);
  // The same, brought to `device` for the node `user`.
  ValueId Fetch(ValueId value, const Site& site, int device, int user);
  // The copies of the node's control dependencies that its copy for the site waits for. A shared
  // copy waits for all the towers of its `run`.
  std::vector<int> After(int node, const Site& site, const MemoryRun& run, bool per_micro_batch);

  // Of a node that is not portable.
  std::vector<int> All(int node) const;

 private:
  size_t Slot(int node, const Site& site) const;
  int Portable(int node, int device);

  const GraphDef& tower_;
  const std::vector<Traits>& traits_;
  const Topology& topology_;
  const DeviceAssignment& assignment_;
  PlacedWriter writer_;
  // Per node that is not portable: by micro-batch and then tower or split.
  std::vector<std::vector<ValueId>> copies_;
  // Per memory, by node. Most memories need few of them.
  std::vector<std::unordered_map<int, int>> portable_copies_;
  // The one copy of each.
  std::map<int, ValueId> large_constants_;
};

}  // namespace gr
