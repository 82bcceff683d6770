#include "graphrun/graph/size_table.h"

#include <algorithm>

#include "graphrun/base/limits.h"
#include "graphrun/base/messages.h"

namespace gr {
namespace {

bool IsInt64Scalar(const TensorType& type) { return type.dtype == kInt64 && type.shape.empty(); }

// Sizes stay within bounds that no product of a few of them can overflow.
bool IsModest(const Size& size) {
  const int64_t number = SizeTable::CoefficientOf(size);
  return number >= -kMaxElements && number <= kMaxElements &&
         SizeTable::FactorsOf(size).size() <= SizeTable::kMostFactors;
}

std::optional<Size> ModestProduct(const Size& a, const Size& b) {
  int64_t number = 0;
  if (__builtin_mul_overflow(SizeTable::CoefficientOf(a), SizeTable::CoefficientOf(b), &number)) {
    return std::nullopt;
  }
  const Size product = a * b;
  return IsModest(product) ? std::optional(product) : std::nullopt;
}

}  // namespace

SizeTable::SizeTable(const GraphDef& graph) : graph_(graph) {
  NewSymbol({.is_rows = true, .has_batch = true});
}

Size SizeTable::Along(ValueId value, int axis) {
  const int64_t size = graph_.type(value).shape[axis];
  if (size >= 0) return size;
  CatchUp();
  return sizes_.at(value)[axis];
}

Sizes SizeTable::Of(ValueId value) {
  Sizes sizes;
  for (int axis = 0; axis < graph_.type(value).shape.rank(); ++axis) {
    sizes.push_back(Along(value, axis));
  }
  return sizes;
}

Size SizeTable::Elements(ValueId value, int first, int last) {
  Size product = 1;
  for (int axis = first; axis < last; ++axis) product = product * Along(value, axis);
  return product;
}

Size SizeTable::ValueOf(ValueId scalar) {
  if (const Tensor* constant = graph_.constant(scalar)) return constant->data<int64_t>()[0];
  CatchUp();
  return scalars_.at(scalar);
}

std::string SizeTable::InputWith(const Size& rows) {
  CatchUp();
  const int root = Root(rows.symbols_[0]);
  return root == 0 ? "" : PublicName(graph_.producer(symbols_[root].origin));
}

std::vector<std::vector<std::string>> SizeTable::SeparateRows() {
  CatchUp();
  std::map<int, std::vector<std::string>> by_root;
  for (const auto& [name, symbol] : rows_) by_root[Root(symbol)].push_back(name);
  by_root.erase(0);
  std::vector<std::vector<std::string>> groups;
  for (auto& [root, names] : by_root) {
    std::ranges::sort(names);
    groups.push_back(std::move(names));
  }
  return groups;
}

int SizeTable::Root(int symbol) {
  while (symbols_[symbol].same != symbol) {
    symbol = symbols_[symbol].same = symbols_[symbols_[symbol].same].same;
  }
  return symbol;
}

Size SizeTable::FromSymbol(int symbol) {
  Size size(1);
  size.symbols_ = {symbol};
  size.table_ = this;
  return size;
}

Value SizeTable::ScalarOf(int symbol, Graph graph) {
  const Symbol known = symbols_[symbol];
  if (known.origin.node < 0) return graph.Reserved(reserved::kRows);
  Value origin(graph, known.origin);
  if (known.axis < 0) return origin;
  if (!measured_.contains(symbol)) {
    // Outside all scopes, since all later users share it.
    const ScopeGuard guard(graph);
    graph.scope() = {.role = origin.node().role, .stage = origin.node().stage};
    measured_[symbol] = graph.Add("DimSize", {origin}, {{"axis", int64_t{known.axis}}}).id();
  }
  return {graph, measured_[symbol]};
}

Size SizeTable::Intern(std::string_view op, const Sizes& operands, bool never_negative, bool local,
                       const std::function<ValueId()>& make) {
  CatchUp();
  const bool has_batch = std::ranges::any_of(operands, &Size::has_batch);
  std::vector<std::string> keys;
  for (const Size& operand : operands) {
    std::vector<int> roots;
    for (const int symbol : operand.symbols_) roots.push_back(Root(symbol));
    std::ranges::sort(roots);
    std::string& key = keys.emplace_back(std::to_string(operand.number_));
    for (const int root : roots) key += fmt::format("*{}", root);
  }
  if (op == "Add") std::ranges::sort(keys);
  // In a PerTower scope the rows are the tower's own.
  const std::string key = fmt::format("{}({}){}", op, Join(keys), local && has_batch ? "own" : "");
  if (!derived_.contains(key)) {
    const ValueId origin = make();
    const Size size = NewSymbol({origin, -1, false, has_batch, never_negative});
    scalars_[origin] = size;
    derived_[key] = size.symbols_[0];
  }
  return FromSymbol(derived_[key]);
}

void SizeTable::CatchUp() {
  if (is_visiting_) return;
  is_visiting_ = true;
  try {
    for (; visited_ < std::ssize(graph_.nodes); ++visited_) Visit(visited_);
  } catch (const Error&) {
    is_visiting_ = false;
    RethrowAt(Describe(graph_.nodes[visited_]), std::current_exception());
  }
  is_visiting_ = false;
}

Size SizeTable::NewSymbol(Symbol symbol) {
  symbol.same = static_cast<int>(symbols_.size());
  symbols_.push_back(symbol);
  return FromSymbol(symbol.same);
}

void SizeTable::Visit(int n) {
  const Node& node = graph_.nodes[n];
  const auto is_open = [](const TensorType& type) { return !type.shape.is_static(); };
  if (std::ranges::any_of(node.types, is_open) ||
      std::ranges::any_of(node.inputs, [&](ValueId in) { return is_open(graph_.type(in)); })) {
    if (const std::optional<ShardingRule> rule = ShardingRuleOf({graph_, node})) {
      FollowRowNumbers(n, *rule);
      FollowRule(n, *rule);
    } else {
      FollowTypes(n);
    }
  }
  for (int k = 0; k < std::ssize(node.types) && !node.is_constant(); ++k) {
    if (!IsInt64Scalar(node.types[k]) || scalars_.contains({n, k})) continue;
    if (const std::optional<Size> size = Arithmetic(node)) {
      scalars_[{n, k}] = *size;
      continue;
    }
    const bool has_batch = std::ranges::any_of(node.inputs, [&](ValueId input) {
      return IsInt64Scalar(graph_.type(input)) && ValueOf(input).has_batch();
    });
    scalars_[{n, k}] = NewSymbol({{n, k}, -1, false, has_batch, false});
  }
}

// The copies of an input in a placed graph share their symbol.
Size SizeTable::RowsOfInput(int n) {
  const Node& node = graph_.nodes[n];
  const auto [entry, is_new] = rows_.try_emplace(PublicName(node), 0);
  if (!is_new) return FromSymbol(entry->second);
  if (rows_.size() > 1) entry->second = NewSymbol({.is_rows = true, .has_batch = true}).symbols_[0];
  symbols_[entry->second].origin = {n, 0};
  symbols_[entry->second].axis = 0;
  Size rows = FromSymbol(entry->second);
  if (const auto other = rows_.find(node.attrs.GetString("rows")); other != rows_.end()) {
    Unite(rows, FromSymbol(other->second));
  }
  return rows;
}

// For two sizes that must be equal. If each is a multiple of some rows, so are those, unless the
// multiples plainly differ.
void SizeTable::Unite(const Size& a, const Size& b) {
  if (!a.is_per_row() || !b.is_per_row()) return;
  if (a.symbols_.size() == 1 && b.symbols_.size() == 1 && a.number_ != b.number_) return;
  if (a.is_batch() != b.is_batch()) return;
  const int one = Root(a.rows().value_or(a).symbols_[0]);
  const int other = Root(b.rows().value_or(b).symbols_[0]);
  symbols_[std::max(one, other)].same = std::min(one, other);
}

// Where one input's row numbers pick among another's mask, as in mask[arange(batch)], the two have
// the same rows. Among floats they may well pick only some, as queries do their documents.
void SizeTable::FollowRowNumbers(int n, const ShardingRule& rule) {
  const Node& node = graph_.nodes[n];
  if (rule.lookup && !IsFloat(graph_.type(node.inputs[rule.lookup->source]).dtype)) {
    const auto numbers = row_numbers_.find(node.inputs[rule.lookup->indices].node);
    const Size picked = Along(node.inputs[rule.lookup->source], rule.lookup->axis);
    const bool is_data = !row_numbers_.contains(node.inputs[rule.lookup->source].node);
    if (numbers != row_numbers_.end() && is_data && picked.is_per_row()) {
      Unite(numbers->second, picked.rows().value_or(picked));
    }
  }
  if (node.types.empty() || IsFloat(node.types[0].dtype) || node.types[0].dtype == kBool) return;
  if (rule.kind == ShardingRule::Kind::kPlaces) {
    for (const Size& size : Of(node.inputs[0])) {
      if (size.is_batch()) row_numbers_.emplace(n, size);
    }
  }
  const int operands =
      rule.lookup ? 1 : std::min<int>(std::ssize(node.inputs), node.op->shape_only_from);
  for (int i = 0; i < operands; ++i) {
    const auto numbers = row_numbers_.find(node.inputs[i].node);
    if (numbers != row_numbers_.end()) row_numbers_.emplace(n, Size(numbers->second));
  }
}

// The size of two axes with one label. Of two open sizes that broadcast, either may be 1, and then
// neither `settled` it.
Size SizeTable::Tied(const Size& a, const Size& b, bool broadcasts, bool& settled) {
  Unite(a, b);
  if (a.rows() || b.rows()) return a.rows() ? a : b;
  settled &= !broadcasts || a == b;
  return a.known() ? b : a;
}

void SizeTable::FollowRule(int n, const ShardingRule& rule) {
  const Node& node = graph_.nodes[n];
  struct Label {
    Size size;
    bool settled = true;
    bool is_lent = false;
  };
  std::map<int, Label> labels;
  bool has_batch = false;
  for (int i = 0; i < std::ssize(rule.inputs); ++i) {
    for (int axis = 0; axis < std::ssize(rule.inputs[i]); ++axis) {
      const Size size = Along(node.inputs[i], axis);
      const int id = rule.inputs[i][axis];
      has_batch |= id == kNoLabel && size.has_batch();
      if (id == kNoLabel) continue;
      Label& label = labels.try_emplace(id, Label{size}).first->second;
      const Size tied = Tied(label.size, size, rule.broadcasts, label.settled);
      // What lends its shape has the last word.
      if (i >= node.op->shape_only_from && !label.is_lent) {
        label = {size, true, true};
      } else if (!label.is_lent) {
        label.size = tied;
      }
    }
  }
  for (int k = 0; k < std::ssize(node.types); ++k) {
    const Shape& shape = node.types[k].shape;
    std::vector<std::optional<Size>> sizes(shape.size());
    for (int axis = 0, next_input = 0; axis < shape.rank(); ++axis) {
      const auto label = labels.find(rule.outputs[k][axis]);
      if (label != labels.end() && (label->second.settled || label->second.size.rows())) {
        sizes[axis] = label->second.size;
      }
      if (label != labels.end()) has_batch |= !sizes[axis] && label->second.size.has_batch();
      if (rule.kind == ShardingRule::Kind::kFromSizes &&
          node.attrs.GetType("type").shape[axis] < 0) {
        const Size size = ValueOf(node.inputs[next_input++]);
        if (IsModest(size)) sizes[axis] = size;
      }
      if (shape[axis] >= 0) sizes[axis] = shape[axis];
    }
    if (rule.kind == ShardingRule::Kind::kReshape) FinishReshape(n, sizes);
    if (node.Is("Concat")) FinishConcat(node, sizes);
    Record({n, k}, sizes, has_batch);
  }
}

// Two views of one batch are twice its rows, which the towers can share out again.
void SizeTable::FinishConcat(const Node& node, std::vector<std::optional<Size>>& sizes) {
  const int axis = node.types[0].shape.Axis(node.attrs.GetInt("axis"));
  const Size first = Along(node.inputs[0], axis);
  const auto is_as_long = [&](ValueId input) { return Along(input, axis) == first; };
  if (!first.is_per_row() || !std::ranges::all_of(node.inputs, is_as_long)) return;
  sizes[axis] = ModestProduct(first, std::ssize(node.inputs));
}

// The elements stay as many as they were, which settles one open size.
void SizeTable::FinishReshape(int n, std::vector<std::optional<Size>>& sizes) {
  std::optional<Size> total = 1;
  std::optional<Size> taken = 1;
  for (const Size& size : Of(graph_.nodes[n].inputs[0])) {
    if (total) total = ModestProduct(*total, size);
  }
  for (const std::optional<Size>& size : sizes) {
    if (taken && size) taken = ModestProduct(*taken, *size);
  }
  if (!total || !taken) return;
  const auto open = std::ranges::find(sizes, std::optional<Size>());
  if (open == sizes.end()) return Unite(*total, *taken);
  *open = total->DividedExactly(*taken);
}

// Without a rule, only the types tell: a result with the batch has that of the inputs.
void SizeTable::FollowTypes(int n) {
  const Node& node = graph_.nodes[n];
  std::optional<Size> rows;
  bool has_batch = false;
  for (const ValueId input : node.inputs) {
    for (const Size& size : Of(input)) {
      has_batch |= size.has_batch();
      if (!size.is_batch() || node.op->sharing != Sharing::kFollowsInputs) continue;
      const auto has_rows = [](const TensorType& type) {
        return std::ranges::count(type.shape, kBatch) > 0;
      };
      if (rows && std::ranges::any_of(node.types, has_rows)) Unite(*rows, size);
      rows = rows.value_or(size);
    }
  }
  if (node.is_input() && node.per_tower) rows = RowsOfInput(n);
  for (int k = 0; k < std::ssize(node.types); ++k) {
    std::vector<std::optional<Size>> sizes;
    for (const int64_t size : node.types[k].shape) {
      std::optional<Size>& own = sizes.emplace_back();
      if (size >= 0) own = size;
      if (size == kBatch) own = rows;
      if (size == kBatch && node.is_blank())
        own = NewSymbol({{n, k}, static_cast<int>(sizes.size()) - 1, true, true});
    }
    Record({n, k}, sizes, has_batch);
  }
}

// A size that is not given becomes a symbol of its own.
void SizeTable::Record(ValueId value, const std::vector<std::optional<Size>>& sizes,
                       bool has_batch) {
  if (graph_.type(value).shape.is_static()) return;
  Sizes& own = sizes_[value];
  for (int axis = 0; axis < std::ssize(sizes); ++axis) {
    const std::optional<Size>& size = sizes[axis];
    own.push_back(size ? *size : NewSymbol({value, axis, false, has_batch}));
  }
}

// The value of an int64 scalar, where that is a product again.
std::optional<Size> SizeTable::Arithmetic(const Node& node) {
  if (node.is_input() && reserved::BaseName(PublicName(node)) == reserved::kRows) {
    const auto input = rows_.find(std::string(reserved::InputOf(PublicName(node))));
    return FromSymbol(input == rows_.end() ? 0 : input->second);
  }
  if (node.Is("DimSize")) {
    const Shape& shape = graph_.type(node.inputs[0]).shape;
    return Along(node.inputs[0], shape.Axis(node.attrs.GetInt("axis")));
  }
  const auto is_size = [&](ValueId input) { return IsInt64Scalar(graph_.type(input)); };
  if (node.inputs.empty() || !std::ranges::all_of(node.inputs, is_size)) return std::nullopt;
  const Size a = ValueOf(node.inputs[0]);
  if (node.Is("Identity") || node.Is("Cast")) return a;
  const Size b = ValueOf(node.inputs.back());
  if (!IsModest(a) || !IsModest(b)) return std::nullopt;
  if (node.Is("Mul")) return ModestProduct(a, b);
  if (node.Is("Div")) return a.DividedExactly(b);
  Size alike = a;
  alike.number_ = b.number_;
  if (alike != b && !a.Is(0) && !b.Is(0)) return std::nullopt;
  if (node.Is("Add")) return a + b;
  if (node.Is("Sub")) return a - b;
  return std::nullopt;
}

}  // namespace gr
