#include "graphrun/ops/random_source.h"

#include <algorithm>

#include "graphrun/graph/size_table.h"
#include "graphrun/ops/collective.h"
#include "graphrun/ops/elementwise.h"
#include "graphrun/ops/philox.h"
#include "graphrun/ops/type_rules.h"

namespace gr {

RandomSource::RandomSource(const Value& like, bool per_tower) {
  Graph graph = like.graph();
  const Sizes sizes = SizesOf(like);
  const Shape& shape = like.shape();
  int64_t axis = std::ranges::find(shape, kBatch) - shape.begin();
  if (axis == shape.rank()) {
    const auto has_rows = [](const Size& size) { return size.rows().has_value(); };
    axis = std::ranges::find_if(sizes, has_rows) - sizes.begin();
  }
  if (axis == shape.rank()) axis = -1;
  attrs = {{"stream", graph.NewRandomStream()}, {"batch_axis", axis}};
  random = graph.Reserved(reserved::kRandom);
  if (axis >= 0) {
    const std::optional<Size> rows = sizes[axis].rows();
    const std::string input = rows ? graph.sizes().InputWith(*rows) : "";
    first_row = graph.Reserved(reserved::NameFor(reserved::kFirstRow, input));
    if (rows && sizes[axis] != *rows) first_row = first_row * (sizes[axis] / *rows).In(graph);
  } else if (per_tower || like.per_tower()) {
    const ScopeGuard guard(graph);
    graph.scope().built_in = !per_tower;
    // Unique to a tower. Its micro-batches differ only if they start at different rows.
    const Value start = graph.Reserved(reserved::kFirstRow);
    const Value base = start * TowerCount(graph);
    first_row = base + TowerIndex(graph);
  } else {
    first_row = graph.Scalar(0, kInt64);
  }
}

std::vector<AttrDef> RandomSourceAttrDefs() {
  return {{"stream", int64_t{0}, kRequired}, {"batch_axis", int64_t{-1}}};
}

void ExpectRandomSource(const OpContext& context, int random, const Shape& shape) {
  ExpectType(context.input(random), {kInt64, {2}}, "the seed and counter");
  ExpectType(context.input(random + 1), {kInt64, {}}, "the first row");
  const int64_t stream = context.attrs().GetInt("stream");
  if (stream < 0 || stream >= kRandomStreams) {
    Fail("the stream must be from 0 to {}, but is {}", kRandomStreams - 1, stream);
  }
  const int64_t axis = context.attrs().GetInt("batch_axis");
  if (axis < -1 || axis >= shape.rank()) {
    Fail("the batch axis must be -1 or an axis of {}, but is {}", ToString(shape), axis);
  }
}

ShardingRule ByRandomRows(const OpContext& context, ShardingRule rule, int random) {
  rule.uncut = rule.outputs[0];
  std::erase(rule.uncut, context.attrs().GetInt("batch_axis"));
  rule.first_row = random + 1;
  return rule;
}

}  // namespace gr
