#include "graphrun/runtime/cuda/queue_runner.h"

#include <algorithm>
#include <atomic>
#include <cstring>
#include <utility>

#include "graphrun/base/error.h"
#include "graphrun/base/team.h"
#include "graphrun/runtime/compiler/activities.h"
#include "graphrun/runtime/compiler/round.h"
#include "graphrun/runtime/cuda/queue_program.h"

namespace gr {
namespace {

// From this size, staging a feed takes longer than one more call of the device.
constexpr size_t kLargeFeed = 64 << 10;

// One core copies more slowly than the bus, and a large batch would keep the GPU waiting for it.
void CopyOnHost(void* to, const void* from, size_t bytes) {
  constexpr size_t kPieceBytes = 256 << 10;
  constexpr int kMaxThreads = 6;
  if (bytes < 4 * kPieceBytes) {
    if (bytes > 0) std::memcpy(to, from, bytes);
    return;
  }
  const auto copy_piece = [&](int piece) {
    const size_t at = piece * kPieceBytes;
    std::memcpy(static_cast<char*>(to) + at, static_cast<const char*>(from) + at,
                std::min(kPieceBytes, bytes - at));
  };
  const auto pieces = static_cast<int>((bytes + kPieceBytes - 1) / kPieceBytes);
  static Team team(kMaxThreads);
  team.Enter([&] { team.ForEach(pieces, std::cref(copy_piece)); });
}

class QueueRunner final : public Runner {
 public:
  QueueRunner(QueueBackend& backend, const Plan& plan, std::vector<void*> variables)
      : backend_(backend),
        device_(backend.device()),
        plan_(plan),
        observer_(backend.surroundings().observer),
        state_(std::make_unique<State>(backend, plan, std::move(variables))) {
    if (observer_ != nullptr) activities_ = ActivitiesOf(plan);
  }

  QueueRunner(const QueueRunner&) = delete;
  QueueRunner& operator=(const QueueRunner&) = delete;

  ~QueueRunner() override {
    if (unfinished_ == 0 || backend_.Drain()) return;
    // Work that was given up may still call into the state, so it stays until the process ends.
    static std::atomic<State*> kept;
    State* state = state_.release();
    state->kept_before = kept.exchange(state);
  }

  void Start(std::span<const void* const> feeds) override {
    backend_.StartRun([&](int slot) {
      ++unfinished_;
      state_->host_failures[slot].reset();
      UploadFeeds(feeds, slot);
      if (const std::function<void()>* replay = ReplayFor(slot)) return (*replay)();
      observer_ != nullptr ? EnqueueAndTime(slot) : EnqueueAll(slot);
    });
    has_run_ = true;
  }

  std::optional<InstructionFailure> Finish(std::span<void* const> results) override {
    const int slot = backend_.AwaitRun();
    std::optional<InstructionFailure> failure = FailureIn(slot);
    for (size_t f = 0; f < results.size() && !failure; ++f) {
      CopyOnHost(results[f], state_->buffers.StagedFetch(f, slot), plan_.fetches[f].type.bytes());
    }
    --unfinished_;
    backend_.FinishRun(failure.has_value());
    return failure;
  }

 private:
  struct State {
    State(QueueBackend& backend, const Plan& plan, std::vector<void*> variables)
        : buffers(backend, plan, std::move(variables)),
          program(MakeQueueProgram(backend, plan, buffers, host_failures)) {}

    QueueBuffers buffers;
    HostFailures host_failures;
    QueueProgram program;
    State* kept_before = nullptr;
  };

  struct Replay {
    int64_t number = QueueBackend::kNoGraphYet;
    std::function<void()> launch;
  };

  // Null if this run is to be queued step by step.
  const std::function<void()>* ReplayFor(int slot) {
    if (!state_->program.can_be_captured) return nullptr;
    // The first run loads kernels and opens connections, which a capture does not allow. It also
    // spares the capture to a plan that runs only once.
    const bool may_capture = has_run_ && backend_.options().capture && observer_ == nullptr;
    Replay& replay = replays_[slot];
    const int64_t agreed = backend_.AgreeOnGraph(
        may_capture ? replay.number : QueueBackend::kUncaptured, state_->program.has_rounds);
    if (agreed == QueueBackend::kUncaptured) return nullptr;
    if (agreed != replay.number)
      replay = {agreed, device_.Capture(QueueBackend::kOrigin, [&] { EnqueueAll(slot); })};
    return &replay.launch;
  }

