#include "graphrun/train/trainer/trainer.h"

#include <algorithm>
#include <atomic>

#include "graphrun/runtime/comm/job.h"
#include "graphrun/runtime/failures.h"
#include "graphrun/runtime/own_feeds.h"
#include "graphrun/runtime/session_options.h"
#include "graphrun/train/tensorboard.h"
#include "graphrun/train/trainer/stored_run.h"
#include "graphrun/train/trainer/whole_data.h"

namespace gr {
namespace {

static_assert(std::atomic<bool>::is_always_lock_free, "a signal handler may cancel");

using JoinJobFor = std::function<std::shared_ptr<Communicator>(const TrainerSettings&)>;

std::shared_ptr<Communicator> JobOfLauncher(const TrainerSettings& settings) {
  JobOptions job = settings.join ? JobFromEnvironment().value_or(JobOptions()) : JobOptions();
  if (job.ps_tasks > 0) Fail("join=1 cannot take part in async mode");
  job.timeout_seconds = settings.timeout_seconds.value_or(job.timeout_seconds);
  return job.size > 1 ? JoinJob(job) : nullptr;
}

// It joins even with wrong options, so that the others hear of them.
TrainerSettings JoinedSettings(const std::string& path, const std::string& options,
                               const JoinJobFor& join) {
  TrainerSettings settings;
  settings.file = path;
  std::exception_ptr refusal;
  try {
    ReadOptionsToOpen(options, settings);
  } catch (const InputError&) {
    refusal = std::current_exception();
  }
  SessionOptions& session = settings.session;
  session.communicator = join(settings);
  Communicator* const workers = WorkersOf(session);
  // With these, ranks that differ would go different ways.
  AgreeOnCall(workers,
              fmt::format("open with run-dir={:d} weights={:d} reservoir={} checkpoint-every={}",
                          !settings.run_dir.empty(), !settings.weights.empty(), settings.reservoir,
                          settings.checkpoint_every),
              refusal);
  if (workers == nullptr) return settings;
  CheckOnAll(workers, "open", [&] {
    if (!session.devices.empty()) ParseDeviceList(session.devices);
  });
  session = ShareMachine(*workers, session);
  return settings;
}

std::vector<std::string> InputsInOrder(const Session& session) {
  std::vector<std::string> names;
  for (const Node& node : session.graph().nodes) {
    if (!node.is_input() || !session.inputs().contains(PublicName(node))) continue;
    if (std::ranges::count(names, PublicName(node)) == 0) names.push_back(PublicName(node));
  }
  return names;
}

}  // namespace

class Trainer::Impl {
 public:
  explicit Impl(const TrainerSettings& settings)
      : workers(WorkersOf(settings.session)),
        // What throws on one rank alone ends the job by itself, or by the communicator's end.
        run(settings, [this](const std::string& warning) { Note("warning: " + warning); }),
        input_names(InputsInOrder(run.session)) {}

  // A job may open thousands of files, and nobody need ever take the notes.
  void Note(const std::string& line) {
    constexpr size_t kMostNotes = 100;
    if (notes.size() < kMostNotes) notes.push_back(Printable(line));
  }

  Feeds Named(Feeds feeds) const {
    auto input = input_names.begin();
    for (Feed& feed : feeds) {
      if (!feed.name.empty()) continue;
      while (input != input_names.end() && std::ranges::count(feeds, *input, &Feed::name) > 0)
        ++input;
      if (input == input_names.end()) {
        Fail("{} arrays are too many for the inputs {}", feeds.size(), Join(input_names));
      }
      feed.name = *input;
    }
    return feeds;
  }

  // For rows that the host keeps or shuffles.
  Feeds NamedOnHost(Feeds feeds) {
    for (Feed& feed : feeds) feed.value = run.session.OnHost(feed.value);
    return Named(std::move(feeds));
  }

  // For work before a call's first exchange, which a refusal then takes the place of.
  template <typename Work>
  auto OrRefuse(const Work& work) {
    try {
      return work();
    } catch (const std::exception&) {
      AgreeOnCall(workers, "", std::current_exception());
      throw;
    }
  }

  void ExpectToTrain() {
    ExpectNoFit();
    if (run.settings.checkpoint_every > 0 && run.has_kept()) {
      Fail(
          "checkpoint-every could save the kept arrays of another step; leave it out, and make "
          "each checkpoint yourself, after keeping them");
    }
    if (cancel_wanted.load(std::memory_order_relaxed) && cancel_wanted.exchange(false))
      throw Cancelled();
  }

  void ExpectNoFit() const {
    if (is_fitting)
      Fail("while a fit is under way, a callback cannot train, load, or add to the run folder");
  }

  bool TakesOwnRows() const { return run.settings.session.communicator && !input_names.empty(); }

