#include "graphrun/runtime/session.h"

#include <algorithm>
#include <list>

#include "graphrun/graph/messages.h"
#include "graphrun/runtime/collectives/lower.h"
#include "graphrun/runtime/devices/cpu.h"
#include "graphrun/runtime/plan/calls.h"
#include "graphrun/runtime/prepared_call.h"
#include "graphrun/runtime/session_options.h"

namespace gr {
namespace {

// Enough for a training loop's full and short batches, several times over.
constexpr size_t kMostPlans = 16;
// Steps count in the low half of the random counter's range, and all other calls in the high half.
constexpr int64_t kOtherCalls = int64_t{1} << 31;

enum class CallKind : uint8_t { kTrain, kEvaluate, kRun, kRunTraining };

// A call as the user made it.
struct Call {
  CallKind kind;
  std::span<const Feeds> batches;
  bool per_tower = false;
  std::span<const std::string> fetches;

  bool fetches_metrics() const { return kind == CallKind::kTrain || kind == CallKind::kEvaluate; }
};

struct CachedPlan {
  CallKind kind;
  bool per_tower;
  std::vector<std::string> fetches;
  std::vector<FeedTypes> batches;
  std::unique_ptr<PreparedCall> prepared;
  // Reused from step to step.
  std::vector<Tensor> metric_totals;

  bool Serves(const Call& call) const {
    const auto same_feed = [](const auto& known, const Feed& feed) {
      return known.first == feed.name && known.second == feed.value.type();
    };
    const auto same_batch = [&](const FeedTypes& known, const Feeds& batch) {
      return std::equal(known.begin(), known.end(), batch.begin(), batch.end(), same_feed);
    };
    return kind == call.kind && per_tower == call.per_tower &&
           std::equal(fetches.begin(), fetches.end(), call.fetches.begin(), call.fetches.end()) &&
           std::equal(batches.begin(), batches.end(), call.batches.begin(), call.batches.end(),
                      same_batch);
  }
};

std::unique_ptr<Backend> MakeBackend(const SessionOptions& options, const Placement& placement) {
  const DeviceList devices = ParseDeviceList(options.devices);
  if (devices.gpu && placement.devices.size() > devices.ids.size()) {
    Fail("a session on GPUs cannot also stand in for the ps or input device {}",
         placement.devices.back().name);
  }
  return devices.gpu ? MakeGpuBackend(devices.ids, options.gpu) : MakeCpuBackend(options.threads);
}

}  // namespace

class Session::Impl {
 public:
  Impl(const GraphDef& graph, const SessionOptions& given, std::unique_ptr<Backend> backend)
      : options(WithDefaults(graph, given)),
        placed(Placed(graph, options)),
        inputs(InputsOf(placed)),
        lacks_rate_(!given.rate && graph.defaults.rate == 0 && ReadsRate(graph)),
        tower_(graph.placement ? std::nullopt : std::optional(graph)),
        lowered_(LowerCollectives(placed)),
        backend_(backend ? std::move(backend) : MakeBackend(options, *placed.placement)),
        variables_(placed, options.seed, *backend_) {
    options.towers = placed.placement->towers;
  }

  void StartTrain(const Call& call) {
    if (started_ - finished_ == kRunsInFlight) {
      Fail("finish a step first: at most {} may be unfinished", kRunsInFlight);
    }
    if (placed.updates.empty()) Fail("the graph has no updates, so there is nothing to train");
    if (lacks_rate_) Fail("the graph has no default learning rate, and none was given");
    const int64_t number = step + (started_ - finished_);
    Start(call, number, number % kOtherCalls);
  }

  Metrics FinishTrain() {
    if (started_ == finished_) Fail("there is no step to finish");
    try {
      Metrics metrics = FinishMetrics();
      ++step;
      return metrics;
    } catch (const Error&) {
      RethrowAt(fmt::format("step {}", step + 1), std::current_exception());
    }
  }

  Metrics Train(const Call& call) {
    ExpectIdle();
    StartTrain(call);
    return FinishTrain();
  }

  Metrics Evaluate(const Call& call) {
    StartOther(call);
    return FinishMetrics();
  }

  TensorMap Run(const Call& call) {
    StartOther(call);
    std::vector<Tensor> results = Oldest().plan->prepared->NewResults();
    Finish(results);
    TensorMap named;
    for (size_t i = 0; i < results.size(); ++i) named[call.fetches[i]] = std::move(results[i]);
    return named;
  }

