#include "graphrun/placer/placed_ops.h"

#include <algorithm>

#include "graphrun/base/messages.h"
#include "graphrun/graph/sharding_rule.h"
#include "graphrun/placer/placer.h"

namespace gr {
namespace {

using Types = std::vector<TensorType>;
using Collective = OpDef::Collective;

OpDef Transfer(std::string name, std::string summary, OpDef::Transfer end) {
  return {.name = std::move(name),
          .summary = std::move(summary),
          .infer = [](const OpContext& c) { return Types{c.input(0)}; },
          .flops = [](const OpContext&) { return 0.0; },
          .folds = [](const OpContext& c) -> std::optional<Tensor> {
            if (c.constant(0) == nullptr) return std::nullopt;
            return *c.constant(0);
          },
          .view = [](const OpContext&) { return std::optional<size_t>(0); },
          .belongs_in = OpDef::BelongsIn::kPlacedGraphs,
          .transfer = end,
          .sharding_rule = rules::Elementwise};
}

// The shape that a Piece cuts along its first axis.
Shape WholeOf(const OpContext& c) {
  const Shape& shape = c.input(0).shape;
  return c.attrs().GetBool("flat") ? Shape{shape.elements()} : shape;
}

Range RangeOf(const OpContext& c, const Shape& whole) {
  return EvenPieces(whole[0], c.attrs().GetInt("count"),
                    {c.attrs().GetInt("index"), c.attrs().GetInt("width")});
}

Types InferPiece(const OpContext& c) {
  const int64_t index = c.attrs().GetInt("index");
  const int64_t count = c.attrs().GetInt("count");
  if (index < 0 || index >= count) Fail("there is no piece {} of {}", index, count);
  const int64_t width = c.attrs().GetInt("width");
  if (width < 1 || width > count - index)
    Fail("there are no {} pieces from {} on among {}", width, index, count);
  Shape shape = WholeOf(c);
  if (shape.empty()) Fail("expected a value with rows, got {}", ToString(c.input(0)));
  shape[0] = shape[0] < 0 ? kAnyDim : RangeOf(c, shape).count;
  return {{c.input(0).dtype, shape}};
}

std::optional<size_t> ViewPiece(const OpContext& c) {
  const Shape whole = WholeOf(c);
  return RangeOf(c, whole).first * whole.elements(1, whole.rank()) * SizeOf(c.input(0).dtype);
}

Types InferCarve(const OpContext& c) {
  const int64_t offset = c.attrs().GetInt("offset");
  const int64_t have = c.input(0).shape.elements();
  const int64_t need = c.input(1).shape.elements();
  if (offset < 0 || (have >= 0 && need >= 0 && offset > have - need)) {
    Fail("{} holds no {} from element {} on", ToString(c.input(0)), ToString(c.input(1).shape),
         offset);
  }
  return {{c.input(0).dtype, c.input(1).shape}};
}

Types InferUnshard(const OpContext& c) {
  const TensorType& type = c.attrs().GetType("type");
  if (!type.shape.is_static() || type.dtype != c.input(0).dtype ||
      !Compatible(type.shape.elements(), c.input(0).shape.elements())) {
    Fail("{} cannot be the elements of {}", ToString(c.input(0)), ToString(type));
  }
  return {type};
}

// Checks that the inputs are like contributions of the member's towers, and returns the first.
Types Contribution(const OpContext& c) {
  const int64_t towers = c.attrs().GetInt("towers");
  if (towers < 1 || c.input_count() % towers != 0) {
    Fail("{} inputs cannot come evenly from {} towers", c.input_count(), towers);
  }
  Types types;
  for (int i = 0; i < c.input_count() / towers; ++i) types.push_back(c.input(i));
  return types;
}

TensorType RowsContribution(const OpContext& c) {
  Types types = Contribution(c);
  if (types.size() != 1 || types[0].shape.empty()) Fail("expected one value with rows per tower");
  types[0].shape[0] = kAnyDim;
  return types[0];
}

Types InferReduceMember(const OpContext& c) {
  ParseRouting(c.attrs().GetString("routing"));
  return Contribution(c);
}

OpDef Member(std::string name, Collective collective, std::string summary,
             decltype(OpDef::infer) infer, std::vector<AttrDef> attrs = {}) {
  for (const char* key : {"group", "instance", "first_tower", "towers"}) {
    attrs.push_back({key, int64_t{0}, kRequired});
  }
  attrs.push_back({"reason", std::string()});
  return {.name = std::move(name),
          .summary = std::move(summary),
          .max_inputs = kAnyCount,
          .attrs = std::move(attrs),
          .infer = std::move(infer),
          .sharing = Sharing::kCrossToShared,
          .impure = true,
          .belongs_in = OpDef::BelongsIn::kPlacedGraphs,
          .collective = collective};
}

const OpFamily kFamily({
    Transfer("Send", "(x) -> x, for one Recv on another device", OpDef::Transfer::kSend),
    Transfer("Recv", "(send) -> what the Send took", OpDef::Transfer::kRecv),
    {.name = "Piece",
     .summary = "(x) -> `width` of `count` near-even pieces of its rows or elements",
     .attrs =
         {{"index", int64_t{0}}, {"count", int64_t{1}}, {"flat", false}, {"width", int64_t{1}}},
     .infer = InferPiece,
     .flops = [](const OpContext&) { return 0.0; },
     .view = ViewPiece},
    {.name = "Carve",
     .summary = "(flat, like) -> the elements from `offset` on, shaped as `like`",
     .min_inputs = 2,
     .attrs = {{"offset", int64_t{0}}},
     .infer = InferCarve,
     .flops = [](const OpContext&) { return 0.0; },
     .view =
         [](const OpContext& c) {
           return std::optional<size_t>(c.attrs().GetInt("offset") * SizeOf(c.input(0).dtype));
         },
     .shape_only_from = 1},
    {.name = "Unshard",
     .summary = "(flat) -> the gathered shards of the value `of`, in its shape",
     .attrs = {{"type", TensorType{}, kRequired}, {"of", std::string(), kRequired}},
     .infer = InferUnshard,
     .flops = [](const OpContext&) { return 0.0; },
     .view = [](const OpContext&) { return std::optional<size_t>(0); },
     .belongs_in = OpDef::BelongsIn::kPlacedGraphs},
    Member("CollectiveReduce", Collective::kAllReduce,
           "(contributions...) -> their totals over all members", InferReduceMember,
           {{"reduction", std::string("sum")}, {"routing", std::string("sliced")}}),
    Member("CollectiveScatter", Collective::kReduceScatter,
           "(contributions...) -> each local tower's rows of the sum",
           [](const OpContext& c) {
             const TensorType piece = RowsContribution(c);
             return Types(c.input_count(), piece);
           }),
    Member("CollectiveGather", Collective::kAllGather,
           "(contributions...) -> the rows of all members",
           [](const OpContext& c) { return Types{RowsContribution(c)}; },
           {{"elements", int64_t{0}}, {"pieces", int64_t{0}}}),
    Member("CollectiveBarrier", Collective::kBarrier,
           "(xs...) -> true, once all members have their inputs",
           [](const OpContext& c) {
             Contribution(c);
             return Types{{kBool, {}}};
           }),
});

}  // namespace

bool IsCollectiveMember(const Node& node) {
  return node.op->collective != Collective::kNo &&
         node.op->belongs_in == OpDef::BelongsIn::kPlacedGraphs;
}

std::string CollectiveName(const Node& member) {
  if (member.op->collective == Collective::kReduceScatter) return "ReduceScatter";
  if (member.op->collective == Collective::kAllGather) return "AllGather";
  return member.op->collective == Collective::kBarrier ? "Barrier" : "AllReduce";
}

int64_t TensorsPerContribution(const Node& member) {
  return std::ssize(member.inputs) / member.attrs.GetInt("towers");
}

std::map<int64_t, std::vector<int>> Collectives(const GraphDef& placed) {
  std::map<int64_t, std::vector<int>> collectives;
  for (int i = 0; i < placed.nodes.size(); ++i) {
    const Node& node = placed.nodes[i];
    if (IsCollectiveMember(node)) collectives[node.attrs.GetInt("instance")].push_back(i);
  }
  for (auto& [instance, members] : collectives) {
    std::ranges::stable_sort(members, {},
                             [&](int i) { return placed.nodes[i].attrs.GetInt("first_tower"); });
  }
  return collectives;
}

}  // namespace gr
