#include "graphrun/ops/select.h"

#include "graphrun/ops/elementwise.h"
#include "graphrun/ops/gather.h"
#include "graphrun/ops/reduce.h"
#include "graphrun/ops/scatter.h"
#include "graphrun/ops/shape.h"
#include "graphrun/ops/type_rules.h"

namespace gr {
namespace {

Types InferArgSort(const OpContext& context) {
  ExpectNumber(context.input(0), "the input");
  Shape shape = context.input(0).shape;
  int64_t& size = shape[shape.Axis(context.attrs().GetInt("axis"))];
  const int64_t count = context.attrs().GetInt("count");
  if (count < -1 || (size >= 0 && count > size))
    Fail("cannot take the first {} of {} places", count, size);
  if (count >= 0) size = count;
  return {{kInt64, shape}};
}

const OpFamily kSelectOps({
    {.name = "ArgSort",
     .summary = "(x) -> the places along an axis, in the order of their values",
     .attrs = {{"axis", int64_t{-1}}, {"descending", false}, {"count", int64_t{-1}}},
     .infer = InferArgSort,
     .flops =
         [](const OpContext& c) { return 32 * static_cast<double>(c.input(0).shape.elements()); },
     .sharding_rule =
         [](const OpContext& c) {
           const int64_t axis = c.attrs().GetInt("axis");
           return c.attrs().GetInt("count") < 0 ? rules::Along(c, axis) : rules::Resize(c, axis);
         },
     .gpu = OpDef::Gpu::kAnyDType},
    {.name = "DataSize",
     .summary = "(size) -> the same, as a size that shapes may have",
     .infer = [](const OpContext& context) -> Types {
       ExpectType(context.input(0), {kInt64, {}}, "the size");
       return {context.input(0)};
     },
     .impure = true,
     .decides_size = true},
});

}  // namespace

Value ArgSort(const Value& x, int64_t axis, bool descending) {
  return x.graph().Add("ArgSort", {x}, {{"axis", axis}, {"descending", descending}});
}

TopKResult TopK(const Value& x, const Size& k, int64_t axis, bool largest) {
  if (k.known() && k.number() < 0) Fail("cannot take the first {} places", k.number());
  const Value indices =
      k.known() ? x.graph().Add("ArgSort", {x},
                                {{"axis", axis}, {"descending", largest}, {"count", k.number()}})
                : Strided(ArgSort(x, axis, largest), axis, 0, k);
  return {x.graph().Add("GatherElements", {x, indices}, {{"axis", axis}}), indices};
}

Size DataSize(const Value& scalar) { return Size(scalar.graph().Add("DataSize", {scalar})); }

Value PlacesWhere(const Value& mask) {
  ExpectType(mask.type(), {kBool, mask.shape()}, "the mask");
  Graph graph = mask.graph();
  const Size total = ProductOf(SizesOf(mask));
  const Value holds = ReshapeTo(mask, {total});
  const Value ones = Cast(holds, kInt64);
  const Size count = DataSize(ReduceSum(ones));
  // The others all go to one more place, which is dropped.
  const Value spare = count.In(graph);
  const Value targets = Minimum(Where(holds, CumSum(ones, 0, {.exclusive = true}), spare), spare);
  const Value slots = SizedZeros(graph, {count + 1}, kInt64);
  const Value kept = Slice(ScatterElements(slots, targets, Iota(graph, total), 0), 0, 0, -1);
  return ReshapeTo(kept, {count});
}

Value Compress(const Value& x, const Value& mask, int64_t axis) {
  ExpectRank(mask.type(), 1, "the mask");
  return Gather(x, PlacesWhere(mask), axis);
}

}  // namespace gr
