// The ops that only placed graphs hold. None has a kernel. Not part of the public API.
//
//   Send(x), Recv(send)            A pair of views, on two devices, that carry x between them.
//   Piece{index, width, count}(x)  A view of EvenPieces of x's rows or, if `flat`, of its elements.
//   Carve{offset}(flat, like)      A view of the elements from `offset` on, shaped as `like`.
//   Unshard{type, of}(flat)        A view of the gathered shards of a value, in its shape.
//
// A collective is one member node in each memory that takes part, with no edges between them. All
// have the attributes `group`, which names that set of devices, and `instance`, which names the
// collective. A member takes the contributions of the `towers` towers from `first_tower` on, one
// tower after another. `reason` has a line for each tensor that the partition pass asked for.
//
//   CollectiveReduce{reduction, routing}   k tensors per tower -> their k totals.
//   CollectiveScatter                      One per tower -> each tower's rows of the sum.
//   CollectiveGather{elements, pieces}     One per tower -> the rows of all towers. Of shards, it
//                                          says what was cut into how many pieces; else both are 0.
//   CollectiveBarrier                      Any number per tower -> true.
#pragma once

#include <map>
#include <vector>

#include "graphrun/graph/op.h"

namespace gr {

bool IsCollectiveMember(const Node& node);

// What authors call the member's op, such as "AllReduce".
std::string CollectiveName(const Node& member);

// How many of a member's inputs come from each of its towers.
int64_t TensorsPerContribution(const Node& member);

// The members of each collective by its instance key, in the order of their towers.
std::map<int64_t, std::vector<int>> Collectives(const GraphDef& placed);

// Whether the node is a Variable that holds only a part of the variable that it is a copy of.
// That is some of its `shard_pieces` near-even pieces.
inline bool IsShard(const Node& node) {
  return node.is_variable() && !node.attrs.GetInts("shard").empty();
}

// Whether the node's input `i` lends only its type.
inline bool IsShapeOnly(const Node& node, int i) { return i >= node.op->shape_only_from; }

}  // namespace gr
