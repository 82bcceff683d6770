// A ps task: it answers the workers' requests one at a time.
#include <deque>
#include <numeric>

#include "graphrun/base/messages.h"
#include "graphrun/runtime/failures.h"
#include "graphrun/runtime/session_internal.h"
#include "graphrun/train/async/protocol.h"

namespace gr {
namespace {

using Kind = AsyncMessage::Kind;

constexpr int kChief = 0;

class PsTask {
 public:
  PsTask(PsPart part, const SessionOptions& options, Communicator& job, int workers,
         const std::function<bool()>& should_stop)
      : part_(std::move(part)),
        session_(Graph(part_.graph), {.towers = 1,
                                      .devices = options.devices,
                                      .threads = options.threads,
                                      .disabled_passes = options.disabled_passes,
                                      .trains_alone = true}),
        job_(job),
        should_stop_(should_stop),
        present_(workers),
        pushed_(TensorsFor(part_.pushed)) {
    std::iota(present_.begin(), present_.end(), 0);
    for (size_t i = 0; i < pushed_.size(); ++i)
      feeds_.emplace_back(part_.pushed[i].name, pushed_[i]);
  }

  void Serve() {
    while (!present_.empty()) {
      const int worker = job_.AwaitAny(present_);
      std::vector<double> metrics;
      const AsyncMessage request = ReceiveMessage(job_, worker, metrics);
      Answer(worker, request, std::move(metrics));
      DealSteps();
    }
  }

 private:
  void Answer(int worker, const AsyncMessage& request, std::vector<double> metrics) {
    switch (request.kind()) {
      case AsyncMessage::PULL:
        return SendVariables(worker, part_.changing);
      case AsyncMessage::PULL_ALL:
        SendVariables(worker, part_.changing);
        return SendVariables(worker, part_.fixed);
      case AsyncMessage::GET:
        return SendVariables(worker, part_.variables);
      case AsyncMessage::PUSH:
        Receive(worker, pushed_);
        if (!part_.graph.updates.empty()) session_.Train(feeds_);
        return SendMessage(job_, worker,
                           MessageOf(AsyncMessage::DONE, should_stop_ && should_stop_()));
      case AsyncMessage::SET:
        return SetVariables(worker);
      case AsyncMessage::LEAVE:
        std::erase(present_, worker);
        return;
      case AsyncMessage::OPEN:
        return dispatcher_.Open(RoundOf(request));
      case AsyncMessage::NEXT:
        if (request.has_step()) dispatcher_.Finish(request.step(), std::move(metrics));
        if (request.stop()) dispatcher_.Stop();
        return waiting_.push_back(worker);
      default:
        Fail<RunError>("worker {} is out of step", worker);
    }
  }

  // Answers those of the waiting workers who can go on.
  void DealSteps() {
    const auto answer = [&](int worker, Kind kind, std::optional<int64_t> step) {
      AsyncMessage message = MessageOf(kind, dispatcher_.stopped());
      if (step) message.set_step(*step);
      SetRound(message, dispatcher_.round());
      SendMessage(job_, worker, std::move(message),
                  worker == kChief ? dispatcher_.TakeMetrics() : std::vector<double>());
    };
    const bool run_is_over = present_.empty() || present_.front() != kChief;
    for (; !waiting_.empty(); waiting_.pop_front()) {
      const std::optional<int64_t> step = dispatcher_.Take();
      if (!step && !run_is_over) break;
      answer(waiting_.front(), step ? AsyncMessage::STEP : AsyncMessage::END, step);
    }
    if (dispatcher_.idle() && std::erase(waiting_, kChief) > 0) {
      answer(kChief, AsyncMessage::PAUSE, std::nullopt);
    }
  }

  void SendVariables(int worker, const std::vector<NamedType>& list) {
    const TensorMap all = Session::Internal::StateView(session_).variables;
    std::vector<Communicator::Send> sends;
    for (const NamedType& variable : list) {
      const Tensor& value = all.at(variable.name);
      sends.push_back({worker, value.raw(), value.bytes()});
    }
    job_.Exchange(sends, {});
  }

  void SetVariables(int worker) {
    std::vector<Tensor> values = TensorsFor(part_.variables);
    Receive(worker, values);
    for (size_t i = 0; i < values.size(); ++i) {
      session_.SetVariable(part_.variables[i].name, values[i]);
    }
    SendMessage(job_, worker, MessageOf(AsyncMessage::DONE));
  }

  void Receive(int worker, std::vector<Tensor>& tensors) {
    std::vector<Communicator::Receive> receives;
    AddReceives(worker, tensors, receives);
    job_.Exchange({}, receives);
  }

  const PsPart part_;
  Session session_;
  Communicator& job_;
  const std::function<bool()>& should_stop_;
  // The workers that have not left, in order.
  std::vector<int> present_;
  std::vector<Tensor> pushed_;
  Feeds feeds_;

  // Only the first ps task is asked for steps.
  StepDispatcher dispatcher_;
  std::deque<int> waiting_;
};

}  // namespace

void ServeVariables(const Graph& graph, const SessionOptions& options, const AsyncOptions& async,
                    const std::function<bool()>& should_stop) {
  OrEndJob(async.communicator.get(), [&] {
    const int workers = CountAsyncWorkers(async);
    Communicator& job = *async.communicator;
    if (job.rank() < workers) Fail("task {} of the job is a worker, not a ps task", job.rank());
    CutGraph cut = CutForAsync(graph.def(), async.ps_tasks);
    ExpectOneGraph(graph.def(), async);
    PsTask(std::move(cut.ps[job.rank() - workers]), options, job, workers, should_stop).Serve();
  });
}

}  // namespace gr
