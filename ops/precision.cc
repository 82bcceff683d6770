#include "graphrun/ops/precision.h"

namespace gr {

Graph WithBfloat16Products(const Graph& graph) {
  GraphDef def = graph.def();
  for (Node& node : def.nodes) {
    if (node.attrs.Find("bfloat16") != nullptr && node.types[0].dtype == kFloat32) {
      node.attrs.Set("bfloat16", true);
    }
  }
  return Graph(std::move(def));
}

}  // namespace gr
