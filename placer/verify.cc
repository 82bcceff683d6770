// VerifyPlaced: what a placed graph must keep to, also after it was edited by hand.
#include <algorithm>
#include <map>
#include <set>

#include "graphrun/base/messages.h"
#include "graphrun/graph/core_ops.h"
#include "graphrun/placer/placed_ops.h"
#include "graphrun/placer/placer.h"
#include "graphrun/placer/traits.h"
#include "graphrun/placer/verify_collectives.h"

namespace gr {
namespace {

const std::string& DeviceOf(const GraphDef& graph, const Node& node) {
  return graph.placement->devices[node.device].name;
}

void CheckEdges(const GraphDef& graph, const Node& node) {
  for (int i = 0; i < std::ssize(node.inputs) && !IsShapeOnly(node, i); ++i) {
    const Node& producer = graph.producer(node.inputs[i]);
    if (producer.is_send() != node.is_recv()) {
      Fail("{} takes {}, but a Send and a Recv go together", Describe(node), Describe(producer));
    }
    if (!node.is_recv() && graph.memory(producer) != graph.memory(node)) {
      Fail("{} on {} takes {} on {} without a Send and a Recv", Describe(node),
           DeviceOf(graph, node), Describe(producer), DeviceOf(graph, producer));
    }
  }
}

void CheckNodes(const GraphDef& graph) {
  std::vector<int> receivers(graph.nodes.size());
  for (const Node& node : graph.nodes) {
    if (node.device < 0 || node.device >= std::ssize(graph.placement->devices)) {
      Fail("{} has no device", Describe(node));
    }
    if (node.op->belongs_in == OpDef::BelongsIn::kUnplacedGraphs ||
        (CrossesTowers(node) && !IsCollectiveMember(node))) {
      Fail("{} has no meaning in a placed graph: the placer replaces it", Describe(node));
    }
    CheckEdges(graph, node);
    if (node.is_recv()) ++receivers[node.inputs[0].node];
  }
  for (size_t n = 0; n < receivers.size(); ++n) {
    if (graph.nodes[n].is_send() && receivers[n] != 1) {
      Fail("{} needs one Recv, but has {}", Describe(graph.nodes[n]), receivers[n]);
    }
  }
}

// The session feeds, or stores, these by their public name.
void CheckCopies(const GraphDef& graph, const std::vector<int>& copies) {
  const Node& first = graph.nodes[copies[0]];
  std::set<std::pair<int, int>> owners;
  for (const int n : copies) {
    const Node& copy = graph.nodes[n];
    const auto same = [&](const Attrs::Entry& entry) {
      const Attr* other = first.attrs.Find(entry.first);
      return entry.first == "shard" || entry.first == "shard_pieces" ||
             (other != nullptr && Same(entry.second, *other));
    };
    if (copy.op != first.op || !std::ranges::all_of(copy.attrs.entries(), same)) {
      Fail("{} and {} are both copies of '{}', but differ", Describe(first), Describe(copy),
           PublicName(first));
    }
    if (copy.per_tower != (copy.tower >= 0)) {
      Fail("{} is {}, so it must {} a tower", Describe(copy),
           copy.per_tower ? "per-tower" : "shared", copy.per_tower ? "have" : "not have");
    }
    const int micro_batch = copy.is_input() ? copy.micro_batch : 0;
    if (!owners.emplace(copy.tower, micro_batch).second && copy.per_tower && copy.is_variable()) {
      Fail("{} is the second copy of '{}' for tower {}", Describe(copy), PublicName(copy),
           copy.tower);
    }
  }
  if (!first.per_tower) return;
  const Placement& placement = *graph.placement;
  const Range towers = PlacedTowers(placement);
  for (auto tower = static_cast<int>(towers.first); tower < towers.first + towers.count; ++tower) {
    for (int m = 0; m < (first.is_input() ? placement.micro_batches : 1); ++m) {
      if (!owners.contains({tower, m})) {
        Fail("'{}' has no copy for tower {}{}", PublicName(first), tower,
             m > 0 ? fmt::format(", micro-batch {}", m) : "");
      }
    }
  }
}

// The shards of a variable, if it has any, hold each element once.
void CheckShards(const GraphDef& graph, const std::vector<int>& copies) {
  std::vector<Ints> shards;
  int64_t pieces = 0;
  for (const int n : copies) {
    if (!IsShard(graph.nodes[n])) continue;
    shards.push_back(graph.nodes[n].attrs.GetInts("shard"));
    pieces = graph.nodes[n].attrs.GetInt("shard_pieces");
  }
  if (shards.empty()) return;
  std::ranges::sort(shards);
  const Node& first = graph.nodes[copies[0]];
  // A graph of one replica has only its share.
  const Placement& placement = *graph.placement;
  const Range share =
      placement.replicas == 1
          ? Range{0, first.attrs.GetType("type").shape.elements()}
          : EvenPieces(first.attrs.GetType("type").shape.elements(), pieces,
                       EvenPiece(pieces, placement.replicas, placement.own_replica));
  int64_t next = share.first;
  for (const Ints& shard : shards) next = shard[0] == next ? next + shard[1] : -1;
  if (first.per_tower || next != share.first + share.count) {
    Fail("the shards of '{}' must hold each element of a shared variable once", PublicName(first));
  }
}

size_t Mix(size_t hash, size_t part) {
  hash = (hash ^ part) * 0x9E3779B97F4A7C15;
  return hash ^ (hash >> 32);
}

// Per node, a number that is equal for two nodes if they compute the same values.
std::vector<size_t> Fingerprints(const GraphDef& graph) {
  std::vector<size_t> prints(graph.nodes.size());
  for (size_t n = 0; n < prints.size(); ++n) {
    const Node& node = graph.nodes[n];
    size_t& print = prints[n];
    print = std::hash<const OpDef*>()(node.op);
    if (node.is_input() || node.is_variable()) {
      print = Mix(Mix(std::hash<std::string>()(PublicName(node)), node.tower), node.micro_batch);
    } else if (IsCollectiveMember(node)) {
      print = Mix(print, node.attrs.GetInt("instance"));
      if (node.op->collective == OpDef::Collective::kReduceScatter) print = Mix(print, n);
    } else if (node.tower >= 0 && !node.is_transfer()) {
      print = Mix(print, n);
    } else {
      print = Mix(print, node.attrs.Hash());
      for (int i = 0; i < std::ssize(node.inputs) && !IsShapeOnly(node, i); ++i) {
        const size_t input = prints[node.inputs[i].node] + node.inputs[i].output;
        print = node.is_transfer() ? input : Mix(print, input);
      }
    }
  }
  return prints;
}

// The copies of a shared variable stay equal only if each step writes the same to all of them.
void CheckWrites(const GraphDef& graph, const std::map<std::string, std::vector<int>>& copies) {
  const std::vector<size_t> prints = Fingerprints(graph);
  std::vector<bool> in_step(graph.nodes.size());
  for (const int update : graph.updates) in_step[update] = true;
  std::map<int, size_t> history;
  for (size_t n = 0; n < graph.nodes.size(); ++n) {
    const Node& node = graph.nodes[n];
    for (const int variable : WrittenVariables(graph, node)) {
      const Node& target = graph.nodes[variable];
      for (const ValueId input : node.inputs) {
        const int tower = std::max(node.tower, graph.producer(input).tower);
        if (target.tower >= 0 || tower < 0) continue;
        Fail("{} writes a value of tower {} to the shared variable '{}'", Describe(node), tower,
             PublicName(target));
      }
      history[variable] = Mix(history[variable], prints[n] + (in_step[n] ? 1 : 0));
    }
  }
  for (const auto& [name, nodes] : copies) {
    const Node* first = nullptr;
    size_t expected = 0;
    for (const int n : nodes) {
      const Node& copy = graph.nodes[n];
      if (!copy.is_variable() || copy.tower >= 0 || IsShard(copy)) continue;
      if (first == nullptr) {
        first = &copy;
        expected = history[n];
      } else if (history[n] != expected) {
        Fail("the copies of '{}' on {} and {} would drift apart: their updates differ", name,
             DeviceOf(graph, *first), DeviceOf(graph, copy));
      }
    }
  }
}

void CheckMetrics(const GraphDef& graph) {
  for (const MetricDef& metric : graph.metrics) {
    for (const ValueId half : {metric.sum, metric.weight.value_or(metric.sum)}) {
      if (graph.type(half).dtype != kFloat64 || graph.producer(half).tower >= 0) {
        Fail("the metric '{}' needs shared float64 totals, which '{}' is not", metric.name,
             graph.NameOf(half));
      }
    }
  }
}

}  // namespace

void VerifyPlaced(const GraphDef& placed) {
  if (!placed.placement) Fail("the graph is not placed");
  CheckNodes(placed);
  VerifyCollectives(placed);
  std::map<std::string, std::vector<int>> copies;
  for (int n = 0; n < std::ssize(placed.nodes); ++n) {
    const Node& node = placed.nodes[n];
    if (node.is_input() || node.is_variable()) copies[PublicName(node)].push_back(n);
  }
  for (const auto& [name, nodes] : copies) {
    CheckCopies(placed, nodes);
    CheckShards(placed, nodes);
  }
  CheckWrites(placed, copies);
  CheckMetrics(placed);
}

}  // namespace gr
