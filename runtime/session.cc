#include "graphrun/runtime/session.h"

#include <malloc.h>

#include <algorithm>
#include <deque>
#include <set>

#include "graphrun/base/float_mode.h"
#include "graphrun/base/messages.h"
#include "graphrun/runtime/comm/wire.h"
#include "graphrun/runtime/compare_workers.h"
#include "graphrun/runtime/compiler/calls.h"
#include "graphrun/runtime/compiler/checksum.h"
#include "graphrun/runtime/compiler/lower_collectives.h"
#include "graphrun/runtime/compiler/memory_checks.h"
#include "graphrun/runtime/compiler/replica_rounds.h"
#include "graphrun/runtime/cpu/backend.h"
#include "graphrun/runtime/failures.h"
#include "graphrun/runtime/own_feeds.h"
#include "graphrun/runtime/plan_cache.h"
#include "graphrun/runtime/session_internal.h"
#include "graphrun/runtime/session_options.h"

namespace gr {
namespace {

// Steps count in the low half of the random counter's range, and all other calls in the high half.
// Those that a worker makes alone count down from the top.
constexpr int64_t kOtherCalls = int64_t{1} << 31;

std::unique_ptr<Backend> OpenBackend(std::unique_ptr<Backend> backend,
                                     const SessionOptions& options, const Placement& own) {
  if (!backend) {
    const DeviceList devices = ParseDeviceList(options.devices);
    if (devices.gpu && own.devices.size() > devices.ids.size()) {
      Fail("a session on GPUs cannot also stand in for the ps or input device {}",
           own.devices.back().name);
    }
    backend =
        devices.gpu ? MakeGpuBackend(devices.ids, options.gpu) : MakeCpuBackend(options.threads);
  }
  backend->Attach({WorkersOf(options), options.observer.get()});
  return backend;
}

int64_t Counter(int64_t count) {
  if (count < 0) Fail("a session cannot count {} steps, epochs or calls", count);
  return count;
}

const GraphDef& Plannable(const GraphDef& placed) {
  ExpectMemoryToPlan(placed);
  return placed;
}

std::string NameOfCall(CallKind kind, int64_t epoch) {
  return (kind == CallKind::kTrain ? "train" : "evaluate") +
         (epoch > 0 ? " after epoch " + std::to_string(epoch) : "");
}

WorkerMap WorkerMapOf(const GraphDef& placed, const Communicator* workers) {
  return workers != nullptr ? WorkerMap(placed, workers->rank(), workers->size())
                            : WorkerMap(placed, 0, 1);
}

}  // namespace

class Session::Impl {
 public:
  Impl(const GraphDef& graph, const SessionOptions& given, std::unique_ptr<Backend> backend)
      : options(WithDefaults(graph, given)),
        workers(WorkersOf(options)),
        placed(Placed(graph, options,
                      workers != nullptr ? std::optional(workers->rank()) : std::nullopt)),
        worker_map(WorkerMapOf(placed, workers)),
        inputs(InputsOf(placed)),
        input_recipe(graph.defaults.input_recipe),
        lacks_rate_(!given.rate && graph.defaults.rate == 0 && ReadsRate(graph)),
        has_data_sizes_(std::ranges::any_of(
            placed.nodes, [](const Node& node) { return node.op->decides_size; })),
        repeats_(std::ranges::count(placed.metrics, reserved::kAgain, &MetricDef::name) > 0),
        tower_(graph.placement ? std::nullopt : std::optional(graph)),
        backend_(OpenBackend(std::move(backend), options, worker_map.own_placement())),
        lowered_(Lowered(Plannable(placed))),
        variables_(placed, graph, options.seed, *backend_, worker_map, workers) {
    options.towers = placed.placement->towers;
  }

