#include "tests/runtime/cuda/delayed_device.h"

#include <algorithm>
#include <cstring>
#include <deque>
#include <random>
#include <thread>

#include "graphrun/base/messages.h"
#include "graphrun/runtime/cuda/gpu_support.h"
#include "graphrun/runtime/cuda/p2p_calls.h"
#include "graphrun/runtime/cuda/queue_backend.h"
#include "tests/runtime/cuda/fabric.h"

namespace gr::testing {
namespace {

void Require(bool holds, const char* rule) {
  if (!holds) throw std::logic_error(std::string("the device was misused: ") + rule);
}

struct Task {
  std::function<void()> work;
  std::vector<std::shared_ptr<Task>> after;
  // The ready job with the highest runs first. Streams have their own, so that some starve.
  double urgency = 0;
  bool captured = false;
  bool done = false;
  // If set, the job also waits for other workers to finish this.
  std::shared_ptr<const Fabric::Group> group;
};
using TaskPtr = std::shared_ptr<Task>;
using Key = std::pair<int, int>;

class DelayedDevice final : public QueueDevice {
 public:
  explicit DelayedDevice(const DelayedDeviceOptions& options)
      : options_(options), log_(*options.log), random_(options.seed) {}

  int memories() const override { return static_cast<int>(options_.cards.size()); }
  int CardOf(int memory) const override { return options_.cards.at(memory); }
  size_t CapacityOf(int) const override { return size_t{1} << 32; }
  bool HasPeerAccess(int, int) override { return options_.peer_access; }

  bool HasKernel(const OpContext& context) const override {
    return HasGpuKernel(context) &&
           (options_.make_kernel || CpuKernels().Has(context.node().op->name));
  }

  Kernel MakeKernel(const OpContext& context, int) override {
    if (options_.make_kernel) return options_.make_kernel(context);
    Kernel kernel = CpuKernels().Make(context);
    if (context.attrs().Find("transpose_a") != nullptr) {
      kernel.run = [run = kernel.run](const KernelArgs& args) {
        for (const void* operand : {args.inputs[0], args.inputs[1]})
          Require(reinterpret_cast<uintptr_t>(operand) % 16 == 0, "cuBLAS gets aligned operands");
        run(args);
      };
    }
    if (WrittenInputs(context).empty()) return kernel;
    kernel.run = [run = kernel.run](const KernelArgs& args) {
      if (static_cast<const DeviceStatus*>(args.device)->halted == 0) run(args);
    };
    return kernel;
  }

  std::shared_ptr<void> Allocate(int memory, size_t bytes) override {
    const std::shared_ptr<void> block = AllocateHost(bytes + kBufferAlignment);
    char* data = static_cast<char*>(block.get());
    data += -reinterpret_cast<uintptr_t>(data) % kBufferAlignment;
    std::memset(data, 0xff, bytes);
    (*blocks_)[data] = {memory, bytes};
    return {data, [block, blocks = blocks_](char* freed) { blocks->erase(freed); }};
  }

  bool IsPinned(const void* data, size_t) const override { return MemoryOf(data) == kHostMemory; }

  std::optional<int> CardAt(const void* data) const override {
    const auto above = log_.host_arrays.upper_bound(data);
    if (above == log_.host_arrays.begin()) return std::nullopt;
    const auto& [start, array] = *std::prev(above);
    return data < static_cast<const char*>(start) + array.bytes() ? std::optional(0) : std::nullopt;
  }

  void WaitForHost(Stream stream, void* host_stream, int /*card*/) override {
    if (host_stream != nullptr) Queue(stream, *static_cast<std::function<void()>*>(host_stream));
  }

  void Record(Stream stream, Event event) override {
    Require(stream.memory == event.memory, "an event is recorded in its own memory");
    events_[{event.memory, event.index}] = Queue(stream, {});
  }

