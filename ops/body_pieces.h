// How a loop or a branch can be cut over towers. Not part of the public API.
//
// The builder works that out once, and notes it in two attributes:
//   pieces: ints     For each result, what it is if each input's rows are cut: a Mark::Kind. It is
//                    empty if the body would then need other towers.
//   first_row: int   The input that tells random ops where the rows start, or -1.
#pragma once

#include "graphrun/ops/type_rules.h"

namespace gr {

// The types of the arguments that the op gives its bodies.
Types ArgumentTypes(std::string_view op, Types inputs, const Attrs& attrs);

void NotePieces(std::string_view op, const Types& inputs, Attrs& attrs);
ShardingRule RuleFromPieces(const OpContext& context);

}  // namespace gr
