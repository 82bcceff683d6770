#include "graphrun/runtime/failures.h"

#include <chrono>
#include <thread>

#include "graphrun/base/messages.h"
#include "graphrun/runtime/comm/agree.h"
#include "graphrun/runtime/comm/wire.h"
#include "graphrun/runtime/compiler/round.h"

namespace gr {
namespace {

using std::chrono::milliseconds;

constexpr milliseconds kChiefsLead(1000);
constexpr milliseconds kLookEvery(5);

thread_local std::pair<const Communicator*, std::exception_ptr> thrown_by_all;

struct Earliest {
  int worker = 0;
  KernelFailure failure;
};

// A worker that goes on with the garbage of a failed one may fail in turn, but in a later round.
std::optional<Earliest> FindEarliest(Communicator& workers,
                                     const std::optional<KernelFailure>& own) {
  wire::RunOutcome outcome;
  if (own) {
    wire::RunOutcome::Failure& failure = *outcome.mutable_failure();
    failure.set_rounds_before(own->rounds_before);
    failure.set_is_numeric(own->is_numeric);
    failure.set_message(own->message);
  }
  const std::vector<wire::RunOutcome> all = wire::AllGatherMessages(workers, outcome);
  std::optional<Earliest> earliest;
  for (int worker = 0; worker < workers.size(); ++worker) {
    if (!all[worker].has_failure()) continue;
    const wire::RunOutcome::Failure& told = all[worker].failure();
    const KernelFailure failure{told.rounds_before(), told.is_numeric(), told.message()};
    if (!earliest || failure.rounds_before < earliest->failure.rounds_before) {
      earliest = {worker, failure};
    }
  }
  return earliest;
}

}  // namespace

void NoteThrownByAll(const Communicator* workers) {
  thrown_by_all = {workers, std::current_exception()};
}
bool IsThrownByAll(const Communicator* workers) {
  return thrown_by_all == std::pair(workers, std::current_exception());
}

void EndJob(Communicator& workers, const std::exception& error) {
  if (dynamic_cast<const InputError*>(&error) != nullptr) {
    if (workers.rank() == 0) return workers.Abort(fmt::format("bad input: {}", error.what()));
    for (milliseconds waited(0); waited < kChiefsLead && !workers.failure(); waited += kLookEvery) {
      std::this_thread::sleep_for(kLookEvery);
    }
  }
  workers.Abort(error.what());
}

bool IsChiefsBadInput(std::string_view failure) {
  return failure.starts_with("worker 0 failed: bad input: ");
}

std::string OnChief(Communicator* workers, const std::function<std::string()>& work) {
  if (workers == nullptr) return work();
  wire::ChiefsOutcome outcome;
  std::string result;
  OrEndJob(workers, [&] {
    try {
      if (workers->rank() == 0) result = work();
    } catch (const InputError& error) {
      outcome.set_input_error(error.what());
    }
    const std::string told = Broadcast(*workers, wire::Serialize(outcome) + result);
    std::string_view rest = told;
    wire::TakeMessage(rest, outcome);
    result = rest;
  });
  if (outcome.has_input_error()) throw InputError(outcome.input_error());
  return result;
}

void ThrowFirstFailure(Communicator& workers, const std::optional<KernelFailure>& own,
                       const std::function<NonFiniteCause()>& trace) {
  const std::optional<Earliest> first =
      OrEndJob(&workers, [&] { return FindEarliest(workers, own); });
  if (!first) throw PeerFailure();
  const auto& [worker, failure] = *first;
  if (!failure.is_numeric) Fail<RunError>("worker {}: {}", worker, failure.message);

  const std::optional<Earliest> source = OrEndJob(&workers, [&] {
    const auto [words, rounds_before] = trace();
    if (words.empty()) return FindEarliest(workers, std::nullopt);
    return FindEarliest(workers, KernelFailure{rounds_before, true, words});
  });
  if (!source) Fail<NumericsError>("worker {}: {}", worker, failure.message);
  Fail<NumericsError>("worker {}: {}: {}", source->worker, failure.message,
                      source->failure.message);
}

}  // namespace gr
