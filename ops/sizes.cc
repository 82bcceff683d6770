#include "graphrun/ops/sizes.h"

#include <algorithm>

#include "graphrun/ops/elementwise.h"
#include "graphrun/ops/shape.h"
#include "graphrun/ops/type_rules.h"

namespace gr {
namespace {

Types InferSizedZeros(const OpContext& context) {
  TensorType type = context.attrs().GetType("type");
  const auto open = std::ranges::count_if(type.shape, [](int64_t size) { return size < 0; });
  if (open != context.input_count()) {
    Fail("{} has {} symbolic sizes, but {} are given", ToString(type), open, context.input_count());
  }
  int input = 0;
  for (int64_t& size : type.shape) {
    if (size >= 0) continue;
    ExpectType(context.input(input), {kInt64, {}}, "a size");
    if (const Tensor* given = context.constant(input++)) {
      size = given->data<int64_t>()[0];
      if (size < 0) Fail("the size {} is negative", size);
    }
  }
  return {type};
}

const OpFamily kSizesOps({
    {.name = "SizedZeros",
     .summary = "(sizes...) -> zeros of the given type, with these for its symbolic sizes",
     .min_inputs = 0,
     .max_inputs = kMaxRank,
     .attrs = {{"type", TensorType{}, kRequired}},
     .infer = InferSizedZeros,
     .sharding_rule = FromSizesRule,
     .gpu = OpDef::Gpu::kNarrowToo},
    {.name = "Iota",
     .summary = "(like) -> 0, 1, 2 and so on, in the shape of like",
     .infer = [](const OpContext& context) -> Types {
       return {{kInt64, context.input(0).shape}};
     },
     .shape_only_from = 0,
     .sharding_rule =
         [](const OpContext& context) {
           ShardingRule rule = rules::Elementwise(context);
           rule.kind = ShardingRule::Kind::kPlaces;
           return rule;
         },
     .gpu = OpDef::Gpu::kNarrowToo},
});

}  // namespace

Value SizedZeros(Graph graph, const Sizes& sizes, DType dtype) {
  Shape shape;
  std::vector<Value> open;
  for (const Size& size : sizes) {
    if (size.known() && size.dim() < 0) Fail("the size {} is negative", size.dim());
    shape.push_back(size.dim());
    if (!size.known()) open.push_back(size.In(graph));
  }
  return graph.Add("SizedZeros", open, {{"type", TensorType{dtype, shape}}});
}

Value ReshapeTo(const Value& x, const Sizes& sizes) {
  if (std::ranges::count_if(sizes, [](const Size& size) { return size.Is(-1); }) > 1) {
    Fail("cannot reshape {}: only one size may be left open", ToString(x.shape()));
  }
  Sizes settled = sizes;
  if (const auto open = std::ranges::find(settled, Size(-1)); open != settled.end()) {
    *open = 1;
    *open = RestOf(ProductOf(SizesOf(x)), ProductOf(settled));
  }
  return ReshapeLike(x, SizedZeros(x.graph(), settled));
}

Value BroadcastTo(const Value& x, const Sizes& sizes) {
  return BroadcastLike(x, SizedZeros(x.graph(), sizes));
}

Value Iota(Graph graph, const Size& count) {
  return graph.Add("Iota", {SizedZeros(graph, {count})});
}

}  // namespace gr
