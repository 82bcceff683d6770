// A worker of async mode: it asks for a step, pulls, computes and pushes. The chief also runs the
// training loop, which it lends the ps tasks' variables between rounds.
#include <numeric>

#include "graphrun/base/messages.h"
#include "graphrun/data/shuffle.h"
#include "graphrun/runtime/failures.h"
#include "graphrun/runtime/session_internal.h"
#include "graphrun/train/async/protocol.h"
#include "graphrun/train/checkpoint/recipe.h"
#include "graphrun/train/loop.h"

namespace gr {
namespace {

using Kind = AsyncMessage::Kind;
using List = std::vector<NamedType> PsPart::*;
// For each ps task, the tensors of one of its lists.
using Parcels = std::vector<std::vector<Tensor>>;

constexpr int64_t kStalenessPerWorker = 4;

// The job without its ps tasks.
class WorkersOnly final : public Communicator {
 public:
  WorkersOnly(Communicator& job, int workers) : job_(job), workers_(workers) {}
  int rank() const override { return job_.rank(); }
  int size() const override { return workers_; }
  void Abort(const std::string& cause) noexcept override { job_.Abort(cause); }

 private:
  void Transfer(std::span<const Send> sends, std::span<const Receive> receives) override {
    job_.Exchange(sends, receives);
  }

  Communicator& job_;
  const int workers_;
};

SessionOptions OptionsForSteps(const Session& session) {
  SessionOptions options = session.options();
  // A rate of 0 that was only filled in must not pass for one that was asked for.
  if (options.rate == session.graph().defaults.rate) options.rate.reset();
  options.trains_alone = true;
  return options;
}

class Worker {
 public:
  Worker(const Session& session, CutGraph cut, const Examples& examples, const BatchOrder& order,
         const AsyncOptions& async)
      : job_(*async.communicator),
        first_ps_(CountAsyncWorkers(async)),
        parts_(std::move(cut.ps)),
        steps_(Graph(std::move(cut.worker)), OptionsForSteps(session)),
        examples_(examples),
        order_(order),
        pulled_(NewParcels(&PsPart::changing)) {
    ExpectOneGraph(session.graph(), async);
    Recipe recipe = LoopRecipe(examples, order.batch, order.shuffle);
    recipe.merge(SettingsOf(session.options()));
    WorkersOnly workers(job_, first_ps_);
    ExpectAlike(workers, {recipe.begin(), recipe.end()});
  }

  // Takes steps until the first ps task has no more for it, and returns that answer. The chief's
  // `finished` gets the metrics of all workers' steps.
  AsyncMessage Work(const std::function<bool()>& should_stop,
                    const std::function<void(const Metrics&)>& finished) {
    AsyncMessage request = MessageOf(AsyncMessage::NEXT);
    std::vector<double> metrics;
    while (true) {
      request.set_stop(ps_wants_to_stop_ || should_stop());
      SendMessage(job_, first_ps_, request, metrics);
      AsyncMessage answer = ReceiveMessage(job_, first_ps_, metrics);
      ReportMetrics(metrics, finished);
      if (answer.kind() != AsyncMessage::STEP) return answer;
      metrics = TakeStep(RoundOf(answer), answer.step());
      request.set_step(answer.step());
    }
  }

  void Open(const StepRound& round, const TensorMap& variables) {
    Hand(AsyncMessage::SET, &PsPart::variables, variables);
    AsyncMessage request = MessageOf(AsyncMessage::OPEN);
    SetRound(request, round);
    SendMessage(job_, first_ps_, request);
  }

  TensorMap AllVariables() {
    Parcels parcels = NewParcels(&PsPart::variables);
    Fetch(AsyncMessage::GET, {&parcels});
    TensorMap variables;
    ForEach(&PsPart::variables, parcels,
            [&](const std::string& name, const Tensor& value) { variables.emplace(name, value); });
    return variables;
  }

