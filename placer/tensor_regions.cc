#include "graphrun/placer/tensor_regions.h"

#include <algorithm>
#include <deque>
#include <set>

#include "graphrun/base/messages.h"
#include "graphrun/graph/core_ops.h"
#include "graphrun/graph/passes.h"
#include "graphrun/placer/cost.h"
#include "graphrun/placer/placed_ops.h"
#include "graphrun/placer/traits.h"

namespace gr {
namespace {

// Not the run's own batch, or the bits would depend on a default.
constexpr int64_t kNominalBatch = 32;
constexpr double kLeastFlopsPerByte = 2;
// A marked weight may be this many fused, as for q, k and v.
constexpr int64_t kMostFused = 4;

struct Region {
  TowerCuts nodes;
  double flops_per_byte = 0;
};

MaybeCut CutOf(const TowerCuts& nodes, ValueId value) {
  const auto found = nodes.find(value.node);
  return found == nodes.end() ? std::nullopt : found->second.gives[value.output];
}

class Chooser {
 public:
  Chooser(const GraphDef& tower, int shards)
      : tower_(tower),
        sized_(WithBatch(tower, kNominalBatch)),
        traits_(TraitsOf(tower)),
        users_(Users(tower)),
        sizes_(tower),
        shards_(shards) {}

  TowerCuts Run() && {
    std::vector<int> weights;
    for (int n = 0; n < std::ssize(tower_.nodes); ++n) {
      const Node& node = tower_.nodes[n];
      if (!node.is_variable() || OptionsOf(node).use == VariableUse::kInternal) continue;
      if (node.types[0].shape.rank() > 1) weights.push_back(n);
      if (const int64_t axis = node.attrs.GetInt("shard_axis"); axis >= 0)
        FollowMark(n, static_cast<int>(axis));
    }
    if (chosen_.empty()) ChooseByCost(weights);
    if (chosen_.empty()) {
      Fail(
          "the graph has no dense layer or table that is worth cutting into {} shards; mark a "
          "weight with "
          "ShardedAlong, or go without tensor parallelism",
          shards_);
    }
    return std::move(chosen_);
  }

 private:
  void FollowMark(int n, int axis) {
    const std::string& name = tower_.nodes[n].name;
    if (const MaybeCut cut = CutOf(chosen_, {n})) {
      if (cut->axis == axis) return;
      Fail("'{}' is marked along axis {}, but an earlier mark has it cut along axis {}", name, axis,
           cut->axis);
    }
    std::optional<Region> best;
    for (int64_t outer = 1; outer <= kMostFused; ++outer) {
      std::optional<Region> region = Grow(n, axis, outer);
      if (region && (!best || region->flops_per_byte > best->flops_per_byte))
        best = std::move(region);
    }
    if (!best) {
      Fail(
          "'{}' cannot be cut into {} shards along axis {}: that needs an axis at least as long, "
          "one value for all towers, "
          "and updates that work element by element",
          name, shards_, axis);
    }
    if (!Take(*best))
      Fail("'{}' is marked along axis {}, but an earlier mark has its layer cut otherwise", name,
           axis);
  }

  void ChooseByCost(const std::vector<int>& weights) {
    std::vector<Region> regions;
    std::set<std::pair<int, int>> covered;
    for (const int n : weights) {
      for (int axis = 0; axis < tower_.nodes[n].types[0].shape.rank(); ++axis) {
        std::optional<Region> region =
            covered.contains({n, axis}) ? std::nullopt : Grow(n, axis, 1);
        if (!region) continue;
        for (const auto& [member, cuts] : region->nodes) {
          const MaybeCut cut = tower_.nodes[member].is_variable() ? cuts.gives[0] : std::nullopt;
          if (cut && cut->outer == 1) covered.emplace(member, cut->axis);
        }
        if (region->flops_per_byte >= kLeastFlopsPerByte) regions.push_back(std::move(*region));
      }
    }
    std::ranges::stable_sort(regions, std::greater(), &Region::flops_per_byte);
    for (Region& region : regions) Take(region);
  }

  bool Take(Region& region) {
    const auto is_taken = [&](const auto& entry) { return chosen_.contains(entry.first); };
    if (std::ranges::any_of(region.nodes, is_taken)) return false;
    chosen_.merge(region.nodes);
    return true;
  }

  // Calls `visit` with each node, and its input, that reads the elements of `value`.
  template <typename Visit>
  void ForEachReader(ValueId value, const Visit& visit) const {
    for (const int user : users_[value.node]) {
      for (int i = 0; user != kOutside && i < std::ssize(tower_.nodes[user].inputs); ++i) {
        if (tower_.nodes[user].inputs[i] == value && !IsShapeOnly(tower_.nodes[user], i))
          visit(user, i);
      }
    }
  }

