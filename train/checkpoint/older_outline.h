// Checkpoints from before graph format 3 outline a graph that the same program now builds with
// other nodes for sizes and towers. Not part of the public API.
#pragma once

#include "graphrun/train/checkpoint/format.h"

namespace gr {

// The line that only later outlines have.
inline constexpr const char* kViewLine = "view of the batch";

// What is left of an outline without the nodes that may serve sizes and towers, and without edges:
// the inputs, variables, layers, updates and float constants.
Recipe EssentialsOf(const Recipe& outline);

}  // namespace gr
