#include "graphrun/runtime/compiler/size_rules.h"

#include <algorithm>

#include "graphrun/base/error.h"

namespace gr {
namespace {

// Rules keep all their values, where folding keeps only those that are still needed.
constexpr size_t kMostValueBytes = 16 << 20;

size_t Mixed(size_t hash, size_t more) { return hash * 1000003 + more; }

size_t HashOfType(const TensorType& type) {
  auto hash = static_cast<size_t>(type.dtype);
  for (const int64_t size : type.shape) hash = Mixed(hash, size);
  return hash;
}

bool HasStaticShapes(const OpContext& context) {
  for (int i = 0; i < context.input_count(); ++i) {
    if (!context.input(i).shape.is_static()) return false;
  }
  return std::ranges::all_of(context.node().types,
                             [](const TensorType& type) { return type.shape.is_static(); });
}

void AppendType(const TensorType& type, Ints& exact, Ints& sizes) {
  type.shape.elements();  // Throws if it is too large.
  exact.insert(exact.end(), {static_cast<int64_t>(type.dtype), type.shape.rank()});
  sizes.insert(sizes.end(), type.shape.begin(), type.shape.end());
}

// Some nodes state their type in an attribute.
void RestateType(Node& node) {
  if (node.is_input() || node.is_blank()) {
    node.attrs.Set("type", node.types[0]);
  } else if (node.op->belongs_in == OpDef::BelongsIn::kPlans && node.attrs.Find("shape")) {
    node.attrs.Set("shape", node.types[0].shape);
  }
}

}  // namespace

size_t SizeRules::TensorHash::operator()(const Tensor& value) const {
  constexpr size_t kEnough = 256;
  const std::string_view start(static_cast<const char*>(value.raw()),
                               std::min(value.bytes(), kEnough));
  return Mixed(HashOfType(value.type()), std::hash<std::string_view>()(start));
}

void SizeRules::Start(const GraphDef& call, Facts facts) {
  facts_ = std::move(facts);
  folded_by_.assign(call.nodes.size(), -1);
  for (const int64_t size : {kBatch, kAnyDim, int64_t{0}, int64_t{1}}) Pin(size);
  // What is known before anything is fed needs no rule.
  for (const Node& node : call.nodes) {
    for (const TensorType& type : node.types) {
      for (const int64_t size : type.shape) Pin(size);
    }
  }
}

void SizeRules::NoteInput(int n, const Node& input, const InputBinding& binding) {
  try {
    WriteAnswer(binding, answer_);
    AddRule(n, {.node = input, .value = binding.constant});
  } catch (const InputError&) {
    given_up_ = true;  // Folding will refuse it, and name the node.
  }
}

void SizeRules::NoteNode(const GraphDef& call, int n, const Evaluator& evaluate,
                         const Simplification& how) {
  const Node& node = call.nodes[n];
  if (given_up_ || node.is_input() || folded_by_[n] >= 0) return;
  if (std::ranges::none_of(node.inputs, [&](ValueId input) {
        return folded_by_[input.node] >= 0 || Varies(call.type(input));
      })) {
    WriteAnswer({call, node}, how, answer_);
    for (const int64_t size : answer_.sizes) Pin(size);
    const Tensor* value = how.value ? &*how.value : call.constant({n});
    if (value != nullptr) fixed_hashes_.insert(TensorHash()(*value));
    return;
  }

  size_t hash = Mixed(std::hash<const OpDef*>()(node.op), node.attrs.Hash());
  for (const ValueId input : node.inputs) {
    const Tensor* fixed = folded_by_[input.node] < 0 ? call.constant(input) : nullptr;
    hash = Mixed(hash, fixed != nullptr ? TensorHash()(*fixed) : HashOfType(call.type(input)));
    hash = Mixed(hash, folded_by_[input.node]);
  }
  for (auto [known, end] = rules_by_hash_.equal_range(hash); known != end; ++known) {
    const Rule& rule = rules_[known->second];
    if (!rule.evaluate != !evaluate || !IsLike(rule, call, node)) continue;
    if (rule.value) folded_by_[n] = known->second;
    return;
  }

  Rule rule{.node = node, .evaluate = evaluate, .value = how.value};
  for (ValueId& input : rule.node.inputs) input = AddStandIn(call, input, rule);
  WriteAnswer({call, node}, how, answer_);
  rules_by_hash_.emplace(hash, static_cast<int>(rules_.size()));
  AddRule(n, std::move(rule));
}

void SizeRules::NoteConstants(const GraphDef& folded) {
  for (int n = 0; n < std::ssize(folded.nodes); ++n) {
    const Tensor* value = folded.constant({n});
    if (value == nullptr) continue;
    constants_.Add(*value);
    if (fixed_hashes_.contains(TensorHash()(*value))) constants_.Pin(*value);
  }
  for (Rule& rule : rules_) {
    if (rule.value) rule.constant = constants_.Find(*rule.value).value_or(-1);
  }
  folded_by_ = std::vector<int>();
  rules_by_hash_.clear();
  fixed_hashes_.clear();
}

void SizeRules::Finish(const GraphDef& specialized) {
  if (given_up_) {
    *this = {};
    given_up_ = true;
    return;
  }
  for (int n = 0; n < std::ssize(specialized.nodes); ++n) {
    const std::vector<TensorType>& types = specialized.nodes[n].types;
    const Tensor* value = specialized.constant({n});
    const std::optional<int> symbol = value != nullptr ? constants_.Find(*value) : std::nullopt;
    const bool value_varies = symbol && !constants_.is_pinned(*symbol);
    if (value_varies || std::ranges::any_of(types, [&](auto& type) { return Varies(type); })) {
      places_.push_back(PlaceOf(n, types));
      if (value_varies) places_.back().value = *symbol;
    }
  }
}

bool SizeRules::Solve(const Binder& bind) {
  if (given_up_) return false;
  sizes_.Forget();
  constants_.Forget();
  value_bytes_ = 0;
  try {
    return std::ranges::all_of(rules_, [&](Rule& rule) { return Holds(rule, bind); }) &&
           sizes_.AreDistinct() && constants_.AreDistinct();
  } catch (const Error&) {
    return false;  // The passes will meet it too, at the node that is to blame.
  }
}

void SizeRules::Resize(GraphDef& specialized) const {
  for (const Place& place : places_) {
    Node& node = specialized.nodes[place.node];
    SetSizes(place, node);
    RestateType(node);
    if (place.value >= 0) node.attrs.Set("value", constants_[place.value]);
  }
}

TensorType SizeRules::Resized(TensorType first) const {
  for (int64_t& size : first.shape) {
    if (const std::optional<int> symbol = sizes_.Find(size)) size = sizes_[*symbol];
  }
  return first;
}

void SizeRules::WriteAnswer(const InputBinding& binding, Answer& answer) {
  answer.exact = {binding.fed, binding.constant.has_value()};
  answer.sizes.clear();
  AppendType(binding.type, answer.exact, answer.sizes);
}

void SizeRules::WriteAnswer(const OpContext& context, const Simplification& how,
                            Answer& answer) const {
  answer.exact = {how.forwarded.value_or(-1), how.value.has_value()};
  answer.sizes.clear();
  for (const TensorType& type : context.node().types) AppendType(type, answer.exact, answer.sizes);
  if (!how.forwarded && !how.value && HasStaticShapes(context)) facts_(context, answer.sizes);
}

bool SizeRules::Varies(const TensorType& type) const {
  return std::ranges::any_of(type.shape, [&](int64_t size) {
    const std::optional<int> symbol = sizes_.Find(size);
    return symbol && !sizes_.is_pinned(*symbol);
  });
}

SizeRules::Place SizeRules::PlaceOf(int n, const std::vector<TensorType>& types) {
  Place place{n};
  for (const TensorType& type : types) {
    for (const int64_t size : type.shape) {
      // No rule gives it.
      if (!sizes_.Find(size)) Pin(size);
      place.sizes.push_back(sizes_.Add(size));
    }
  }
  return place;
}

void SizeRules::SetSizes(const Place& place, Node& node) const {
  auto symbol = place.sizes.begin();
  for (TensorType& type : node.types) {
    for (int64_t& size : type.shape) size = sizes_[*symbol++];
  }
}

bool SizeRules::IsLike(const Rule& rule, const GraphDef& call, const Node& node) const {
  if (rule.node.op != node.op || rule.node.after.empty() != node.after.empty() ||
      rule.node.inputs.size() != node.inputs.size() || rule.node.attrs != node.attrs) {
    return false;
  }
  auto place = rule.inputs.begin();
  return std::ranges::equal(rule.node.inputs, node.inputs, [&](ValueId known, ValueId input) {
    const bool has_place = place != rule.inputs.end() && place->node == known.node;
    if ((has_place ? (place++)->value : -1) != folded_by_[input.node]) return false;
    const Tensor* a = stand_ins_.constant(known);
    const Tensor* b = call.constant(input);
    if (a != nullptr && b != nullptr) return *a == *b;
    return a == b && stand_ins_.type(known) == call.type(input);
  });
}

// Each input gets one of its own, as some ops refuse to take a value twice.
ValueId SizeRules::AddStandIn(const GraphDef& call, ValueId value, Rule& rule) {
  const int n = static_cast<int>(stand_ins_.nodes.size());
  const Node& producer = call.producer(value);
  Node& node = stand_ins_.nodes.emplace_back(Node{.op = producer.op, .types = {call.type(value)}});
  if (producer.is_constant()) node.attrs = producer.attrs;
  if (folded_by_[value.node] >= 0 || Varies(node.types[0])) {
    rule.inputs.push_back(PlaceOf(n, node.types));
    rule.inputs.back().value = folded_by_[value.node];
  }
  return {n, 0};
}

void SizeRules::AddRule(int n, Rule rule) {
  rule.exact = answer_.exact;
  for (const int64_t size : answer_.sizes) rule.sizes.push_back(sizes_.Add(size));
  if (rule.value) folded_by_[n] = static_cast<int>(rules_.size());
  given_up_ = given_up_ || !HasRoomFor(rule);
  rules_.push_back(std::move(rule));
}

bool SizeRules::Holds(Rule& rule, const Binder& bind) {
  if (rule.node.is_input()) {
    InputBinding binding = bind(rule.node);
    WriteAnswer(binding, answer_);
    rule.value = std::move(binding.constant);
  } else {
    for (const Place& place : rule.inputs) {
      Node& input = stand_ins_.nodes[place.node];
      SetSizes(place, input);
      if (place.value >= 0) input.attrs.Set("value", *rules_[place.value].value);
    }
    const OpContext context(stand_ins_, rule.node);
    rule.node.types = rule.node.op->infer(context);
    Simplification how = Simplify(context, rule.evaluate);
    WriteAnswer(context, how, answer_);
    rule.value = std::move(how.value);
  }
  const auto fits = [&](int symbol, int64_t size) {
    return (size >= 0 || sizes_.is_pinned(symbol)) && sizes_.Fit(symbol, size);
  };
  return answer_.exact == rule.exact && std::ranges::equal(rule.sizes, answer_.sizes, fits) &&
         (rule.constant < 0 || constants_.Fit(rule.constant, *rule.value)) && HasRoomFor(rule);
}

bool SizeRules::HasRoomFor(const Rule& rule) {
  if (rule.value) value_bytes_ += rule.value->bytes();
  return value_bytes_ <= kMostValueBytes;
}

}  // namespace gr
