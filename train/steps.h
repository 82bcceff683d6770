// What training, evaluation and benchmarks share. Not part of the public API.
#pragma once

#include <functional>
#include <limits>

#include "graphrun/data/prefetcher.h"
#include "graphrun/runtime/comm/agree.h"

namespace gr {

// Far beyond any run, and far from overflow.
inline constexpr int64_t kMostSteps = std::numeric_limits<int64_t>::max() / 4;

// With a copy of each array that lies in GPU memory, since the host picks the rows.
Dataset OnHost(const Session& session, const Dataset& data);

// `wanted`, or for zero the graph's default.
int64_t ChooseBatch(const Session& session, int64_t wanted);

// Both throw unless `data` has rows, and all that the session needs for such a step.
Examples TrainingExamples(const Session& session, const Dataset& data);
Examples EvaluationExamples(const Session& session, const Dataset& data);

// For BatchOrder::own_parts, which the two functions below rely on.
std::function<std::vector<Range>(int64_t)> OwnParts(const Session& session);

// Runs `count` training steps, and reports each as it finishes. Returns whether `should_stop`, on
// any worker, has ended them. With `overlap`, two are in flight. However it ends, none is left so.
bool RunSteps(Session& session, Prefetcher& batches, bool overlap, int64_t count,
              const std::function<bool()>& should_stop,
              const std::function<void(const Metrics&)>& finished);

Metrics EvaluateAll(Session& session, const Examples& examples, int64_t batch);

// Throws on all workers, with what differs, unless they have the same `values`.
void ExpectAlike(Communicator& workers, const NamedValues& values);

}  // namespace gr