  Tensor PinnedTensor(const TensorType& type) {
    if (!type.shape.is_static()) Fail("a tensor cannot have the shape {}", ToString(type.shape));
    const std::shared_ptr<void> data = backend_->Allocate(kHostMemory, type.bytes());
    std::fill_n(static_cast<char*>(data.get()), type.bytes(), 0);
    return Tensor::View(type, data.get(), data);
  }

  Variables& variables() {
    ExpectIdle();
    return variables_;
  }

  SessionOptions options;
  const GraphDef placed;
  const InputTypes inputs;
  int64_t step = 0;
  int64_t epoch = 0;
  int64_t other_calls = 0;
  bool stop_wanted = false;
  bool stop_agreed = false;

 private:
  struct Flight {
    CachedPlan* plan = nullptr;
    RunInputs inputs;
    bool stop_wanted = false;
  };

  void ExpectIdle() const {
    if (started_ != finished_) Fail("call FinishTrain() first: a step is unfinished");
  }

  Flight& Oldest() { return flights_[finished_ % kRunsInFlight]; }

  void StartOther(const Call& call) {
    ExpectIdle();
    Start(call, step, kOtherCalls + other_calls++ % kOtherCalls);
  }

  void Start(const Call& call, int64_t step_number, int64_t random_counter) {
    Flight& flight = flights_[started_ % kRunsInFlight];
    flight.plan = &PlanFor(call);
    flight.stop_wanted = stop_wanted;
    flight.inputs.scalars = {
        step_number, epoch, *options.rate, {static_cast<int64_t>(options.seed), random_counter}};
    flight.plan->prepared->Start(call.batches, flight.inputs);
    ++started_;
  }

  void Finish(std::vector<Tensor>& results) {
    const Flight& flight = Oldest();
    ++finished_;
    if (const auto failure = flight.plan->prepared->Finish(results)) {
      DropUnfinished();
      flight.plan->prepared->Explain(*failure, flight.inputs);
    }
    stop_agreed = flight.stop_wanted;
  }

  void DropUnfinished() {
    while (started_ != finished_) {
      CachedPlan& plan = *Oldest().plan;
      ++finished_;
      plan.prepared->Finish(plan.metric_totals);
    }
  }

  Metrics FinishMetrics() {
    std::vector<Tensor>& totals = Oldest().plan->metric_totals;
    Finish(totals);
    Metrics metrics;
    auto total = totals.begin();
    for (const MetricDef& metric : placed.metrics) {
      const double sum = (total++)->At(0);
      metrics[metric.name] = metric.weight ? Metric::Mean(sum, (total++)->At(0)) : Metric::Sum(sum);
    }
    return metrics;
  }

  CachedPlan& PlanFor(const Call& call) {
    const auto found = std::find_if(plans_.begin(), plans_.end(),
                                    [&](const CachedPlan& plan) { return plan.Serves(call); });
    if (found != plans_.end()) {
      plans_.splice(plans_.begin(), plans_, found);
    } else {
      if (plans_.size() == kMostPlans) plans_.pop_back();
      plans_.push_front(NewPlan(call));
    }
    return plans_.front();
  }

  CachedPlan NewPlan(const Call& call) {
    CachedPlan plan{call.kind, call.per_tower, {call.fetches.begin(), call.fetches.end()}};
    for (const Feeds& batch : call.batches) {
      FeedTypes& types = plan.batches.emplace_back();
      for (const Feed& feed : batch) types.emplace_back(feed.name, feed.value.type());
    }
    const bool training = call.kind == CallKind::kTrain || call.kind == CallKind::kRunTraining;
    Feeding feeding(inputs, *placed.placement, plan.batches, call.per_tower, training);
    GraphDef graph = call.fetches_metrics() ? MetricsCall(lowered_, training)
                                            : FetchCall(PlacedWith(plan.fetches), plan.fetches);
    plan.prepared = std::make_unique<PreparedCall>(std::move(graph), std::move(feeding),
                                                   options.disabled_passes, *backend_, variables_);
    if (call.fetches_metrics()) plan.metric_totals = plan.prepared->NewResults();
    return plan;
  }

  GraphDef PlacedWith(const std::vector<std::string>& fetches) const {
    if (!tower_) return placed;
    GraphDef tower = *tower_;
    ExposeFetches(tower, fetches);
    return Placed(tower, options);
  }

