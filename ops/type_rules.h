// The checks that the families' type rules share. Not part of the public API.
#pragma once

#include <optional>
#include <string_view>
#include <vector>

#include "graphrun/base/messages.h"
#include "graphrun/graph/builder.h"
#include "graphrun/graph/op.h"
#include "graphrun/graph/sharding_rule.h"

namespace gr {

using Types = std::vector<TensorType>;

// Each throws an InputError that says what was expected of `what`, and what it is.
void ExpectFloat(const TensorType& type, std::string_view what);
void ExpectNumber(const TensorType& type, std::string_view what);
void ExpectRank(const TensorType& type, int rank, std::string_view what);
// Symbolic sizes match any size.
void ExpectType(const TensorType& type, const TensorType& expected, std::string_view what);
void ExpectSameDType(const TensorType& a, const TensorType& b);

// The shape that both broadcast to.
Shape Broadcast(const Shape& a, const Shape& b);
void ExpectBroadcastsTo(const Shape& from, const Shape& to);
// Whether they will be equal however the graph is fed.
bool SurelyEqual(const Shape& a, const Shape& b);

// Per axis of `shape`: whether `axes` names it. Throws if one is out of range or repeats.
std::vector<bool> AxisMask(const Shape& shape, const Ints& axes);
std::string Listed(const Ints& values);

// For OpDef::forwards: input 0, if it already has the result's type.
std::optional<int> ForwardIfSameType(const OpContext& context);
// For OpDef::view: the whole of input 0.
std::optional<size_t> WholeView(const OpContext& context);
// For OpDef::sharding_rule: elementwise and linear in input 0; and made from sizes alone.
ShardingRule LinearElementwise(const OpContext& context);
ShardingRule FromSizesRule(const OpContext& context);
// For OpDef::gradient: the result does not vary with the inputs.
std::vector<Value> NoGradient(const GradientContext& context);

}  // namespace gr
