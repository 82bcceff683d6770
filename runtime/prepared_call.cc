#include "graphrun/runtime/prepared_call.h"

#include <algorithm>

#include "graphrun/graph/messages.h"
#include "graphrun/graph/passes.h"
#include "graphrun/runtime/plan/interpreter.h"

namespace gr {
namespace {

const void* ScalarAddress(const RunScalars& scalars, std::string_view name) {
  if (name == reserved::kStep) return &scalars.step;
  if (name == reserved::kEpoch) return &scalars.epoch;
  if (name == reserved::kRate) return &scalars.rate;
  return scalars.random.data();
}

GraphDef Pruned(GraphDef graph) {
  Prune(graph);
  return graph;
}

// The feed's elements as `dtype`. Each feed is converted once, however many towers share it.
const char* Elements(const Feed& feed, DType dtype, Tensor& converted) {
  if (feed.value.dtype() == dtype) return static_cast<const char*>(feed.value.raw());
  try {
    if (converted.raw() == nullptr) converted = feed.value.ConvertedTo(dtype);
  } catch (const InputError&) {
    RethrowAt(fmt::format("the input '{}'", feed.name), std::current_exception());
  }
  return static_cast<const char*>(converted.raw());
}

}  // namespace

PreparedCall::PreparedCall(GraphDef call, Feeding feeding,
                           const std::vector<std::string>& disabled_passes, Backend& backend,
                           const Variables& variables)
    : call_(Pruned(std::move(call))), feeding_(std::move(feeding)), variables_(variables) {
  plan_ = MakePlan(
      Specialize(call_, {[&](const Node& input) { return feeding_.Bind(input); },
                         [&](const OpContext& context) { return backend.HasKernel(context); },
                         disabled_passes}),
      backend);
  for (const Plan::Slot& feed : plan_.feeds) {
    sources_.push_back(feeding_.SourceOf(plan_.graph.nodes[feed.node]));
  }
  std::vector<void*> addresses;
  for (const Plan::Slot& variable : plan_.variables) {
    addresses.push_back(variables.Address(plan_.graph.nodes[variable.node], variable.memory));
  }
  runner_ = backend.Prepare(plan_, std::move(addresses));
}

void PreparedCall::Start(std::span<const Feeds> batches, RunInputs& inputs) {
  size_t most_feeds = 0;
  for (const Feeds& batch : batches) most_feeds = std::max(most_feeds, batch.size());
  static const Tensor kNotConverted;
  inputs.converted.assign(batches.size() * most_feeds, kNotConverted);
  inputs.addresses.clear();
  for (size_t i = 0; i < sources_.size(); ++i) {
    const Node& input = plan_.graph.nodes[plan_.feeds[i].node];
    if (const std::optional<Feeding::Source>& source = sources_[i]) {
      const char* elements = Elements(batches[source->batch][source->feed], input.types[0].dtype,
                                      inputs.converted[source->batch * most_feeds + source->feed]);
      inputs.addresses.push_back(elements + source->offset);
    } else {
      inputs.addresses.push_back(ScalarAddress(inputs.scalars, PublicName(input)));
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
  std::vector<Tensor> results;
  results.reserve(plan_.fetches.size());
  for (const Plan::Fetch& fetch : plan_.fetches) results.emplace_back(fetch.type);
  return results;
}

void PreparedCall::Explain(const InstructionFailure& failure, const RunInputs& inputs) const {
  try {
    std::rethrow_exception(failure.error);
  } catch (const NumericsError& error) {
    if (const std::string cause = TraceNonFinite(inputs); !cause.empty()) {
      Fail<NumericsError>("{}: {}", error.what(), cause);
    }
  } catch (...) {
    // Reported below, with the node.
  }
  const int node = plan_.instructions[failure.instruction].node;
  RethrowAt(node < 0 ? "the step" : Describe(plan_.graph.nodes[node]), failure.error);
}

// A failed run has written nothing, so it can be repeated node by node.
std::string PreparedCall::TraceNonFinite(const RunInputs& inputs) const {
  std::map<std::string, const void*> fed;
  for (size_t i = 0; i < plan_.feeds.size(); ++i) {
    fed[plan_.graph.nodes[plan_.feeds[i].node].name] = inputs.addresses[i];
  }
  try {
    const GraphDef plain =
        Specialize(call_, {.bind = [&](const Node& input) { return feeding_.Bind(input); },
                           .disabled_passes = OptionalPassNames()});
    return FindFirstNonFinite(plain, [&](const Node& node) {
      if (node.types[0].bytes() == 0) return Tensor(node.types[0]);
      if (node.Is("Variable")) return variables_.Download(node, plain.memory(node));
      return Tensor::View(node.types[0], fed[node.name]);
    });
  } catch (const Error&) {
    return "";  // The check's own message is then the best there is.
  }
}

}  // namespace gr