  std::optional<Metrics> Step(const Feeds& rows) {
    Session& session = run.session;
    if (run.folder && session.is_chief() && !curves.on_step) {
      OrRefuse([&] { curves = WriteTensorBoard(run.folder->path(), session); });
    }
    if (input_names.empty()) AgreeOnCall(workers, "train");
    std::optional<Metrics> metrics = TakesOwnRows() ? session.TrainOwn(rows) : session.Train(rows);
    if (!metrics) return metrics;
    run.loop.train.clear();
    run.loop.eval.clear();
    const int64_t every = run.settings.checkpoint_every;
    try {
      if (every > 0 && session.step() % every == 0) run.Checkpoint();
      if (curves.on_step)
        curves.on_step({.step = session.step(), .epoch = session.epoch() + 1}, *metrics);
    } catch (const InputError& error) {
      Fail<RunError>("step {} has been taken, but: {}", session.step(), error.what());
    }
    return metrics;
  }

  Reservoir& reservoir() {
    if (!run.reservoir) Fail("there is no reservoir: open the session with reservoir=ROWS");
    return *run.reservoir;
  }

  TrainerSettings SettingsWith(const std::string& options) const {
    TrainerSettings settings = run.settings;
    ReadOptionsOfData(options, settings);
    return settings;
  }

  ModelDataOptions Reading(const TrainingSettings& settings) {
    ModelDataOptions reading = ModelDataOptionsOf(settings);
    reading.on_note = [this](const std::string& line) { Note(line); };
    return reading;
  }

  // For a call that replaces the session's state.
  void AgreeToLoad(const char* call) {
    CheckOnAll(workers, call, [&] { ExpectNoFit(); });
    curves = {};
  }

