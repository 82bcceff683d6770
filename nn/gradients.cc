#include "graphrun/nn/gradients.h"

#include <algorithm>
#include <map>

#include "graphrun/base/messages.h"
#include "graphrun/graph/mean_weight.h"
#include "graphrun/graph/micro_batches.h"
#include "graphrun/nn/support.h"
#include "graphrun/ops/collective.h"
#include "graphrun/ops/elementwise.h"
#include "graphrun/ops/reduce.h"
#include "graphrun/ops/shape.h"

namespace gr::nn {
namespace {

// Means with one weight are one mean.
std::vector<WeightedMean> MergeByWeight(const std::vector<WeightedMean>& means) {
  std::vector<WeightedMean> merged;
  for (const WeightedMean& mean : means) {
    const auto same = std::find_if(merged.begin(), merged.end(), [&](const WeightedMean& other) {
      return other.weight.id() == mean.weight.id();
    });
    if (same == merged.end()) {
      merged.push_back(mean);
      continue;
    }
    same->sum = AddPresent(same->sum, mean.sum);
    same->undefined_at_zero_weight |= mean.undefined_at_zero_weight;
  }
  return merged;
}

// Every tower adds its weight, so every tower must add its sum, even one that they all share.
Value OnEveryTower(const Value& x) {
  if (x.per_tower()) return x;
  return x * Cast(x.graph().Reserved(reserved::kRows) >= 0, x.dtype());
}

// Where the towers' parts of a value are added up.
Value Whole(const Value& x) {
  const BuiltIn marker(x.graph());
  return SumOverBatch(x);
}

// Collects the gradients of several scalars, and reduces each variable's only once.
class GradientSum {
 public:
  explicit GradientSum(const std::vector<Value>& variables)
      : variables_(variables), parts_(variables.size()) {}

  // A tower whose `weight`, if given, is 0 adds nothing.
  void Add(const Value& y, const Value& weight = {}) {
    const Backward backward = DifferentiateOverBatch(y, variables_);
    // Where gradients cross, a weightless tower still carries a part of the others'.
    const Value counts = weight && !backward.crosses_towers ? weight > 0 : Value();
    for (size_t i = 0; i < variables_.size(); ++i) {
      const Serving beside(variables_[i], Role::kBackward, "gradients");
      Value own = backward.gradients[i].per_tower;
      if (own && counts) own = Where(counts, own, 0);
      parts_[i].per_tower = AddPresent(parts_[i].per_tower, own);
      parts_[i].shared = AddPresent(parts_[i].shared, backward.gradients[i].shared);
    }
  }

  // Absent if nothing reached variable `i`.
  Value Total(size_t i) const {
    const GradientParts& parts = parts_[i];
    return AddPresent(parts.per_tower ? Whole(parts.per_tower) : Value(), parts.shared);
  }

