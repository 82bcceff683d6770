// Trades time for memory in the backward pass. Not part of the public API.
#pragma once

#include "graphrun/graph/graph_def.h"

namespace gr {

// Cuts each stage's n forward nodes into about √n segments, and keeps only the values that pass
// between them. The backward pass computes the others again when it reaches their segment.
// Whatever crosses towers or writes a variable still runs once.
void Recompute(GraphDef& tower);

}  // namespace gr
