#include "graphrun/runtime/compiler/lower_collectives.h"

#include <algorithm>
#include <bit>
#include <span>

#include "graphrun/base/messages.h"
#include "graphrun/graph/passes.h"
#include "graphrun/placer/placed_ops.h"
#include "graphrun/placer/placer.h"
#include "graphrun/placer/size.h"
#include "graphrun/placer/writer.h"
#include "graphrun/runtime/compiler/round.h"

namespace gr {
namespace {

using Values = std::vector<ValueId>;

// From this size on, copying a tensor into a pack costs more than the message that it saves.
constexpr size_t kTravelsAloneBytes = 1 << 20;

struct Member {
  // Without its inputs.
  Node node;
  int first_tower = 0;
  int towers = 0;
  Values inputs;
};

// The tensors of the towers [first, first + count), a whole subtree, added up on one member.
struct Partial {
  int first = 0;
  int count = 0;
  int member = 0;
  Values tensors;
};
using Partials = std::vector<Partial>;

// The towers in the left branch of a tree over `count` of them.
int LeftCount(int count) { return static_cast<int>(std::bit_floor(count - 1U)); }

// Appends the nodes that do the work of one collective.
class Lowering {
 public:
  Lowering(GraphDef& graph, PlacedWriter& writer, const std::vector<int>& members)
      : graph_(graph),
        writer_(writer),
        towers_(graph.placement->towers),
        replicas_(graph.placement->replicas),
        placed_(PlacedTowers(*graph.placement)) {
    for (const int n : members) {
      Node node = graph.nodes[n];
      Values inputs = std::move(node.inputs);
      const auto first = static_cast<int>(node.attrs.GetInt("first_tower"));
      const auto towers = static_cast<int>(node.attrs.GetInt("towers"));
      members_.push_back({std::move(node), first, towers, std::move(inputs)});
    }
    for (int m = 0; m < count(); ++m) {
      const std::vector<int>& after = members_[m].node.after;
      for (ValueId& input : members_[m].inputs) {
        const bool is_variable = graph.producer(input).is_variable();
        if (!is_variable && after.empty()) continue;
        input = Add(m, "input", is_variable ? "ReadVariable" : "Identity", {input});
        graph.nodes[input.node].after = after;
      }
    }
  }

  // Per member, the values that stand for its outputs.
  std::vector<Values> Results() {
    const Node& node = members_[0].node;
    if (node.op->collective == OpDef::Collective::kAllReduce)
      return AllReduce(ParseRouting(node.attrs.GetString("routing")));
    if (node.op->collective == OpDef::Collective::kReduceScatter) return Scatter();

    Values all;
    for (const Member& member : members_) {
      all.insert(all.end(), member.inputs.begin(), member.inputs.end());
    }
    if (replicas_ > 1) {
      const ValueId own = Concat(leader(), "share", all);
      return std::vector<Values>(
          count(), {GatherAcross(leader(), own, static_cast<int>(node.attrs.GetInt("pieces")),
                                 node.attrs.GetInt("elements"))});
    }
    Foresee(0, static_cast<double>(all.size()) * count());
    std::vector<Values> results(count());
    for (int m = 0; m < count(); ++m) {
      if (node.op->collective != OpDef::Collective::kBarrier) {
        results[m] = {Concat(m, "gather", all)};
        continue;
      }
      results[m] = {Add(m, "passed", "Constant", {}, {{"value", Tensor::Scalar(1, kBool)}})};
      for (const ValueId input : all) graph_.nodes.back().after.push_back(input.node);
    }
    return results;
  }

 private:
  int count() const { return static_cast<int>(members_.size()); }

  // It changes from one collective to the next, to spread the traffic.
  uint64_t turn() const { return members_[0].node.attrs.GetInt("instance"); }
  int leader() const { return static_cast<int>(turn() % count()); }

  ValueId Add(int member, std::string_view label, std::string_view op, Values inputs,
              Attrs attrs = {}) {
    const Node& like = members_[member].node;
    Node node = NodeBeside(like, fmt::format("{}/{}", like.name, label), op, std::move(attrs));
    node.inputs = std::move(inputs);
    return writer_.Add(std::move(node));
  }

  // For work that grows with the square of the members or towers.
  void Foresee(double nodes, double edges) const {
    GraphSize size;
    size.AddNodes(nodes, members_[0].node);
    size.AddEdges(edges);
    ExpectMemoryToGrow(graph_, size);
  }

