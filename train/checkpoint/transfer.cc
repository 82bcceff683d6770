#include "graphrun/train/checkpoint/transfer.h"

#include "graphrun/base/messages.h"
#include "graphrun/runtime/comm/exchange_strings.h"
#include "graphrun/runtime/failures.h"
#include "graphrun/runtime/own_feeds.h"
#include "graphrun/runtime/session_internal.h"
#include "graphrun/train/checkpoint/recipe.h"

namespace gr {
namespace {

std::string PrefixOfWorker(int worker) { return fmt::format("{}{}/", kOwnPrefix, worker); }

// Only the chief gets them.
TensorMap GatherOwn(const Session& session, const TensorMap& own) {
  TensorMap all;
  for (const auto& [name, array] : own) all.emplace(PrefixOfWorker(session.rank()) + name, array);
  if (session.workers() == 1) return all;
  Communicator& workers = *session.options().communicator;
  OrEndJob(&workers, [&] {
    if (!session.is_chief()) ExchangeStrings(workers, SerializeArrays(all), {0}, {});
    for (int worker = 1; session.is_chief() && worker < workers.size(); ++worker) {
      all.merge(ParseArrays(ExchangeStrings(workers, {}, {}, {worker})[0]));
    }
  });
  return all;
}

// From the chief's `all`.
TensorMap ScatterOwn(const Session& session, const TensorMap& all) {
  const auto part_of = [&](int worker) {
    const std::string prefix = PrefixOfWorker(worker);
    TensorMap part;
    for (auto at = all.lower_bound(prefix); at != all.end() && at->first.starts_with(prefix);
         ++at) {
      part.emplace(at->first.substr(prefix.size()), at->second);
    }
    return part;
  };
  Communicator* const workers = session.options().communicator.get();
  return OrEndJob(workers, [&] {
    if (!session.is_chief()) return ParseArrays(ExchangeStrings(*workers, {}, {}, {0})[0]);
    for (int worker = 1; worker < session.workers(); ++worker) {
      ExchangeStrings(*workers, SerializeArrays(part_of(worker)), {worker}, {});
    }
    return part_of(0);
  });
}

}  // namespace

void SaveWith(Session& session, const LoopState& loop,
              const std::function<void(const Checkpoint&)>& write) {
  Checkpoint checkpoint{
      .state = {{}, session.step(), session.epoch(), Session::Internal::other_calls(session)},
      .own = GatherOwn(session, loop.own)};
  Session::Internal::LendVariables(session, /*model_only=*/false, [&](const TensorsOnDemand& all) {
    checkpoint.variables = all;
    checkpoint.towers = session.options().towers;
    checkpoint.settings = SettingsOf(session.options());
    checkpoint.graph = OutlineOf(session.graph());
    for (const Node& node : session.graph().nodes) {
      if (!node.is_variable() || OptionsOf(node).use == VariableUse::kInternal) continue;
      checkpoint.model.emplace(PublicName(node), OptionsOf(node).sync);
    }
    checkpoint.loop = loop;
    checkpoint.loop.recipe.erase(kOwnersSetting);
    if (!checkpoint.own.empty()) {
      checkpoint.loop.recipe[kOwnersSetting] = std::to_string(session.workers());
    }
    checkpoint.input_recipe = session.input_recipe();
    write(checkpoint);
  });
}

std::optional<LoopState> RestoreWith(Session& session, const Recipe& recipe,
                                     const std::function<std::optional<NamedCheckpoint>()>& read,
                                     bool only_forward) {
  Communicator* workers = session.options().communicator.get();
  NamedCheckpoint saved;
  const std::string record = OnChief(workers, [&] {
    std::optional<NamedCheckpoint> found = read();
    if (!found) return std::string();
    saved = std::move(*found);
    const std::string differences = RecipeDifferences(saved.checkpoint, session, recipe);
    if (!differences.empty()) Fail("{}: cannot resume with {}", saved.path, differences);
    Checkpoint for_all;
    for_all.state.step = saved.checkpoint.state.step;
    for_all.loop = saved.checkpoint.loop;
    for_all.input_recipe = saved.checkpoint.input_recipe;
    return ToRecord(for_all);
  });
  if (record.empty()) return std::nullopt;

  Checkpoint told = FromRecord(record);
  if (only_forward && session.step() > told.state.step) return std::nullopt;
  LoopState loop = std::move(told.loop);
  loop.host = OnChief(workers, [&] { return saved.checkpoint.loop.host; });
  const auto owners = loop.recipe.find(kOwnersSetting);
  if (owners != loop.recipe.end() && owners->second == std::to_string(session.workers())) {
    loop.own = ScatterOwn(session, saved.checkpoint.own);
  }
  if (only_forward && session.step() == told.state.step && session.step() > 0) return loop;
  try {
    Session::Internal::SetState(session, saved.checkpoint.state, saved.checkpoint.variables);
  } catch (const InputError&) {
    if (!session.is_chief()) throw;
    RethrowAt(saved.path, std::current_exception());
  }
  if (!told.input_recipe.empty()) session.set_input_recipe(told.input_recipe);
  return loop;
}

}  // namespace gr
