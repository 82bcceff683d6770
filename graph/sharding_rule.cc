#include "graphrun/graph/sharding_rule.h"

#include <algorithm>
#include <numeric>

#include "graphrun/base/messages.h"

namespace gr {
namespace {

// Counted from the last axis.
Labels FromEnd(const Shape& shape) {
  Labels labels(shape.size());
  for (int axis = 0; axis < shape.rank(); ++axis) {
    labels[axis] = shape[axis] == 1 ? kNoLabel : shape.rank() - 1 - axis;
  }
  return labels;
}

int LabelFromEnd(const OpContext& context, int64_t axis) {
  const Shape& shape = context.input(0).shape;
  return shape.rank() - 1 - shape.Axis(axis);
}

}  // namespace

bool ShardingRule::Cuts(int label) const {
  const auto has_label = [&](const Labels& labels) {
    return std::ranges::count(labels, label) > 0;
  };
  return label != kNoLabel && !has_label(uncut) &&
         (combine != Combine::kNone || std::ranges::all_of(outputs, has_label));
}

ShardingRule& ShardingRule::LinearIn(std::vector<std::vector<int>> sets) {
  linear = std::move(sets);
  return *this;
}

ShardingRule& ShardingRule::Uncut(int label) {
  uncut.push_back(label);
  return *this;
}

std::optional<ShardingRule> ShardingRuleOf(const OpContext& context) {
  const OpDef& op = *context.node().op;
  if (!op.sharding_rule && !op.elementwise) return std::nullopt;
  ShardingRule rule = op.sharding_rule ? op.sharding_rule(context) : rules::Elementwise(context);
  bool fits = std::ssize(rule.inputs) <= context.input_count() &&
              std::ssize(rule.outputs) == context.output_count();
  for (int i = 0; fits && i < context.input_count(); ++i) {
    const size_t rank = context.input(i).shape.size();
    if (i == std::ssize(rule.inputs)) rule.inputs.emplace_back(rank, kNoLabel);
    fits = rule.inputs[i].size() == rank;
  }
  for (int k = 0; fits && k < context.output_count(); ++k) {
    fits = rule.outputs[k].size() == context.output(k).shape.size();
  }
  if (!fits) Fail("the sharding rule of the op '{}' needs one label for each axis", op.name);
  return rule;
}

namespace rules {

Labels Count(int rank) {
  Labels labels(rank);
  std::iota(labels.begin(), labels.end(), 0);
  return labels;
}

ShardingRule Elementwise(const OpContext& context) {
  ShardingRule rule{.broadcasts = true};
  for (int i = 0; i < context.input_count(); ++i) {
    rule.inputs.push_back(FromEnd(context.input(i).shape));
  }
  for (const TensorType& type : context.node().types) rule.outputs.push_back(FromEnd(type.shape));
  return rule;
}

ShardingRule Along(const OpContext& context, int64_t axis) {
  ShardingRule rule = Elementwise(context);
  rule.broadcasts = false;
  return rule.Uncut(LabelFromEnd(context, axis));
}

ShardingRule Resize(const OpContext& context, int64_t axis, std::optional<int> like) {
  ShardingRule rule = Along(context, axis);
  const int label = LabelFromEnd(context, axis);
  for (int i = 0; i < context.input_count(); ++i) {
    if (i != like) std::ranges::replace(rule.inputs[i], label, kNoLabel);
  }
  return rule;
}

ShardingRule Reduce(const OpContext& context, const Ints& axes, Combine combine) {
  const Shape& shape = context.input(0).shape;
  Labels kept = Count(shape.rank());
  for (const int64_t axis : axes) kept[shape.Axis(axis)] = kNoLabel;
  if (context.output().shape.rank() < shape.rank()) std::erase(kept, kNoLabel);
  ShardingRule rule{{Count(shape.rank())}, {kept}, combine};
  return combine == Combine::kSum ? rule.LinearIn({{0}}) : rule;
}

ShardingRule Permute(const OpContext& context, Labels order) {
  return ShardingRule{{Count(context.input(0).shape.rank())}, {std::move(order)}}.LinearIn({{0}});
}

ShardingRule Contraction(std::vector<Labels> inputs, Labels output) {
  return ShardingRule{std::move(inputs), {std::move(output)}, Combine::kSum}.LinearIn({{0}, {1}});
}

ShardingRule Reshape(const OpContext& context) {
  const int rank = context.output().shape.rank();
  ShardingRule rule{.inputs = {Labels(context.input(0).shape.size(), kNoLabel)},
                    .outputs = {Count(rank)},
                    .uncut = Count(rank),
                    .linear = {{0}},
                    .kind = ShardingRule::Kind::kReshape};
  if (context.input_count() > 1) rule.inputs.push_back(Count(rank));
  return rule;
}

ShardingRule Window(const OpContext& context, const std::vector<int>& images,
                    std::optional<int> like, bool sums) {
  constexpr int kImage = 0;
  ShardingRule rule{.combine = sums ? Combine::kSum : Combine::kNone};
  for (int i = 0; i < context.input_count(); ++i) {
    rule.inputs.emplace_back(context.input(i).shape.size(), kNoLabel);
  }
  Labels result(context.output().shape.size(), kNoLabel);
  if (like) {
    std::iota(result.begin(), result.end(), kImage + 1);
    rule.uncut = rule.inputs[*like] = result;
  }
  for (const int i : images) rule.inputs[i][0] = kImage;
  if (!sums) result[0] = kImage;
  rule.outputs.assign(context.output_count(), result);
  return rule;
}

}  // namespace rules
}  // namespace gr