  // On streams of their own, so that they overlap the run before. The last run that read this
  // slot's feeds has been finished.
  void UploadFeeds(std::span<const void* const> feeds, int slot) {
    for (int memory = kHostMemory; memory < device_.memories(); ++memory) {
      const Stream stream = {memory, QueueBackend::kFeedStream};
      // The staged feeds since the last one that needed no staging.
      Piece staged;
      const auto flush = [&] {
        if (staged.bytes > 0) device_.Copy(stream, std::exchange(staged, {}));
      };
      for (const int f : state_->buffers.FeedsOf(memory)) {
        const Piece upload = state_->buffers.FeedUpload(f, slot);
        const bool on_card = memory != kHostMemory;
        const bool from_card = upload.bytes > 0 && backend_.LiesOnDevice(feeds[f]);
        if (from_card && !on_card) {
          backend_.DownloadFeed(upload.to, feeds[f], upload.bytes);
          continue;
        }
        if (from_card) backend_.FollowHost(stream, feeds[f]);
        if (from_card ||
            (on_card && upload.bytes >= kLargeFeed && device_.IsPinned(feeds[f], upload.bytes))) {
          flush();
          device_.Copy(stream, {upload.to, feeds[f], upload.bytes});
          continue;
        }
        CopyOnHost(state_->buffers.StagedFeed(f, slot), feeds[f], upload.bytes);
        if (!on_card) continue;
        if (staged.bytes == 0) staged = upload;
        staged.bytes = static_cast<char*>(upload.to) - static_cast<char*>(staged.to) + upload.bytes;
      }
      if (memory == kHostMemory || state_->buffers.FeedsOf(memory).empty()) continue;
      flush();
      const Event uploaded = {memory, QueueBackend::kFeedEvent};
      device_.Record(stream, uploaded);
      device_.Wait(QueueBackend::kOrigin, uploaded);
    }
  }

  void EnqueueStep(const QueueStep& step, int slot) {
    for (const Event event : step.waits) device_.Wait(step.stream, event);
    if (step.enqueue) step.enqueue(step.stream, slot);
    if (step.signal) device_.Record(step.stream, *step.signal);
  }

  void EnqueueAll(int slot) {
    for (const QueueStep& step : state_->program.steps) EnqueueStep(step, slot);
  }

  // One step at a time, so that the host's clock can time each instruction.
  void EnqueueAndTime(int slot) {
    const std::vector<QueueStep>& steps = state_->program.steps;
    Activity::Clock::time_point start;
    for (size_t s = 0; s < steps.size(); ++s) {
      const int instruction = steps[s].instruction;
      if (s == 0 || steps[s - 1].instruction != instruction) start = Activity::Clock::now();
      EnqueueStep(steps[s], slot);
      backend_.AwaitStream(steps[s].stream);
      // The last step belongs to no instruction.
      if (instruction >= 0 && steps[s + 1].instruction != instruction) {
        Report(*observer_, activities_[instruction], start);
      }
    }
  }

  std::optional<InstructionFailure> FailureIn(int slot) const {
    // The statuses still tell of the earlier run, which may have had another plan.
    if (backend_.halted()) {
      return InstructionFailure{
          0, std::make_exception_ptr(RunError("dropped, because the call before it failed"))};
    }
    std::optional<InstructionFailure> earliest = state_->host_failures[slot];
    for (int memory = 0; memory < device_.memories(); ++memory) {
      const auto failure = device_.FailureOf(*state_->buffers.StagedStatus(memory, slot), plan_);
      if (failure && (!earliest || failure->instruction < earliest->instruction)) {
        earliest = failure;
      }
    }
    if (!earliest && backend_.surroundings().workers != nullptr &&
        state_->buffers.StagedStatus(0, slot)->halted != 0) {
      return InstructionFailure{0, std::make_exception_ptr(PeerFailure())};
    }
    return earliest;
  }

  QueueBackend& backend_;
  QueueDevice& device_;
  const Plan& plan_;
  Observer* const observer_;
  std::vector<Activity> activities_;
  std::unique_ptr<State> state_;
  PerSlot<Replay> replays_;
  bool has_run_ = false;
  int unfinished_ = 0;
};

}  // namespace

std::unique_ptr<Runner> MakeQueueRunner(QueueBackend& backend, const Plan& plan,
                                        std::vector<void*> variables) {
  return std::make_unique<QueueRunner>(backend, plan, std::move(variables));
}

}  // namespace gr
