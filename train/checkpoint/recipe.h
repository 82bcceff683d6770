// What a run's bits depend on, as text that can be stored and compared. Checkpoints hold this
// text, so it must stay as it is. Not part of the public API.
#pragma once

#include "graphrun/train/checkpoint/format.h"

namespace gr {

// The seed, the rate, the micro-batches and the disabled passes.
Recipe SettingsOf(const SessionOptions& options);

// One line for each node, metric and output, and one for the updates. The defaults are left out:
// they say where to stop, or count as the settings that they become.
Recipe OutlineOf(const GraphDef& graph);

// What sets the graph apart from the one that was `saved` as an outline, or "".
std::string GraphDifferences(Recipe saved, const GraphDef& graph);

// What sets a run with `session` and the loop's `recipe` apart from the saved one, or "".
std::string RecipeDifferences(const Checkpoint& saved, const Session& session,
                              const Recipe& recipe);

}  // namespace gr
