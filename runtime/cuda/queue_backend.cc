#include "graphrun/runtime/cuda/queue_backend.h"

#include <algorithm>

#include "graphrun/base/messages.h"
#include "graphrun/runtime/comm/agree.h"
#include "graphrun/runtime/comm/wire.h"
#include "graphrun/runtime/cuda/fusions.h"
#include "graphrun/runtime/cuda/gpu_support.h"
#include "graphrun/runtime/cuda/link_check.h"
#include "graphrun/runtime/cuda/queue_runner.h"

namespace gr {
namespace {

constexpr int kMaxStreams = 32;

// The rank of each memory of each worker, or none if NCCL cannot serve: it allows one rank per
// card.
std::vector<int> JobRanks(Communicator& workers, const QueueDevice& device, GpuLinks links) {
  wire::Texts own;
  if (links == GpuLinks::kAuto || links == GpuLinks::kNccl) {
    for (int memory = 0; memory < device.memories(); ++memory)
      own.add_values(device.IdentityOf(memory));
  }
  struct Holder {
    int worker;
    int rank;
  };
  std::map<std::string, Holder> holders;
  std::vector<int> ranks;
  const std::vector<wire::Texts> all = wire::AllGatherMessages(workers, own);
  for (int worker = 0; worker < workers.size(); ++worker) {
    if (all[worker].values().empty()) return {};
    for (const std::string& card : all[worker].values()) {
      const Holder next = {worker, static_cast<int>(holders.size())};
      const Holder& holder = holders.try_emplace(card, next).first->second;
      if (holder.worker != worker) return {};
      ranks.push_back(holder.rank);
    }
  }
  return ranks;
}

}  // namespace

QueueBackend::QueueBackend(std::unique_ptr<QueueDevice> device, const GpuOptions& options)
    : device_(std::move(device)), options_(options) {
  if (options.streams < 1 || options.streams > kMaxStreams) {
    Fail("a GPU can have 1 to {} streams, not {}", kMaxStreams, options.streams);
  }
  if (!(options.timeout_seconds > 0)) {
    Fail("the timeout for GPUs must be above 0 seconds, not {}", options.timeout_seconds);
  }
  for (int memory = 0; memory < device_->memories(); ++memory) {
    statuses_.push_back(device_->Allocate(memory, sizeof(DeviceStatus)));
  }
  board_ = device_->Allocate(kHostMemory, (statuses_.size() + 1) * sizeof(DeviceStatus));
  ClearStatuses();
  CheckLinks(*this);
}

void QueueBackend::Attach(const Surroundings& surroundings) {
  surroundings_ = surroundings;
  if (surroundings.workers == nullptr) return;
  Communicator& workers = *surroundings.workers;
  job_ranks_ = JobRanks(workers, *device_, options_.links);
  if (!has_job_ranks()) return;
  presence_ = &PresenceOf(&workers);
  excuse_ = [&workers, presence = presence_] {
    // NCCL would wait for ever for a worker that is gone.
    if (const std::optional<std::string> failure = workers.failure()) throw RunError(*failure);
    return presence->another_is_busy.load();
  };
  const Presence::Waiting waiting(*presence_);
  const auto own = job_ranks_.begin() + ptrdiff_t{workers.rank()} * device_->memories();
  device_->JoinJob(Broadcast(workers, workers.rank() == 0 ? device_->NewJobId() : ""),
                   std::ranges::max(job_ranks_) + 1, {own, own + device_->memories()}, excuse_);
  CheckJobLinks(*this);
}

Kernel QueueBackend::MakeKernel(const OpContext& context, int memory) {
  ExpectUsable();
  return memory == kHostMemory ? CpuKernels().Make(context) : device_->MakeKernel(context, memory);
}

size_t QueueBackend::InputAlignment(const OpContext& context) const {
  return GpuInputAlignment(context);
}

std::vector<FusionPass> QueueBackend::OwnFusions() const { return GpuFusions(); }

size_t QueueBackend::ReuseThreshold() const {
  // A session keeps several plans. Beyond this size, one kernel fills the GPU anyway.
  return std::min(size_t{1} << 30, device_->CapacityOf(0) / 32);
}

std::shared_ptr<void> QueueBackend::Allocate(int memory, size_t bytes) {
  ExpectUsable();
  return device_->Allocate(memory, std::max<size_t>(bytes, 1));
}

void QueueBackend::Upload(int memory, void* to, const void* from, size_t bytes) {
  CopyAndWait(memory, {to, from, bytes});
}

void QueueBackend::Download(int memory, void* to, const void* from, size_t bytes) {
  CopyAndWait(memory, {to, from, bytes});
}

void QueueBackend::DownloadFeed(void* to, const void* feed, size_t bytes) {
  ExpectUsable();
  FollowHost({0, kBlockingStream}, feed);
  CopyAndWait(0, {to, feed, bytes});
}

std::unique_ptr<Runner> QueueBackend::Prepare(const Plan& plan, std::vector<void*> variables) {
  return MakeQueueRunner(*this, plan, std::move(variables));
}

Route QueueBackend::RouteOf(int to_memory, int from_memory, bool collective) {
  if (options_.links == GpuLinks::kNccl) return Route::kNccl;
  if (options_.links == GpuLinks::kHost) return Route::kHost;
  const int to = device_->CardOf(to_memory);
  const int from = device_->CardOf(from_memory);
  if (options_.links == GpuLinks::kPeer) {
    if (to == from || device_->HasPeerAccess(to_memory, from_memory)) return Route::kPeer;
    Fail("peer copies were asked for, but GPU {} has no peer access to GPU {}", to, from);
  }
  if (to == from) return Route::kWithinCard;
  if (collective) return Route::kNccl;
  return device_->HasPeerAccess(to_memory, from_memory) ? Route::kPeer : Route::kHost;
}

std::shared_ptr<void> QueueBackend::Arena(int memory, size_t bytes) {
  auto& [latest, size] = arenas_[memory];
  std::shared_ptr<void> arena = latest.lock();
  if (arena && size >= bytes) return arena;
  latest = arena = Allocate(memory, bytes);
  size = bytes;
  return arena;
}

int64_t QueueBackend::AgreeOnGraph(int64_t own, bool has_rounds) {
  if (!has_rounds) return own == kNoGraphYet ? 1 : own;
  Communicator& workers = *surroundings_.workers;
  std::vector<int64_t> all(workers.size(), own);
  std::vector<Communicator::Send> sends;
  std::vector<Communicator::Receive> receives;
  for (int peer = 0; peer < workers.size(); ++peer) {
    if (peer == workers.rank()) continue;
    sends.push_back({peer, &own, sizeof own});
    receives.push_back({peer, &all[peer], sizeof own});
  }
  workers.Exchange(sends, receives);
  const auto [least, most] = std::ranges::minmax(all);
  return least == kUncaptured || (least == most && least != kNoGraphYet) ? least
                                                                         : ++graphs_captured_;
}

std::span<DeviceStatus> QueueBackend::board() {
  return {static_cast<DeviceStatus*>(board_.get()), statuses_.size() + 1};
}

int QueueBackend::AwaitRun() {
  if (finished_ == started_) Fail<Error>("no run is waiting to be finished");
  const int slot = static_cast<int>(finished_ % kRunsInFlight);
  Guarded([&] { Await({0, kFirstDoneEvent + slot}); });
  return slot;
}

void QueueBackend::FinishRun(bool failed) {
  ++finished_;
  halted_ = halted_ || failed;
  if (halted_ && finished_ == started_) ClearStatuses();
}

bool QueueBackend::Drain() noexcept {
  if (finished_ == started_) return !given_up_;
  try {
    const int newest = static_cast<int>((started_ - 1) % kRunsInFlight);
    Guarded([&] { Await({0, kFirstDoneEvent + newest}); });
    return true;
  } catch (...) {
    return false;
  }
}

void QueueBackend::ExpectUsable() const {
  if (given_up_) Fail<RunError>("this session's GPUs were given up earlier: {}", *given_up_);
}

void QueueBackend::GiveUp(const char* cause) {
  given_up_ = cause;
  device_->Abandon();
}

int QueueBackend::FreeSlot() const {
  ExpectUsable();
  if (started_ - finished_ == kRunsInFlight) {
    Fail<Error>("at most {} runs may be unfinished", kRunsInFlight);
  }
  return static_cast<int>(started_ % kRunsInFlight);
}

void QueueBackend::Await(Event event) {
  Deadline deadline(options_.timeout_seconds, excuse_);
  while (!device_->HasHappened(event)) {
    if (deadline.HasPassed()) {
      std::vector<std::string> cards;
      cards.reserve(statuses_.size());
      for (int memory = 0; memory < device_->memories(); ++memory) {
        cards.push_back(std::to_string(device_->CardOf(memory)));
      }
      Fail<RunError>("gpu:{} did not finish its work within {} s", Join(cards, ","),
                     options_.timeout_seconds);
    }
    deadline.Pause();
  }
}

void QueueBackend::AwaitStream(Stream stream) {
  const Event event = {stream.memory, kBlockingEvent};
  device_->Record(stream, event);
  Await(event);
}

void QueueBackend::CopyAndWait(int memory, Piece piece) {
  if (piece.bytes == 0) return;
  const Stream stream = {std::max(memory, 0), kBlockingStream};
  Guarded([&] {
    device_->Copy(stream, piece);
    AwaitStream(stream);
  });
}

void QueueBackend::ClearStatuses() {
  static constexpr DeviceStatus kClear;
  for (int memory = 0; memory < device_->memories(); ++memory) {
    Upload(memory, status(memory), &kClear, sizeof(kClear));
  }
  std::ranges::fill(board(), kClear);
  halted_ = false;
}

}  // namespace gr