  ValueId Concat(int member, std::string_view label, const Values& parts) {
    if (parts.size() == 1) return parts[0];
    return Add(member, label, "Concat", parts, {{"axis", int64_t{0}}});
  }

  ValueId Piece(int member, ValueId whole, int64_t index, int64_t pieces, bool flat) {
    return Add(member, "piece", "Piece", {whole},
               {{"index", index}, {"count", pieces}, {"flat", flat}});
  }

  ValueId Tree(int member, Values inputs, Attrs attrs) {
    if (const Attr* reduction = members_[0].node.attrs.Find("reduction")) {
      attrs.Set("reduction", *reduction);
    }
    return Add(member, "tree", "TreeReduce", std::move(inputs), std::move(attrs));
  }

  // Adds up, on `member`, partials that make a whole subtree.
  Partial Combine(std::span<const Partial> parts, int member) {
    if (parts.size() == 1) return parts[0];
    Partial total{parts[0].first, parts.back().first + parts.back().count - parts[0].first, member};
    // Over parts of one size, the last perhaps smaller, the kernel's tree is the towers' tree.
    const bool even = parts.back().count <= parts[0].count &&
                      std::all_of(parts.begin(), parts.end() - 1, [&](const Partial& part) {
                        return part.count == parts[0].count;
                      });
    if (!even) {
      const int middle = total.first + LeftCount(total.count);
      const auto left = std::ranges::find(parts, middle, &Partial::first) - parts.begin();
      const Partials halves = {Combine(parts.first(left), member),
                               Combine(parts.subspan(left), member)};
      return Combine(halves, member);
    }
    Values inputs;
    for (const Partial& part : parts) {
      inputs.insert(inputs.end(), part.tensors.begin(), part.tensors.end());
    }
    const int node =
        Tree(member, std::move(inputs), {{"tensors", std::ssize(parts[0].tensors)}}).node;
    for (int i = 0; i < std::ssize(parts[0].tensors); ++i) total.tensors.push_back({node, i});
    return total;
  }

  // Appends the largest subtrees of the given one that lie wholly on one member.
  void AddLocalPartials(int first, int towers, Partials& partials) {
    const auto next = std::ranges::upper_bound(members_, first, {}, &Member::first_tower);
    const auto m = static_cast<int>(next - members_.begin() - 1);
    const Member& member = members_[m];
    if (first + towers > member.first_tower + member.towers) {
      AddLocalPartials(first, LeftCount(towers), partials);
      AddLocalPartials(first + LeftCount(towers), towers - LeftCount(towers), partials);
      return;
    }
    const auto tensors = std::ssize(member.inputs) / member.towers;
    Partials leaves;
    for (int tower = first; tower < first + towers; ++tower) {
      const auto own = member.inputs.begin() + (tower - member.first_tower) * tensors;
      leaves.push_back({tower, 1, m, Values(own, own + tensors)});
    }
    partials.push_back(Combine(leaves, m));
  }

  // The towers of each subtree that a replica adds up by itself. All replicas' are equally many,
  // so that the kernel's tree over them is the towers' tree.
  int LeafSize() const {
    return replicas_ == 1 ? towers_ : 1 << std::countr_zero(static_cast<uint64_t>(placed_.count));
  }

  Partials LocalPartials() {
    Partials partials;
    for (int i = 0; i < placed_.count; i += LeafSize())
      AddLocalPartials(static_cast<int>(placed_.first) + i, LeafSize(), partials);
    return partials;
  }

  // The same piece of each partial's one tensor, added up on `member`.
  ValueId CombinePieces(Partials partials, int index, int pieces, bool flat, int member) {
    for (Partial& part : partials) {
      part.tensors = {Piece(part.member, part.tensors[0], index, pieces, flat)};
    }
    return Combine(partials, member).tensors[0];
  }

  // For each of the replica's subtrees, slice `member` of its sum, on that member.
  Values SlicesOfLeaves(const Partials& partials, int member) {
    std::map<int, Partials> leaves;
    for (const Partial& part : partials) leaves[part.first / LeafSize()].push_back(part);
    Values slices;
    for (const auto& [leaf, parts] : leaves)
      slices.push_back(CombinePieces(parts, member, count(), true, member));
    return slices;
  }