  void Wait(Stream stream, Event event) override {
    const TaskPtr& recorded = events_.at({event.memory, event.index});
    Require(recorded->captured == capture_.has_value(), "no wait crosses the edge of a capture");
    if (!options_.ignores_waits) Queue(stream, {}, recorded);
  }

  bool HasHappened(Event event) override {
    const TaskPtr& recorded = events_.at({event.memory, event.index});
    Require(!recorded->captured, "the host does not wait for a captured event");
    for (int i = 0; i < 1000 && !recorded->done; ++i) {
      if (RunOne()) continue;
      std::this_thread::sleep_for(std::chrono::microseconds(200));
      break;
    }
    return recorded->done;
  }

  void Launch(Stream stream, const Kernel& kernel, KernelArgs args, DeviceStatus* status,
              int instruction) override {
    Require(MemoryOf(status) == stream.memory, "a kernel reports in its own memory");
    ++log_.launches;
    Queue(stream, [this, &kernel, args, status, instruction]() mutable {
      Serial workers(kernel.piece_scratch_bytes);
      args.workers = &workers;
      args.device = status;
      try {
        kernel.run(args);
      } catch (const Error&) {
        status->halted = 1;
        uint64_t& earliest = status->details[0];
        if (earliest != 0 && failures_[earliest - 1].instruction <= instruction) return;
        failures_.push_back({instruction, std::current_exception()});
        earliest = failures_.size();
      }
    });
  }

  std::optional<InstructionFailure> FailureOf(const DeviceStatus& status,
                                              const Plan&) const override {
    if (status.details[0] == 0) return std::nullopt;
    // A status that was read before it had arrived.
    if (status.details[0] > failures_.size()) return InstructionFailure{};
    return failures_[status.details[0] - 1];
  }

  void HaltIfAny(Stream stream, DeviceStatus* status,
                 std::span<const DeviceStatus> others) override {
    Require(Reaches(stream, status) && Reaches(stream, others.data()),
            "a kernel stays on its card");
    Queue(stream, [status, others] {
      if (std::ranges::any_of(others, &DeviceStatus::halted)) status->halted = 1;
    });
  }

  void Call(Stream stream, const std::function<void()>* function) override {
    ++log_.host_calls;
    Queue(stream, [function] { (*function)(); });
  }

  void Copy(Stream stream, Piece piece) override {
    ++log_.engine_copies;
    log_.copied_from.insert(piece.from);
    Queue(stream, Carry(piece));
  }

  void Move(Stream stream, std::span<const Piece> pieces) override {
    for (const Piece& piece : pieces) {
      Require(Reaches(stream, piece.to) && Reaches(stream, piece.from),
              "a kernel stays on its card");
      Queue(stream, [piece] { std::memcpy(piece.to, piece.from, piece.bytes); });
    }
  }

  void Sum(Stream stream, std::span<const Summand> given, DType dtype) override {
    ++log_.sums;
    for (const auto& [memory, piece] : given) {
      Require(MemoryOf(piece.to) == memory && MemoryOf(piece.from) == memory, "a term is local");
    }
    Queue(stream,
          [summands = std::vector(given.begin(), given.end()), dtype] { AddUp(summands, dtype); });
  }

  // Matches sends and receives as NCCL does: by the two ranks and by order alone.
  void Exchange(Stream stream, std::span<const Transfer> transfers) override {
    ++log_.exchanges;
    log_.transfers += static_cast<int>(transfers.size());
    const std::vector<int> ranks = RanksOf(options_.cards);
    std::map<Key, std::deque<P2pCall>> sends;
    std::vector<P2pCall> receives;
    for (const P2pCall& call : P2pCallsOf(transfers, ranks)) {
      Require(ranks.at(MemoryOf(call.data).value()) == call.rank, "a rank posts its own data");
      if (call.is_send) sends[{call.rank, call.peer}].push_back(call);
      if (!call.is_send) receives.push_back(call);
    }
    for (const P2pCall& receive : receives) {
      std::deque<P2pCall>& waiting = sends[{receive.peer, receive.rank}];
      Require(!waiting.empty() && waiting.front().bytes == receive.bytes, "a receive has its send");
      Queue(stream, Carry({receive.data, waiting.front().data, receive.bytes}));
      waiting.pop_front();
    }
  }

