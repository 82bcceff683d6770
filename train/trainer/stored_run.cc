#include "graphrun/train/trainer/stored_run.h"

#include "graphrun/base/files.h"
#include "graphrun/runtime/failures.h"
#include "graphrun/runtime/own_feeds.h"
#include "graphrun/runtime/session_options.h"
#include "graphrun/train/loop.h"
#include "graphrun/train/model_files.h"
#include "graphrun/train/trainer/whole_data.h"

namespace gr {
namespace {

constexpr const char* kReservoirSetting = "size of the reservoir";
constexpr const char* kKeptPrefix = "kept/";

std::optional<RunFolder> FolderOf(const TrainerSettings& settings,
                                  const std::function<void(const std::string&)>& on_warning) {
  if (settings.run_dir.empty()) return std::nullopt;
  RunFolderOptions options = RunFolderOptionsOf(settings);
  options.on_warning = on_warning;
  return RunFolder(settings.run_dir, options);
}

}  // namespace

StoredRun::StoredRun(TrainerSettings given, std::function<void(const std::string&)> on_warning)
    : settings(std::move(given)),
      model([&] {
        ModelOptions how = HowToLoad();
        how.on_warning = on_warning;
        std::optional<LoadedModel> loaded;
        CheckOnAll(WorkersOf(settings.session), "open",
                   [&] { loaded = LoadModel(settings.file, how); });
        return *loaded;
      }()),
      folder(FolderOf(settings, on_warning)),
      session(Open()) {
  if (folder)
    CheckOnAll(WorkersOf(settings.session), "open", [&] { ExpectBestMetric(session, *folder); });
  if (settings.reservoir > 0) reservoir.emplace(session, settings.reservoir);
  if (folder && folder->towers() > 0) {
    settings.weights.clear();
    Adopt(folder->Restore(session, RecipeOfRanks(/*all_arrays_count=*/true)).value_or(LoopState()));
  } else if (!settings.weights.empty()) {
    gr::LoadWeights(session, settings.weights);
  }
}

ModelOptions StoredRun::HowToLoad() const {
  ModelOptions how = ModelOptionsOf(settings);
  how.to_train = !how.loss.empty() || !how.optimizer.empty();
  how.communicator = settings.session.communicator.get();
  how.weights_stay_in_file = true;
  return how;
}

Session StoredRun::Open() {
  if (folder && settings.session.towers == 0) settings.session.towers = folder->towers();
  Session opened(model.graph, settings.session);
  opened.ForgetInitialValues(model.graph);
  return opened;
}

// A run that went on without the arrays of its ranks would lose them.
Recipe StoredRun::RecipeOfRanks(bool all_arrays_count) const {
  Recipe recipe;
  if (reservoir) recipe[kReservoirSetting] = std::to_string(settings.reservoir);
  if (reservoir || all_arrays_count) recipe[kOwnersSetting] = std::to_string(session.workers());
  return recipe;
}

void StoredRun::Adopt(LoopState restored) {
  if (reservoir) {
    OrEndJob(settings.session.communicator.get(), [&] { reservoir->SetState(restored.own); });
    for (const auto& [name, array] : reservoir->State()) restored.own.erase(name);
  }
  loop = std::move(restored);
}

TensorMap StoredRun::OwnArrays() const {
  TensorMap own = reservoir ? reservoir->State() : TensorMap();
  own.insert(loop.own.begin(), loop.own.end());
  return own;
}

LoopState StoredRun::StateToSave() const {
  LoopState state = loop;
  state.own = OwnArrays();
  if (reservoir) state.recipe[kReservoirSetting] = std::to_string(settings.reservoir);
  return state;
}

void StoredRun::Keep(const std::string& name, const Tensor& array) {
  if (name.empty() || Printable(name) != name) Fail("an array cannot be kept as '{}'", name);
  loop.own[kKeptPrefix + name] = array.Clone();
}

bool StoredRun::has_kept() const {
  const auto first = loop.own.lower_bound(kKeptPrefix);
  return first != loop.own.end() && first->first.starts_with(kKeptPrefix);
}

Tensor StoredRun::Kept(const std::string& name) const {
  if (const auto kept = loop.own.find(kKeptPrefix + name); kept != loop.own.end())
    return kept->second;
  const auto owners = loop.recipe.find(kOwnersSetting);
  if (owners != loop.recipe.end() && owners->second != std::to_string(session.workers())) {
    Fail("the checkpoint has the arrays of {} ranks, so {} cannot get '{}' back", owners->second,
         session.workers(), name);
  }
  Fail("no array has been kept as '{}', here or before the checkpoint", name);
}

// Calls `load`, on a new session if the file that `field` is to name needs an earlier import.
void StoredRun::LoadStored(std::string ModelOptions::*field, const std::string& path,
                           const std::function<void(Session&)>& load) {
  try {
    load(session);
  } catch (const InputError&) {
    if (!model.onnx) throw;
    ModelOptions how = HowToLoad();
    how.resume = how.weights = "";
    how.*field = path;
    const LoadedModel earlier = LoadModel(settings.file, how);
    if (earlier.import_version == model.import_version) throw;
    Session other(earlier.graph, session.options());
    load(other);
    session = std::move(other);
    model = earlier;
  }
}

TensorMap StoredRun::WeightsForAll(bool best) {
  const TensorMap last = session.GatherWeights();
  return ParseArrays(OnChief(settings.session.communicator.get(), [&] {
    const std::optional<RunFolder::Best> found = best && folder ? folder->best() : std::nullopt;
    return SerializeArrays(found ? ReadWeights(found->path) : last);
  }));
}

void StoredRun::SaveWeights(const std::string& path) {
  const std::string saved = OnChief(settings.session.communicator.get(), [&] {
    const std::optional<RunFolder::Best> best = folder ? folder->best() : std::nullopt;
    if (!best) return "";
    SaveModelFrom(best->path, session, path, model.onnx);
    return "the best";
  });
  if (saved.empty()) SaveModel(session, path, model.onnx);
}

void StoredRun::LoadWeights(const std::string& path) {
  LoadStored(&ModelOptions::weights, path, [&](Session& into) { gr::LoadWeights(into, path); });
}

void StoredRun::Checkpoint() {
  if (!folder) Fail("a checkpoint needs a folder: open the session with the option run-dir");
  folder->Save(session, StateToSave());
}

void StoredRun::SaveCheckpoint(const std::string& path) {
  OnChief(settings.session.communicator.get(), [&] {
    if (Extension(path) != ".safetensors")
      Fail("{}: expected a name that ends in .safetensors", path);
    return "";
  });
  gr::SaveCheckpoint(session, path, StateToSave());
}

void StoredRun::LoadCheckpoint(const std::string& path) {
  LoopState restored;
  LoadStored(&ModelOptions::resume, path, [&](Session& into) {
    restored = RestoreCheckpoint(into, path, RecipeOfRanks(/*all_arrays_count=*/false));
  });
  Adopt(std::move(restored));
}

}  // namespace gr
