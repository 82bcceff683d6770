// The back end for a QueueDevice. Not part of the public API.
#pragma once

#include <algorithm>
#include <map>

#include "graphrun/base/module_api.h"
#include "graphrun/runtime/comm/communicator.h"
#include "graphrun/runtime/comm/presence.h"
#include "graphrun/runtime/cuda/gpu.h"
#include "graphrun/runtime/cuda/queue_device.h"

namespace gr {

// The ways from one memory to another.
enum class Route : uint8_t { kWithinCard, kPeer, kHost, kNccl };

class QueueBackend : public Backend {
 public:
  // Checks the options, and the links between the memories.
  GRAPHRUN_MODULE_API QueueBackend(std::unique_ptr<QueueDevice> device, const GpuOptions& options);

  // Joins the other workers' cards by NCCL, and checks those links, unless two workers share a card
  // or one wants other links. Their values then go through the host and the communicator.
  void Attach(const Surroundings& surroundings) override;
  bool SumsAcrossWorkers() const override { return has_job_ranks(); }

  bool HasKernel(const OpContext& context) const override { return device_->HasKernel(context); }
  Kernel MakeKernel(const OpContext& context, int memory) override;
  size_t InputAlignment(const OpContext& context) const override;
  std::vector<FusionPass> OwnFusions() const override;
  size_t ReuseThreshold() const override;
  bool LiesOnDevice(const void* feed) const override { return device_->CardAt(feed).has_value(); }
  void set_host_stream(void* stream) override { host_stream_ = stream; }
  void DownloadFeed(void* to, const void* feed, size_t bytes) override;
  std::shared_ptr<void> Allocate(int memory, size_t bytes) override;
  void Upload(int memory, void* to, const void* from, size_t bytes) override;
  void Download(int memory, void* to, const void* from, size_t bytes) override;
  std::unique_ptr<Runner> Prepare(const Plan& plan, std::vector<void*> variables) override;

  // The rest is for its runners.

  // The streams and events of each memory that no plan uses.
  enum : uint8_t { kBlockingStream, kFeedStream, kFirstPlanStream };
  enum : uint8_t {
    kBlockingEvent,
    kFeedEvent,
    kFirstDoneEvent,
    kFirstPlanEvent = kFirstDoneEvent + kRunsInFlight
  };
  // Every run starts and ends here, so runs do not overlap.
  static constexpr Stream kOrigin = {0, kFirstPlanStream};

  QueueDevice& device() { return *device_; }
  const GpuOptions& options() const { return options_; }
  Route RouteOf(int to_memory, int from_memory, bool collective);

  const Surroundings& surroundings() const { return surroundings_; }
  // Whether NCCL joins the workers, and if so its rank for a worker's memory.
  bool has_job_ranks() const { return !job_ranks_.empty(); }
  int JobRank(int worker, int memory) const {
    return job_ranks_[worker * device_->memories() + memory];
  }
  // NCCL can be captured where each process launches on one card.
  bool captures_rounds() const {
    return has_job_ranks() && std::ranges::max(job_ranks_) + 1 == surroundings_.workers->size();
  }
  // NCCL needs all workers to run a plan's rounds from graphs that they captured together, or none
  // from a graph. Each tells what it has, and all get the same answer: kUncaptured, or a number
  // that is new if they are to capture.
  static constexpr int64_t kUncaptured = -1;
  static constexpr int64_t kNoGraphYet = 0;
  int64_t AgreeOnGraph(int64_t own, bool has_rounds);
  // While a run is being queued: waits for all that is on the stream.
  void AwaitStream(Stream stream);

  // Makes the stream wait for the host's work on a feed that lies on a card.
  void FollowHost(Stream stream, const void* feed) {
    device_->WaitForHost(stream, host_stream_, device_->CardAt(feed).value_or(0));
  }

  // Runs do not overlap, so a plan shares the arena of a larger one that is still alive.
  std::shared_ptr<void> Arena(int memory, size_t bytes);

  DeviceStatus* status(int memory) { return static_cast<DeviceStatus*>(statuses_[memory].get()); }
  // In pinned memory: a copy of each memory's status, and last the host's own.
  std::span<DeviceStatus> board();

  // Calls `enqueue` with a slot, below kRunsInFlight, that no unfinished run has.
  template <typename Enqueue>
  void StartRun(const Enqueue& enqueue) {
    const int slot = FreeSlot();
    Guarded([&] {
      enqueue(slot);
      device_->Record(kOrigin, {0, kFirstDoneEvent + slot});
    });
    ++started_;
  }
  // Waits for the oldest unfinished run, and returns its slot.
  int AwaitRun();
  // Whether a run before the oldest unfinished one has failed, and halted it.
  bool halted() const { return halted_; }
  void FinishRun(bool failed);
  // Waits for all runs but leaves them unfinished. False if their work may still be going on.
  bool Drain() noexcept;

 private:
  // Gives the device up if `action` throws, since work may then be half queued.
  template <typename Action>
  void Guarded(const Action& action) {
    ExpectUsable();
    const Presence::Waiting waiting(*presence_);
    try {
      action();
    } catch (const std::exception& error) {
      GiveUp(error.what());
      throw;
    }
  }
  void ExpectUsable() const;
  void GiveUp(const char* cause);
  int FreeSlot() const;
  void Await(Event event);
  void CopyAndWait(int memory, Piece piece);
  void ClearStatuses();

  std::unique_ptr<QueueDevice> device_;
  GpuOptions options_;
  Surroundings surroundings_;
  std::vector<int> job_ranks_;
  Presence* presence_ = &PresenceOf(nullptr);
  // Empty unless NCCL joins the workers.
  Excuse excuse_;
  std::vector<std::shared_ptr<void>> statuses_;
  std::shared_ptr<void> board_;
  // By memory: the latest arena, and its size.
  std::map<int, std::pair<std::weak_ptr<void>, size_t>> arenas_;
  int64_t graphs_captured_ = 0;
  void* host_stream_ = nullptr;
  int64_t started_ = 0;
  int64_t finished_ = 0;
  bool halted_ = false;
  // Why the device was given up, if it was.
  std::optional<std::string> given_up_;
};

}  // namespace gr