  void StartTrain(const Call& call) {
    if (started_ - finished_ + std::ssize(waiting_) == kRunsInFlight) {
      Fail("finish a step first: at most {} may be unfinished", kRunsInFlight);
    }
    if (placed.updates.empty()) Fail("the graph has no updates, so there is nothing to train");
    if (lacks_rate_) Fail("the graph has no default learning rate, and none was given");
    if (!may_train_) ExpectNoUnjoinedJob(options);
    may_train_ = true;
    if (has_data_sizes_ || repeats_) {
      waiting_.push_back({{call.batches.begin(), call.batches.end()}, call, epoch, stop_wanted});
      return;
    }
    const int64_t number = step + (started_ - finished_);
    Start(call, ScalarsFor(number, number % kOtherCalls, epoch, stop_wanted));
  }

  void FinishTrain(Metrics& metrics) {
    if (started_ == finished_ && waiting_.empty()) Fail("there is no step to finish");
    try {
      waiting_.empty() ? FinishMetrics(metrics) : RunWaitingStep(metrics);
      ++step;
    } catch (const Error&) {
      waiting_.clear();
      RethrowAt(fmt::format("step {}", step + 1), std::current_exception());
    }
  }

  Metrics Train(const Call& call) {
    ExpectIdle();
    StartTrain(call);
    Metrics metrics;
    FinishTrain(metrics);
    return metrics;
  }

  Metrics Evaluate(const Call& call) {
    StartOther(call);
    Metrics metrics;
    FinishMetrics(metrics);
    return metrics;
  }

  TensorMap Run(CallKind kind, const Feeds& batch, std::vector<std::string> names) {
    if (names.empty()) {
      for (const OutputDef& output : placed.outputs) names.push_back(output.name);
    }
    if (names.empty()) Fail("the graph has no outputs; name the nodes to fetch");
    std::vector<Tensor> results;
    StartOther({kind, {&batch, 1}, false, names}, &results);
    Finish(results);
    TensorMap named;
    for (size_t i = 0; i < names.size(); ++i) named[names[i]] = std::move(results[i]);
    return named;
  }

  Metrics OnTowers(CallKind kind, std::vector<Feeds> own) {
    ExpectIdle();
    for (Feeds& batch : own) batch = ReadableForWorkers(std::move(batch));
    return OnAllTowers(kind,
                       JoinTowerBatches(NameOfCall(kind, epoch), own, inputs, worker_map, workers));
  }

  std::optional<Metrics> OnOwnRows(CallKind kind, const Feeds& own) {
    ExpectIdle();
    const std::optional<std::vector<Feeds>> batches = JoinWorkerBatches(
        NameOfCall(kind, epoch), ReadableForWorkers(own), inputs, worker_map, workers);
    return batches ? std::optional(OnAllTowers(kind, *batches)) : std::nullopt;
  }

  SessionState State(bool as_views) {
    return {variables().GatherAll(as_views), step, epoch, other_calls};
  }

  void SetState(const SessionState& state, const TensorsOnDemand& values) {
    ExpectIdle();
    const auto told = wire::Parse<wire::Counters>(OnChief(workers, [&] {
      wire::Counters counters;
      counters.set_step(Counter(state.step));
      counters.set_epoch(Counter(state.epoch));
      counters.set_other_calls(Counter(state.other_calls));
      return wire::Serialize(counters);
    }));
    variables_.SetAll(values);
    step = told.step();
    epoch = told.epoch();
    other_calls = told.other_calls();
  }

  Tensor PinnedTensor(const TensorType& type) {
    if (!type.shape.is_static()) Fail("a tensor cannot have the shape {}", ToString(type.shape));
    const std::shared_ptr<void> data = backend_->Allocate(kHostMemory, type.bytes());
    std::fill_n(static_cast<char*>(data.get()), type.bytes(), 0);
    return Tensor::View(type, data.get(), data);
  }

  void ForgetInitialValues(Graph given) {
    InitialValueDropper dropper;
    for (int n = 0; n < std::ssize(given.def().nodes); ++n) {
      if (Node node = given.def().nodes[n]; dropper.Drop(node)) given.SetAttrs(n, node.attrs);
    }
    for (GraphDef* def : {&placed, &lowered_, tower_ ? &*tower_ : &placed}) {
      for (Node& node : def->nodes) dropper.Drop(node);
    }
    // They lay between the graph's nodes, where the allocator would keep their pages.
    malloc_trim(0);
  }

