#include "graphrun/runtime/compiler/worker_map.h"

#include <set>

#include "graphrun/base/messages.h"
#include "graphrun/graph/op.h"

namespace gr {
namespace {

std::string_view Before(std::string_view name, std::string_view part) {
  return name.substr(0, name.rfind(part));
}

std::string_view MachineOf(const PlacedDevice& device) { return Before(device.name, "/"); }

void ExpectLikeDevices(const Placement& placement, int workers) {
  const std::vector<PlacedDevice>& devices = placement.devices;
  for (const PlacedDevice& device : devices) {
    if (Before(device.name, "/replica:") == Before(devices[0].name, "/replica:")) continue;
    Fail("a job of several workers has no process for the ps or input device {}", device.name);
  }
  const int each = static_cast<int>(devices.size()) / workers;
  const int memories = devices[each - 1].memory + 1;
  for (int d = 0; d < std::ssize(devices); ++d) {
    if (d / each < workers && MachineOf(devices[d]) == MachineOf(devices[d - d % each]) &&
        devices[d % each].memory < memories &&
        devices[d].memory == devices[d % each].memory + d / each * memories) {
      continue;
    }
    Fail("all workers need like devices, listed one worker after another, unlike {}",
         devices[d].name);
  }
}

}  // namespace

WorkerMap::WorkerMap(const GraphDef& placed, int rank, int workers)
    : rank_(rank),
      workers_(workers),
      devices_each_(static_cast<int>(placed.placement->devices.size()) / workers),
      placement_(*placed.placement) {
  if (alone()) return;
  ExpectLikeDevices(placement_, workers);
  for (int index = 0; index < devices_each_; ++index) {
    placement_.devices[index].name = placed.placement->devices[Device(rank, index)].name;
  }
  placement_.devices.resize(devices_each_);
  placement_.devices.shrink_to_fit();

  for (const Node& node : placed.nodes) {
    if (node.tower < 0 || !(node.is_input() || node.is_variable())) continue;
    const Range own = TowersOf(WorkerOf(node.device));
    if (node.tower >= own.first && node.tower < own.first + own.count) continue;
    Fail("{} lies on worker {}, which does not have tower {}", Describe(node),
         WorkerOf(node.device), node.tower);
  }
}

int CountWorkers(const Placement& placement) {
  std::set<std::string_view> machines;
  for (const PlacedDevice& device : placement.devices) machines.insert(MachineOf(device));
  return static_cast<int>(machines.size());
}

}  // namespace gr
