#include "graphrun/placer/weight_shards.h"

#include <algorithm>

#include "graphrun/base/messages.h"
#include "graphrun/graph/core_ops.h"
#include "graphrun/graph/passes.h"
#include "graphrun/placer/placed_ops.h"

namespace gr {

WeightShards::WeightShards(const GraphDef& tower, const std::vector<Traits>& traits, Copies& copies,
                           GraphDef& placed, bool enabled)
    : tower_(tower),
      traits_(traits),
      copies_(copies),
      placed_(placed),
      in_shards_(tower.nodes.size()) {
  if (!enabled) return;
  ChooseVariables();
  ChooseWhatLeadsToWrites();
}

// A session must find each variable as it was in any later placement, so only the writes count.
void WeightShards::ChooseVariables() {
  for (int n = 0; n < std::ssize(tower_.nodes); ++n) {
    const Node& node = tower_.nodes[n];
    in_shards_[n] = node.is_variable() && !node.per_tower && node.types[0].shape.rank() > 1 &&
                    node.types[0].shape.elements() >= placed_.placement->towers &&
                    copies_.RunsOf(n).size() * placed_.placement->replicas > 1;
  }
  for (bool changed = true; std::exchange(changed, false);) {
    for (int n = 0; n < std::ssize(tower_.nodes); ++n) {
      const Node& node = tower_.nodes[n];
      const std::vector<int> written = WrittenVariables(tower_, node);
      const auto fits = [&](int variable) {
        return in_shards_[variable] && tower_.nodes[variable].types[0] == node.types[0];
      };
      if (written.empty()) continue;
      in_shards_[n] = WritesByElement(node) && !traits_[n].per_micro_batch &&
                      std::ranges::all_of(written, fits);
      for (const int variable : written) {
        changed |= in_shards_[variable] && !in_shards_[n];
        in_shards_[variable] = in_shards_[n];
      }
    }
  }
}

void WeightShards::ChooseWhatLeadsToWrites() {
  const auto can_be = [&](int n) {
    const Node& node = tower_.nodes[n];
    if (node.per_tower || traits_[n].per_micro_batch || traits_[n].portable ||
        !node.types[0].shape.is_static()) {
      return false;
    }
    if (node.op->spans_batch) return IsFloat(node.types[0].dtype);
    const auto fits = [&](ValueId input) {
      return tower_.type(input).shape.empty() || tower_.type(input).shape == node.types[0].shape;
    };
    return node.op->elementwise && !node.op->impure && !node.op->checks && !node.op->random &&
           node.op->shape_only_from == kAnyCount && node.types.size() == 1 &&
           std::ranges::all_of(node.inputs, fits);
  };
  for (int n = static_cast<int>(tower_.nodes.size()) - 1; n >= 0; --n) {
    if (!in_shards_[n] || tower_.nodes[n].op->spans_batch) continue;
    for (const ValueId input : tower_.nodes[n].inputs) {
      if (!tower_.type(input).shape.empty() && can_be(input.node)) in_shards_[input.node] = true;
    }
  }
}

bool WeightShards::TestsShards(int node) const {
  const Node& test = tower_.nodes[node];
  return test.Is("AllFinite") && !test.per_tower && !traits_[node].per_micro_batch &&
         std::ranges::any_of(test.inputs, [&](ValueId input) { return in_shards_[input.node]; });
}

// As CollectiveScatter deals them out to the run's towers.
Range WeightShards::RangeOf(int64_t elements, const MemoryRun& run) const {
  return EvenPieces(elements, placed_.placement->towers, run.towers());
}

void WeightShards::Narrow(Node& copy, const MemoryRun& run) const {
  const Range range = RangeOf(copy.types[0].shape.elements(), run);
  if (copy.is_variable()) {
    copy.attrs.Set("shard", Ints{range.first, range.count});
    copy.attrs.Set("shard_pieces", int64_t{placed_.placement->towers});
  }
  copy.types.clear();
}

ValueId WeightShards::Add(const Node& like, const char* label, std::string_view op,
                          std::vector<ValueId> inputs, Attrs attrs) {
  Node node = NodeBeside(like, fmt::format("{}/{}", like.name, label), op, std::move(attrs));
  node.inputs = std::move(inputs);
  return copies_.writer().Add(std::move(node));
}

ValueId WeightShards::Input(int node, int i, const Site& site, const MemoryRun& run) {
  const ValueId value = tower_.nodes[node].inputs[i];
  const TensorType& type = tower_.type(value);
  const auto beside = [&] { return copies_.Draft(node, site, run.device); };
  if (IsShapeOnly(tower_.nodes[node], i))
    return Add(beside(), "like", "Zeros", {}, {{"type", type}});
  if (!in_shards_[node] && !TestsShards(node)) return Whole(value, site, run.device, node);
  const ValueId given = copies_.Fetch(value, site, run.device, node);
  if (in_shards_[value.node] || !in_shards_[node] || type.shape.empty()) return given;
  return Add(beside(), "shard", "Piece", {given},
             {{"index", run.towers().first},
              {"width", run.towers().count},
              {"count", int64_t{placed_.placement->towers}},
              {"flat", true}});
}

ValueId WeightShards::Whole(ValueId value, const Site& site, int device, int user) {
  if (!in_shards_[value.node]) return copies_.Fetch(value, site, device, user);
  const std::vector<MemoryRun> runs = copies_.RunsOf(value.node);
  const auto run = std::ranges::upper_bound(runs, site.split, {}, &MemoryRun::end_split);
  return copies_.writer().Deliver(Gather(value).wholes[run - runs.begin()], device);
}

std::vector<ValueId> WeightShards::AddMembers(
    int node, std::string_view op, const Attrs& attrs,
    const std::function<std::vector<ValueId>(const MemoryRun&)>& inputs) {
  const std::vector<MemoryRun> runs = copies_.RunsOf(node);
  std::vector<int> devices(runs.size());
  std::ranges::transform(runs, devices.begin(), &MemoryRun::device);
  Attrs keys = copies_.writer().NewCollective(devices);
  for (const auto& [name, value] : attrs.entries()) keys.Set(name, value);
  keys.Set("reason", std::string("the weights are sharded"));
  std::vector<ValueId> members;
  for (const MemoryRun& run : runs) {
    keys.Set("first_tower", int64_t{run.first_tower});
    keys.Set("towers", int64_t{run.end_tower - run.first_tower});
    members.push_back(
        Add(copies_.Draft(node, {run.first_split}, run.device), "shards", op, inputs(run), keys));
  }
  return members;
}

const WeightShards::Gathered& WeightShards::Gather(ValueId value) {
  constexpr size_t kRecent = 2;
  const Node& node = tower_.producer(value);
  std::deque<Gathered>& recent = recent_[node.stage];
  const auto known = std::ranges::find(recent, value, &Gathered::value);
  if (known != recent.end()) return *known;

  const auto parts_of = [&](const MemoryRun& run) {
    const Node like = copies_.Draft(value.node, {run.first_split}, run.device);
    // Unlike a view, no pass merges it with that of another gather.
    const ValueId own =
        Add(like, "read", "ReadVariable", {copies_.Find(value, {run.first_split}, run.device)});
    const int64_t towers = run.end_tower - run.first_tower;
    std::vector<ValueId> parts(towers, own);
    for (int64_t i = 0; towers > 1 && i < towers; ++i) {
      parts[i] = Add(like, "part", "Piece", {own}, {{"index", i}, {"count", towers}});
    }
    return parts;
  };
  const Attrs size = {{"elements", tower_.type(value).shape.elements()},
                      {"pieces", int64_t{placed_.placement->towers}}};
  Gathered gathered = {value, AddMembers(value.node, "CollectiveGather", size, parts_of)};
  for (ValueId& whole : gathered.wholes) {
    const Node like = placed_.producer(whole);
    whole = Add(like, "whole", "Unshard", {whole},
                {{"type", tower_.type(value)}, {"of", tower_.NameOf(value)}});
  }
  if (recent.size() == kRecent) recent.pop_front();
  return recent.emplace_back(std::move(gathered));
}

void WeightShards::Scatter(int node, const std::vector<ValueId>& terms,
                           const std::vector<std::vector<int>>& after) {
  const auto flat_terms = [&](const MemoryRun& run) {
    std::vector<ValueId> flat;
    for (int tower = run.first_tower; tower < run.end_tower; ++tower) {
      const Node like = copies_.Draft(node, {run.first_split}, run.device);
      const int64_t i = tower - PlacedTowers(*placed_.placement).first;
      flat.push_back(Add(like, "flat", "Piece", {terms[i]}, {{"flat", true}}));
      placed_.nodes.back().after = after[i];
    }
    return flat;
  };
  const std::vector<MemoryRun> runs = copies_.RunsOf(node);
  const std::vector<ValueId> members = AddMembers(node, "CollectiveScatter", {}, flat_terms);
  for (size_t r = 0; r < runs.size(); ++r) {
    const Node like = placed_.producer(members[r]);
    std::vector<ValueId> parts;
    parts.reserve(like.types.size());
    for (int k = 0; k < std::ssize(like.types); ++k) parts.push_back({members[r].node, k});
    copies_.Record(node, runs[r], 0,
                   parts.size() == 1
                       ? parts[0]
                       : Add(like, "joined", "Concat", parts, {{"axis", int64_t{0}}}));
  }
}

void WeightShards::JoinTests(int node) {
  const auto votes = [&](const MemoryRun& run) {
    const ValueId own = copies_.Find({node}, {run.first_split}, run.device);
    const Node like = placed_.producer(own);
    return std::vector(run.end_tower - run.first_tower,
                       Add(like, "vote", "Cast", {own}, {{"dtype", ToString(kInt32)}}));
  };
  const std::vector<MemoryRun> runs = copies_.RunsOf(node);
  const std::vector<ValueId> members =
      AddMembers(node, "CollectiveReduce", {{"reduction", std::string("min")}}, votes);
  for (size_t r = 0; r < runs.size(); ++r) {
    const Node like = placed_.producer(members[r]);
    copies_.Record(node, runs[r], 0,
                   Add(like, "all", "Cast", {members[r]}, {{"dtype", ToString(kBool)}}));
  }
}

// By order alone, which is all that plans go by. An edge would have a call compute what it does not
// need.
void WeightShards::Prefetch() {
  if (recent_.empty()) return;
  std::map<int, int> last_on_device;
  for (int n = 0; n < std::ssize(placed_.nodes); ++n) {
    const Node& node = placed_.nodes[n];
    if (!node.Is("Unshard")) continue;
    const auto [last, is_first] = last_on_device.try_emplace(node.device, n);
    const std::vector<ValueId>& parts = placed_.producer(node.inputs[0]).inputs;
    const Node* source = &placed_.producer(parts[0]);
    while (source->Is("Piece") || source->Is("ReadVariable"))
      source = &placed_.producer(source->inputs[0]);
    if (!is_first && source->is_variable()) {
      for (const ValueId part : parts) placed_.nodes[last->second].after.push_back(part.node);
    }
    last->second = n;
  }
  Sort(placed_);
  for (Node& node : placed_.nodes) {
    if (node.Is("Unshard")) node.after.clear();
  }
}

}  // namespace gr
