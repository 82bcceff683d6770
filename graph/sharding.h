// Says of each value of a graph where its elements are, along one axis of a mesh. The placer, the
// importer and batched prediction all ask here. Not part of the public API.
#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <vector>

#include "graphrun/graph/size_table.h"

namespace gr {

// An axis as [outer, factor, inner]. The factor is cut into consecutive pieces.
struct Cut {
  Size outer;
  Size factor;
  Size inner;
};

struct Mark {
  enum Kind : uint8_t {
    kWhole,    // Each piece has all of the value.
    kSplit,    // Each has its part of `axis`.
    kPartial,  // The value is what `combine` makes of the pieces' values.
  };
  Kind kind = kWhole;
  Combine combine = Combine::kNone;
  int axis = 0;
  std::shared_ptr<const Cut> cut;

  static Mark Split(int axis, Cut cut);
  static Mark Partial(Combine combine = Combine::kSum) { return {kPartial, combine}; }
  // Of two values of one shape.
  bool operator==(const Mark& other) const;
};

// What a graph is cut over, such as the towers.
struct MeshAxis {
  // Of a node without inputs.
  std::function<Mark(const Node& node, const Sizes& sizes)> mark_of_leaf;
  // The factor of a size that is worth cutting where no input is cut, if it has one.
  std::function<std::optional<Size>(const Size&)> factor_of;
  // Whether its collectives can take a maximum or a minimum.
  bool has_extremes = true;
  // Whether values will be converted as the marks ask, and not only checked.
  bool converts = true;
};

// Each input's rows are cut.
MeshAxis TowerAxis();

// How one node is computed.
struct NodeMarks {
  // Why an input that is split must be gathered. From kAlongCut on, the op surely mixes pieces.
  enum class Cause : uint8_t { kNone, kNoRule, kOtherSize, kAlongCut, kTwoCuts, kReshape };

  // What it needs of each input, and what each result then is. Both are empty if all are whole.
  std::vector<Mark> takes;
  std::vector<Mark> gives;
  Cause cause = Cause::kNone;
  // It follows from sizes and constants in a few steps, so any piece can compute all of it.
  bool is_free = false;
  // Its results are each piece's own, as it stands in a PerTower scope.
  bool is_own = false;
  // It looks up, in a value that is split, only places that the piece has itself.
  bool looks_up_own_rows = false;
  // Its values depend on where in the batch a row stands.
  bool numbers_rows = false;
};

class Sharding {
 public:
  // `graph` is sorted, and must outlive this.
  Sharding(const GraphDef& graph, MeshAxis mesh_axis);

  const GraphDef& graph() const { return graph_; }
  SizeTable& sizes() const { return *sizes_; }
  const NodeMarks& of(int node) const { return nodes_[node]; }
  const Mark& mark(ValueId value) const;
  // What the node needs of its input `i`.
  const Mark& taken(int node, int i) const;
  // Whether the node needs the values of that input otherwise than they are.
  bool Converts(int node, int i) const;

 private:
  friend class Marker;

  const GraphDef& graph_;
  std::unique_ptr<SizeTable> sizes_;
  std::vector<NodeMarks> nodes_;
};

// The number of the node's inputs that lend more than their type.
inline int OperandCountOf(const Node& node) {
  return std::min(static_cast<int>(node.inputs.size()), node.op->shape_only_from);
}

}  // namespace gr
