#include "graphrun/ops/tracing.h"

#include <algorithm>
#include <set>

#include "graphrun/graph/subgraph.h"
#include "graphrun/ops/body_pieces.h"
#include "graphrun/ops/elementwise.h"
#include "graphrun/ops/shape.h"
#include "graphrun/ops/sizes.h"
#include "graphrun/ops/type_rules.h"

namespace gr {
namespace {

using Values = std::vector<Value>;

std::vector<ValueId> IdsOf(const Graph& graph, const Values& values) {
  std::vector<ValueId> ids;
  for (const Value& value : values) {
    if (!value || value.graph() != graph)
      Fail("a body gave an absent value, or one of another graph");
    ids.push_back(value.id());
  }
  return ids;
}

// By node: whether it follows from sizes and constants alone.
std::vector<bool> SettledNodes(const GraphDef& graph) {
  std::vector<bool> settled;
  for (const Node& node : graph.nodes) {
    const auto operands = std::min<int64_t>(std::ssize(node.inputs), node.op->shape_only_from);
    const bool is_size = node.op->decides_size || (node.inputs.empty() && node.built_in) ||
                         (IsReservedInput(node) && node.per_tower);
    settled.push_back(is_size || (!node.op->impure &&
                                  std::all_of(node.inputs.begin(), node.inputs.begin() + operands,
                                              [&](ValueId input) { return settled[input.node]; })));
  }
  return settled;
}

// Notes which of the nodes that are added from now on belong in a body.
class Trace {
 public:
  explicit Trace(Graph graph)
      : graph_(std::move(graph)), first_(static_cast<int>(graph_.def().nodes.size())) {}

  // Each stands for a value of the type of `like`.
  Values Arguments(const Values& likes) {
    Values arguments;
    for (const Value& like : likes) {
      parameters_.push_back(arguments.emplace_back(graph_.Add("Argument", {like})).id());
    }
    return arguments;
  }

  // A loop takes in what depends on its arguments, so the rest is computed once. A branch takes in
  // all work. Sizes stay outside, where they mean those of the whole batch.
  void End(bool is_branch) {
    const GraphDef& def = graph_.def();
    const std::vector<bool> settled = is_branch ? SettledNodes(def) : std::vector<bool>();
    for (const ValueId parameter : parameters_) inside_.insert(parameter.node);
    for (int n = first_; n < std::ssize(def.nodes); ++n) {
      const Node& node = def.nodes[n];
      if (node.is_leaf() || node.Is("DimSize") || node.Is("Iota")) continue;
      const auto is_inside = [&](ValueId input) { return inside_.contains(input.node); };
      const bool is_work = is_branch && (!settled[n] || node.Is("ZerosLike"));
      if (!is_work && std::ranges::none_of(node.inputs, is_inside)) continue;
      // Here, as an assignment that no result needs would otherwise be lost without a word.
      ExpectFitForBody(node);
      inside_.insert(n);
    }
  }

  const std::set<int>& inside() const { return inside_; }

  BodyMaker Maker(const Values& parameters) const {
    const auto is_part = [this](int n) {
      const Tensor* constant = graph_.def().constant({n});
      return inside_.contains(n) || (constant != nullptr && constant->elements() == 1);
    };
    return {graph_.def(), is_part, IdsOf(graph_, parameters)};
  }

  // `inputs` go on with the arguments that the bodies have captured.
  Value Add(std::string_view op, Values inputs, const BodyMaker& maker, size_t parameters,
            Attrs attrs) {
    for (size_t i = parameters; i < maker.arguments().size(); ++i)
      inputs.emplace_back(graph_, maker.arguments()[i]);
    Types types;
    for (const Value& input : inputs) types.push_back(input.type());
    NotePieces(op, types, attrs);
    return graph_.Add(op, inputs, std::move(attrs));
  }

