// Appends nodes to a placed graph, and joins its devices. Not part of the public API.
#pragma once

#include <map>
#include <string>
#include <tuple>
#include <vector>

#include "graphrun/graph/op.h"

namespace gr {

class PlacedWriter {
 public:
  explicit PlacedWriter(GraphDef& placed) : placed_(placed) {}

  // Infers the node's types, unless it has them. Throws if the graph has grown too large.
  ValueId Add(Node node);

  // `value` as a node on `device` may take it: through a Send and a Recv, made once, if it is a
  // tower's value on another device, or any value in another memory. The Send waits for the node
  // `after`, if one is given.
  ValueId Deliver(ValueId value, int device, int after = -1);

  // The `group` of a collective among these devices, and a new `instance`.
  Attrs NewCollective(const std::vector<int>& devices);

 private:
  GraphDef& placed_;
  // By value, destination (a device, or a memory for a shared value) and the node to wait for.
  std::map<std::tuple<ValueId, int, int>, ValueId> received_;
  std::map<std::vector<int>, int64_t> groups_;
  int64_t next_instance_ = 100;
  // What may still be added without another look at the memory that is left.
  double bytes_granted_ = 4 << 20;
};

// A node without inputs, for the same device, tower, micro-batch and role as `like`.
Node NodeBeside(const Node& like, std::string name, std::string_view op, Attrs attrs = {});

// Adds a number to each name that an earlier node has too.
void MakeNamesUnique(GraphDef& graph);

}  // namespace gr
