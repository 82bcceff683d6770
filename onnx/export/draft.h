// An ONNX graph in the making, as plain data. Not part of the public API.
#pragma once

#include <string>
#include <vector>

#include "graphrun/graph/graph_def.h"

namespace gr::onnx_export {

// The first to have dilations in every pool.
inline constexpr int kOpset = 19;

// The first output of the node with this index.
struct Ref {
  int index = -1;
};
using Refs = std::vector<Ref>;

// A subgraph. Its nodes lie before the node that holds it.
struct DraftBody {
  struct End {
    Ref value;
    TensorType type;
  };

  std::string attribute;
  int first = 0;
  std::vector<End> arguments;
  std::vector<End> results;
};

struct DraftNode {
  // An operator's later outputs follow it, each as a node.
  enum class Kind : uint8_t { kOperator, kLaterOutput, kArgument, kInput, kVariable, kRefused };

  Kind kind = Kind::kOperator;
  // ONNX's operator, or why the node is refused.
  std::string op;
  Refs inputs;
  Attrs attrs;
  // The node that it comes from.
  const Node* source = nullptr;
  std::vector<DraftBody> bodies;
  int outputs = 1;
  // How many bodies it lies in.
  int depth = 0;

  // Whether it has the name of its source.
  bool is_leaf() const { return kind == Kind::kInput || kind == Kind::kVariable; }
};

// Nodes are added freely: only those that an output needs are written, or refused.
class Draft {
 public:
  const std::vector<DraftNode>& nodes() const { return nodes_; }
  const DraftNode& operator[](Ref ref) const { return nodes_[ref.index]; }
  // The node that those added next come from.
  void set_source(const Node& source) { source_ = &source; }

  Ref Add(std::string op, Refs inputs, Attrs attrs = {});
  Refs AddWithOutputs(std::string op, Refs inputs, Attrs attrs, size_t outputs,
                      std::vector<DraftBody> bodies = {});
  // The nodes between these two calls are the body's.
  DraftBody StartBody(std::string attribute);
  void EndBody() { --depth_; }
  Ref AddArgument(DraftBody& body, const TensorType& type);
  Ref AddLeaf(DraftNode::Kind kind);
  Ref Refuse(std::string why, Refs inputs = {});

  Ref Constant(const Tensor& value);
  Ref Scalar(double value, DType dtype);
  // An int64 vector.
  Ref List(const Ints& values);
  // The value of a constant, else null. Valid until the next node is added.
  const Tensor* Known(Ref ref) const;

  // These add nothing where they would change nothing.
  Ref Cast(Ref x, DType from, DType to);
  Ref Transpose(Ref x, Ints order);

  // `shape` is what is known of x's. They give an int64 vector and a scalar.
  Ref ShapeOf(Ref x, const Shape& shape);
  Ref SizeOf(Ref x, const Shape& shape, int axis);
  // Joins int64 scalars into a vector.
  Ref Stack(const Refs& scalars);
  Ref Zeros(Ref sizes, DType dtype);

 private:
  Ref Append(DraftNode node);

  std::vector<DraftNode> nodes_;
  const Node* source_ = nullptr;
  int depth_ = 0;
};

// A graph's outputs, in its order, and all the nodes made for them.
struct Translation {
  Draft draft;
  Refs outputs;
  // For each node, whether an output needs it.
  std::vector<bool> needed;
};

// Throws if a node that is needed is refused.
Translation Translate(const GraphDef& graph);

}  // namespace gr::onnx_export
