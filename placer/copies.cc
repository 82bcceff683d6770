#include "graphrun/placer/copies.h"

#include <algorithm>

namespace gr {
namespace {

// A constant of this size has one node, so that a placed graph's file holds it once. Plans fold its
// Send and Recv, and still put it in each memory beforehand.
constexpr size_t kLargeConstantBytes = 1 << 20;

bool IsLargeConstant(const Node& node) {
  return node.is_constant() && node.after.empty() && node.types[0].bytes() >= kLargeConstantBytes;
}

void SortAndDropRepeats(std::vector<int>& nodes) {
  std::ranges::sort(nodes);
  nodes.erase(std::unique(nodes.begin(), nodes.end()), nodes.end());
}

}  // namespace

Copies::Copies(const GraphDef& tower, const std::vector<Traits>& traits, const Topology& topology,
               const DeviceAssignment& assignment, GraphDef& placed)
    : tower_(tower),
      traits_(traits),
      topology_(topology),
      assignment_(assignment),
      writer_(placed),
      copies_(tower.nodes.size()),
      portable_copies_(topology.placement().devices.size()) {
  for (size_t n = 0; n < copies_.size(); ++n) {
    if (traits[n].portable) continue;
    size_t count = tower.nodes[n].per_tower ? topology.placed_towers() : topology.splits().size();
    if (traits[n].per_micro_batch) count *= topology.micro_batches();
    copies_[n].resize(count);
  }
}

Site Copies::SiteOf(int tower, int micro_batch) const {
  return {topology_.split_of(tower), tower, micro_batch};
}

std::vector<MemoryRun> Copies::RunsOf(int node) const {
  std::vector<MemoryRun> runs;
  for (int s = 0; s < std::ssize(topology_.splits()); ++s) {
    const Topology::Split& split = topology_.splits()[s];
    const int device = assignment_.Device(node, s);
    if (runs.empty() || topology_.memory(runs.back().device) != topology_.memory(device)) {
      runs.push_back({.device = device, .first_split = s, .first_tower = split.first_tower});
    }
    runs.back().end_split = s + 1;
    runs.back().end_tower = split.first_tower + split.towers;
  }
  return runs;
}

Node Copies::Draft(int node, const Site& site, int device, const std::string& label) const {
  const Node& original = tower_.nodes[node];
  Node copy = original;
  copy.after.clear();
  copy.inputs.clear();
  copy.source = original.name;
  copy.device = device;
  copy.tower = site.tower;
  copy.micro_batch = site.micro_batch;

  // The first split's copy of a shared node keeps the plain name.
  std::string prefix;
  if (site.tower >= 0) {
    prefix = topology_.tower_name(site.tower) + "/";
  } else if (site.split > 0) {
    prefix = "device_" + std::to_string(device) + "/";
  }
  if (topology_.micro_batches() > 1 && (traits_[node].per_micro_batch || site.micro_batch > 0)) {
    prefix += "micro_" + std::to_string(site.micro_batch) + "/";
  }
  copy.name = prefix + (label.empty() ? original.name : label);

  if (original.Is("TowerIndex") || original.Is("TowerCount")) {
    const int number = original.per_tower ? site.tower : topology_.towers();
    copy.op = &FindOp("Constant");
    copy.attrs = {{"value", Tensor::Scalar(number, kInt64)}};
  }
  return copy;
}

size_t Copies::Slot(int node, const Site& site) const {
  const size_t micro_batch = traits_[node].per_micro_batch ? site.micro_batch : 0;
  if (tower_.nodes[node].per_tower)
    return micro_batch * topology_.placed_towers() + site.tower - topology_.first_tower();
  return micro_batch * topology_.splits().size() + site.split;
}

void Copies::Record(int node, const Site& site, ValueId first_output) {
  copies_[node][Slot(node, site)] = first_output;
}

void Copies::Record(int node, const MemoryRun& run, int micro_batch, ValueId first_output) {
  for (int split = run.first_split; split < run.end_split; ++split) {
    Record(node, {split, -1, micro_batch}, first_output);
  }
}

int Copies::Portable(int node, int device) {
  const int memory = topology_.memory(device);
  const auto copy_of = [&](int n) -> int& {
    return portable_copies_[memory].try_emplace(n, -1).first->second;
  };
  if (copy_of(node) >= 0) return copy_of(node);

  std::vector<int> stack = {node};
  while (!stack.empty()) {
    const int n = stack.back();
    const Node& original = tower_.nodes[n];
    ForEachPredecessor(original, [&](int before) {
      if (copy_of(before) < 0) stack.push_back(before);
    });
    if (stack.back() != n) continue;
    stack.pop_back();
    if (copy_of(n) >= 0) continue;
    if (IsLargeConstant(original)) {
      const auto [first, is_new] = large_constants_.try_emplace(n);
      if (is_new) first->second = writer_.Add(Draft(n, {.split = memory}, device));
      copy_of(n) = writer_.Deliver(first->second, device, -1).node;
      continue;
    }

    Node copy = Draft(n, {.split = memory}, device);
    for (const ValueId input : original.inputs) {
      copy.inputs.push_back({copy_of(input.node), input.output});
    }
    for (const int before : original.after) copy.after.push_back(copy_of(before));
    copy_of(n) = writer_.Add(std::move(copy)).node;
  }
  return copy_of(node);
}

ValueId Copies::Find(ValueId value, const Site& site, int device) {
  if (traits_[value.node].portable) return {Portable(value.node, device), value.output};
  const ValueId first = copies_[value.node][Slot(value.node, site)];
  return {first.node, first.output + value.output};
}

ValueId Copies::Fetch(ValueId value, const Site& site, int device, int user) {
  // A user that depends on a write sees a variable's new value, so the Send must depend on it too.
  int write = -1;
  if (traits_[user].late && tower_.producer(value).is_variable()) {
    const int tower = site.tower >= 0 ? site.tower : topology_.splits()[site.split].first_tower;
    ForEachPredecessor(tower_.nodes[user], [&](int before) {
      if (traits_[before].late)
        write = Find({before}, SiteOf(tower, site.micro_batch), device).node;
    });
  }
  return writer_.Deliver(Find(value, site, device), device, write);
}

std::vector<int> Copies::After(int node, const Site& site, const MemoryRun& run,
                               bool per_micro_batch) {
  std::vector<int> after;
  for (const int before : tower_.nodes[node].after) {
    const bool all_micro_batches = traits_[before].per_micro_batch && !per_micro_batch;
    for (int m = 0; m < (all_micro_batches ? topology_.micro_batches() : 1); ++m) {
      const Site own{site.split, site.tower, all_micro_batches ? m : site.micro_batch};
      if (site.tower >= 0 || !tower_.nodes[before].per_tower) {
        after.push_back(Find({before}, own, run.device).node);
        continue;
      }
      for (int tower = run.first_tower; tower < run.end_tower; ++tower) {
        after.push_back(Find({before}, SiteOf(tower, own.micro_batch), run.device).node);
      }
    }
  }
  SortAndDropRepeats(after);
  return after;
}

std::vector<int> Copies::All(int node) const {
  std::vector<int> all;
  all.reserve(copies_[node].size());
  for (const ValueId copy : copies_[node]) all.push_back(copy.node);
  SortAndDropRepeats(all);
  return all;
}

}  // namespace gr