  void Leave() {
    for (int rank = first_ps_; rank < job_.size(); ++rank) {
      SendMessage(job_, rank, MessageOf(AsyncMessage::LEAVE));
    }
  }

 private:
  std::vector<double> TakeStep(const StepRound& round, int64_t step) {
    // First, so that the variables are as fresh as can be.
    const Feeds batch = Batch(round.epoch, round.batch_in_epoch + step - round.first_step);
    Pull(round);
    Session::Internal::set_step(steps_, step);
    steps_.set_epoch(round.epoch);
    const Metrics metrics = steps_.Train(batch);
    TensorMap pushed;
    for (const PsPart& part : parts_) {
      for (const NamedType& value : part.pushed) {
        if (!pushed.contains(value.name)) pushed.emplace(value.name, steps_.Variable(value.name));
      }
    }
    Hand(AsyncMessage::PUSH, &PsPart::pushed, pushed);

    std::vector<double> numbers;
    for (const MetricDef& definition : steps_.placed().metrics) {
      const Metric& metric = metrics.at(definition.name);
      numbers.insert(numbers.end(), {metric.sum, metric.weight});
    }
    return numbers;
  }

  void ReportMetrics(std::span<const double> numbers,
                     const std::function<void(const Metrics&)>& finished) const {
    const std::vector<MetricDef>& definitions = steps_.placed().metrics;
    while (numbers.size() >= 2 * definitions.size()) {
      Metrics metrics;
      for (const MetricDef& metric : definitions) {
        metrics[metric.name] =
            metric.weight ? Metric::Mean(numbers[0], numbers[1]) : Metric::Sum(numbers[0]);
        numbers = numbers.subspan(2);
      }
      finished(metrics);
    }
  }

  // The one that a synchronous run takes at this place.
  Feeds Batch(int64_t epoch, int64_t index) {
    if (examples_.columns.empty()) return examples_.whole;
    if (epoch != epoch_of_rows_ && order_.shuffle) {
      rows_ = ShuffledRows(examples_.rows, order_.seed, epoch);
    } else if (rows_.empty()) {
      rows_.resize(examples_.rows);
      std::iota(rows_.begin(), rows_.end(), 0);
    }
    epoch_of_rows_ = epoch;
    const int64_t first = index * order_.batch;
    return examples_.Gather(
        std::span(rows_).subspan(first, std::min(order_.batch, examples_.rows - first)),
        {.training = true, .seed = order_.seed, .epoch = epoch});
  }

  void Pull(const StepRound& round) {
    const auto set = [&](const std::string& name, const Tensor& value) {
      steps_.SetVariable(name, value);
    };
    if (round.first_step == round_of_fixed_) {
      Fetch(AsyncMessage::PULL, {&pulled_});
    } else {
      // The chief's host may have changed any variable between rounds.
      Parcels fixed = NewParcels(&PsPart::fixed);
      Fetch(AsyncMessage::PULL_ALL, {&pulled_, &fixed});
      ForEach(&PsPart::fixed, fixed, set);
      round_of_fixed_ = round.first_step;
    }
    ForEach(&PsPart::changing, pulled_, set);
  }

  // Asks all ps tasks at once.
  void Fetch(Kind kind, std::initializer_list<Parcels*> answers) {
    const AsyncFrame request = ToFrame(MessageOf(kind));
    std::vector<Communicator::Send> sends;
    std::vector<Communicator::Receive> receives;
    for (int task = 0; task < std::ssize(parts_); ++task) {
      sends.push_back({first_ps_ + task, request.data(), request.size()});
      for (Parcels* parcels : answers) AddReceives(first_ps_ + task, (*parcels)[task], receives);
    }
    job_.Exchange(sends, receives);
  }