  std::vector<std::string> notes;
  // Null outside a job.
  Communicator* const workers;
  StoredRun run;
  const std::vector<std::string> input_names;
  // TensorBoard's, for the steps outside Fit().
  FitCallbacks curves;
  std::atomic<bool> cancel_wanted = false;
  bool is_fitting = false;
};

Trainer::Trainer(const std::string& path, const std::string& options,
                 std::shared_ptr<Communicator> workers)
    : impl_(std::make_unique<Impl>(
          JoinedSettings(path, options, [&](const TrainerSettings& settings) {
            return workers ? std::move(workers) : JobOfLauncher(settings);
          }))) {}

Trainer::Trainer(const std::string& path, const std::string& options, MpiHandle ranks)
    : impl_(std::make_unique<Impl>(
          JoinedSettings(path, options, [&](const TrainerSettings& settings) {
            return JoinMpi(ranks, settings.timeout_seconds.value_or(kMpiTimeoutSeconds));
          }))) {}

Trainer::~Trainer() = default;

std::optional<Metrics> Trainer::Train(Feeds rows) {
  return impl_->Step(impl_->OrRefuse([&] {
    impl_->ExpectToTrain();
    return impl_->Named(std::move(rows));
  }));
}

std::optional<Metrics> Trainer::Evaluate(Feeds rows) {
  rows = impl_->OrRefuse([&] { return impl_->Named(std::move(rows)); });
  if (input_names().empty()) AgreeOnCall(impl_->workers, "evaluate");
  std::optional<Metrics> metrics =
      impl_->TakesOwnRows() ? session().EvaluateOwn(rows) : session().Evaluate(rows);
  loop().eval = metrics.value_or(Metrics());
  return metrics;
}

TensorMap Trainer::Run(Feeds rows, const std::vector<std::string>& fetches) {
  rows = impl_->Named(std::move(rows));
  return impl_->workers != nullptr ? session().RunAlone(rows, fetches)
                                   : session().Run(rows, fetches);
}

FitOptions Trainer::FitOptionsFor(const std::string& options) const {
  return FitOptionsOf(impl_->SettingsWith(options), impl_->run.session.placed());
}

FitResult Trainer::Fit(Feeds data, Feeds eval_data, const std::string& options,
                       const FitCallbacks& callbacks) {
  Impl& self = *impl_;
  TrainerSettings settings;
  FitOptions fit;
  self.OrRefuse([&] {
    self.ExpectNoFit();
    if (self.run.folder && session().step() < self.run.folder->step()) {
      Fail("{}: the folder is at step {}, so a fit cannot go on in it from step {}; use another",
           self.run.folder->path(), self.run.folder->step(), session().step());
    }
    settings = self.SettingsWith(options);
    fit = FitOptionsOf(settings, session().placed());
    data = self.NamedOnHost(std::move(data));
    eval_data = self.NamedOnHost(std::move(eval_data));
  });
  AgreeOnCall(self.workers,
              fmt::format("fit with epochs={} steps={} batch={} shuffle={:d}",
                          fit.epochs.value_or(-1), fit.steps.value_or(-1), fit.batch, fit.shuffle));
  const TrainingData all = DataToFit(session(), data, eval_data, settings, self.Reading(settings));
  // A fit would restore a checkpoint of step 0, and so undo any weights that were loaded since.
  if (self.run.folder && self.run.folder->towers() > 0 && session().step() == 0)
    self.run.Checkpoint();

  bool cancelled = false;
  const auto should_stop = [&] {
    return cancelled = cancelled || self.cancel_wanted.exchange(false);
  };
  fit.eval_data = all.eval;
  fit.callbacks = {callbacks, {.should_stop = should_stop}};
  // A CPU gains nothing by it, and can so stop at once.
  fit.overlap_steps = ParseDeviceList(session().options().devices).gpu;
  fit.run_folder = self.run.folder ? &*self.run.folder : nullptr;
  fit.own = [&] { return self.run.OwnArrays(); };
  self.curves = {};
  self.is_fitting = true;
  const auto end_fit = [](Impl* impl) { impl->is_fitting = false; };
  const std::unique_ptr<Impl, decltype(end_fit)> at_end(&self, end_fit);
  FitResult result = gr::Fit(session(), all.train, fit);
  loop() = {.train = result.train, .eval = result.eval, .own = std::move(loop().own)};
  AgreeOnCall(self.workers, "end the fit",
              cancelled ? std::make_exception_ptr(Cancelled()) : nullptr);
  return result;
}

Metrics Trainer::EvaluateAll(Feeds data, const std::string& options) {
  TrainerSettings settings;
  int64_t batch = 0;
  impl_->OrRefuse([&] {
    // Files that the call names count for more than any that it was opened with.
    TrainerSettings named;
    ReadOptionsOfData(options, named);
    const bool names_files = !named.data.empty() || !named.eval_data.empty();
    if (names_files && !data.empty()) Fail("give arrays or files, not both");
    settings = impl_->SettingsWith(options);
    if (names_files) {
      settings.eval_data = named.eval_data;
      settings.sources.eval_fraction = named.sources.eval_fraction;
    }
    batch = GlobalBatch(settings, session().placed());
    data = impl_->NamedOnHost(std::move(data));
  });
  AgreeOnCall(impl_->workers, fmt::format("evaluate all with batch={}", batch));
  const Dataset all = DataToEvaluate(session(), data, settings, impl_->Reading(settings));
  return loop().eval = gr::Evaluate(session(), all, batch);
}

void Trainer::Remember(Feeds rows) { impl_->reservoir().Add(impl_->NamedOnHost(std::move(rows))); }

std::optional<Metrics> Trainer::TrainOnSample() {
  impl_->OrRefuse([&] { impl_->ExpectToTrain(); });
  const Feeds sample =
      impl_->reservoir().Sample(GlobalBatch(impl_->run.settings, session().placed()));
  if (sample.empty() && impl_->workers == nullptr) return std::nullopt;
  return impl_->Step(sample);
}

void Trainer::Cancel() { impl_->cancel_wanted = true; }
void Trainer::ForgetCancel() { impl_->cancel_wanted = false; }

void Trainer::Refuse(const std::exception_ptr& cause) {
  AgreeOnCall(impl_->workers, "", cause);
  Fail("a refusal needs a cause");
}

void Trainer::SetWeights(const TensorMap& weights) {
  AgreeOnCall(impl_->workers, "set weights");
  session().SetWeights(weights);
}

void Trainer::SaveWeights(const std::string& path) {
  AgreeOnCall(impl_->workers, "save weights");
  impl_->run.SaveWeights(path);
}

TensorMap Trainer::Weights(bool best) {
  const bool is_best = best && !impl_->run.settings.keep_best.empty();
  if (!is_best && !session().options().placer.shard_weights) return session().Weights();
  AgreeOnCall(impl_->workers, "get the weights");
  return impl_->run.WeightsForAll(is_best);
}

void Trainer::LoadWeights(const std::string& path) {
  impl_->AgreeToLoad("load weights");
  impl_->run.LoadWeights(path);
}

void Trainer::Checkpoint() {
  CheckOnAll(impl_->workers, "checkpoint", [&] { impl_->ExpectNoFit(); });
  impl_->run.Checkpoint();
}

void Trainer::SaveCheckpoint(const std::string& path) {
  AgreeOnCall(impl_->workers, "save checkpoint");
  impl_->run.SaveCheckpoint(path);
}

void Trainer::LoadCheckpoint(const std::string& path) {
  impl_->AgreeToLoad("load checkpoint");
  impl_->run.LoadCheckpoint(path);
}

void Trainer::Keep(const std::string& name, const Tensor& array) {
  impl_->run.Keep(name, session().OnHost(array));
}
Tensor Trainer::Kept(const std::string& name) const { return impl_->run.Kept(name); }

LoopState& Trainer::loop() { return impl_->run.loop; }
Session& Trainer::session() { return impl_->run.session; }
const Session& Trainer::session() const { return impl_->run.session; }
bool Trainer::has_run_folder() const { return impl_->run.folder.has_value(); }
const std::vector<std::string>& Trainer::input_names() const { return impl_->input_names; }
std::vector<std::string> Trainer::TakeNotes() { return std::exchange(impl_->notes, {}); }

}  // namespace gr
