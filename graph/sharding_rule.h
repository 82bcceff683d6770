// How an op can be computed piece by piece. Each axis gets a label, as in an einsum, and axes with
// one label have one size. To cut a label is to give each piece its part of every input that has
// the label, and the others whole. A result that has the label is then split, and one that lacks it
// is partial.
#pragma once

#include <optional>
#include <vector>

#include "graphrun/graph/op.h"

#pragma GCC visibility push(default)
namespace gr {

// For an axis that is tied to no other, and is never cut.
inline constexpr int kNoLabel = -1;
// One for each axis of a value.
using Labels = std::vector<int>;

// How the pieces of a partial value make the whole.
enum class Combine : uint8_t { kNone, kSum, kMax, kMin };

struct ShardingRule {
  enum class Kind : uint8_t {
    kLabels,
    kReshape,    // The elements of input 0 keep their order.
    kSizeOf,     // The size of an axis of input 0.
    kFromSizes,  // The inputs are the open sizes of its attribute "type".
    kPlaces,     // Each element is its own row-major place.
  };
  // The op looks up places along an axis of the input `source`, by the input `indices`.
  struct Lookup {
    int source = 0;
    int axis = 0;
    int indices = 1;
  };

  // Inputs beyond these have no labels.
  std::vector<Labels> inputs;
  std::vector<Labels> outputs;
  // For a result that lacks the label that is cut. With kNone such a label is never cut.
  Combine combine = Combine::kNone;
  // Labels that only tie sizes.
  Labels uncut;
  // The op is linear in each of these sets of inputs, so a sum over pieces may wait until after it.
  std::vector<std::vector<int>> linear;
  // An open size may turn out to be 1, and is then stretched.
  bool broadcasts = false;
  Kind kind = Kind::kLabels;
  std::optional<Lookup> lookup;
  // The input that says where the piece starts, along the one label that can be cut.
  std::optional<int> first_row;
  // The results that lack the label that is cut, and yet are whole.
  std::vector<int> whole;

  // Whether the op can be cut along this label.
  bool Cuts(int label) const;
  // These two return the rule, changed.
  ShardingRule& LinearIn(std::vector<std::vector<int>> sets);
  ShardingRule& Uncut(int label);
};

// Its op's `sharding_rule`, or the elementwise one if it has that trait. Throws if the labels do
// not fit the node.
std::optional<ShardingRule> ShardingRuleOf(const OpContext& context);

namespace rules {

// The labels 0, 1 and so on.
Labels Count(int rank);

// Axes are matched from the last, as in broadcasting.
ShardingRule Elementwise(const OpContext& context);
// The same, but for one axis of input 0 along which the op mixes elements, as a softmax does.
ShardingRule Along(const OpContext& context, int64_t axis);
// The same, where the sizes along that axis differ, as in a slice. The result has that of the input
// `like`, if one is given.
ShardingRule Resize(const OpContext& context, int64_t axis, std::optional<int> like = {});
// Over these axes of input 0, which the result may keep with the size 1.
ShardingRule Reduce(const OpContext& context, const Ints& axes, Combine combine);
// Axis i of the result is axis order[i] of input 0, or a new one for kNoLabel.
ShardingRule Permute(const OpContext& context, Labels order);
// The product of inputs 0 and 1, summed over the labels that the result lacks.
ShardingRule Contraction(std::vector<Labels> inputs, Labels output);
// To the shape of input 1, if there is one.
ShardingRule Reshape(const OpContext& context);
// Of images [batch, ...], each on its own. `images` are the inputs that have the batch; results
// with `sums` are summed over it. The result has the shape of the input `like`, if one is given.
ShardingRule Window(const OpContext& context, const std::vector<int>& images,
                    std::optional<int> like = {}, bool sums = false);

}  // namespace rules
}  // namespace gr
#pragma GCC visibility pop
