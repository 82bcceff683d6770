// One kind of call on one set of feed types, planned and bound. Not part of the public API.
#pragma once

#include <array>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "graphrun/runtime/compiler/backend.h"
#include "graphrun/runtime/compiler/feeding.h"
#include "graphrun/runtime/compiler/symbolic_call.h"
#include "graphrun/runtime/interpreter.h"
#include "graphrun/runtime/session.h"
#include "graphrun/runtime/variables.h"

namespace gr {

// The values of the reserved inputs that change from run to run.
struct RunScalars {
  int64_t step = 0;
  int64_t epoch = 0;
  double rate = 0;
  std::array<int64_t, 2> random = {};
  Note note;
};

// A run's inputs, which stay in place while it is in flight.
struct RunInputs {
  RunScalars scalars;
  // One per Plan::feeds.
  std::vector<const void*> addresses;
  // The feeds whose element type had to be converted.
  std::vector<Tensor> converted;
};

// Where a call runs. What it refers to must outlive the call.
struct CallSite {
  Backend& backend;
  const Variables& variables;
  const WorkerMap& worker_map;
  // Null unless the call spans several workers.
  Communicator* workers = nullptr;
  // Whose variables the call's tower 0 has.
  int first_tower = 0;
};

class PreparedCall {
 public:
  // `call` must outlive it.
  PreparedCall(SymbolicCall& call, Feeding feeding, const CallSite& site);

  // `batches` have the types that the feeding was made for; `inputs` has its scalars.
  void Start(std::span<const Feeds> batches, RunInputs& inputs);
  // Waits for the oldest run, and fills `results`, which come from NewResults().
  std::optional<InstructionFailure> Finish(std::vector<Tensor>& results);
  // Starts a run again that was dropped.
  void Restart(const RunInputs& inputs) { runner_->Start(inputs.addresses); }
  // Repeats a failed training step in its careful form (see careful_step.h), and throws if it has
  // none or fails again. No run may be in flight.
  void Retry(const InstructionFailure& failure, const RunInputs& inputs,
             std::vector<Tensor>& results);
  // Throws the error of a failed run, with its node. No run may be in flight.
  [[noreturn]] void Explain(const InstructionFailure& failure, const RunInputs& inputs);
  // Of a run that went well: whether any worker wanted to stop. Throws if one made another call.
  bool ReadNotes(const std::vector<Tensor>& results, const RunInputs& inputs) const;

  // The call's outputs, and then the other workers' notes.
  std::vector<Tensor> NewResults() const;

  // Roughly what it holds. SIZE_MAX if its runner does not tell, as that may hold a device's
  // memory.
  size_t bytes() const;

 private:
  // Where the values of one of Plan::feeds come from.
  struct Origin {
    // None for a reserved input, which lies at this offset in RunScalars.
    std::optional<Feeding::Source> source;
    size_t scalar_offset = 0;
    DType dtype = kFloat32;
  };

  // Makes `plan_`, unless it is there. All that deals with a failure needs it.
  void NeedPlan();
  bool MayRetry(const InstructionFailure& failure) const;
  bool IsPastCommit(const InstructionFailure& failure) const;
  // By the names of the inputs.
  std::map<std::string, const void*> Addresses(const RunInputs& inputs) const;
  [[noreturn]] void ExplainInJob(const InstructionFailure& failure, const RunInputs& inputs) const;
  [[noreturn]] void ThrowAtNode(const InstructionFailure& failure) const;
  NonFiniteCause TraceNonFinite(const RunInputs& inputs) const;

  SymbolicCall& call_;
  const Feeding feeding_;
  const CallSite site_;
  uint32_t checksum_ = 0;
  // Kept only if the runner needs it, or a run has failed.
  std::optional<Plan> plan_;
  std::vector<Origin> origins_;
  std::vector<TensorType> result_types_;
  std::unique_ptr<Runner> runner_;
  std::vector<void*> result_addresses_;
  // Made when it is first needed.
  std::unique_ptr<PreparedCall> careful_;
};

}  // namespace gr
