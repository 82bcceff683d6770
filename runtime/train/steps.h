// What training, evaluation and benchmarks share. Not part of the public API.
#pragma once

#include <functional>

#include "graphrun/runtime/data/prefetcher.h"

namespace gr {

// `wanted`, or for zero the graph's default.
int64_t ChooseBatch(const Session& session, int64_t wanted);

// Both throw unless `data` has rows, and all that the session needs for such a step.
Examples TrainingExamples(const Session& session, const Dataset& data);
Examples EvaluationExamples(const Session& session, const Dataset& data);

// Starts training steps for as long as `start_another` agrees, and reports each as it finishes.
// With `overlap`, two are in flight. However it ends, none is left in flight.
void RunSteps(Session& session, Prefetcher& batches, bool overlap,
              const std::function<bool()>& start_another,
              const std::function<void(const Metrics&)>& finished);

}  // namespace gr
