#include "graphrun/graph/core_ops.h"

#include <algorithm>
#include <cmath>

#include "graphrun/base/checksum.h"
#include "graphrun/base/messages.h"
#include "graphrun/graph/op.h"
#include "graphrun/graph/tensor_bytes.h"

namespace gr {
namespace {

using Words = std::vector<std::string>;
// In the order of their enums.
const Words kUses = {"trainable", "state", "internal"};
const Words kSyncs = {"mirrored", "per_tower", "sum_on_read", "mean_on_read"};
const Words kStarts = {"constant", "uniform", "normal", "truncated_normal"};

int Choice(const Attrs& attrs, std::string_view name, const Words& words) {
  const std::string& word = attrs.GetString(name);
  const auto found = std::find(words.begin(), words.end(), word);
  if (found == words.end()) Fail("'{}' must be one of {}, not '{}'", name, Join(words), word);
  return static_cast<int>(found - words.begin());
}

std::vector<TensorType> InferInput(const OpContext& context) {
  const TensorType& type = context.attrs().GetType("type");
  if (!type.shape.empty() && std::count(type.shape.begin() + 1, type.shape.end(), kBatch) > 0) {
    Fail("only the first size of an input can be the batch, but it is {}", ToString(type));
  }
  if (IsReservedInput(context.node())) {
    const TensorType expected = reserved::TypeOf(PublicName(context.node()));
    if (type != expected) Fail("expected the type {}, not {}", ToString(expected), ToString(type));
  }
  return {type};
}

void CheckInitializer(const Initializer& start, const TensorType& type) {
  if (start.values.elements() > 0 && start.values.type() != type) {
    Fail("its initial value is {}, not {}", ToString(start.values.type()), ToString(type));
  }
  if (start.kind == "constant") {
    Tensor::Scalar(start.a, type.dtype);  // Throws if the type cannot hold it.
    return;
  }
  if (!IsFloat(type.dtype)) Fail("only floats can start at random, not {}", ToString(type));
  const double least_b = start.kind == "uniform" ? start.a : 0;
  if (!std::isfinite(start.a) || !std::isfinite(start.b) || start.b < least_b) {
    Fail("{}({}, {}) is not a distribution", start.kind, start.a, start.b);
  }
}

std::vector<TensorType> InferVariable(const OpContext& context) {
  const TensorType& type = context.attrs().GetType("type");
  if (!type.shape.is_static()) Fail("a variable needs known sizes, not {}", ToString(type.shape));
  OptionsOf(context.node());
  CheckInitializer(InitializerOf(context.node()), type);
  if (const int64_t axis = context.attrs().GetInt("shard_axis");
      axis < -1 || axis >= type.shape.rank()) {
    Fail("{} has no axis {} to be sharded along", ToString(type), axis);
  }
  const Ints& shard = context.attrs().GetInts("shard");
  if (shard.empty()) return {type};
  if (context.node().device < 0 || shard.size() != 2 || shard[0] < 0 || shard[1] < 0 ||
      shard[0] > type.shape.elements() - shard[1]) {
    Fail("'shard' is for placed graphs: the first and the number of some elements of {}",
         ToString(type));
  }
  return {{type.dtype, {shard[1]}}};
}

const OpFamily kCoreOps({
    {.name = "Input",
     .summary = "() -> the value fed under the node's name",
     .min_inputs = 0,
     .attrs = {{"type", TensorType{}, kRequired}, {"rows", std::string()}},
     .infer = InferInput,
     .impure = true,
     .leaf = OpDef::Leaf::kInput},
    {.name = "Constant",
     .summary = "() -> its value",
     .min_inputs = 0,
     .attrs = {{"value", Tensor(), kRequired}},
     .infer = [](const OpContext& c) { return std::vector{c.attrs().GetTensor("value").type()}; },
     .leaf = OpDef::Leaf::kConstant},
    {.name = "Variable",
     .summary = "() -> a value kept between steps, which starts as init(a, b) or as values",
     .min_inputs = 0,
     .attrs = {{"type", TensorType{}, kRequired},
               {"use", kUses[0]},
               {"sync", kSyncs[0]},
               {"init", kStarts[0]},
               {"init_a", 0.0},
               {"init_b", 0.0},
               {"values", Tensor()},
               {"values_forgotten", std::string()},
               {"refusal", std::string()},
               {"shard", Ints()},
               {"shard_pieces", int64_t{0}},
               {"shard_axis", int64_t{-1}}},
     .infer = InferVariable,
     .impure = true,
     .leaf = OpDef::Leaf::kVariable},
    {.name = "Blank",
     .summary = "() -> a type without a value; only in plans",
     .min_inputs = 0,
     .attrs = {{"type", TensorType{}, kRequired}},
     .infer = [](const OpContext& c) { return std::vector{c.attrs().GetType("type")}; },
     .impure = true,
     .leaf = OpDef::Leaf::kBlank,
     .belongs_in = OpDef::BelongsIn::kPlans},
});

}  // namespace

std::string_view reserved::BaseName(std::string_view name) {
  return name.substr(0, name.find('/'));
}

std::string_view reserved::InputOf(std::string_view name) {
  return name.substr(std::min(BaseName(name).size() + 1, name.size()));
}

std::string reserved::NameFor(std::string_view base, std::string_view input) {
  return input.empty() ? std::string(base) : fmt::format("{}/{}", base, input);
}

TensorType reserved::TypeOf(std::string_view name) {
  const std::string_view base = BaseName(name);
  if (base == kRows || base == kFirstRow || base == kAllRows || base == kSize) return {kInt64, {}};
  if (name == kStep || name == kEpoch) return {kInt64, {}};
  if (name == kRate) return {kFloat64, {}};
  if (name == kTraining) return {kBool, {}};
  if (name == kRandom) return {kInt64, {2}};
  Fail("'{}' is not a reserved input, and no other may start with '$'", name);
}

const std::string& PublicName(const Node& node) {
  return node.source.empty() ? node.name : node.source;
}

bool IsReservedInput(const Node& node) {
  return node.is_input() && PublicName(node).starts_with('$');
}

Attrs VariableAttrs(const Shape& shape, const Initializer& start, const VariableOptions& options) {
  return {{"type", TensorType{options.dtype, shape}},
          {"use", kUses[static_cast<int>(options.use)]},
          {"sync", kSyncs[static_cast<int>(options.sync)]},
          {"init", start.kind},
          {"init_a", start.a},
          {"init_b", start.b},
          {"values", start.values},
          {"refusal", options.refusal}};
}

Tensor ReadInitialValues(const Node& variable) {
  if (!variable.read_values)
    Fail("a session was told to forget its initial values; load the model again");
  Tensor values = (*variable.read_values)();
  if (Digest(BytesOf(values)) != variable.attrs.GetString("values_forgotten"))
    Fail("its initial values have changed in their file since the model was loaded");
  return values;
}

Initializer InitializerOf(const Node& variable) {
  const Attrs& attrs = variable.attrs;
  return {kStarts[Choice(attrs, "init", kStarts)], attrs.GetFloat("init_a"),
          attrs.GetFloat("init_b"), attrs.GetTensor("values")};
}

VariableOptions OptionsOf(const Node& variable) {
  const Attrs& attrs = variable.attrs;
  return {attrs.GetType("type").dtype, static_cast<VariableUse>(Choice(attrs, "use", kUses)),
          static_cast<VariableSync>(Choice(attrs, "sync", kSyncs)), attrs.GetString("refusal")};
}

}  // namespace gr
