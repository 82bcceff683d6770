#include "graphrun/nn/objective.h"

#include "graphrun/base/messages.h"
#include "graphrun/nn/support.h"
#include "graphrun/ops/elementwise.h"

namespace gr {
namespace nn {
namespace {

bool IsFloatScalar(const Value& x) { return x.rank() == 0 && IsFloat(x.dtype()); }

}  // namespace

Objective::Objective(const WeightedMean& mean) : means_{mean} {
  if (!IsFloatScalar(mean.sum) || mean.weight.rank() != 0) {
    Fail("a mean to minimise needs a float scalar sum and a scalar weight, not {} and {}",
         ToString(mean.sum.type()), ToString(mean.weight.type()));
  }
}

Objective::Objective(const Value& scalar) : shared_(scalar) {
  if (IsTowersOwn(scalar)) {
    Fail(
        "cannot minimise '{}': the graph uses towers by hand, so each has its own value, and "
        "nothing says how to combine them; use nn::MeanOverRows(values) or "
        "nn::Weighted(value, weight)",
        scalar.name());
  }
  if (!IsFloatScalar(scalar)) {
    Fail("cannot minimise '{}': it is {}, not a float scalar", scalar.name(),
         ToString(scalar.type()));
  }
}

Graph Objective::graph() const { return shared_ ? shared_.graph() : means_.front().sum.graph(); }

Objective Objective::Plus(const Objective& other) const {
  if (graph() != other.graph()) Fail("the terms of an objective belong to different graphs");
  Objective total = *this;
  total.means_.insert(total.means_.end(), other.means_.begin(), other.means_.end());
  total.shared_ = AddPresent(shared_, other.shared_);
  return total;
}

Objective Objective::Times(double factor) const {
  Objective scaled = *this;
  for (WeightedMean& mean : scaled.means_) mean.sum = mean.sum * factor;
  if (shared_) scaled.shared_ = shared_ * factor;
  return scaled;
}

Objective Objective::Times(const Value& factor) const {
  if (IsTowersOwn(factor) || factor.rank() != 0) {
    Fail("an objective's factor must be a shared scalar, but '{}' is {} {}", factor.name(),
         IsTowersOwn(factor) ? "a per-tower" : "a shared", ToString(factor.type()));
  }
  Objective scaled = *this;
  for (WeightedMean& mean : scaled.means_) mean.sum = mean.sum * Cast(factor, mean.sum.dtype());
  if (shared_) scaled.shared_ = shared_ * Cast(factor, shared_.dtype());
  return scaled;
}

}  // namespace nn

using nn::Objective;

Objective operator+(const WeightedMean& a, const Objective& b) { return Objective(a) + b; }
Objective operator+(const Value& a, const WeightedMean& b) { return Objective(a) + Objective(b); }
Objective operator-(const WeightedMean& a, const Objective& b) { return Objective(a) - b; }
Objective operator-(const Value& a, const WeightedMean& b) { return Objective(a) - Objective(b); }
Objective operator*(double factor, const WeightedMean& mean) { return factor * Objective(mean); }
Objective operator*(const WeightedMean& mean, double factor) { return factor * Objective(mean); }
Objective operator*(const Value& factor, const WeightedMean& mean) {
  return factor * Objective(mean);
}

}  // namespace gr
