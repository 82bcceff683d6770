// Between GraphDef and its protobuf message. Not part of the public API.
#pragma once

#include <functional>
#include <string>

#include "graphrun/graph/graph_def.h"
#include "graphrun/schema/graph.pb.h"

namespace gr {

namespace proto = schema;

// Attributes that have their default are left out.
proto::Graph ToProto(const GraphDef& graph);

// Where element `index` of the repeated field with this number stands, such as "model.pbtxt:12".
// Given the field 0, it names the whole file.
using Locator = std::function<std::string(int field, int index)>;

// Verifies the graph. Errors start with their place.
GraphDef FromProto(const proto::Graph& message, const Locator& locate);

}  // namespace gr