 private:
  const std::vector<Value>& variables_;
  std::vector<GradientParts> parts_;
};

// Adds the means' gradients to `sum`, and their weights and losses to `set`. Returns what the
// gradients are still to be multiplied by, if anything.
Value AddMeans(const std::vector<WeightedMean>& means, GradientSum& sum, GradientSet& set) {
  Value scale;
  Value in_one_pass;
  for (const WeightedMean& mean : means) {
    Value y = OnEveryTower(mean.sum);
    Value inverse;
    {
      const Serving beside(mean.sum, Role::kBackward, "gradients");
      const Value total = Whole(Cast(CheckedMeanWeight(mean.weight), kFloat64));
      const Value has_weight = total > 0;
      inverse = Where(has_weight, 1 / total, 0);
      set.has_weight = set.has_weight ? Or(set.has_weight, has_weight) : has_weight;
      set.checked.push_back(Whole(y));
    }
    // A single mean is divided after the reduction, so the backward pass waits for no other tower.
    if (means.size() == 1) {
      scale = inverse;
    } else {
      y = y * Cast(StopGradient(inverse), y.dtype());
    }
    if (mean.undefined_at_zero_weight) {
      sum.Add(y, mean.weight);
    } else {
      in_one_pass = AddPresent(in_one_pass, y);
    }
  }
  if (in_one_pass) sum.Add(in_one_pass);
  return scale;
}

}  // namespace

Value VariableGradient::value() const {
  return scale ? unscaled * Cast(scale, unscaled.dtype()) : unscaled;
}

std::vector<Value> TrainableVariables(const Graph& graph) {
  std::vector<Value> variables = graph.Variables();
  std::erase_if(variables, [](const Value& variable) {
    return OptionsOf(variable.node()).use != VariableUse::kTrainable || !IsFloat(variable.dtype());
  });
  return variables;
}

GradientSet AverageGradients(const Objective& objective, const std::vector<Value>& variables) {
  const std::vector<Value> wanted =
      variables.empty() ? TrainableVariables(objective.graph()) : variables;
  GradientSet set;
  GradientSum of_means(wanted);
  GradientSum of_shared(wanted);
  const Value scale = AddMeans(MergeByWeight(objective.means()), of_means, set);
  if (const Value& scalar = objective.shared()) {
    of_shared.Add(scalar);
    set.checked.push_back(scalar.per_tower() ? Whole(scalar) : scalar);
  }
  for (size_t i = 0; i < wanted.size(); ++i) {
    const Serving beside(wanted[i], Role::kBackward, "gradients");
    VariableGradient gradient{wanted[i], of_means.Total(i), scale};
    if (const Value once = of_shared.Total(i)) {
      gradient = {wanted[i], gradient.unscaled ? gradient.value() + once : once};
    }
    if (!gradient.unscaled) continue;
    if (wanted[i].per_tower()) {
      Fail("cannot average the gradient of '{}', of which each tower has its own; use Gradients()",
           wanted[i].name());
    }
    set.gradients.push_back(gradient);
  }
  if (set.gradients.empty()) {
    Fail("the objective has no gradient for any of the {} variables to train", wanted.size());
  }
  return set;
}

Value ValueOf(const Objective& objective) {
  const RoleScope scope(objective.graph(), Role::kBackward, "objective");
  Value total;
  for (const WeightedMean& mean : objective.means()) {
    const Value weight = Whole(Cast(CheckedMeanWeight(mean.weight), kFloat64));
    const Value value = Cast(Whole(OnEveryTower(mean.sum)), kFloat64) / weight;
    total = AddPresent(total, Where(weight > 0, value, 0));
  }
  const Value& scalar = objective.shared();
  return scalar ? AddPresent(total, Cast(scalar.per_tower() ? Whole(scalar) : scalar, kFloat64))
                : total;
}

Value GlobalNorm(const GradientSet& set) {
  if (set.gradients.empty()) Fail("there are no gradients to take the norm of");
  const RoleScope scope(set.gradients.front().variable.graph(), Role::kUpdate, "global_norm");
  Value total;
  for (const VariableGradient& gradient : set.gradients) {
    Value squares;
    {
      const Serving beside(gradient.variable, Role::kUpdate, "global_norm");
      squares = Cast(ReduceSum(Square(gradient.unscaled)), kFloat64);
    }
    total = AddPresent(total, gradient.scale ? squares * gradient.scale * gradient.scale : squares);
  }
  return Sqrt(total);
}

GradientSet ClipByGlobalNorm(GradientSet set, double limit) {
  ExpectPositive("the limit of the gradients' norm", limit);
  const Value norm = GlobalNorm(set);
  const RoleScope scope(norm.graph(), Role::kUpdate, "clip");
  // A norm that overflows would scale finite gradients to zero.
  set.checked.push_back(norm);
  const Value factor = limit / Maximum(norm, limit);
  // Updates run as one kernel only if they have the very same scale.
  std::map<ValueId, Value> products;
  for (VariableGradient& gradient : set.gradients) {
    if (!gradient.scale) {
      gradient.scale = factor;
      continue;
    }
    Value& product = products[gradient.scale.id()];
    if (!product) product = gradient.scale * factor;
    gradient.scale = product;
  }
  return set;
}

GradientSet ClipByValue(GradientSet set, double limit) {
  ExpectPositive("the limit of the gradients' values", limit);
  for (VariableGradient& gradient : set.gradients) {
    const Serving beside(gradient.variable, Role::kUpdate, "clip");
    // Clipping makes an infinity finite.
    set.checked.push_back(gradient.unscaled);
    gradient = {gradient.variable, Clip(gradient.value(), -limit, limit)};
  }
  return set;
}

}  // namespace gr::nn
