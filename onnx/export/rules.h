// How each op is said in ONNX. One without a rule is said by its decomposition.
// Not part of the public API.
#pragma once

#include <functional>
#include <map>

#include "graphrun/graph/op.h"
#include "graphrun/onnx/export/draft.h"

namespace gr::onnx_export {

// A node to translate, with its inputs translated.
class Call : public OpContext {
 public:
  Call(const GraphDef& graph, const Node& node, Draft& draft, Refs in)
      : OpContext(graph, node), graph(graph), draft(draft), in(std::move(in)) {}

  DType dtype(int i = 0) const { return input(i).dtype; }
  const Shape& shape(int i = 0) const { return input(i).shape; }
  // The attribute "axis", counted from the front of input 0.
  int64_t axis() const { return shape().Axis(attrs().GetInt("axis")); }

  Ref ShapeOf(int i) const { return draft.ShapeOf(in[i], shape(i)); }
  // Most of ONNX's operators take no bools, and many no bytes, so those go through int32.
  DType wide(int i = 0) const { return SizeOf(dtype(i)) == 1 ? kInt32 : dtype(i); }
  Ref Wide(int i = 0) const { return draft.Cast(in[i], dtype(i), wide(i)); }
  Ref Narrowed(Ref wide_result) const {
    const DType result = output().dtype;
    return SizeOf(result) == 1 ? draft.Cast(wide_result, kInt32, result) : wide_result;
  }

  const GraphDef& graph;
  Draft& draft;
  const Refs in;
};

// Gives the node's first output. It throws an InputError, with the reason alone, to refuse the
// node.
using Rule = std::function<Ref(const Call&)>;
using Rules = std::map<std::string, Rule>;

Rules ElementwiseRules();
Rules ShapeRules();
Rules ReductionRules();
Rules WindowRules();

inline Ref FirstInput(const Call& call) { return call.in[0]; }

// For an op that takes what ONNX's operator takes.
inline Rule Plain(const char* op) {
  return [op](const Call& call) { return call.draft.Add(op, call.in); };
}

}  // namespace gr::onnx_export
