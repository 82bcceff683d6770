#include "graphrun/onnx/import/sizes.h"

#include "graphrun/base/messages.h"
#include "graphrun/ops/ops.h"

namespace gr::onnx_import {

Size IfNegative(const Size& sign, const Size& negative, const Size& otherwise) {
  if (sign.never_negative() || negative == otherwise) return otherwise;
  if (sign.known()) return negative;
  return Size::Derived("if", {sign, negative, otherwise},
                       negative.never_negative() && otherwise.never_negative(),
                       [](const std::vector<Value>& v) { return Where(v[0] < 0, v[1], v[2]); });
}

Sizes KnownSizes(const Shape& shape) { return {shape.begin(), shape.end()}; }

Value InShape(const Value& x, const Sizes& sizes) {
  const Shape shape = ShapeOf(sizes);
  const bool keeps_rows = x.rank() > 0 && x.shape()[0] == kBatch && !shape.empty() &&
                          shape[0] == kBatch && shape.elements(1, shape.rank()) >= 0 &&
                          SizeAlong(x, 0) == sizes[0];
  if (shape.is_static() || keeps_rows) return shape == x.shape() ? x : Reshape(x, shape);
  return ReshapeLike(x, SizedZeros(x.graph(), sizes, x.dtype()));
}

void FailOnFixedBatch(std::string_view cause) {
  Fail(
      "the model's batch size is fixed: {}. Export it again with graphrun.export, which leaves "
      "it free (see docs/onnx.md)",
      cause);
}

}  // namespace gr::onnx_import