  const GraphDef& graph() const { return tower_ ? *tower_ : placed; }

  Backend& backend() { return *backend_; }

  Variables& variables() {
    ExpectIdle();
    return variables_;
  }

  SessionOptions options;
  // Null outside a job.
  Communicator* const workers;
  GraphDef placed;
  const WorkerMap worker_map;
  const InputTypes inputs;
  std::string input_recipe;
  int64_t step = 0;
  int64_t epoch = 0;
  int64_t other_calls = 0;
  bool stop_wanted = false;
  bool stop_agreed = false;

 private:
  struct Flight {
    CachedPlan* plan = nullptr;
    RunInputs inputs;
  };

  struct WaitingStep {
    std::vector<Feeds> batches;
    Call call;
    int64_t epoch;
    bool stop_wanted;
  };

  // The metrics are those of the first run. If a later one fails, the step is undone.
  void RunWaitingStep(Metrics& metrics) {
    WaitingStep waiting = std::move(waiting_.front());
    waiting_.pop_front();
    waiting.call.batches = waiting.batches;
    const auto run = [&](Metrics& into) {
      Start(waiting.call, ScalarsFor(step, step % kOtherCalls, waiting.epoch, waiting.stop_wanted));
      FinishMetrics(into);
    };
    const TensorMap before = repeats_ ? variables_.GatherAll(/*as_views=*/false) : TensorMap();
    run(metrics);
    try {
      for (Metrics later; again_;) run(later);
    } catch (const InputError&) {
      variables_.SetAll(OnDemand(before));
      throw;
    } catch (const NumericsError&) {
      variables_.SetAll(OnDemand(before));
      throw;
    }
  }

  void ExpectIdle() const {
    if (started_ != finished_ || !waiting_.empty())
      Fail("call FinishTrain() first: a step is unfinished");
  }

  Flight& Oldest() { return flights_[finished_ % kRunsInFlight]; }

  Communicator* WorkersIn(CallKind kind) const {
    return kind == CallKind::kRunAlone ? nullptr : workers;
  }

  // Before the workers tell each other their shapes, the host converts feeds and sends those
  // without rows.
  Feeds ReadableForWorkers(Feeds batch) {
    for (auto& [name, value] : batch) {
      const auto input = inputs.find(name);
      if (workers != nullptr && input != inputs.end() &&
          (input->second.dtype != value.dtype() || !HasRows(input->second.shape)))
        value = OrEndJob(workers, [&, &feed = value] { return Readable(feed, *backend_); });
    }
    return batch;
  }

  // A replica plans only for its own shapes, so the others must be told if those are refused. That
  // takes an exchange, which all leave out for shapes that have passed before.
  void AgreeOnPlans(const Call& call) {
    constexpr size_t kMostRemembered = 4096;
    RunningChecksum shapes;
    for (const Feeds& batch : call.batches) {
      for (const auto& [name, value] : batch) {
        shapes.Add(name);
        shapes.Add(value.type());
      }
    }
    const std::pair key(call.kind, shapes.value());
    if (planned_by_all_.contains(key)) return;
    std::exception_ptr refusal;
    OrEndJob(workers, [&] {
      try {
        PlanFor(call);
      } catch (const InputError&) {
        refusal = std::current_exception();
      }
    });
    AgreeOnCall(workers, "plan", refusal);
    if (planned_by_all_.size() == kMostRemembered) planned_by_all_.clear();
    planned_by_all_.insert(key);
  }

  Metrics OnAllTowers(CallKind kind, const std::vector<Feeds>& batches) {
    const Call call{kind, batches, true};
    if (placed.placement->replicas > 1) AgreeOnPlans(call);
    return kind == CallKind::kTrain ? Train(call) : Evaluate(call);
  }

  void StartOther(const Call& call, std::vector<Tensor>* results = nullptr) {
    ExpectIdle();
    const int64_t number = call.kind == CallKind::kRunAlone
                               ? kOtherCalls - 1 - calls_alone_++ % kOtherCalls
                               : other_calls++ % kOtherCalls;
    Start(call, ScalarsFor(step, kOtherCalls + number, epoch, stop_wanted), results);
  }

