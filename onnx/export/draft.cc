#include "graphrun/onnx/export/draft.h"

#include <algorithm>

#include "graphrun/onnx/model_file.h"

namespace gr::onnx_export {

Ref Draft::Append(DraftNode node) {
  node.source = source_;
  node.depth = depth_;
  nodes_.push_back(std::move(node));
  return {static_cast<int>(nodes_.size()) - 1};
}

Ref Draft::Add(std::string op, Refs inputs, Attrs attrs) {
  return Append({DraftNode::Kind::kOperator, std::move(op), std::move(inputs), std::move(attrs)});
}

Refs Draft::AddWithOutputs(std::string op, Refs inputs, Attrs attrs, size_t outputs,
                           std::vector<DraftBody> bodies) {
  Refs all = {Add(std::move(op), std::move(inputs), std::move(attrs))};
  nodes_.back().bodies = std::move(bodies);
  nodes_.back().outputs = static_cast<int>(std::max<size_t>(outputs, 1));
  while (all.size() < outputs) all.push_back(Append({DraftNode::Kind::kLaterOutput, "", {all[0]}}));
  return all;
}

DraftBody Draft::StartBody(std::string attribute) {
  ++depth_;
  return {std::move(attribute), static_cast<int>(nodes_.size())};
}

Ref Draft::AddArgument(DraftBody& body, const TensorType& type) {
  body.arguments.push_back({Append({DraftNode::Kind::kArgument}), type});
  return body.arguments.back().value;
}

Ref Draft::AddLeaf(DraftNode::Kind kind) { return Append({kind}); }

Ref Draft::Refuse(std::string why, Refs inputs) {
  return Append({DraftNode::Kind::kRefused, std::move(why), std::move(inputs)});
}

Ref Draft::Constant(const Tensor& value) { return Add("Constant", {}, {{"value", value}}); }

Ref Draft::Scalar(double value, DType dtype) { return Constant(Tensor::Scalar(value, dtype)); }

Ref Draft::List(const Ints& values) { return Constant(Tensor::Of({std::ssize(values)}, values)); }

const Tensor* Draft::Known(Ref ref) const {
  const DraftNode& node = (*this)[ref];
  return node.op == "Constant" ? &node.attrs.GetTensor("value") : nullptr;
}

Ref Draft::Cast(Ref x, DType from, DType to) {
  return from == to ? x : Add("Cast", {x}, {{"to", int64_t{DTypeToOnnx(to)}}});
}

Ref Draft::Transpose(Ref x, Ints order) {
  if (const DraftNode& inner = (*this)[x]; inner.op == "Transpose") {
    for (int64_t& axis : order) axis = inner.attrs.GetInts("perm")[axis];
    x = inner.inputs[0];
  }
  return std::ranges::is_sorted(order) ? x : Add("Transpose", {x}, {{"perm", std::move(order)}});
}

Ref Draft::ShapeOf(Ref x, const Shape& shape) {
  if (shape.is_static()) return List(shape);
  return (*this)[x].op == "ConstantOfShape" ? (*this)[x].inputs[0] : Add("Shape", {x});
}

Ref Draft::SizeOf(Ref x, const Shape& shape, int axis) {
  if (shape[axis] >= 0) return Scalar(static_cast<double>(shape[axis]), kInt64);
  return Add("Gather", {ShapeOf(x, shape), Scalar(axis, kInt64)});
}

Ref Draft::Stack(const Refs& scalars) {
  if (scalars.empty()) return List({});
  Refs parts;
  for (const Ref scalar : scalars) {
    const Tensor* known = Known(scalar);
    parts.push_back(known != nullptr ? Constant(known->Reshaped({1}))
                                     : Add("Unsqueeze", {scalar, List({0})}));
  }
  return Add("Concat", parts, {{"axis", int64_t{0}}});
}

Ref Draft::Zeros(Ref sizes, DType dtype) {
  return Add("ConstantOfShape", {sizes}, {{"value", Tensor(dtype, {1})}});
}

}  // namespace gr::onnx_export
