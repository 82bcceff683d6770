// What all random ops have in common; see random.h. Not part of the public API.
#pragma once

#include <vector>

#include "graphrun/graph/builder.h"
#include "graphrun/graph/sharding_rule.h"

namespace gr {

// The inputs and attributes that place a new random op's values in the job's random numbers.
struct RandomSource {
  // `per_tower` is the author's wish for other numbers on each tower.
  explicit RandomSource(const Value& like, bool per_tower = false);

  Value random;
  Value first_row;
  Attrs attrs;
};

std::vector<AttrDef> RandomSourceAttrDefs();
// Checks them. `random` is the place of that input, and the batch axis must be one of `shape`.
void ExpectRandomSource(const OpContext& context, int random, const Shape& shape);
// Lets a rule whose labels are the axes of that shape be cut along the batch axis alone.
ShardingRule ByRandomRows(const OpContext& context, ShardingRule rule, int random);

}  // namespace gr
