#include "graphrun/ops/body_pieces.h"

#include <algorithm>

#include "graphrun/graph/sharding.h"
#include "graphrun/graph/subgraph.h"

namespace gr {
namespace {

// Zeros are as much a part of a sum as they are whole.
constexpr int64_t kZeros = -1;

struct BodyPieces {
  Ints results;
  // Among the arguments.
  int first_row = -1;
};

int64_t IntOr(const Attrs& attrs, std::string_view name) {
  return attrs.Find(name) != nullptr ? attrs.GetInt(name) : 0;
}

int AxisOfRows(const Shape& shape) {
  const auto rows = std::ranges::find(shape, kBatch);
  return rows == shape.end() ? -1 : static_cast<int>(rows - shape.begin());
}

bool IsPlainCut(const Mark& mark) {
  return mark.kind == Mark::kSplit && mark.cut->outer == 1 && mark.cut->inner == 1;
}

// Whether the node takes all its inputs as they are.
bool NeedsNoConversion(const Sharding& sharding, int n) {
  const Node& node = sharding.graph().nodes[n];
  for (int i = 0; i < std::ssize(node.inputs); ++i) {
    const Mark& given = sharding.mark(node.inputs[i]);
    const Mark& taken = sharding.taken(n, i);
    const bool lends_shape =
        i >= OperandCountOf(node) && given.kind != Mark::kSplit && taken.kind != Mark::kSplit;
    if (given != taken && !lends_shape) return false;
  }
  return !sharding.of(n).looks_up_own_rows;
}

std::optional<BodyPieces> PiecesOf(const Subgraph& subgraph, const Types& arguments) {
  const GraphDef body = BodyFor(subgraph, arguments);
  MeshAxis mesh_axis = TowerAxis();
  mesh_axis.mark_of_leaf = [](const Node& node, const Sizes& sizes) {
    const int axis = AxisOfRows(node.types[0].shape);
    return axis < 0 ? Mark() : Mark::Split(axis, {1, sizes[axis], 1});
  };
  const Sharding sharding(body, mesh_axis);
  BodyPieces pieces;
  for (int n = 0; n < std::ssize(body.nodes); ++n) {
    const Node& node = body.nodes[n];
    if (!NeedsNoConversion(sharding, n) ||
        (node.is_blank() && std::ranges::count(node.types[0].shape, kBatch) > 1))
      return std::nullopt;
    const std::vector<Mark>& gives = sharding.of(n).gives;
    const auto split = std::ranges::find(gives, Mark::kSplit, &Mark::kind);
    const std::optional<int> input =
        split == gives.end() || node.is_leaf()
            ? std::nullopt
            : ShardingRuleOf({body, node}).value_or(ShardingRule()).first_row;
    if (!input) continue;
    const int argument = node.inputs[*input].node;
    if (!IsPlainCut(*split) || !body.nodes[argument].is_blank() ||
        (pieces.first_row >= 0 && pieces.first_row != argument))
      return std::nullopt;
    pieces.first_row = argument;
  }
  for (const OutputDef& output : body.outputs) {
    const Mark& mark = sharding.mark(output.value);
    const int rows = AxisOfRows(body.type(output.value).shape);
    const bool fits = rows >= 0 ? IsPlainCut(mark) && mark.axis == rows
                                : mark == Mark() || mark == Mark::Partial();
    if (!fits) return std::nullopt;
    const bool is_zeros = mark == Mark() && body.producer(output.value).Is("ZerosLike");
    pieces.results.push_back(is_zeros ? kZeros : int64_t{mark.kind});
  }
  return pieces;
}

std::optional<BodyPieces> OfBoth(std::optional<BodyPieces> a, const std::optional<BodyPieces>& b) {
  if (!a || !b || a->results.size() != b->results.size()) return std::nullopt;
  if (std::min(a->first_row, b->first_row) >= 0 && a->first_row != b->first_row)
    return std::nullopt;
  a->first_row = std::max(a->first_row, b->first_row);
  for (size_t k = 0; k < a->results.size(); ++k) {
    const auto [low, high] = std::minmax({a->results[k], b->results[k]});
    if (low != high && (low != kZeros || high == Mark::kSplit)) return std::nullopt;
    a->results[k] = high;
  }
  return a;
}

}  // namespace

Types ArgumentTypes(std::string_view op, Types inputs, const Attrs& attrs) {
  if (op == "Cond") return {inputs.begin() + 1, inputs.end()};
  const int64_t carries = attrs.GetInt("carries");
  for (int64_t i = carries; i < carries + IntOr(attrs, "sequences"); ++i) {
    if (inputs[i].shape.empty()) Fail("input {} is a sequence, but has no axis", i);
    inputs[i].shape.erase(inputs[i].shape.begin());
  }
  return inputs;
}

void NotePieces(std::string_view op, const Types& inputs, Attrs& attrs) {
  const Types arguments = ArgumentTypes(op, inputs, attrs);
  const auto of = [&](std::string_view name) { return PiecesOf(attrs.GetGraph(name), arguments); };
  std::optional<BodyPieces> pieces = op == "Cond" ? OfBoth(of("then"), of("else")) : of("body");
  if (!pieces) return;
  std::ranges::replace(pieces->results, kZeros, int64_t{Mark::kWhole});
  for (int64_t k = 0; k < IntOr(attrs, "carries"); ++k) {
    if (pieces->results[k] != (AxisOfRows(inputs[k].shape) < 0 ? Mark::kWhole : Mark::kSplit))
      return;
  }
  attrs.Set("pieces", pieces->results);
  if (pieces->first_row >= 0) attrs.Set("first_row", int64_t{pieces->first_row + (op == "Cond")});
}

ShardingRule RuleFromPieces(const OpContext& context) {
  constexpr int kRows = 0;
  constexpr int kTurns = 1;
  const Attrs& attrs = context.attrs();
  const int64_t carries = IntOr(attrs, "carries");
  const int64_t sequences = IntOr(attrs, "sequences");
  const Ints& pieces = attrs.GetInts("pieces");
  ShardingRule rule{.combine = Combine::kSum, .uncut = {kTurns}};
  const auto labels_of = [&](const Shape& shape, bool has_turns) {
    Labels labels;
    for (const int64_t size : shape) labels.push_back(size == kBatch ? kRows : kNoLabel);
    if (has_turns) labels[0] = kTurns;
    return labels;
  };
  for (int i = 0; i < context.input_count(); ++i) {
    Labels& labels = rule.inputs.emplace_back(
        labels_of(context.input(i).shape, i >= carries && i < carries + sequences));
    if (i >= carries) continue;
    // A carry ends with the sizes that it starts with.
    for (int& label : labels) {
      if (label == kNoLabel) label = rule.uncut.emplace_back(rule.uncut.back() + 1);
    }
    rule.outputs.push_back(labels);
  }
  for (int k = static_cast<int>(carries); k < context.output_count(); ++k) {
    rule.outputs.push_back(
        labels_of(context.output(k).shape,
                  sequences > 0 && k < context.output_count() - IntOr(attrs, "sums")));
  }
  if (pieces.empty()) rule.Uncut(kRows);
  for (int k = 0; k < std::ssize(pieces); ++k) {
    if (pieces[k] == Mark::kWhole) rule.whole.push_back(k);
  }
  if (attrs.GetInt("first_row") >= 0) rule.first_row = static_cast<int>(attrs.GetInt("first_row"));
  return rule;
}

}  // namespace gr
