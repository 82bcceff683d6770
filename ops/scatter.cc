#include "graphrun/ops/scatter.h"

#include <algorithm>
#include <numeric>

#include "graphrun/graph/autodiff.h"
#include "graphrun/ops/elementwise.h"
#include "graphrun/ops/elementwise_gradient.h"
#include "graphrun/ops/gather.h"
#include "graphrun/ops/shape.h"
#include "graphrun/ops/type_rules.h"

namespace gr {
namespace {

// In the order of ScatterMode.
const std::vector<std::string> kReductions = {"replace", "sum", "product", "max", "min"};

Types InferScatter(const OpContext& context) {
  const std::string& reduction = context.attrs().GetString("reduction");
  if (std::ranges::count(kReductions, reduction) == 0)
    Fail("the reduction must be one of {}, not '{}'", Join(kReductions), reduction);
  if (reduction != "replace") ExpectNumber(context.input(0), "the input");
  ExpectType(context.input(2), FindOp("GatherElements").infer(context)[0], "the updates");
  return {context.input(0)};
}

ShardingRule ScatterRule(const OpContext& context) {
  const Labels source = rules::Count(context.input(0).shape.rank());
  const int axis = context.input(0).shape.Axis(context.attrs().GetInt("axis"));
  Labels picked = source;
  picked[axis] = static_cast<int>(source.size());
  return ShardingRule{{source, picked, picked}, {source}}.Uncut(axis);
}

class ScatterDifferentiator {
 public:
  explicit ScatterDifferentiator(const GradientContext& context)
      : context_(context),
        x_(context.input(0)),
        updates_(context.input(2)),
        g_(context.gradient()) {}

  // For x and for the updates.
  std::pair<Value, Value> Run() const {
    const std::string& reduction = context_.attrs.GetString("reduction");
    if (reduction == "sum") return {g_, Pick(g_)};
    return reduction == "replace"   ? OfReplacing()
           : reduction == "product" ? OfProduct()
                                    : OfExtreme();
  }

 private:
  Value Pick(const Value& from) const {
    return from.graph().Add("GatherElements", {from, context_.input(1)},
                            {{"axis", context_.attrs.GetInt("axis")},
                             {"from_end", context_.attrs.GetBool("from_end")}});
  }
  Value Put(const Value& into, const Value& what, const std::string& reduction) const {
    Attrs attrs = context_.attrs;
    attrs.Set("reduction", reduction);
    return into.graph().Add("ScatterElements", {into, context_.input(1), what}, attrs);
  }

  std::pair<Value, Value> OfReplacing() const {
    const int axis = x_.shape().Axis(context_.attrs.GetInt("axis"));
    Ints later(x_.rank() - 1 - axis);
    std::iota(later.begin(), later.end(), 1);
    const Value places = ExpandDims(Iota(x_.graph(), SizeAlong(updates_, axis)), later);
    const Value turns = BroadcastLike(places, updates_);
    const Value last = Put(BroadcastLike(x_.graph().Scalar(-1, kInt64), x_), turns, "replace");
    const Value of_x = Where(last < 0, g_, 0);
    const Value stays = Equal(Pick(last), turns);
    return {of_x, Where(stays, Pick(g_), 0)};
  }

  // Those that tie share the gradient equally, as in ReduceMax.
  std::pair<Value, Value> OfExtreme() const {
    const Value x_wins = Cast(Equal(x_, context_.output()), x_.dtype());
    const Value update_wins = Cast(Equal(updates_, Pick(context_.output())), x_.dtype());
    const Value share = g_ / Put(x_wins, update_wins, "sum");
    return {share * x_wins, Pick(share) * update_wins};
  }

  // The product of the others, without dividing by 0.
  std::pair<Value, Value> OfProduct() const {
    const Value of_x = g_ * Put(OnesLike(x_), updates_, "product");
    const Value is_zero = Equal(updates_, 0);
    const Value factors = Where(is_zero, 1, updates_);
    const Value nonzero = Pick(g_ * Put(x_, factors, "product")) / factors;
    const auto of_others = [&](const Value& terms) {
      return Pick(Put(ZerosLike(x_), terms, "sum")) - terms;
    };
    return {of_x, nonzero * ProductOfZeros(updates_, of_others)};
  }

