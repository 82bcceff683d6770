// Whether a graph treats each row of its batch on its own. Not part of the public API.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "graphrun/graph/graph_def.h"

namespace gr {

struct RowDependence {
  // The first node through which, in evaluation mode, a row of one of the values may depend on
  // another row, on its place in the batch or on the number of rows. As "node 'name' (Op)".
  std::optional<std::string> mixed_by;
  // The same for the values drawing random numbers.
  bool is_random = false;
  // Whether each has the batch as its first axis.
  bool has_rows = true;
};

RowDependence RowDependenceOf(GraphDef graph, const std::vector<ValueId>& values);

}  // namespace gr
