#include "graphrun/ops/derivatives.h"

#include <numeric>

#include "graphrun/graph/pull_back.h"
#include "graphrun/graph/rows_apart.h"
#include "graphrun/ops/elementwise.h"
#include "graphrun/ops/shape.h"
#include "graphrun/ops/type_rules.h"

namespace gr {
namespace {

// Returns the number of x's columns.
int64_t ExpectRowByRow(const Value& y, const Value& x) {
  if (x.rank() != 2 || x.shape()[1] < 1 || y.rank() == 0 ||
      !Compatible(y.shape()[0], x.shape()[0])) {
    Fail("expected x [batch, n] with a known n and y [batch, ...], but '{}' is {} and '{}' is {}",
         x.name(), ToString(x.type()), y.name(), ToString(y.type()));
  }
  // What mixes rows before x does no harm, so x stands in as an input.
  GraphDef from_x = x.graph().def();
  Node& source = from_x.nodes[x.id().node];
  if (source.types.size() == 1 && x.shape()[0] == kBatch) {
    source = {.name = source.name, .op = &FindOp("Input"), .attrs = {{"type", x.type()}}};
    InferNode(from_x, source);
  }
  if (const std::optional<std::string> node =
          RowDependenceOf(std::move(from_x), {y.id()}).mixed_by) {
    Fail("'{}' has no derivative row by row, since {} mixes the rows; use Jvp or Vjp", y.name(),
         *node);
  }
  return x.shape()[1];
}

// 1 at one place of `shape`.
Value Unit(const Value& like, const Shape& shape, int64_t place) {
  Tensor unit(like.dtype(), shape);
  unit.Set(place, 1);
  return like.graph().Constant(unit);
}

}  // namespace

Value Vjp(const Value& y, const Value& x, const Value& cotangent) {
  const Value gradient = PullBack({y}, {BroadcastLike(cotangent, y)}, {x})[0];
  return gradient ? gradient : ZerosLike(x);
}

// A Vjp is linear in its cotangent, so its own Vjp for that is the product wanted. Nothing of the
// first is left to compute.
Value Jvp(const Value& y, const Value& x, const Value& tangent) {
  const Value cotangent = ZerosLike(y);
  return Vjp(Vjp(y, x, cotangent), cotangent, tangent);
}

Value Jacobian(const Value& y, const Value& x) {
  const int64_t columns = ExpectRowByRow(y, x);
  const Shape each(Ints(y.shape().begin() + 1, y.shape().end()));
  std::vector<Value> parts;
  // One pass for each element of a row of y or of x, whichever are fewer.
  if (each.elements() < 1 || each.elements() >= columns) {
    for (int64_t i = 0; i < columns; ++i) parts.push_back(Jvp(y, x, Unit(x, {columns}, i)));
    return Stack(parts, -1);
  }
  for (int64_t i = 0; i < each.elements(); ++i) parts.push_back(Vjp(y, x, Unit(y, each, i)));
  Shape shape = y.shape();
  shape[0] = kBatch;
  shape.push_back(columns);
  return Reshape(Stack(parts, 1), shape);
}

Value Laplacian(const Value& y, const Value& x, const Ints& columns) {
  const int64_t count = ExpectRowByRow(y, x);
  Ints all(count);
  std::iota(all.begin(), all.end(), 0);
  Value sum;
  for (const int64_t column : columns.empty() ? all : columns) {
    if (column < 0 || column >= count) Fail("'{}' has no column {}", x.name(), column);
    const Value direction = Unit(x, {count}, column);
    const Value curvature = Jvp(Jvp(y, x, direction), x, direction);
    sum = sum ? sum + curvature : curvature;
  }
  return sum;
}

}  // namespace gr
