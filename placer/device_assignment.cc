#include "graphrun/placer/device_assignment.h"

#include <algorithm>

#include "graphrun/graph/core_ops.h"
#include "graphrun/placer/stages.h"

namespace gr {
namespace {

// A mirrored variable that others may follow, such as a weight with its optimizer's state.
bool LeadsFamily(const GraphDef& tower, const std::vector<int>& families, int n) {
  return families[n] == n && !tower.nodes[n].per_tower;
}

}  // namespace

DeviceAssignment::DeviceAssignment(const GraphDef& tower, Topology& topology,
                                   VariableHome variables)
    : topology_(topology), locations_(tower.nodes.size()) {
  const std::string input_device = topology.cluster().input_device();
  for (size_t n = 0; n < locations_.size(); ++n) {
    const Node& node = tower.nodes[n];
    locations_[n].index = node.stage;
    if (!input_device.empty() && node.is_input() && node.per_tower && !IsReservedInput(node)) {
      locations_[n] = {Location::Kind::kInCluster, topology.Device(input_device)};
    }
  }
  if (variables == VariableHome::kMirrored) return;

  const std::vector<int> families = VariableFamilies(tower);
  if (variables == VariableHome::kSpread) {
    SpreadOverWorker(tower, families);
  } else {
    MoveToPs(tower, families, topology);
  }
  for (size_t n = 0; n < locations_.size(); ++n) {
    if (families[n] >= 0) locations_[n] = locations_[families[n]];
  }
}

void DeviceAssignment::SpreadOverWorker(const GraphDef& tower, const std::vector<int>& families) {
  std::vector<int> weights;
  for (int n = 0; n < std::ssize(locations_); ++n) {
    if (!LeadsFamily(tower, families, n)) continue;
    if (OptionsOf(tower.nodes[n]).use != VariableUse::kInternal) weights.push_back(n);
  }
  std::ranges::sort(weights,
                    [&](int a, int b) { return tower.nodes[a].name < tower.nodes[b].name; });
  const int devices = topology_.cluster().num_devices_per_replica();
  for (int k = 0; k < std::ssize(weights); ++k) {
    locations_[weights[k]] = {Location::Kind::kInWorker, k % devices};
  }
}

void DeviceAssignment::MoveToPs(const GraphDef& tower, const std::vector<int>& families,
                                Topology& topology) {
  std::vector<int64_t> family_bytes(locations_.size());
  for (size_t n = 0; n < locations_.size(); ++n) {
    const Node& node = tower.nodes[n];
    if (node.is_variable()) family_bytes[families[n]] += node.types[0].bytes();
  }
  LeastLoadedPlacer placer(topology.cluster());
  for (int n = 0; n < std::ssize(locations_); ++n) {
    if (!LeadsFamily(tower, families, n)) continue;
    const std::string device = placer.PlaceVariable({kUInt8, {family_bytes[n]}});
    locations_[n] = {Location::Kind::kInCluster, topology.Device(device)};
  }
}

int DeviceAssignment::Device(int node, int split) const {
  const Location& location = locations_[node];
  const Topology::Split& own = topology_.splits()[split];
  if (location.kind == Location::Kind::kInSplit) return own.first_device + location.index;
  if (location.kind == Location::Kind::kInCluster) return location.index;
  return own.worker * topology_.cluster().num_devices_per_replica() + location.index;
}

int DeviceAssignment::Supplier(int node, int split) const {
  if (locations_[node].kind == Location::Kind::kInSplit) return split;
  const auto& splits = topology_.splits();
  const int first_device =
      Device(node, split) / topology_.devices_per_split() * topology_.devices_per_split();
  const auto found =
      std::ranges::lower_bound(splits, first_device, {}, &Topology::Split::first_device);
  if (found == splits.end() || found->first_device != first_device) return split;
  return static_cast<int>(found - splits.begin());
}

}  // namespace gr
