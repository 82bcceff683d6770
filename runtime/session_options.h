// From a session's options to its layout. Not part of the public API.
#pragma once

#include "graphrun/runtime/session.h"

namespace gr {

// Null unless the session is one of several workers.
Communicator* WorkersOf(const SessionOptions& options);

bool ReadsRate(const GraphDef& graph);

// Fills in all but the tower count of a graph that is not placed. Throws if an option is out of
// range or contradicts a placed graph.
SessionOptions WithDefaults(const GraphDef& graph, SessionOptions options);

// `options` have their defaults.
Layout LayoutOf(const SessionOptions& options);
// The same. A graph that is already placed is only checked.
GraphDef Placed(const GraphDef& graph, const SessionOptions& options,
                std::optional<int> for_worker = {});

// Throws if each process of a launcher would train a model of its own, and has not said so.
void ExpectNoUnjoinedJob(const SessionOptions& options);

}  // namespace gr