  RunScalars ScalarsFor(int64_t step_number, int64_t random_counter, int64_t in_epoch,
                        bool stop) const {
    return {step_number,
            in_epoch,
            *options.rate,
            {static_cast<int64_t>(options.seed), random_counter},
            {.random_counter = random_counter, .epoch = in_epoch, .stop_wanted = stop ? 1 : 0}};
  }

  // Computes each size that the call needs and that is not `known`, by a run with the same feeds
  // and the same random numbers.
  void SettleSizes(Call& call, const RunScalars& scalars, DataSizes& known) {
    std::set<std::string> names;
    OrEndJob(WorkersIn(call.kind), [&] {
      const DefaultFloatMode float_mode;
      const CachedCall& cached = plans_.CallFor(
          call, [&](const CachedCall& first) { return NewCall(call, first.fetches); });
      for (const Node& node : cached.symbolic->graph().nodes) {
        if (node.is_input() && reserved::BaseName(node.source) == reserved::kSize)
          names.emplace(reserved::InputOf(node.source));
      }
    });
    for (const std::string& name : names) {
      if (!known.contains(name)) {
        // A graph that came placed has the node only under the names of its copies.
        const std::string fetch =
            tower_ ? name : std::ranges::find(placed.nodes, name, PublicName)->name;
        const CallKind kind = call.kind == CallKind::kTrain      ? CallKind::kRunTraining
                              : call.kind == CallKind::kEvaluate ? CallKind::kRun
                                                                 : call.kind;
        Call probe = {kind, call.batches, call.per_tower, {&fetch, 1}, call.rows};
        SettleSizes(probe, scalars, known);
        std::vector<Tensor> results;
        Launch(probe, scalars, &results);
        Finish(results);
        known[name] = results[0].data<int64_t>()[0];
      }
      call.sizes[name] = known[name];
    }
  }

  void Start(Call call, const RunScalars& scalars, std::vector<Tensor>* results = nullptr) {
    if (DataSizes known; has_data_sizes_) SettleSizes(call, scalars, known);
    Launch(call, scalars, results);
  }

  // Makes the `results`, if given, before the run is under way, as there may be no memory for them.
  void Launch(const Call& call, const RunScalars& scalars, std::vector<Tensor>* results) {
    Flight& flight = flights_[started_ % kRunsInFlight];
    flight.inputs.scalars = scalars;
    std::exception_ptr refusal;
    OrEndJob(WorkersIn(call.kind), [&] {
      try {
        flight.plan = &PlanFor(call);
      } catch (const InputError&) {
        // All workers have been told all shapes, so each finds this fault, and none waits.
        if (!call.per_tower || placed.placement->replicas > 1) throw;
        refusal = std::current_exception();
        return;
      }
      if (results != nullptr) *results = flight.plan->prepared->NewResults();
      flight.plan->prepared->Start(call.batches, flight.inputs);
    });
    if (refusal) std::rethrow_exception(refusal);
    ++started_;
  }

  // Returns whether any worker wanted to stop.
  bool Finish(std::vector<Tensor>& results) {
    const Flight& flight = Oldest();
    PreparedCall& prepared = *flight.plan->prepared;
    const CallKind kind = flight.plan->call->kind;
    ++finished_;
    const int64_t later = started_ - finished_;
    Communicator* const job = WorkersIn(kind);
    const std::optional<InstructionFailure> failure = OrEndJob(job, [&] {
      std::optional<InstructionFailure> own = prepared.Finish(results);
      if (own) DropUnfinished();
      return own;
    });
    if (failure) {
      plans_.CountAsLargest(*flight.plan);
      if (kind != CallKind::kTrain) prepared.Explain(*failure, flight.inputs);
      prepared.Retry(*failure, flight.inputs, results);
    }
    return OrEndJob(job, [&] {
      const bool stop = prepared.ReadNotes(results, flight.inputs);
      if (failure && later > 0) {
        --finished_;
        Oldest().plan->prepared->Restart(Oldest().inputs);
      }
      return stop;
    });
  }

