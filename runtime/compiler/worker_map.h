// Which worker has which devices and towers of a placed graph. Not part of the public API.
#pragma once

#include <algorithm>

#include "graphrun/placer/placer.h"

namespace gr {

// All workers have equally many devices and memories, which follow each other in the placement.
class WorkerMap {
 public:
  // One worker stands in for all the machines of any placement. With more, the graph must be
  // placed for that many; throws unless their devices are alike.
  WorkerMap(const GraphDef& placed, int rank, int workers);

  int rank() const { return rank_; }
  int workers() const { return workers_; }
  bool alone() const { return workers_ == 1; }

  int WorkerOf(int device) const { return device / devices_each_; }
  // The device's number, and its memory's, within its worker.
  int IndexOf(int device) const { return device % devices_each_; }
  int MemoryOf(int device) const { return placement_.devices[IndexOf(device)].memory; }
  int Device(int worker, int index) const { return worker * devices_each_ + index; }

  // Above 1 if a split has more devices than a worker. Those workers then share their towers.
  int workers_per_split() const {
    return std::max(placement_.devices_per_split / devices_each_, 1);
  }
  Range TowersOf(int worker) const {
    return EvenPiece(placement_.towers, workers_ / workers_per_split(),
                     worker / workers_per_split());
  }
  // Those whose nodes a graph has: all, or those of this one's replica.
  Range WorkersIn(const GraphDef& placed) const {
    return EvenPiece(workers_, placed.placement->replicas, placed.placement->own_replica);
  }
  // With this worker's devices alone.
  const Placement& own_placement() const { return placement_; }

 private:
  int rank_;
  int workers_;
  int devices_each_;
  Placement placement_;
};

// How many machines the devices lie on.
int CountWorkers(const Placement& placement);

}  // namespace gr
