// What the ops that hold a Subgraph share. Not part of the public API.
#pragma once

#include <functional>
#include <map>
#include <span>
#include <vector>

#include "graphrun/graph/builder.h"

namespace gr {

// Whether it is a Blank that stands for an argument of a body.
inline bool IsArgument(const Node& node) {
  return node.is_blank() && node.name.starts_with("$argument");
}
// A body is a function of its arguments, and runs on one tower.
void ExpectFitForBody(const Node& node);
// The number of the body's leading Blank nodes, which stand for its arguments.
int ArgumentCount(const GraphDef& body);

// The body, with all types inferred for these arguments. Throws if they do not fit.
GraphDef BodyFor(const Subgraph& body, std::span<const TensorType> arguments);
std::vector<TensorType> ResultTypes(const GraphDef& body);

// Adds the body's nodes to a graph. Returns, for each, the value of its first output.
std::vector<Value> Inline(const GraphDef& body, Graph graph, const std::vector<Value>& arguments);
// The body's results among those.
std::vector<Value> ResultsAmong(const GraphDef& body, const std::vector<Value>& inlined);

// Makes a body of nodes of a graph, which stay where they are.
class BodyMaker {
 public:
  // The `parameters` become the first arguments. After them come the values that the body takes
  // from nodes that are not `inside`, in the order in which they are met.
  BodyMaker(const GraphDef& graph, std::function<bool(int)> inside, std::vector<ValueId> parameters)
      : graph_(graph), inside_(std::move(inside)), arguments_(std::move(parameters)) {}

  // Has the body take `to`, a parameter, wherever it would take `from`.
  void Replace(ValueId from, ValueId to) { replaced_[from] = to; }
  // The nodes inside that these results need, in graph order.
  std::vector<int> PartsFor(const std::vector<ValueId>& results) const;
  // The values that these results need from outside, parameters included.
  std::vector<ValueId> Needs(const std::vector<ValueId>& results) const;
  // Adds those to the arguments. Bodies that must have the same ones all do so before Make().
  void Capture(const std::vector<ValueId>& results);
  Subgraph Make(const std::vector<ValueId>& results);

  const std::vector<ValueId>& arguments() const { return arguments_; }

 private:
  ValueId Replaced(ValueId value) const;

  const GraphDef& graph_;
  std::function<bool(int)> inside_;
  std::vector<ValueId> arguments_;
  std::map<ValueId, ValueId> replaced_;
};

}  // namespace gr
