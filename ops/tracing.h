// Builds the nodes of control_flow.h from functions that add to their graph. A function's nodes
// stay in the graph, where nothing needs them, and its body is a copy. So sizes, scopes and
// variables work inside as they do outside. Not part of the public API.
#pragma once

#include <utility>

#include "graphrun/ops/control_flow.h"

namespace gr {

struct Turn {
  std::vector<Value> carries;
  std::vector<Value> stacked;
  std::vector<Value> summed;
  // Values that the body need not compute, and the slices that it takes in their place.
  std::vector<std::pair<Value, Value>> known;
};
using TurnBuilder =
    std::function<Turn(const std::vector<Value>& carries, const std::vector<Value>& slices)>;

// Along the first axis. Beside the turns' own results, the node stacks what its gradient will want.
Turn AddScan(const std::vector<Value>& carries, const std::vector<Value>& sequences,
             const TurnBuilder& build, bool reverse, bool recompute);

// The first carry says whether to go on.
std::vector<Value> AddWhile(
    const std::vector<Value>& carries,
    const std::function<std::vector<Value>(const std::vector<Value>&)>& build, int64_t most_turns);

// Whether towers can share it out by a plain cut of its rows, if it has any.
bool HasPlainRows(const Value& x);

}  // namespace gr