  std::string IdentityOf(int memory) const override { return std::to_string(CardOf(memory)); }
  std::string NewJobId() override { return Fabric::NewId(); }
  void JoinJob(const std::string& id, int size, const std::vector<int>& ranks,
               const Excuse& /*excuse*/) override {
    fabric_ = Fabric::Join(id, size);
    job_ranks_ = ranks;
  }

  void ExchangeInJob(Stream stream, std::span<const P2pCall> given) override {
    ++log_.job_exchanges;
    for (const P2pCall& call : given) {
      Require(job_ranks_.at(MemoryOf(call.data).value()) == call.rank, "a rank posts its own data");
    }
    QueueInJob(stream, [this, calls = std::vector(given.begin(), given.end())](auto group) {
      fabric_->Post(calls, group, options_.broken_link);
    });
  }

  void SumInJob(Stream stream, std::span<const Summand> given, DType dtype) override {
    ++log_.job_sums;
    std::set<int> ranks;
    for (const Summand& summand : given) ranks.insert(job_ranks_.at(summand.memory));
    Require(ranks == std::set(job_ranks_.begin(), job_ranks_.end()), "every rank has a term");
    QueueInJob(stream,
               [this, terms = std::vector(given.begin(), given.end()), ranks, dtype](auto group) {
                 fabric_->Sum(terms, static_cast<int>(ranks.size()), dtype, group);
               });
  }

  std::function<void()> Capture(Stream origin, const std::function<void()>& enqueue) override {
    ++log_.captures;
    const Key key = {origin.memory, origin.index};
    const auto root = std::make_shared<Task>(Task{.captured = true});
    const std::map<Key, TaskPtr> real_tails = std::exchange(tails_, {{key, root}});
    capture_ = {root};
    enqueue();
    const TaskPtr last = tails_.at(key);
    tails_ = real_tails;
    const std::vector<TaskPtr> jobs = *std::exchange(capture_, std::nullopt);

    std::set<TaskPtr> joined = {last};
    for (auto job = jobs.rbegin(); job != jobs.rend(); ++job) {
      Require(joined.contains(*job), "a capture ends with all its streams joined");
      joined.insert((*job)->after.begin(), (*job)->after.end());
    }
    return [this, jobs, last, origin, key] {
      ++log_.replays;
      std::map<TaskPtr, TaskPtr> copies = {{jobs[0], Queue(origin, {})}};
      for (const TaskPtr& job : std::span(jobs).subspan(1)) {
        auto copy = std::make_shared<Task>(Task{job->work, {}, Chance()});
        copy->group = job->group;
        for (const TaskPtr& before : job->after) copy->after.push_back(copies.at(before));
        pending_.push_back(copies[job] = copy);
      }
      tails_[key] = copies.at(last);
    };
  }

  void Abandon() noexcept override {
    log_.abandoned = true;
    if (fabric_) fabric_->Abort();
  }

 private:
  class Serial final : public Workers {
   public:
    explicit Serial(size_t bytes) : scratch_(AllocateHost(bytes)) {}
    void Run(int64_t pieces, Body body, const void* closure) override {
      for (int64_t piece = pieces - 1; piece >= 0; --piece) body(closure, piece, scratch_.get());
    }

   private:
    std::shared_ptr<void> scratch_;
  };

  struct Block {
    int memory = 0;
    size_t bytes = 0;
  };

  double Chance() { return std::uniform_real_distribution<>()(random_); }