 private:
  Graph graph_;
  int first_;
  std::vector<ValueId> parameters_;
  std::set<int> inside_;
};

Values Joined(std::initializer_list<const Values*> lists) {
  Values all;
  for (const Values* list : lists) all.insert(all.end(), list->begin(), list->end());
  return all;
}

Values OutputsOf(const Value& node, size_t first, size_t count) {
  Values outputs;
  for (size_t k = first; k < first + count; ++k)
    outputs.push_back(node.output(static_cast<int>(k)));
  return outputs;
}

void ExpectAsMany(const Values& carries, const Values& next) {
  if (next.size() != carries.size())
    Fail("the loop has {} carries, but its body gives {}", carries.size(), next.size());
}

Value LikeASlice(const Value& sequence) {
  if (sequence.rank() == 0) Fail("the sequence '{}' is a scalar", sequence.name());
  const Sizes sizes = SizesOf(sequence);
  return SizedZeros(sequence.graph(), {sizes.begin() + 1, sizes.end()}, sequence.dtype());
}

bool IsProduct(const Node& node) {
  return node.Is("MatMul") || node.Is("BatchMatMul") || node.op->window == OpDef::Window::kConv;
}

// From now on, random ops draw by a seed that the int64 scalar `turn` changes.
void DrawByTurn(Graph graph, const Value& turn) {
  constexpr int64_t kOddMixer = 0x2545f4914f6cdd1d;
  const Value random = graph.Reserved(reserved::kRandom);
  const Value step = graph.Constant(Tensor::Of<int64_t>({2}, {kOddMixer, 0}));
  // The product keeps the turns of a loop within a loop from adding up alike.
  const Value spread = random * graph.Constant(Tensor::Of<int64_t>({2}, {kOddMixer, 1}));
  graph.scope().random = (spread + step * (turn + 1)).id();
}

Value WithAxisFirst(const Value& x, int64_t axis) {
  const int at = x.shape().Axis(axis);
  Ints order = {at};
  for (int i = 0; i < x.rank(); ++i) {
    if (i != at) order.push_back(i);
  }
  return at == 0 ? x : Transpose(x, order);
}

Value WithFirstAxisAt(const Value& x, int64_t axis) {
  const int at = x.shape().Axis(axis);
  Ints order;
  for (int i = 1; i < x.rank(); ++i) order.push_back(i);
  order.insert(order.begin() + at, 0);
  return at == 0 ? x : Transpose(x, order);
}

}  // namespace

bool HasPlainRows(const Value& x) {
  const Sizes sizes = SizesOf(x);
  return std::ranges::count_if(sizes, &Size::has_batch) == std::ranges::count(x.shape(), kBatch) &&
         std::ranges::count(x.shape(), kBatch) <= 1;
}

Turn AddScan(const Values& carries, const Values& sequences, const TurnBuilder& build, bool reverse,
             bool recompute) {
  Graph graph = sequences[0].graph();
  Values likes(sequences.size());
  std::ranges::transform(sequences, likes.begin(), LikeASlice);
  Trace trace(graph);
  const Values carried = trace.Arguments(carries);
  const Values slices = trace.Arguments(likes);
  const Turn turn = build(carried, slices);
  trace.End(/*is_branch=*/false);
  ExpectAsMany(carries, turn.carries);
  const auto maker_for = [&](const Values& parameters) {
    BodyMaker maker = trace.Maker(parameters);
    for (const auto& [value, slice] : turn.known) maker.Replace(value.id(), slice.id());
    return maker;
  };

  const BodyMaker whole = maker_for(Joined({&carried, &slices}));
  const std::vector<ValueId> own =
      IdsOf(graph, Joined({&turn.carries, &turn.stacked, &turn.summed}));
  Values kept = carried;
  for (const int n : recompute ? std::vector<int>() : whole.PartsFor(own)) {
    const Value value(graph, {n});
    if (IsProduct(value.node()) && HasPlainRows(value)) kept.push_back(value);
  }
  const std::vector<ValueId> needs = whole.Needs(own);
  Values inputs = carries;
  Values parameters = carried;
  for (size_t i = 0; i < slices.size(); ++i) {
    // One must stay to give the length.
    const bool is_last_chance = i + 1 == slices.size() && inputs.size() == carries.size();
    if (!is_last_chance && std::ranges::count(needs, slices[i].id()) == 0) continue;
    inputs.push_back(sequences[i]);
    parameters.push_back(slices[i]);
  }

  BodyMaker maker = maker_for(parameters);
  const Subgraph body =
      maker.Make(IdsOf(graph, Joined({&turn.carries, &turn.stacked, &kept, &turn.summed})));
  const Value node = trace.Add("Scan", inputs, maker, parameters.size(),
                               {{"body", body},
                                {"carries", std::ssize(carries)},
                                {"sequences", std::ssize(inputs) - std::ssize(carries)},
                                {"sums", std::ssize(turn.summed)},
                                {"reverse", reverse},
                                {"recompute", recompute}});
  return {OutputsOf(node, 0, carries.size()), OutputsOf(node, carries.size(), turn.stacked.size()),
          OutputsOf(node, carries.size() + turn.stacked.size() + kept.size(), turn.summed.size())};
}

Values AddWhile(const Values& carries, const std::function<Values(const Values&)>& build,
                int64_t most_turns) {
  const Graph graph = carries[0].graph();
  Trace trace(graph);
  const Values carried = trace.Arguments(carries);
  const Values next = build(carried);
  trace.End(/*is_branch=*/false);
  BodyMaker maker = trace.Maker(carried);
  const Subgraph body = maker.Make(IdsOf(graph, next));
  const Attrs attrs = {
      {"body", body}, {"carries", std::ssize(carries)}, {"most_turns", most_turns}};
  return OutputsOf(trace.Add("While", carries, maker, carries.size(), attrs), 0, carries.size());
}

ScanResult Scan(const Values& carries, const Values& sequences, const ScanBody& body,
                const ScanOptions& options) {
  if (sequences.empty() && (carries.empty() || !options.length))
    Fail("Scan needs a sequence, or a carry and a length");
  Values along;
  for (const Value& sequence : sequences) along.push_back(WithAxisFirst(sequence, options.axis));
  const Graph graph = (along.empty() ? carries : along)[0].graph();
  const Size length = options.length ? *options.length : SizeAlong(along[0], 0);
  along.push_back(Iota(graph, length));
  const auto build = [&](const Values& carried, const Values& slices) {
    const ScopeGuard guard(graph);
    DrawByTurn(graph, slices.back());
    const ScanResult turn = body(carried, {slices.begin(), slices.end() - 1});
    if (turn.carries.empty() && turn.outputs.empty()) Fail("the loop's body gives nothing");
    return Turn{turn.carries, turn.outputs};
  };
  Turn all = AddScan(carries, along, build, options.reverse, options.recompute);
  for (Value& output : all.stacked) output = WithFirstAxisAt(output, options.axis);
  return {all.carries, all.stacked};
}

Values While(const Values& carries, const std::function<Value(const Values&)>& goes_on,
             const std::function<Values(const Values&)>& body, int64_t most_turns) {
  if (carries.empty()) Fail("While needs a carry");
  Graph graph = carries[0].graph();
  // Whether to go on, and the turns so far, come first.
  const auto with_control = [&](const Value& turns, Values values) {
    const Value flag = goes_on(values);
    values.insert(values.begin(), {flag, turns});
    return values;
  };
  const auto build = [&](const Values& carried) {
    const ScopeGuard guard(graph);
    DrawByTurn(graph, carried[1]);
    const Values next = body({carried.begin() + 2, carried.end()});
    ExpectAsMany(carries, next);
    return with_control(carried[1] + 1, next);
  };
  const Values last = AddWhile(with_control(graph.Scalar(0, kInt64), carries), build, most_turns);
  return {last.begin() + 2, last.end()};
}

Values Cond(const Value& condition, const std::function<Values()>& if_true,
            const std::function<Values()>& if_false) {
  const Graph graph = condition.graph();
  Trace trace(graph);
  const std::vector<ValueId> first = IdsOf(graph, if_true());
  const std::vector<ValueId> second = IdsOf(graph, if_false());
  trace.End(/*is_branch=*/true);
  BodyMaker maker = trace.Maker({});
  maker.Capture(first);
  maker.Capture(second);
  const Attrs attrs = {{"then", maker.Make(first)}, {"else", maker.Make(second)}};
  return OutputsOf(trace.Add("Cond", {condition}, maker, 0, attrs), 0, first.size());
}

}  // namespace gr