  void DropUnfinished() {
    while (started_ != finished_) {
      CachedPlan& plan = *Oldest().plan;
      ++finished_;
      plan.prepared->Finish(plan.metric_totals);
    }
  }

  void FinishMetrics(Metrics& metrics) {
    std::vector<Tensor>& totals = Oldest().plan->metric_totals;
    const bool trains = Oldest().plan->call->kind == CallKind::kTrain;
    stop_agreed = Finish(totals);
    const auto is_there = [&](const MetricDef& metric) { return metrics.contains(metric.name); };
    if (metrics.size() != placed.metrics.size() || !std::ranges::all_of(placed.metrics, is_there)) {
      metrics.clear();
    }
    auto total = totals.begin();
    for (const MetricDef& metric : placed.metrics) {
      if (repeats_ && metric.name == reserved::kAgain) {
        again_ = trains && (total++)->At(0) != 0;
        continue;
      }
      const double sum = (total++)->At(0);
      metrics[metric.name] = metric.weight ? Metric::Mean(sum, (total++)->At(0)) : Metric::Sum(sum);
    }
  }

  CachedPlan& PlanFor(const Call& call) {
    if (CachedPlan* known = plans_.Find(call)) return *known;
    const DefaultFloatMode float_mode;
    return plans_.Add(
        call, [&](const CachedCall& first) { return NewCall(call, first.fetches); },
        [&](CachedPlan& plan) {
          plan.prepared = Prepare(call, plan);
          if (call.fetches_metrics()) plan.metric_totals = plan.prepared->NewResults();
        });
  }

  std::unique_ptr<SymbolicCall> NewCall(const Call& call, const std::vector<std::string>& fetches) {
    ExpectMemoryToPlan(placed);
    GraphDef graph = call.fetches_metrics() ? MetricsCall(lowered_, call.kind == CallKind::kTrain)
                     : call.kind == CallKind::kRunAlone
                         ? CallAlone(fetches)
                         : FetchCall(Lowered(PlacedWith(fetches, options)), true);
    graph = WithReplicaRounds(WithSizesAsInputs(std::move(graph), fetches), worker_map,
                              call.kind == CallKind::kTrain);
    return std::make_unique<SymbolicCall>(std::move(graph), *backend_, options.disabled_passes,
                                          WorkersIn(call.kind) != nullptr ? &worker_map : nullptr);
  }

  // One tower in one process has its variables on the same devices as a worker's first tower.
  GraphDef CallAlone(const std::vector<std::string>& fetches) const {
    if (worker_map.TowersOf(worker_map.rank()).count == 0) {
      Fail("worker {} has no tower, and so no weights to run on", worker_map.rank());
    }
    if (worker_map.workers_per_split() > 1)
      Fail("a tower spans several workers, so one cannot run alone");
    if (!tower_ && options.towers > 1) {
      Fail("the graph is already placed, with {} towers, so one cannot run alone", options.towers);
    }
    SessionOptions alone = options;
    alone.towers = 1;
    alone.communicator = nullptr;
    if (workers != nullptr) alone.placer.cluster.reset();
    GraphDef graph = FetchCall(LowerCollectives(PlacedWith(fetches, alone)), false);
    graph.placement->devices = worker_map.own_placement().devices;
    return graph;
  }

  std::unique_ptr<PreparedCall> Prepare(const Call& call, const CachedPlan& plan) {
    SymbolicCall& symbolic = *plan.call->symbolic;
    const bool alone = call.kind == CallKind::kRunAlone;
    const bool training = call.kind == CallKind::kTrain || call.kind == CallKind::kRunTraining;
    const Range own = worker_map.TowersOf(worker_map.rank());
    std::optional<Share> share;
    if (call.rows) share = {*call.rows, own};
    Feeding feeding(inputs, alone ? *symbolic.graph().placement : *placed.placement, plan.batches,
                    call.per_tower, training, share);
    feeding.set_sizes(call.sizes);
    return std::make_unique<PreparedCall>(
        symbolic, std::move(feeding),
        CallSite{*backend_, variables_, worker_map, WorkersIn(call.kind),
                 alone ? static_cast<int>(own.first) : 0});
  }

