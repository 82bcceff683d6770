#include "graphrun/runtime/prepared_call.h"

#include <algorithm>
#include <cstddef>
#include <cstring>

#include "graphrun/base/float_mode.h"
#include "graphrun/base/memory.h"
#include "graphrun/base/messages.h"
#include "graphrun/runtime/compiler/memory_checks.h"
#include "graphrun/runtime/compiler/round.h"
#include "graphrun/runtime/failures.h"

namespace gr {
namespace {

size_t ScalarOffset(std::string_view name) {
  if (name == reserved::kStep) return offsetof(RunScalars, step);
  if (name == reserved::kEpoch) return offsetof(RunScalars, epoch);
  if (name == reserved::kRate) return offsetof(RunScalars, rate);
  if (name == Note::kInput) return offsetof(RunScalars, note);
  return offsetof(RunScalars, random);
}

template <typename E>
bool Is(const std::exception_ptr& error) {
  try {
    std::rethrow_exception(error);
  } catch (const E&) {
    return true;
  } catch (...) {
    return false;
  }
}

std::string MessageOf(const std::exception_ptr& error) {
  try {
    std::rethrow_exception(error);
  } catch (const std::exception& cause) {
    return cause.what();
  } catch (...) {
    return "an unknown error";
  }
}

// The feed's elements as `dtype`. Each feed is converted once, however many towers share it.
const char* Elements(const Feed& feed, DType dtype, Tensor& converted, const CallSite& site) {
  if (feed.value.dtype() == dtype) return static_cast<const char*>(feed.value.raw());
  try {
    if (converted.raw() == nullptr)
      converted = Readable(feed.value, site.backend).ConvertedTo(dtype);
  } catch (const InputError& error) {
    // One worker's own values end the run of all, as when a kernel refuses them.
    if (site.workers != nullptr) Fail<RunError>("the input '{}': {}", feed.name, error.what());
    RethrowAt(fmt::format("the input '{}'", feed.name), std::current_exception());
  }
  return static_cast<const char*>(converted.raw());
}

}  // namespace

PreparedCall::PreparedCall(SymbolicCall& call, Feeding feeding, const CallSite& site)
    : call_(call), feeding_(std::move(feeding)), site_(site) {
  NeedPlan();
  const GraphDef& graph = *plan_->graph;
  for (const Plan::Slot& feed : plan_->feeds) {
    const Node& input = graph.nodes[feed.node];
    origins_.push_back(
        {feeding_.SourceOf(input), ScalarOffset(PublicName(input)), input.types[0].dtype});
  }
  for (const Plan::Fetch& fetch : plan_->fetches) result_types_.push_back(fetch.type);
  std::vector<void*> addresses;
  for (const auto [node, memory] : plan_->variables) {
    addresses.push_back(site.variables.Address(graph.nodes[node], memory, site.first_tower));
  }
  try {
    runner_ = site.backend.Prepare(*plan_, std::move(addresses));
  } catch (const OutOfMemory& error) {
    Fail<OutOfMemory>(
        "{}: {}; --micro-batches or --recompute would need less, and 'place --fit' proposes a "
        "layout",
        DescribePlanBySize(graph), error.what());
  }
  if (runner_->BytesWithoutPlan()) plan_.reset();
}

void PreparedCall::NeedPlan() {
  if (plan_) return;
  const DefaultFloatMode float_mode;
  auto [graph, checksum] = call_.For([&](const Node& input) { return feeding_.Bind(input); });
  // A replica's graph does not show what the others were fed.
  checksum_ = checksum ^ (call_.graph().placement->replicas > 1 ? feeding_.Checksum() : 0);
  if (site_.backend.SharesHostMemory()) ExpectValuesToFitHost(*graph);
  // What fails here may fail on this worker alone.
  plan_ = OrEndJob(site_.workers,
                   [&, &own = graph] { return MakePlan(std::move(own), site_.backend); });
}

size_t PreparedCall::bytes() const {
  // For itself, its feeding and its place in a cache.
  constexpr size_t kOwnBytes = 2048;
  constexpr size_t kBytesPerEnd = 256;
  if (plan_) return SIZE_MAX;
  return kOwnBytes + kBytesPerEnd * (origins_.size() + result_types_.size()) +
         *runner_->BytesWithoutPlan();
}

void PreparedCall::Start(std::span<const Feeds> batches, RunInputs& inputs) {
  size_t most_feeds = 0;
  for (const Feeds& batch : batches) most_feeds = std::max(most_feeds, batch.size());
  static const Tensor kNotConverted;
  inputs.converted.assign(batches.size() * most_feeds, kNotConverted);
  inputs.addresses.clear();
  inputs.scalars.note.call = checksum_;
  for (const auto& [source, scalar_offset, dtype] : origins_) {
    if (source) {
      const char* elements =
          Elements(batches[source->batch][source->feed], dtype,
                   inputs.converted[source->batch * most_feeds + source->feed], site_);
      inputs.addresses.push_back(elements + source->offset);
    } else {
      inputs.addresses.push_back(reinterpret_cast<const char*>(&inputs.scalars) + scalar_offset);
    }
  }
  runner_->Start(inputs.addresses);
}

std::optional<InstructionFailure> PreparedCall::Finish(std::vector<Tensor>& results) {
  result_addresses_.clear();
  for (Tensor& result : results) result_addresses_.push_back(result.raw());
  return runner_->Finish(result_addresses_);
}

std::vector<Tensor> PreparedCall::NewResults() const {
  double bytes = 0;
  for (const TensorType& type : result_types_) bytes += static_cast<double>(type.bytes());
  ExpectMemory(bytes, "the results");
  return {result_types_.begin(), result_types_.end()};
}

bool PreparedCall::ReadNotes(const std::vector<Tensor>& results, const RunInputs& inputs) const {
  const Note& own = inputs.scalars.note;
  bool stop = own.stop_wanted != 0;
  const int workers = site_.workers != nullptr ? site_.worker_map.workers() : 0;
  const int rank = site_.worker_map.rank();
  for (int peer = 0; peer < workers; ++peer) {
    Note note;
    std::memcpy(&note, static_cast<const Note*>(results.back().raw()) + peer, sizeof note);
    stop |= note.stop_wanted != 0;
    const char* differs = note.call != own.call ? "made different calls, or fed different shapes"
                          : note.random_counter != own.random_counter ? "are at different steps"
                          : note.epoch != own.epoch                   ? "are in different epochs"
                                                                      : nullptr;
    if (differs == nullptr) continue;
    Fail<RunError>("workers {} and {} {}", std::min(rank, peer), std::max(rank, peer), differs);
  }
  return stop;
}

bool PreparedCall::IsPastCommit(const InstructionFailure& failure) const {
  const auto failed = plan_->instructions.begin() + failure.instruction;
  return std::ranges::count(plan_->instructions.begin(), failed, Instruction::Kind::kCommit,
                            &Instruction::kind) > 0;
}

// A worker does not know what made another fail, so in a job all try again whenever they can.
bool PreparedCall::MayRetry(const InstructionFailure& failure) const {
  if (site_.workers == nullptr) return Is<NumericsError>(failure.error);
  return Is<PeerFailure>(failure.error) ||
         (plan_->instructions[failure.instruction].kind != Instruction::Kind::kExchange &&
          !IsPastCommit(failure));
}

std::map<std::string, const void*> PreparedCall::Addresses(const RunInputs& inputs) const {
  std::map<std::string, const void*> addresses;
  for (size_t i = 0; i < plan_->feeds.size(); ++i) {
    addresses[plan_->graph->nodes[plan_->feeds[i].node].name] = inputs.addresses[i];
  }
  return addresses;
}

void PreparedCall::Retry(const InstructionFailure& failure, const RunInputs& inputs,
                         std::vector<Tensor>& results) {
  OrEndJob(site_.workers, [&] { NeedPlan(); });
  if (!MayRetry(failure)) Explain(failure, inputs);
  OrEndJob(site_.workers, [&] {
    const DefaultFloatMode float_mode;
    SymbolicCall* const call = careful_ ? nullptr : call_.Careful();
    if (call == nullptr) return;
    try {
      auto careful = std::make_unique<PreparedCall>(*call, feeding_, site_);
      careful->NeedPlan();
      careful_ = std::move(careful);
    } catch (const OutOfMemory&) {
      // The first failure says more, but the other workers may have had the memory.
      if (site_.workers != nullptr) throw;
    }
  });
  if (!careful_) Explain(failure, inputs);

  const std::map<std::string, const void*> addresses = Addresses(inputs);
  RunInputs same = {inputs.scalars};
  for (const Plan::Slot& feed : careful_->plan_->feeds) {
    same.addresses.push_back(addresses.at(careful_->plan_->graph->nodes[feed.node].name));
  }
  const std::optional<InstructionFailure> again = OrEndJob(site_.workers, [&] {
    careful_->Restart(same);
    return careful_->Finish(results);
  });
  if (again) careful_->Explain(*again, same);
}

void PreparedCall::Explain(const InstructionFailure& failure, const RunInputs& inputs) {
  const DefaultFloatMode float_mode;
  OrEndJob(site_.workers, [&] { NeedPlan(); });
  if (site_.workers != nullptr) ExplainInJob(failure, inputs);
  if (Is<NumericsError>(failure.error)) {
    if (const std::string cause = TraceNonFinite(inputs).words; !cause.empty()) {
      Fail<NumericsError>("{}: {}", MessageOf(failure.error), cause);
    }
  }
  ThrowAtNode(failure);
}

void PreparedCall::ExplainInJob(const InstructionFailure& failure, const RunInputs& inputs) const {
  std::optional<KernelFailure> own;
  if (!Is<PeerFailure>(failure.error)) {
    const auto failed = plan_->instructions.begin() + failure.instruction;
    // The communicator has failed, and said why.
    if (failed->kind == Instruction::Kind::kExchange) std::rethrow_exception(failure.error);
    // The others have not heard of it, and wait for what will not come.
    if (IsPastCommit(failure)) OrEndJob(site_.workers, [&] { ThrowAtNode(failure); });
    own = {RoundsBefore(*plan_->graph, failed->node), Is<NumericsError>(failure.error),
           MessageOf(failure.error)};
    if (!own->is_numeric) {
      own->message =
          fmt::format("{}: {}", Describe(plan_->graph->nodes[failed->node]), own->message);
    }
  }
  ThrowFirstFailure(*site_.workers, own, [&] { return TraceNonFinite(inputs); });
}

void PreparedCall::ThrowAtNode(const InstructionFailure& failure) const {
  const int node = plan_->instructions[failure.instruction].node;
  RethrowAt(node < 0 ? "the step" : Describe(plan_->graph->nodes[node]), failure.error);
}

// A failed run has written nothing, so it can be repeated node by node.
NonFiniteCause PreparedCall::TraceNonFinite(const RunInputs& inputs) const {
  std::map<std::string, const void*> fed = Addresses(inputs);
  Specialization how{.bind = [&](const Node& input) { return feeding_.Bind(input); },
                     .disabled_passes = OptionalPassNames()};
  if (site_.workers != nullptr) {
    how.keep_own_part = [&](GraphDef& graph) { KeepOwnPart(graph, site_.worker_map); };
  }
  try {
    const GraphDef plain = Specialize(call_.graph(), how);
    const auto value_of = [&](const Node& node) {
      if (node.types[0].bytes() == 0) return Tensor(node.types[0]);
      if (!node.is_variable())
        return Readable(Tensor::View(node.types[0], fed[node.name]), site_.backend);
      return site_.variables.Download(node, plain.memory(node), site_.first_tower);
    };
    return FindFirstNonFinite(plain, value_of, site_.workers);
  } catch (const Error&) {
    return {};  // The check's own message is then the best there is.
  }
}

}  // namespace gr
