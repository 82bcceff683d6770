// For calls in which each worker feeds rows of its own. Not part of the public API.
#pragma once

#include <optional>
#include <vector>

#include "graphrun/runtime/compiler/feeding.h"
#include "graphrun/runtime/compiler/worker_map.h"
#include "graphrun/runtime/session.h"

namespace gr {

// Below, `workers` may be null, and `call` names what all are about to do. Each function starts
// with the same exchange. So if the calls differ, or one worker refuses, all throw an InputError
// and the job can go on.

// Throws Cancelled if that is any worker's `refusal`.
void AgreeOnCall(Communicator* workers, const std::string& call,
                 const std::exception_ptr& refusal = nullptr);
// Every worker's feeds, by rank, with their elements.
std::vector<Feeds> AllGatherFeeds(Communicator* workers, const std::string& call, const Feeds& own);

// Both give one batch for each tower of the job, which every worker needs to plan alike. Other
// workers' feeds with rows have only their types, and must not be read.

// From one batch per tower of this worker.
std::vector<Feeds> JoinTowerBatches(const std::string& call, const std::vector<Feeds>& own,
                                    const InputTypes& inputs, const WorkerMap& worker_map,
                                    Communicator* workers);

// From one batch, which is cut among this worker's towers. None if no worker has feeds.
std::optional<std::vector<Feeds>> JoinWorkerBatches(const std::string& call, const Feeds& own,
                                                    const InputTypes& inputs,
                                                    const WorkerMap& worker_map,
                                                    Communicator* workers);

// The feeds with their inputs' shapes and element types. Throws if they do not fit.
Feeds FittedFeeds(const InputTypes& inputs, const Placement& placement, Feeds feeds);

// For a worker's own arrays on their way to another.
std::string SerializeArrays(const TensorMap& arrays);
TensorMap ParseArrays(std::string_view bytes);

}  // namespace gr