  GraphDef PlacedWith(const std::vector<std::string>& fetches, const SessionOptions& layout) const {
    if (!tower_) return WithFetches(placed, fetches);
    GraphDef tower = *tower_;
    ExposeFetches(tower, fetches);
    return WithFetches(Placed(tower, layout), fetches);
  }

  GraphDef Lowered(GraphDef graph) const {
    return LowerCollectives(
        ForEveryWorker(std::move(graph), worker_map, backend_->SumsAcrossWorkers()));
  }

  // Training would then go on at the rate 0, and seem to work.
  const bool lacks_rate_;
  // With either, a step takes several runs, and so waits whole for FinishTrain().
  const bool has_data_sizes_;
  const bool repeats_;
  std::deque<WaitingStep> waiting_;
  bool again_ = false;
  bool may_train_ = false;
  // The graph as it was given, unless it was already placed.
  std::optional<GraphDef> tower_;
  const std::unique_ptr<Backend> backend_;
  GraphDef lowered_;
  Variables variables_;
  PlanCache plans_;
  std::set<std::pair<CallKind, uint32_t>> planned_by_all_;
  std::array<Flight, kRunsInFlight> flights_;
  int64_t started_ = 0;
  int64_t finished_ = 0;
  int64_t calls_alone_ = 0;
};

Session::Session(const Graph& graph, const SessionOptions& options)
    : Session(graph, options, nullptr) {}
Session::Session(const Graph& graph, const SessionOptions& options,
                 std::unique_ptr<Backend> backend) {
  const DefaultFloatMode float_mode;
  Communicator* const workers = WorkersOf(options);
  if (workers != nullptr) {
    ExpectLikeWorkers(*workers, graph.def(),
                      OrEndJob(workers, [&] { return WithDefaults(graph.def(), options); }));
  }
  impl_ = OrEndJob(
      workers, [&] { return std::make_unique<Impl>(graph.def(), options, std::move(backend)); });
}
Session::Session(Session&&) noexcept = default;
Session& Session::operator=(Session&&) noexcept = default;
Session::~Session() = default;

Metrics Session::Train(const Feeds& batch) { return impl_->Train({CallKind::kTrain, {&batch, 1}}); }
Metrics Session::TrainShare(const Feeds& share, int64_t rows) {
  return impl_->Train({.kind = CallKind::kTrain, .batches = {&share, 1}, .rows = rows});
}
Metrics Session::TrainTowers(const std::vector<Feeds>& batches) {
  return impl_->OnTowers(CallKind::kTrain, batches);
}
std::optional<Metrics> Session::TrainOwn(const Feeds& own) {
  return impl_->OnOwnRows(CallKind::kTrain, own);
}
void Session::StartTrain(const Feeds& batch) { impl_->StartTrain({CallKind::kTrain, {&batch, 1}}); }
Metrics Session::FinishTrain() {
  Metrics metrics;
  impl_->FinishTrain(metrics);
  return metrics;
}
void Session::set_stop_wanted(bool wanted) { impl_->stop_wanted = wanted; }
bool Session::stop_agreed() const { return impl_->stop_agreed; }

Tensor Session::PinnedTensor(const TensorType& type) { return impl_->PinnedTensor(type); }

void Session::set_stream(void* stream) { impl_->backend().set_host_stream(stream); }
bool Session::LiesOnGpu(const Tensor& tensor) const {
  return tensor.bytes() > 0 && impl_->backend().LiesOnDevice(tensor.raw());
}
Tensor Session::OnHost(const Tensor& tensor) const { return Readable(tensor, impl_->backend()); }

Metrics Session::Evaluate(const Feeds& batch) {
  return impl_->Evaluate({CallKind::kEvaluate, {&batch, 1}});
}
Metrics Session::EvaluateShare(const Feeds& share, int64_t rows) {
  return impl_->Evaluate({.kind = CallKind::kEvaluate, .batches = {&share, 1}, .rows = rows});
}
Metrics Session::EvaluateTowers(const std::vector<Feeds>& batches) {
  return impl_->OnTowers(CallKind::kEvaluate, batches);
}
std::optional<Metrics> Session::EvaluateOwn(const Feeds& own) {
  return impl_->OnOwnRows(CallKind::kEvaluate, own);
}

TensorMap Session::Run(const Feeds& batch, const std::vector<std::string>& fetches, bool training) {
  return impl_->Run(training ? CallKind::kRunTraining : CallKind::kRun, batch, fetches);
}
TensorMap Session::RunAlone(const Feeds& batch, const std::vector<std::string>& fetches) {
  return impl_->Run(CallKind::kRunAlone, batch, fetches);
}

void Session::ForgetInitialValues(const Graph& graph) { impl_->ForgetInitialValues(graph); }
TensorMap Session::Weights() { return impl_->variables().Model(); }
TensorMap Session::GatherWeights() { return impl_->variables().GatherModel(); }
void Session::SetWeights(const TensorMap& weights) {
  TensorsOnDemand values;
  for (const auto& named : weights)
    values[named.first] = {named.second.type(), [&] { return OnHost(named.second); }};
  impl_->variables().SetModel(values);
}
Tensor Session::Variable(const std::string& name) { return impl_->variables().Get(name); }
void Session::SetVariable(const std::string& name, const Tensor& value) {
  impl_->variables().Set(name, OnHost(value));
}
SessionState Session::State() { return impl_->State(/*as_views=*/false); }
void Session::SetState(const SessionState& state) {
  impl_->SetState(state, OnDemand(state.variables));
}

int Session::rank() const { return impl_->worker_map.rank(); }
int Session::workers() const { return impl_->worker_map.workers(); }
Range Session::own_towers() const { return impl_->worker_map.TowersOf(rank()); }
std::vector<Range> Session::ShareOf(int64_t rows) const {
  std::vector<Range> joined;
  for (const Range& range : Share{rows, own_towers()}.Ranges(*placed().placement)) {
    if (!joined.empty() && joined.back().first + joined.back().count == range.first) {
      joined.back().count += range.count;
    } else if (range.count > 0) {
      joined.push_back(range);
    }
  }
  return joined;
}

int64_t Session::step() const { return impl_->step; }
int64_t Session::epoch() const { return impl_->epoch; }
void Session::set_epoch(int64_t epoch) { impl_->epoch = Counter(epoch); }
const std::string& Session::input_recipe() const { return impl_->input_recipe; }
void Session::set_input_recipe(std::string recipe) { impl_->input_recipe = std::move(recipe); }
const std::map<std::string, TensorType>& Session::inputs() const { return impl_->inputs; }
const GraphDef& Session::graph() const { return impl_->graph(); }
const GraphDef& Session::placed() const { return impl_->placed; }
const SessionOptions& Session::options() const { return impl_->options; }

void Session::Internal::StartTrainShare(Session& session, const Feeds& share, int64_t rows) {
  session.impl_->StartTrain({.kind = CallKind::kTrain, .batches = {&share, 1}, .rows = rows});
}
void Session::Internal::FinishTrainInto(Session& session, Metrics& metrics) {
  session.impl_->FinishTrain(metrics);
}
SessionState Session::Internal::StateView(Session& session) {
  return session.impl_->State(/*as_views=*/true);
}
void Session::Internal::LendVariables(Session& session, bool model_only,
                                      const std::function<void(const TensorsOnDemand&)>& use) {
  session.impl_->variables().Lend(model_only, use);
}
void Session::Internal::SetWeights(Session& session, const TensorsOnDemand& weights) {
  session.impl_->variables().SetModel(weights);
}
void Session::Internal::SetState(Session& session, const SessionState& counters,
                                 const TensorsOnDemand& variables) {
  session.impl_->SetState(counters, variables);
}
int64_t Session::Internal::other_calls(const Session& session) {
  return session.impl_->other_calls;
}
void Session::Internal::set_other_calls(Session& session, int64_t calls) {
  session.impl_->other_calls = Counter(calls);
}
void Session::Internal::set_step(Session& session, int64_t step) {
  session.impl_->step = Counter(step);
}

}  // namespace gr
