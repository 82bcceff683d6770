// Specialises the body of a loop or a branch. Not part of the public API.
#pragma once

#include "graphrun/runtime/compiler/specialize.h"

namespace gr {

// A node's input, as an argument of its body.
InputBinding ArgumentOf(const OpContext& context, int input);
// All of a loop's, for any one turn.
std::vector<InputBinding> TurnArguments(const OpContext& loop, int carries, int sequences);

// Each argument becomes an input that is named by its number, and each output by its number after
// those. It leaves out the results that are `unused`. `how` needs no `bind`.
GraphDef SpecializeBody(const Subgraph& body, const std::vector<InputBinding>& arguments,
                        const Ints& unused, Specialization how = {});

}  // namespace gr
