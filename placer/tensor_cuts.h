// How one node is computed on the shards of tensor parallelism. Not part of the public API.
#pragma once

#include <optional>
#include <vector>

#include "graphrun/graph/size_table.h"
#include "graphrun/placer/placer.h"

namespace gr {

// An axis of known size as [outer, factor, inner]. Each shard has a near-even piece of the factor.
// The columns of a fused q, k and v have an `outer` of 3.
struct AxisCut {
  int axis = 0;
  int64_t outer = 1;
  int64_t factor = 1;

  // A shard's part of each of the `outer` blocks.
  Range PartOfBlock(const Shape& whole, int shards, int shard) const;
  bool operator==(const AxisCut&) const = default;
};
// Empty for a value that is not split.
using MaybeCut = std::optional<AxisCut>;

struct NodeCuts {
  // Most ops just run on each shard. The others work along the cut, or depend on places.
  enum class Way : uint8_t { kCopies, kDropout, kLookup, kLookupGrad, kCrossEntropy, kArgMax };

  std::vector<MaybeCut> takes;
  std::vector<MaybeCut> gives;
  // Of the results that are not split, and so are partial.
  Combine combine = Combine::kNone;
  Way way = Way::kCopies;
};

// One of a node's inputs or outputs.
struct Port {
  bool is_output = false;
  int index = 0;
};

// What follows for the node if the value at `port` is cut so. Empty if it needs that value whole.
std::optional<NodeCuts> CutNode(const GraphDef& tower, SizeTable& sizes, int node, Port port,
                                const AxisCut& cut, int shards);

TensorType ShardType(TensorType whole, const MaybeCut& cut, int shards, int shard);
// Those of the node, with a shard's sizes in place of the whole's.
Attrs ShardAttrs(const GraphDef& tower, const Node& node, const NodeCuts& cuts, int shards,
                 int shard);

}  // namespace gr
