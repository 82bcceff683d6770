#include "graphrun/nn/support.h"

#include <cmath>

#include "graphrun/base/messages.h"
#include "graphrun/graph/size_table.h"
#include "graphrun/graph/tower_view.h"
#include "graphrun/ops/elementwise.h"
#include "graphrun/ops/shape.h"

namespace gr::nn {

Value AddPresent(const Value& a, const Value& b) {
  if (!a || !b) return a ? a : b;
  if (a.dtype() == b.dtype()) return a + b;
  const Value wide_b = Cast(b, kFloat64);
  return Cast(a, kFloat64) + wide_b;
}

Value AndPresent(const Value& a, const Value& b) {
  if (!a || !b) return a ? a : b;
  return And(a, b);
}

bool IsTowersOwn(const Value& x) { return x.per_tower() && HasTowerView(x.graph().def()); }

Value CountOver(const Value& x, int axes) {
  Graph graph = x.graph();
  Size count = 1;
  for (int axis = 0; axis < axes; ++axis) count = count * SizeAlong(x, axis);
  const std::optional<Size> rest = count.DividedExactly(graph.sizes().first_rows());
  if (!rest) return count.In(graph);
  // All means over the rows then have one weight, which an objective needs to reduce only once.
  const Value rows = graph.Reserved(reserved::kRows);
  return rest->Is(1) ? rows : rows * rest->In(graph);
}

Value BaseRate(Graph graph, double own_rate) {
  double& base = graph.defaults().rate;
  if (base == 0) base = own_rate;
  const Value rate = graph.Reserved(reserved::kRate);
  return own_rate == base ? rate : rate * (own_rate / base);
}

void ExpectWithin(std::string_view what, double value, double low, double high) {
  if (value >= low && value < high) return;
  Fail("{} must be at least {} and below {}, not {}", what, low, high, value);
}

void ExpectPositive(std::string_view what, double value) {
  if (!std::isfinite(value) || value <= 0) Fail("{} must be positive, not {}", what, value);
}

void ExpectNonNegative(std::string_view what, double value) {
  if (!std::isfinite(value) || value < 0) Fail("{} must be 0 or more, not {}", what, value);
}

int64_t ChannelsOf(const Value& x, const std::string& layer) {
  if (!IsFloat(x.dtype())) {
    Fail("layer '{}' needs floats, but '{}' is {}; use Cast", layer, x.name(), ToString(x.type()));
  }
  if (x.rank() < 2 || x.shape().back() < 0) {
    Fail("layer '{}' needs an input [rows, ..., channels] with a known last size, but '{}' is {}",
         layer, x.name(), ToString(x.type()));
  }
  return x.shape().back();
}

}  // namespace gr::nn
