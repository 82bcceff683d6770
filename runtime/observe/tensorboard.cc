#include "graphrun/runtime/observe/tensorboard.h"

#include "graphrun/runtime/observe/event_file.h"
#include "graphrun/runtime/observe/scheduled_rate.h"

namespace gr {
namespace {

// How long a point may wait in the buffer, and what the throughput is averaged over.
constexpr double kFlushSeconds = 1;

EventFile::Scalars Tagged(const std::string& prefix, const Metrics& metrics) {
  EventFile::Scalars scalars;
  for (const auto& [name, metric] : metrics) {
    // The mean of nothing is no point of a curve.
    if (metric.weight > 0) scalars.emplace_back(prefix + name, metric.value);
  }
  return scalars;
}

class Curves {
 public:
  Curves(const std::string& folder, const Session& session)
      : file_(folder, session.step() + 1), rate_(session.placed(), *session.options().rate) {
    file_.WriteGraph(session.placed());
    file_.Flush();
  }

  void OnStep(const Progress& at, const Metrics& metrics) {
    EventFile::Scalars scalars = Tagged("train/", metrics);
    if (const std::optional<double> rate = rate_.At(at.step - 1, at.epoch - 1)) {
      scalars.emplace_back("run/learning_rate", *rate);
    }
    file_.WriteScalars(at.step, scalars);
    if (at.seconds - flushed_.seconds >= kFlushSeconds) WriteThroughputAndFlush(at);
  }

  void OnEpoch(const Progress& at, const Metrics& metrics) {
    if (at.epoch_is_complete()) file_.WriteScalars(at.step, Tagged("epoch/", metrics));
    WriteThroughputAndFlush(at);
    flushed_ = {};
  }

  void OnEval(const Progress& at, const Metrics& metrics) {
    file_.WriteScalars(at.step, Tagged("eval/", metrics));
    file_.Flush();
  }

 private:
  void WriteThroughputAndFlush(const Progress& at) {
    if (at.seconds > flushed_.seconds) {
      const auto examples = static_cast<double>(at.examples - flushed_.examples);
      file_.WriteScalars(at.step,
                         {{"run/examples_per_second", examples / (at.seconds - flushed_.seconds)}});
    }
    file_.Flush();
    flushed_ = at;
  }

  EventFile file_;
  ScheduledRate rate_;
  // Within this epoch.
  Progress flushed_;
};

}  // namespace

FitCallbacks WriteTensorBoard(const std::string& folder, const Session& session) {
  const auto curves = std::make_shared<Curves>(folder, session);
  FitCallbacks callbacks;
  callbacks.on_step = std::bind_front(&Curves::OnStep, curves);
  callbacks.on_epoch = std::bind_front(&Curves::OnEpoch, curves);
  callbacks.on_eval = std::bind_front(&Curves::OnEval, curves);
  return callbacks;
}

}  // namespace gr