  ValueId Across(int member, ValueId sent, int sent_pieces, int received_pieces, int64_t elements) {
    const Node& like = members_[member].node;
    Node node = NodeBeside(like, like.name + "/across", "Identity");
    node.inputs = {sent};
    node.types = {graph_.type(sent)};
    return writer_.Add(AcrossNode(std::move(node), sent_pieces, received_pieces, elements));
  }

  // This replica's share of `pieces` pieces of the sum of all replicas' leaves.
  ValueId ScatterAcross(int member, Values leaves, int pieces) {
    const Range own = EvenPieces(graph_.type(leaves[0]).shape.elements(), pieces,
                                 EvenPiece(pieces, replicas_, graph_.placement->own_replica));
    for (ValueId& leaf : leaves)
      leaf = Across(member, leaf, pieces, replicas_, own.count * replicas_);
    return Tree(member, std::move(leaves), {{"stacked", int64_t{replicas_}}});
  }

  ValueId GatherAcross(int member, ValueId share, int pieces, int64_t elements) {
    return Across(member, share, 0, pieces, elements);
  }

  std::vector<Values> ScatterAmongReplicas(const Partials& partials) {
    std::vector<Values> slices(placed_.count / LeafSize());
    for (int m = 0; m < count(); ++m) {
      const Values own = SlicesOfLeaves(partials, m);
      for (size_t leaf = 0; leaf < own.size(); ++leaf) slices[leaf].push_back(own[leaf]);
    }
    Values leaves;
    for (const Values& parts : slices) leaves.push_back(Concat(leader(), "leaf", parts));
    const ValueId share = ScatterAcross(leader(), std::move(leaves), towers_);
    std::vector<Values> results(count());
    for (int m = 0; m < count(); ++m) {
      for (int i = 0; i < members_[m].towers; ++i) {
        const int64_t index = members_[m].first_tower + i - placed_.first;
        results[m].push_back(Piece(leader(), share, index, placed_.count, true));
      }
    }
    return results;
  }

  std::vector<Values> Scatter() {
    const Partials partials = LocalPartials();
    if (replicas_ > 1) return ScatterAmongReplicas(partials);
    Foresee(static_cast<double>(partials.size()) * towers_, 0);
    std::vector<Values> results(count());
    for (int m = 0; m < count(); ++m) {
      for (int i = 0; i < members_[m].towers; ++i) {
        results[m].push_back(
            CombinePieces(partials, members_[m].first_tower + i, towers_, false, m));
      }
    }
    return results;
  }

  std::vector<Values> AllReduce(Routing routing) {
    const Node& first = members_[0].node;
    if (routing == Routing::kNccl &&
        !(first.attrs.GetString("reduction") == "sum" && IsFloat(first.types[0].dtype) &&
          !IsHalf(first.types[0].dtype))) {
      routing = Routing::kSliced;
    }
    const Partials partials = LocalPartials();
    if (count() * replicas_ == 1 || routing == Routing::kOneDevice) {
      return std::vector<Values>(count(), Combine(partials, 0).tensors);
    }
    std::vector<Values> results(count(), Values(first.types.size()));
    std::vector<int> small;
    for (int i = 0; i < std::ssize(first.types); ++i) {
      const TensorType& type = first.types[i];
      if (type.shape.is_static() && type.bytes() < kTravelsAloneBytes) {
        small.push_back(i);
      } else {
        ReduceAsOnePack(partials, {i}, routing, results);
      }
    }
    if (!small.empty()) ReduceAsOnePack(partials, small, routing, results);
    return results;
  }

  // Fills in each member's results for these of its tensors.
  void ReduceAsOnePack(Partials partials, const std::vector<int>& tensors, Routing routing,
                       std::vector<Values>& results) {
    for (Partial& part : partials) {
      Values flat;
      for (const int i : tensors) flat.push_back(Piece(part.member, part.tensors[i], 0, 1, true));
      part.tensors = {Concat(part.member, "pack", flat)};
    }
    const Values packs = routing == Routing::kSliced ? BySlices(partials)
                         : routing == Routing::kNccl ? ByNccl(partials)
                                                     : ByLeaders(partials);
    int64_t offset = 0;
    for (const int i : tensors) {
      for (int m = 0; m < count(); ++m) {
        results[m][i] =
            Add(m, "total", "Carve", {packs[m], members_[m].inputs[i]}, {{"offset", offset}});
      }
      offset += members_[0].node.types[i].shape.elements();
    }
  }

