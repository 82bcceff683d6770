// What the files of this folder share. Not part of the public API.
#pragma once

#include <string_view>

#include "graphrun/graph/builder.h"

namespace gr::nn {

// These leave out an absent operand.
Value AddPresent(const Value& a, const Value& b);
Value AndPresent(const Value& a, const Value& b);

// Whether it differs between towers, in a graph that uses them by hand.
bool IsTowersOwn(const Value& x);

// The product of the first `axes` sizes of `x`, as an int64 scalar.
Value CountOver(const Value& x, int axes);

// The session's rate, times the ratio of an optimizer's own to that of the graph's first.
Value BaseRate(Graph graph, double own_rate);

// Throws, naming `what`, unless low <= value < high.
void ExpectWithin(std::string_view what, double value, double low, double high);
void ExpectPositive(std::string_view what, double value);
void ExpectNonNegative(std::string_view what, double value);

// The number of channels of a layer's input: its last size. Throws unless that is known and `x`
// holds floats and has a batch axis before it.
int64_t ChannelsOf(const Value& x, const std::string& layer);

// New nodes have this role and are named "name/...".
struct RoleScope : NameScope {
  RoleScope(const Graph& graph, Role role, const std::string& name) : NameScope(graph, name) {
    scope().role = role;
  }
};

}  // namespace gr::nn
