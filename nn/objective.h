// What an optimizer minimises.
#pragma once

#include <vector>

#include "graphrun/graph/builder.h"

#pragma GCC visibility push(default)
namespace gr {
namespace nn {

// A sum of scaled means over the global batch, and of scalars, which count once on any number of
// towers. Write it as arithmetic: `loss + 0.5 * other_loss + 1e-4 * penalty`.
class Objective {
 public:
  Objective(const WeightedMean& mean);
  // Of a floating-point scalar, which in a graph that uses towers by hand must be shared.
  Objective(const Value& scalar);

  // With their scales multiplied into their sums.
  const std::vector<WeightedMean>& means() const { return means_; }
  // The sum of the scalar terms; absent if there are none.
  const Value& shared() const { return shared_; }
  Graph graph() const;

  Objective Plus(const Objective& other) const;
  Objective Times(double factor) const;
  // `factor` is a scalar, such as one that follows the step.
  Objective Times(const Value& factor) const;

  friend Objective operator+(const Objective& a, const Objective& b) { return a.Plus(b); }
  friend Objective operator-(const Objective& a, const Objective& b) { return a.Plus(b.Times(-1)); }
  friend Objective operator*(double factor, const Objective& a) { return a.Times(factor); }
  friend Objective operator*(const Objective& a, double factor) { return a.Times(factor); }
  friend Objective operator*(const Value& factor, const Objective& a) { return a.Times(factor); }

 private:
  std::vector<WeightedMean> means_;
  Value shared_;
};

}  // namespace nn

// The same operators where neither side is an Objective yet.
nn::Objective operator+(const WeightedMean& a, const nn::Objective& b);
nn::Objective operator+(const Value& a, const WeightedMean& b);
nn::Objective operator-(const WeightedMean& a, const nn::Objective& b);
nn::Objective operator-(const Value& a, const WeightedMean& b);
nn::Objective operator*(double factor, const WeightedMean& mean);
nn::Objective operator*(const WeightedMean& mean, double factor);
nn::Objective operator*(const Value& factor, const WeightedMean& mean);

}  // namespace gr
#pragma GCC visibility pop
