// How a failure on one worker becomes an error on all. Not part of the public API.
#pragma once

#include <functional>
#include <optional>
#include <string>

#include "graphrun/base/error.h"
#include "graphrun/runtime/comm/communicator.h"
#include "graphrun/runtime/interpreter.h"

namespace gr {

// Ends the job with `error` as its cause. Bad input usually is bad for all, so another worker first
// gives the chief a moment to find it, and to report it as such and not as that worker's failure.
void EndJob(Communicator& workers, const std::exception& error);
// Whether Communicator::failure() tells of the chief's EndJob() with an InputError.
bool IsChiefsBadInput(std::string_view failure);

// Of the exception that is being handled: notes, and asks, whether all of these are throwing it.
void NoteThrownByAll(const Communicator* workers);
bool IsThrownByAll(const Communicator* workers);

// For work that throws on all of `workers` or ends their job by itself. No OrEndJob() for them
// around it then does. `workers` may be null.
template <typename Work>
auto Together(const Communicator* workers, const Work& work) {
  try {
    return work();
  } catch (const Error&) {
    NoteThrownByAll(workers);
    throw;
  }
}

// For work that the other workers would wait for: if it throws, the job ends with that cause.
// `workers` may be null.
template <typename Work>
auto OrEndJob(Communicator* workers, const Work& work) {
  try {
    return work();
  } catch (const std::exception& error) {
    if (workers != nullptr && !IsThrownByAll(workers)) EndJob(*workers, error);
    throw;
  }
}

// Runs `work` on the chief alone, and gives all workers its result or its InputError. `workers` may
// be null.
std::string OnChief(Communicator* workers, const std::function<std::string()>& work);

struct KernelFailure {
  // How many of the call's rounds come before the kernel.
  int rounds_before = 0;
  bool is_numeric = false;
  std::string message;
};

// After a run that failed on all workers before it wrote anything. Each gives the failure of its
// own kernel, if it had one, and all throw the earliest. If that is numeric, all first call
// `trace`.
[[noreturn]] void ThrowFirstFailure(Communicator& workers, const std::optional<KernelFailure>& own,
                                    const std::function<NonFiniteCause()>& trace);

}  // namespace gr
