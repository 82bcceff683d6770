// The data set of a trainer's call. Not part of the public API.
#pragma once

#include "graphrun/train/trainer/option_text.h"

namespace gr {

// Every worker calls these. Whatever is wrong with one's data, all throw.

// From the rows of all workers, one after another; if there are none, from the settings' files.
TrainingData DataToFit(const Session& session, const Feeds& own, const Feeds& own_eval,
                       const TrainingSettings& settings, const ModelDataOptions& reading);
Dataset DataToEvaluate(const Session& session, const Feeds& own, const TrainingSettings& settings,
                       const ModelDataOptions& reading);

// Runs `check` on each worker. If it throws on one, all throw, and the job goes on.
void CheckOnAll(Communicator* workers, const std::string& call, const std::function<void()>& check);

}  // namespace gr
