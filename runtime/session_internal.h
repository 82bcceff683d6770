// What the library's own loops and tests need of a session. Not part of the public API.
#pragma once

#include <memory>
#include <utility>

#include "graphrun/graph/on_demand.h"
#include "graphrun/runtime/compiler/backend.h"
#include "graphrun/runtime/session.h"

namespace gr {

class Session::Internal {
 public:
  // A session on this back end, which has one memory per memory of the placed graph. Null means the
  // usual one.
  static Session Open(const Graph& graph, const SessionOptions& options,
                      std::unique_ptr<Backend> backend) {
    return {graph, options, std::move(backend)};
  }

  // StartTrain() with the arguments of TrainShare().
  static void StartTrainShare(Session& session, const Feeds& share, int64_t rows);
  // FinishTrain() into the metrics of an earlier step, so that a steady step allocates nothing.
  static void FinishTrainInto(Session& session, Metrics& metrics);

  // State(), but variables in the host's memory may be views, which hold until the next call.
  static SessionState StateView(Session& session);

  // Calls `use` on the chief, to which the others send each variable as it asks for it. All throw
  // its InputError or NumericsError. The model's are as in Weights(), and else all as in State().
  static void LendVariables(Session& session, bool model_only,
                            const std::function<void(const TensorsOnDemand&)>& use);
  // As Session::SetWeights(), but it fetches them one at a time.
  static void SetWeights(Session& session, const TensorsOnDemand& weights);
  // SetState(), with the variables apart.
  static void SetState(Session& session, const SessionState& counters,
                       const TensorsOnDemand& variables);

  // See SessionState. The setters change this worker alone, and all must agree by the next call.
  static int64_t other_calls(const Session& session);
  static void set_other_calls(Session& session, int64_t calls);
  static void set_step(Session& session, int64_t step);
};

}  // namespace gr