  // These return the total pack for each member.
  Values BySlices(const Partials& partials) {
    if (replicas_ > 1) return AmongReplicas(partials);
    // Two members swap whole packs: as many bytes as by slices, in one round.
    if (count() == 2) return {Combine(partials, 0).tensors[0], Combine(partials, 1).tensors[0]};
    // Too few elements to give each member a slice, or an unknown number.
    if (graph_.type(partials[0].tensors[0]).shape[0] < count()) {
      return Values(count(), Combine(partials, 0).tensors[0]);
    }
    Foresee(static_cast<double>(partials.size()) * count(), 0);
    Values slices(count());
    for (int m = 0; m < count(); ++m) slices[m] = CombinePieces(partials, m, count(), true, m);
    Values packs(count());
    for (int m = 0; m < count(); ++m) packs[m] = Concat(m, "gather", slices);
    return packs;
  }

  // Each member takes a slice, and adds that up with the members in its place in the other
  // replicas.
  Values AmongReplicas(const Partials& partials) {
    Values slices(count());
    for (int m = 0; m < count(); ++m) {
      const Values leaves = SlicesOfLeaves(partials, m);
      const int64_t elements = graph_.type(leaves[0]).shape.elements();
      slices[m] = GatherAcross(m, ScatterAcross(m, leaves, replicas_), replicas_, elements);
    }
    Values packs(count());
    for (int m = 0; m < count(); ++m) packs[m] = Concat(m, "gather", slices);
    return packs;
  }

  Values ByNccl(const Partials& partials) {
    Values terms;
    for (const Partial& part : partials) terms.push_back(part.tensors[0]);
    const int sum = Add(0, "nccl", "NcclSum", std::move(terms)).node;
    Values packs(count());
    for (int i = 0; i < std::ssize(partials); ++i) packs[partials[i].member] = {sum, i};
    return packs;
  }

  Values ByLeaders(const Partials& partials) {
    const int middle = LeftCount(towers_);
    const auto cut = std::ranges::find(partials, middle, &Partial::first);
    const std::span<const Partial> left(partials.begin(), cut);
    const std::span<const Partial> right(cut, partials.end());
    const int leader = left[turn() % left.size()].member;
    const int second = right[turn() % right.size()].member;
    const Partials halves = {Combine(left, leader), Combine(right, second)};
    const ValueId total = Combine(halves, leader).tensors[0];
    // A tree of one is a copy. A view would leave the bytes with the first leader.
    const ValueId relayed = second == leader ? total : Add(second, "relay", "TreeReduce", {total});
    Values packs(count());
    for (int m = 0; m < count(); ++m) packs[m] = members_[m].first_tower < middle ? total : relayed;
    return packs;
  }

  GraphDef& graph_;
  PlacedWriter& writer_;
  std::vector<Member> members_;
  const int towers_;
  const int replicas_;
  const Range placed_;
};

}  // namespace

GraphDef LowerCollectives(GraphDef placed) {
  const std::map<int64_t, std::vector<int>> collectives = Collectives(placed);
  PlacedWriter writer(placed);
  std::map<ValueId, ValueId> replacements;
  std::map<int, std::vector<int>> finished_with;
  for (const auto& [instance, members] : collectives) {
    const std::vector<Values> results = Lowering(placed, writer, members).Results();
    for (size_t m = 0; m < members.size(); ++m) {
      for (int i = 0; i < std::ssize(results[m]); ++i) {
        replacements[{members[m], i}] = results[m][i];
        finished_with[members[m]].push_back(results[m][i].node);
      }
    }
  }
  MakeNamesUnique(placed);
  // A member stays as a marker that waits for its results. It serves those that name it as a
  // control dependency, and makes Sort() put the new nodes in its place.
  for (auto& [member, results] : finished_with) {
    Node& node = placed.nodes[member];
    node = NodeBeside(node, node.name, "Constant", {{"value", Tensor::Scalar(1, kBool)}});
    node.after = std::move(results);
    InferNode(placed, node);
  }
  ReplaceUses(placed, replacements);
  Sort(placed);
  return placed;
}

}  // namespace gr
