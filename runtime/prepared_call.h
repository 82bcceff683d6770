// One kind of call on one set of feed types, planned and bound. Not part of the public API.
#pragma once

#include <array>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "graphrun/runtime/devices/backend.h"
#include "graphrun/runtime/plan/feeding.h"
#include "graphrun/runtime/session.h"
#include "graphrun/runtime/variables.h"

namespace gr {

// The values of the reserved inputs that change from run to run.
struct RunScalars {
  int64_t step = 0;
  int64_t epoch = 0;
  double rate = 0;
  std::array<int64_t, 2> random = {};
};

// A run's inputs, which stay in place while it is in flight.
struct RunInputs {
  RunScalars scalars;
  // One per Plan::feeds.
  std::vector<const void*> addresses;
  // The feeds whose element type had to be converted.
  std::vector<Tensor> converted;
};

class PreparedCall {
 public:
  // `call` is as Specialize() takes it. The back end and the variables must outlive this.
  PreparedCall(GraphDef call, Feeding feeding, const std::vector<std::string>& disabled_passes,
               Backend& backend, const Variables& variables);

  // `batches` have the types that the feeding was made for; `inputs` has its scalars.
  void Start(std::span<const Feeds> batches, RunInputs& inputs);
  // Waits for the oldest run, and fills `results`, which come from NewResults().
  std::optional<InstructionFailure> Finish(std::vector<Tensor>& results);
  // Throws the error of a failed run, with its node. No run may be in flight.
  [[noreturn]] void Explain(const InstructionFailure& failure, const RunInputs& inputs) const;

  std::vector<Tensor> NewResults() const;

 private:
  std::string TraceNonFinite(const RunInputs& inputs) const;

  // Kept so that a failure can be traced through the nodes that the user wrote.
  const GraphDef call_;
  const Feeding feeding_;
  const Variables& variables_;
  Plan plan_;
  // One per Plan::feeds; none for a reserved input.
  std::vector<std::optional<Feeding::Source>> sources_;
  std::unique_ptr<Runner> runner_;
  std::vector<void*> result_addresses_;
};

}  // namespace gr