  // Training would then go on at the rate 0, and seem to work.
  const bool lacks_rate_;
  // The graph as it was given, unless it was already placed.
  const std::optional<GraphDef> tower_;
  const GraphDef lowered_;
  const std::unique_ptr<Backend> backend_;
  Variables variables_;
  // The most recently used first, so that none in flight is dropped.
  std::list<CachedPlan> plans_;
  std::array<Flight, kRunsInFlight> flights_;
  int64_t started_ = 0;
  int64_t finished_ = 0;
};

Session::Session(const Graph& graph, const SessionOptions& options)
    : Session(graph, options, nullptr) {}
Session::Session(const Graph& graph, const SessionOptions& options,
                 std::unique_ptr<Backend> backend)
    : impl_(std::make_unique<Impl>(graph.def(), options, std::move(backend))) {}
Session::Session(Session&&) noexcept = default;
Session& Session::operator=(Session&&) noexcept = default;
Session::~Session() = default;

Metrics Session::Train(const Feeds& batch) { return impl_->Train({CallKind::kTrain, {&batch, 1}}); }
Metrics Session::TrainTowers(const std::vector<Feeds>& batches) {
  return impl_->Train({CallKind::kTrain, batches, true});
}
void Session::StartTrain(const Feeds& batch) { impl_->StartTrain({CallKind::kTrain, {&batch, 1}}); }
Metrics Session::FinishTrain() { return impl_->FinishTrain(); }

Tensor Session::PinnedTensor(const TensorType& type) { return impl_->PinnedTensor(type); }

Metrics Session::Evaluate(const Feeds& batch) {
  return impl_->Evaluate({CallKind::kEvaluate, {&batch, 1}});
}
Metrics Session::EvaluateTowers(const std::vector<Feeds>& batches) {
  return impl_->Evaluate({CallKind::kEvaluate, batches, true});
}

TensorMap Session::Run(const Feeds& batch, const std::vector<std::string>& fetches, bool training) {
  std::vector<std::string> names = fetches;
  if (names.empty()) {
    for (const OutputDef& output : impl_->placed.outputs) names.push_back(output.name);
  }
  if (names.empty()) Fail("the graph has no outputs; name the nodes to fetch");
  return impl_->Run(
      {training ? CallKind::kRunTraining : CallKind::kRun, {&batch, 1}, false, names});
}

TensorMap Session::Weights() { return impl_->variables().Model(); }
void Session::SetWeights(const TensorMap& weights) { impl_->variables().SetModel(weights); }
Tensor Session::Variable(const std::string& name) { return impl_->variables().Get(name); }
void Session::SetVariable(const std::string& name, const Tensor& value) {
  impl_->variables().Set(name, value);
}

Metrics Session::Train(const Feeds& share, int64_t) { return Train(share); }
void Session::StartTrain(const Feeds& share, int64_t) { StartTrain(share); }
Metrics Session::Evaluate(const Feeds& share, int64_t) { return Evaluate(share); }
void Session::set_stop_wanted(bool wanted) { impl_->stop_wanted = wanted; }
bool Session::stop_agreed() const { return impl_->stop_agreed; }
TensorMap Session::GatherWeights() { return Weights(); }

SessionState Session::State() {
  return {impl_->variables().All(), impl_->step, impl_->epoch, impl_->other_calls};
}
void Session::SetState(const SessionState& state) {
  if (state.step < 0 || state.epoch < 0 || state.other_calls < 0) {
    Fail("a session's counters cannot be negative");
  }
  impl_->variables().SetAll(state.variables);
  impl_->step = state.step;
  impl_->epoch = state.epoch;
  impl_->other_calls = state.other_calls;
}

int Session::rank() const { return 0; }
int Session::workers() const { return 1; }
Range Session::own_towers() const { return {0, impl_->options.towers}; }
std::vector<Range> Session::ShareOf(int64_t rows) const {
  return rows > 0 ? std::vector<Range>{{0, rows}} : std::vector<Range>();
}

int64_t Session::step() const { return impl_->step; }
int64_t Session::epoch() const { return impl_->epoch; }
void Session::set_epoch(int64_t epoch) { impl_->epoch = epoch; }
const std::map<std::string, TensorType>& Session::inputs() const { return impl_->inputs; }
const GraphDef& Session::placed() const { return impl_->placed; }
const SessionOptions& Session::options() const { return impl_->options; }

}  // namespace gr