  // Unset for memory that the device did not allocate.
  std::optional<int> MemoryOf(const void* address) const {
    const char* byte = static_cast<const char*>(address);
    auto block = blocks_->upper_bound(byte);
    if (block == blocks_->begin()) return std::nullopt;
    --block;
    if (byte >= block->first + block->second.bytes) return std::nullopt;
    return block->second.memory;
  }

  bool Reaches(Stream stream, const void* address) const {
    const std::optional<int> memory = MemoryOf(address);
    return memory && (*memory == kHostMemory || CardOf(*memory) == CardOf(stream.memory));
  }

  std::function<void()> Carry(Piece piece) const {
    const int from = MemoryOf(piece.from).value_or(kHostMemory);
    const int to = MemoryOf(piece.to).value_or(kHostMemory);
    if (from >= 0 && to >= 0 && options_.broken_link == std::pair(CardOf(from), CardOf(to))) {
      return [piece] { std::memset(piece.to, 0, piece.bytes); };
    }
    return [piece] { std::memcpy(piece.to, piece.from, piece.bytes); };
  }

  TaskPtr Queue(Stream stream, std::function<void()> work, const TaskPtr& awaited = nullptr,
                std::shared_ptr<const Fabric::Group> group = nullptr) {
    const Key key = {stream.memory, stream.index};
    double& urgency = urgencies_[key];
    if (urgency == 0 || Chance() < 0.05) urgency = Chance();
    auto job = std::make_shared<Task>(Task{std::move(work), {}, urgency, capture_.has_value()});
    job->group = std::move(group);
    if (tails_.contains(key)) job->after.push_back(tails_[key]);
    if (awaited) job->after.push_back(awaited);
    tails_[key] = job;
    if (capture_) {
      Require(!job->after.empty(), "a stream joins a capture by a wait");
      capture_->push_back(job);
    } else {
      pending_.push_back(job);
      if (Chance() < 0.1) RunOne();
    }
    return job;
  }

  // The stream goes on once the other workers have done their part.
  void QueueInJob(Stream stream, const std::function<void(std::shared_ptr<Fabric::Group>)>& post) {
    Require(!capture_ || std::set(options_.cards.begin(), options_.cards.end()).size() == 1,
            "a graph holds one rank");
    const auto group = std::make_shared<Fabric::Group>();
    Queue(stream, [post, group] { post(group); });
    Queue(stream, {}, nullptr, group);
  }

  // False if no job is ready.
  bool RunOne() {
    auto best = pending_.end();
    for (auto job = pending_.begin(); job != pending_.end() && !log_.frozen; ++job) {
      if (best != pending_.end() && (*job)->urgency <= (*best)->urgency) continue;
      if ((*job)->group && (*job)->group->unfinished > 0) continue;
      if (std::ranges::all_of((*job)->after, &Task::done)) best = job;
    }
    if (best == pending_.end()) return false;
    const TaskPtr job = *best;
    pending_.erase(best);
    if (job->work) job->work();
    *job = {.done = true};
    return true;
  }

  DelayedDeviceOptions options_;
  DeviceLog& log_;
  std::mt19937_64 random_;
  std::shared_ptr<std::map<const char*, Block>> blocks_ =
      std::make_shared<std::map<const char*, Block>>();
  std::vector<InstructionFailure> failures_;
  std::shared_ptr<Fabric> fabric_;
  std::vector<int> job_ranks_;

  std::vector<TaskPtr> pending_;
  std::map<Key, TaskPtr> tails_;
  std::map<Key, TaskPtr> events_;
  std::map<Key, double> urgencies_;
  std::optional<std::vector<TaskPtr>> capture_;
};

}  // namespace

std::unique_ptr<Backend> MakeDelayedBackend(const DelayedDeviceOptions& device,
                                            const GpuOptions& options) {
  return std::make_unique<QueueBackend>(std::make_unique<DelayedDevice>(device), options);
}

}  // namespace gr::testing