  // Follows the cut from node to node, both ways. Where ways meet that disagree, the first counts.
  std::optional<Region> Grow(int weight, int axis, int64_t outer) {
    const int64_t size = tower_.nodes[weight].types[0].shape[axis];
    if (size % outer != 0 || size / outer < shards_) return std::nullopt;
    const int64_t block = size / outer;
    TowerCuts nodes;
    std::deque<std::tuple<int, Port, AxisCut>> waiting = {
        {weight, Port{true, 0}, AxisCut{axis, outer, block % shards_ == 0 ? shards_ : block}}};
    for (; !waiting.empty(); waiting.pop_front()) {
      const auto [n, port, cut] = waiting.front();
      const std::optional<NodeCuts> cuts =
          nodes.contains(n) ? std::nullopt : CutNode(tower_, sizes_, n, port, cut, shards_);
      if (!cuts) continue;
      const Node& node = tower_.nodes[n];
      for (int i = 0; i < std::ssize(node.inputs) && !IsShapeOnly(node, i); ++i) {
        const ValueId input = node.inputs[i];
        if (const MaybeCut& taken = cuts->takes[i])
          waiting.emplace_back(input.node, Port{true, input.output}, *taken);
      }
      for (int k = 0; k < std::ssize(node.types); ++k) {
        const MaybeCut& given = cuts->gives[k];
        ForEachReader({n, k}, [&](int user, int i) {
          if (given) waiting.emplace_back(user, Port{false, i}, *given);
        });
      }
      nodes.emplace(n, *cuts);
    }
    if (nodes.empty() || !WritesWhereTheyLie(nodes)) return std::nullopt;
    const double flops_per_byte = Flops(nodes) / std::max(BytesAcrossBorder(nodes), 1.0);
    return Region{std::move(nodes), flops_per_byte};
  }

  bool WritesWhereTheyLie(const TowerCuts& nodes) const {
    bool all = true;
    const auto check = [&](int n) {
      const auto writer = nodes.find(n);
      for (const int i : WrittenInputs({tower_, tower_.nodes[n]})) {
        const MaybeCut lies = CutOf(nodes, tower_.nodes[n].inputs[i]);
        all = all && (writer == nodes.end() ? !lies : writer->second.takes[i] == lies);
      }
    };
    for (const auto& [n, cuts] : nodes) {
      check(n);
      if (tower_.nodes[n].is_variable()) ForEachReader({n}, [&](int user, int) { check(user); });
    }
    return all;
  }

  // None, if the rows see nothing of it.
  double Flops(const TowerCuts& nodes) const {
    double flops = 0;
    bool meets_rows = false;
    for (const auto& [n, cuts] : nodes) {
      flops += KnownFlops(sized_, sized_.nodes[n]);
      meets_rows |= tower_.nodes[n].per_tower && tower_.nodes[n].role == Role::kForward;
    }
    return meets_rows ? flops : 0;
  }

  double BytesAcrossBorder(const TowerCuts& nodes) const {
    std::set<ValueId> crossing;
    for (const auto& [n, cuts] : nodes) {
      const Node& node = tower_.nodes[n];
      for (int i = 0; i < std::ssize(node.inputs) && !IsShapeOnly(node, i); ++i) {
        const ValueId input = node.inputs[i];
        const bool is_at_hand = cuts.takes[i] && cuts.takes[i] == CutOf(nodes, input);
        if (!is_at_hand && !traits_[input.node].portable) crossing.insert(input);
      }
      for (int k = 0; k < std::ssize(node.types); ++k) {
        const ValueId value = {n, k};
        if (!cuts.gives[k]) crossing.insert(value);
        ForEachReader(value, [&](int user, int) {
          if (!nodes.contains(user) && !tower_.nodes[user].Is("AllFinite")) crossing.insert(value);
        });
      }
    }
    double bytes = 0;
    for (const ValueId value : crossing) bytes += KnownBytes(sized_.type(value));
    return bytes;
  }

  const GraphDef& tower_;
  const GraphDef sized_;
  const std::vector<Traits> traits_;
  const std::vector<std::vector<int>> users_;
  SizeTable sizes_;
  const int shards_;
  TowerCuts chosen_;
};

}  // namespace

TowerCuts ChooseCuts(const GraphDef& tower, int shards) { return Chooser(tower, shards).Run(); }

}  // namespace gr
