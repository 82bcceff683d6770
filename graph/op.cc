#include "graphrun/graph/op.h"

#include <algorithm>
#include <map>
#include <mutex>

#include "graphrun/base/messages.h"
#include "graphrun/graph/core_ops.h"

namespace gr {
namespace {

struct Registry {
  std::mutex mutex;
  std::map<std::string, OpDef, std::less<>> ops;
};

Registry& TheRegistry() {
  static Registry registry;
  return registry;
}

void CheckInputs(const GraphDef& graph, const Node& node) {
  const OpDef& op = *node.op;
  const int count = static_cast<int>(node.inputs.size());
  if (count < op.min_inputs || count > op.max_inputs) {
    const std::string expected = op.max_inputs == op.min_inputs ? std::to_string(op.min_inputs)
                                 : op.max_inputs == kAnyCount
                                     ? fmt::format("at least {}", op.min_inputs)
                                     : fmt::format("{} to {}", op.min_inputs, op.max_inputs);
    Fail("expected {} inputs, but got {}", expected, count);
  }
  for (const ValueId input : node.inputs) {
    const Node& producer = graph.producer(input);
    if (input.output < 0 || input.output >= std::ssize(producer.types)) {
      Fail("its input '{}' does not exist: {} has {} outputs", graph.NameOf(input),
           Describe(producer), producer.types.size());
    }
  }
}

void CompleteAttrs(Node& node) {
  const std::vector<AttrDef>& defs = node.op->attrs;
  for (const auto& entry : node.attrs.entries()) {
    const auto is_it = [&](const AttrDef& def) { return def.name == entry.first; };
    if (std::any_of(defs.begin(), defs.end(), is_it)) continue;
    std::vector<std::string> known(defs.size());
    std::transform(defs.begin(), defs.end(), known.begin(), [](auto& def) { return def.name; });
    Fail("unknown attribute '{}'; the op has {}", entry.first, defs.empty() ? "none" : Join(known));
  }
  for (const AttrDef& def : defs) {
    const Attr* given = node.attrs.Find(def.name);
    if (given == nullptr) {
      if (def.required) Fail("attribute '{}' ({}) is missing", def.name, KindName(def.value));
      node.attrs.Set(def.name, def.value);
    } else if (std::holds_alternative<int64_t>(*given) &&
               std::holds_alternative<double>(def.value)) {
      node.attrs.Set(def.name, static_cast<double>(std::get<int64_t>(*given)));
    } else if (given->index() != def.value.index()) {
      Fail("attribute '{}' must be of kind {}, not {}", def.name, KindName(def.value),
           KindName(*given));
    }
  }
}

void CheckLimits(const Shape& shape) {
  if (shape.rank() > kMaxRank) {
    Fail("the shape {} has more than {} axes", ToString(shape), kMaxRank);
  }
  if (std::any_of(shape.begin(), shape.end(), [](int64_t size) { return size < kBatch; })) {
    Fail("the shape {} has a negative size", ToString(shape));
  }
  shape.elements();
}

void CheckWrites(const GraphDef& graph, const Node& node) {
  for (const int i : WrittenInputs({graph, node})) {
    const Node& target = graph.producer(node.inputs[i]);
    if (!target.is_variable()) {
      Fail("it can write only to a variable, not to {}", Describe(target));
    }
  }
}

bool IsPerTower(const GraphDef& graph, const Node& node) {
  if (node.is_variable()) return OptionsOf(node).sync != VariableSync::kMirrored;
  if (node.is_input()) {
    const Shape& shape = node.types[0].shape;
    const std::string_view name = reserved::BaseName(PublicName(node));
    return (!shape.empty() && shape[0] == kBatch) || name == reserved::kRows ||
           name == reserved::kFirstRow;
  }
  if (node.op->sharing != Sharing::kFollowsInputs) {
    return node.op->sharing != Sharing::kCrossToShared;
  }
  return std::any_of(node.inputs.begin(), node.inputs.end(),
                     [&](ValueId input) { return graph.producer(input).per_tower; });
}

}  // namespace

const OpDef& RegisterOp(OpDef op) {
  if (op.name.empty() || !op.infer) Fail("op '{}' needs a name and a type rule", op.name);
  Registry& registry = TheRegistry();
  const std::lock_guard lock(registry.mutex);
  const std::string name = op.name;
  const auto [entry, is_new] = registry.ops.try_emplace(name, std::move(op));
  if (!is_new) Fail("op '{}' is already registered", name);
  return entry->second;
}

const OpDef& FindOp(std::string_view name) {
  Registry& registry = TheRegistry();
  const std::lock_guard lock(registry.mutex);
  if (const auto found = registry.ops.find(name); found != registry.ops.end()) return found->second;
  for (const auto& [current, op] : registry.ops) {
    if (!name.empty() && op.former_name == name) return op;
  }
  std::vector<std::string> known;
  known.reserve(registry.ops.size());
  for (const auto& entry : registry.ops) known.push_back(entry.first);
  Fail("unknown op '{}'{}", name, Suggestion(name, known));
}

std::vector<const OpDef*> RegisteredOps() {
  Registry& registry = TheRegistry();
  const std::lock_guard lock(registry.mutex);
  std::vector<const OpDef*> ops;
  ops.reserve(registry.ops.size());
  for (const auto& entry : registry.ops) ops.push_back(&entry.second);
  return ops;
}

OpFamily::OpFamily(std::vector<OpDef> ops) {
  for (OpDef& op : ops) RegisterOp(std::move(op));
}

void InferNode(const GraphDef& graph, Node& node) {
  try {
    CheckInputs(graph, node);
    CompleteAttrs(node);
    node.types = node.op->infer({graph, node});
    for (const TensorType& type : node.types) CheckLimits(type.shape);
    CheckWrites(graph, node);
    node.per_tower = IsPerTower(graph, node);
  } catch (const InputError& error) {
    throw NodeError(node.name, fmt::format("{}: {}", Describe(node), error.what()));
  }
}

double Flops(const OpContext& context) {
  const OpDef& op = *context.node().op;
  if (op.flops) return op.flops(context);
  if (context.input_count() == 0 || (op.view && !op.checks && op.view(context))) return 0;
  int64_t largest = 0;
  for (int i = 0; i < std::min(context.input_count(), op.shape_only_from); ++i) {
    largest = std::max(largest, context.input(i).shape.elements());
  }
  for (const TensorType& type : context.node().types) {
    largest = std::max(largest, type.shape.elements());
  }
  return static_cast<double>(largest);
}

std::vector<int> WrittenInputs(const OpContext& context) {
  const OpDef& op = *context.node().op;
  return op.writes ? op.writes(context) : std::vector<int>();
}

std::string Describe(const Node& node) {
  return fmt::format("node '{}' ({})", node.name, node.op->name);
}

}  // namespace gr