  const GradientContext& context_;
  const Value& x_;
  const Value& updates_;
  const Value& g_;
};

const OpFamily kScatterOps({{
    .name = "ScatterElements",
    .summary = "(x, indices, updates) -> x, with each update combined into its place along an axis",
    .min_inputs = 3,
    .attrs = {{"axis", int64_t{0}, kRequired}, {"reduction", kReductions[0]}, {"from_end", true}},
    .infer = InferScatter,
    .gradient = [](const GradientContext& context) -> std::vector<Value> {
      const auto [of_x, of_updates] = ScatterDifferentiator(context).Run();
      return {of_x, {}, of_updates};
    },
    .sharding_rule = ScatterRule,
    .gpu = OpDef::Gpu::kAnyDType,
}});

Sizes After(const Value& x, int axes) {
  if (x.rank() < axes)
    Fail("'{}' is {}, but needs at least {} axes", x.name(), ToString(x.type()), axes);
  const Sizes sizes = SizesOf(x);
  return {sizes.begin() + axes, sizes.end()};
}

Sizes Before(Sizes first, const Sizes& rest) {
  first.insert(first.end(), rest.begin(), rest.end());
  return first;
}

Value AddUp(const Value& values, const Value& segments, const Value& like, bool from_end) {
  return values.graph().Add("GatherGrad", {values, segments, like},
                            {{"axis", int64_t{0}}, {"from_end", from_end}});
}

// The places of each example's indices among the rows of all examples.
Value AmongAllRows(const Value& indices, const Size& each) {
  ExpectRank(indices.type(), 2, "the indices");
  Graph graph = indices.graph();
  // Looking them up refuses those that would reach into another example.
  const Value checked = graph.Add("Gather", {Iota(graph, each), indices},
                                  {{"axis", int64_t{0}}, {"from_end", false}});
  const Value rows = ExpandDims(Iota(graph, SizeAlong(indices, 0)), {1});
  return rows * each.In(graph) + checked;
}

}  // namespace

Value ScatterElements(const Value& x, const Value& indices, const Value& updates, int64_t axis,
                      ScatterMode reduction) {
  return x.graph().Add("ScatterElements", {x, indices, updates},
                       {{"axis", axis}, {"reduction", kReductions[static_cast<int>(reduction)]}});
}

Value Scatter(const Value& x, const Value& indices, const Value& updates, ScatterMode reduction) {
  // This moves whole rows.
  if (reduction == ScatterMode::kSum && IsFloat(x.dtype()))
    return x + AddUp(updates, indices, x, true);
  const Sizes row = After(x, 1);
  ExpectType(updates.type(), {x.dtype(), ShapeOf(Before(SizesOf(indices), row))}, "the updates");
  const Size count = ProductOf(SizesOf(indices));
  const Value rows = ReshapeTo(updates, Before({count}, row));
  const Value places = ReshapeTo(indices, Before({count}, Sizes(row.size(), 1)));
  return ScatterElements(x, BroadcastLike(places, rows), rows, 0, reduction);
}

Value SegmentSum(const Value& values, const Value& segments, const Size& count) {
  const Value like =
      SizedZeros(values.graph(), Before({count}, After(values, segments.rank())), values.dtype());
  return AddUp(values, segments, like, false);
}

Value BatchGather(const Value& x, const Value& indices) {
  const Sizes rest = After(x, 2);
  const Value rows = ReshapeTo(x, Before({SizeAlong(x, 0) * SizeAlong(x, 1)}, rest));
  return Gather(rows, AmongAllRows(indices, SizeAlong(x, 1)));
}

Value BatchSegmentSum(const Value& values, const Value& segments, const Size& count) {
  const Sizes rest = After(values, 2);
  const Size batch = SizeAlong(values, 0);
  return ReshapeTo(SegmentSum(values, AmongAllRows(segments, count), batch * count),
                   Before({batch, count}, rest));
}

}  // namespace gr