  // Gives each ps task the values in its `list`, and waits until all have dealt with them.
  void Hand(Kind kind, List list, const TensorMap& values) {
    const AsyncFrame request = ToFrame(MessageOf(kind));
    std::vector<AsyncFrame> answers(parts_.size());
    std::vector<Communicator::Send> sends;
    std::vector<Communicator::Receive> receives;
    for (int task = 0; task < std::ssize(parts_); ++task) {
      sends.push_back({first_ps_ + task, request.data(), request.size()});
      for (const NamedType& entry : parts_[task].*list) {
        const Tensor& value = values.at(entry.name);
        sends.push_back({first_ps_ + task, value.raw(), value.bytes()});
      }
      receives.push_back({first_ps_ + task, answers[task].data(), answers[task].size()});
    }
    job_.Exchange(sends, receives);
    for (const AsyncFrame& answer : answers) ps_wants_to_stop_ |= FromFrame(answer).stop();
  }

  Parcels NewParcels(List list) const {
    Parcels parcels;
    for (const PsPart& part : parts_) parcels.push_back(TensorsFor(part.*list));
    return parcels;
  }

  void ForEach(List list, const Parcels& parcels,
               const std::function<void(const std::string&, const Tensor&)>& visit) const {
    for (size_t task = 0; task < parts_.size(); ++task) {
      const std::vector<NamedType>& entries = parts_[task].*list;
      for (size_t i = 0; i < entries.size(); ++i) visit(entries[i].name, parcels[task][i]);
    }
  }

  Communicator& job_;
  const int first_ps_;
  const std::vector<PsPart> parts_;
  Session steps_;
  const Examples examples_;
  const BatchOrder order_;
  Parcels pulled_;
  std::vector<int64_t> rows_;
  int64_t epoch_of_rows_ = -1;
  int64_t round_of_fixed_ = -1;
  bool ps_wants_to_stop_ = false;
};

class RoundStepper final : public Stepper {
 public:
  RoundStepper(Session& session, Worker& worker, int64_t staleness)
      : session_(session), worker_(worker), staleness_(staleness) {}

  bool Run(const Progress& at, int64_t count, const std::function<bool()>& should_stop,
           const std::function<void(const Metrics&)>& finished) override {
    int64_t step = at.step;
    worker_.Open({step, count, session_.epoch(), at.step_in_epoch, staleness_},
                 Session::Internal::StateView(session_).variables);
    const AsyncMessage pause = worker_.Work(should_stop, [&](const Metrics& metrics) {
      ++step;
      finished(metrics);
    });
    session_.SetState(
        {worker_.AllVariables(), step, session_.epoch(), Session::Internal::other_calls(session_)});
    return pause.stop();
  }

 private:
  Session& session_;
  Worker& worker_;
  const int64_t staleness_;
};

}  // namespace

FitResult FitAsync(Session& session, const Dataset& data, const FitOptions& options,
                   const AsyncOptions& async) {
  FitResult result;
  OrEndJob(async.communicator.get(), [&] {
    const int workers = CountAsyncWorkers(async);
    const int rank = async.communicator->rank();
    if (rank >= workers) Fail("task {} of the job is a ps task, not a worker", rank);
    if (session.options().communicator) Fail("in async mode, a session takes no communicator");
    CutGraph cut = CutForAsync(session.graph(), async.ps_tasks);

    std::unique_ptr<Worker> worker;
    const auto join = [&](const Examples& examples, const BatchOrder& order) {
      worker = std::make_unique<Worker>(session, std::move(cut), examples, order, async);
    };
    if (rank == 0) {
      result = RunLoop(session, data, options, [&](const Examples& all, const BatchOrder& order) {
        join(all, order);
        return std::make_unique<RoundStepper>(
            session, *worker, async.staleness.value_or(kStalenessPerWorker * workers));
      });
    } else {
      join(TrainingExamples(session, data), {.batch = ChooseBatch(session, options.batch),
                                             .shuffle = options.shuffle,
                                             .seed = session.options().seed});
      worker->Work([&] { return AnyWantsToStop(options.callbacks); }, [](const Metrics&) {});
    }
    worker->Leave();
  });
  return result;
}

}  // namespace gr
