// The part of VerifyPlaced that concerns collectives. Not part of the public API.
#pragma once

#include "graphrun/graph/graph_def.h"

namespace gr {

// Throws unless the members of each collective agree, cover every tower once, come in one order on
// all devices, and can all be reached without waiting for each other.
void VerifyCollectives(const GraphDef& placed);

}  // namespace gr
