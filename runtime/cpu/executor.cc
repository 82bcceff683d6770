#include "graphrun/runtime/cpu/executor.h"

#include <algorithm>
#include <array>
#include <atomic>
#include <climits>
#include <cstring>
#include <mutex>
#include <numeric>
#include <span>
#include <utility>

#include "graphrun/base/memory.h"
#include "graphrun/base/messages.h"
#include "graphrun/base/team.h"
#include "graphrun/runtime/compiler/activities.h"
#include "graphrun/runtime/compiler/alignment.h"
#include "graphrun/runtime/compiler/host_round.h"
#include "graphrun/runtime/compiler/step_float_mode.h"
#include "graphrun/runtime/cpu/comm_thread.h"
#include "graphrun/runtime/cpu/growth.h"

namespace gr {
namespace {

// Handing work to another thread costs about this much.
constexpr double kCostlyNanoseconds = 4000;
// With less work than this beside it, an exchange gains nothing for waking the communication
// thread.
constexpr double kOverlapNanoseconds = 200000;
constexpr int kNone = -1;

// A kernel does not tell what it holds. That of a window op may have code that oneDNN has made,
// and tables with an entry for each pixel of an image.
size_t BytesOfKernel(const OpContext& context) {
  if (context.node().op->window == OpDef::Window::kNo) return 256;
  constexpr size_t kBytesPerPixel = 24;
  const Shape& images = context.input(0).shape;
  return (128 << 10) + kBytesPerPixel * images[1] * images[2];
}

bool HasWorkBeside(const std::vector<Instruction>& instructions, int exchange) {
  // A plan may have as many exchanges as it has other instructions.
  constexpr size_t kFurthestLook = 4096;
  const int count = static_cast<int>(std::min(instructions.size() - exchange, kFurthestLook));
  // Counted from the exchange.
  std::vector<bool> waits(count);
  waits[0] = true;
  double nanoseconds = 0;
  for (int i = 1; i < count; ++i) {
    const Instruction& instruction = instructions[exchange + i];
    waits[i] = std::ranges::any_of(instruction.after, [&](int before) {
      return before >= exchange && waits[before - exchange];
    });
    if (!waits[i]) nanoseconds += instruction.nanoseconds;
    if (nanoseconds >= kOverlapNanoseconds) return true;
  }
  return false;
}

}  // namespace

class ThreadPool::Impl final : public Workers {
 public:
  explicit Impl(int threads) : team_(threads) {}

  int threads() const { return team_.size(); }
  Team& team() { return team_; }
  CommThread& courier() { return comm_thread_; }

  // Kernels may be run only from within `work`.
  template <typename Work>
  void Enter(const Work& work) {
    if (given_up_) throw RunError(*given_up_);
    threads() == 1 ? work() : team_.Enter(std::cref(work));
  }

  // For good, as a run that was cut short leaves both its own counters and TBB's in disorder.
  [[noreturn]] void GiveUp(const char* cause) {
    given_up_ = fmt::format("cannot run on {} threads: {}", threads(), cause);
    throw RunError(*given_up_);
  }

  void ReserveScratch(size_t bytes) {
    bytes = AlignedSize(bytes);
    if (bytes <= scratch_bytes_) return;
    bytes = GrownSize(scratch_bytes_ * threads(), bytes * threads()) / threads();
    ExpectMemory(static_cast<double>(bytes) * threads(), "the threads' scratch space");
    scratch_ = AllocateHost(bytes * threads());
    scratch_bytes_ = bytes;
  }

  void Run(int64_t pieces, Body body, const void* closure) override {
    if (pieces <= 1 || threads() == 1) {
      void* scratch = ScratchOf(threads() == 1 ? 0 : Team::Seat());
      for (int64_t piece = 0; piece < pieces; ++piece) body(closure, piece, scratch);
      return;
    }
    // Each thread starts on a share of its own, the same in every step, so that the data of
    // neighbouring kernels stays in its cache. Then it helps with the others' shares, so the caller
    // runs them all if the other threads are busy.
    const int64_t shares = std::min<int64_t>({threads(), pieces, kMaxShares});
    std::array<Cursor, kMaxShares> cursors;
    const auto take_pieces = [&](int) {
      const StepFloatMode mode;
      const int own = Team::Seat();
      void* scratch = ScratchOf(own);
      for (int64_t turn = 0; turn < shares; ++turn) {
        const int64_t share = (own + turn) % shares;
        const int64_t first = share * pieces / shares;
        const int64_t count = (share + 1) * pieces / shares - first;
        Cursor& cursor = cursors[share];
        for (int64_t i = cursor.Take(); i < count; i = cursor.Take()) {
          body(closure, first + i, scratch);
        }
      }
    };
    team_.ForEach(static_cast<int>(std::min<int64_t>(threads(), pieces)), std::cref(take_pieces));
  }

 private:
  static constexpr int kMaxShares = 16;
  struct alignas(64) Cursor {
    // Orders nothing: pieces do not depend on each other.
    int64_t Take() { return next.fetch_add(1, std::memory_order_relaxed); }

    std::atomic<int64_t> next = 0;
  };

  void* ScratchOf(int seat) const {
    return static_cast<char*>(scratch_.get()) + seat * scratch_bytes_;
  }

  Team team_;
  std::optional<std::string> given_up_;
  std::shared_ptr<void> scratch_;
  size_t scratch_bytes_ = 0;
  CommThread comm_thread_;
};

ThreadPool::ThreadPool(int threads) : impl_(std::make_unique<Impl>(threads)) {}
ThreadPool::~ThreadPool() = default;

class Executor::Impl {
 public:
  Impl(const Plan& plan, ThreadPool::Impl& pool, const Surroundings& surroundings)
      : pool_(pool), observer_(surroundings.observer), tasks_(plan.instructions.size()) {
    if (observer_ != nullptr) activities_ = ActivitiesOf(plan);
    size_t operands = 0;
    for (const Instruction& instruction : plan.instructions) {
      operands += instruction.inputs.size() + instruction.outputs.size();
    }
    operands_.reserve(operands);
    addresses_.resize(operands);
    for (int i = 0; i < std::ssize(tasks_); ++i) {
      TakeWork(plan, i, surroundings.workers);
      TakeOperands(plan.instructions[i], tasks_[i]);
    }
    TakeEdges(plan.instructions);
    in_line_.reserve(has_exchanges_ ? tasks_.size() : 0);
    bytes_ += tasks_.size() * sizeof(Task) + operands * (sizeof(Operand) + sizeof(void*)) +
              successors_.size() * sizeof(int) + room_.bytes();
  }

  size_t bytes() const { return bytes_; }

  void BindAll(const Addresses& address_of) {
    for (size_t i = 0; i < operands_.size(); ++i) addresses_[i] = address_of(operands_[i].buffer());
    for (const auto& [scratch, task] : scratches_) task->args.scratch = address_of(scratch);
  }

  void BindFeeds(const Addresses& address_of) {
    for (const size_t i : feeds_) addresses_[i] = address_of(operands_[i].buffer());
  }

  std::optional<InstructionFailure> Run() {
    first_failure_ = INT_MAX;
    if (parallel_ || has_exchanges_) {
      RunAsReady();
    } else {
      pool_.Enter([&] { RunInOrder(); });
    }
    if (first_failure_ == INT_MAX) return std::nullopt;
    return InstructionFailure{first_failure_, error_};
  }

 private:
  // A cache line or two each, so that counters of different tasks do not share one.
  struct alignas(64) Task {
    // Empty for the commit and for an exchange.
    std::function<void(const KernelArgs&)> run;
    KernelArgs args;
    std::span<int> successors;
    std::atomic<int> waiting = 0;
    int waits_for = 0;
    // The next in a thread's list of ready tasks.
    int next_ready = kNone;
    bool costly = false;
    // Of an exchange.
    bool overlaps = false;
    std::unique_ptr<HostRound> round;
  };

  // What a buffer's address follows from.
  struct Operand {
    Buffer::Kind kind;
    int index;
    size_t offset;

    Buffer buffer() const { return {.kind = kind, .index = index, .offset = offset}; }
  };

  // What one thread has unlocked and not yet run.
  struct Ready {
    int cheap = kNone;  // The head of a list.
    int costly = kNone;
  };

  void TakeWork(const Plan& plan, int i, Communicator* workers) {
    const Instruction& instruction = plan.instructions[i];
    Task& task = tasks_[i];
    task.costly = instruction.nanoseconds >= kCostlyNanoseconds;
    parallel_ |= task.costly && pool_.threads() > 1;
    if (instruction.kind == Instruction::Kind::kCommit) {
      commit_ = i;
    } else if (instruction.kind == Instruction::Kind::kKernel) {
      pool_.ReserveScratch(instruction.kernel.piece_scratch_bytes);
      task.run = instruction.kernel.run;
      bytes_ += BytesOfKernel({*plan.graph, plan.graph->nodes[instruction.node]});
    } else if (instruction.kind == Instruction::Kind::kCopy) {
      task.run = [bytes = instruction.inputs[0].bytes](const KernelArgs& args) {
        std::memcpy(args.outputs[0], args.inputs[0], bytes);
      };
    } else if (instruction.kind == Instruction::Kind::kExchange) {
      has_exchanges_ = true;
      task.round = std::make_unique<HostRound>(
          OpContext(*plan.graph, plan.graph->nodes[instruction.node]), *workers, room_);
      task.overlaps = workers->any_thread() && HasWorkBeside(plan.instructions, i);
    }
  }

  void TakeOperands(const Instruction& instruction, Task& task) {
    const auto take = [&](const std::vector<Buffer>& buffers) {
      void** first = addresses_.data() + operands_.size();
      for (const Buffer& buffer : buffers) {
        if (buffer.kind == Buffer::Kind::kFeed) feeds_.push_back(operands_.size());
        operands_.push_back({buffer.kind, buffer.index, buffer.offset});
      }
      return first;
    };
    task.args = {take(instruction.inputs), take(instruction.outputs), nullptr, &pool_};
    if (instruction.scratch.bytes > 0) scratches_.emplace_back(instruction.scratch, &task);
  }

  void TakeEdges(const std::vector<Instruction>& instructions) {
    // By task: how many successors it has, and later how many of them are still to be noted.
    std::vector<size_t> counts(tasks_.size());
    for (const Instruction& instruction : instructions) {
      for (const int earlier : instruction.after) ++counts[earlier];
    }
    successors_.resize(std::accumulate(counts.begin(), counts.end(), size_t{0}));
    int* free = successors_.data();
    for (int i = 0; i < std::ssize(tasks_); ++i) {
      const std::vector<int>& after = instructions[i].after;
      tasks_[i].successors = {std::exchange(free, free + counts[i]), counts[i]};
      tasks_[i].waits_for = static_cast<int>(after.size());
      tasks_[i].waiting.store(tasks_[i].waits_for, std::memory_order_relaxed);
      if (after.empty()) roots_.push_back(i);
      for (const int earlier : after) tasks_[earlier].successors.last(counts[earlier]--)[0] = i;
    }
  }

  void RunInOrder() {
    const StepFloatMode mode;
    for (int i = 0; i < std::ssize(tasks_); ++i) Execute(i);
  }

  void RunAsReady() {
    RunFrom([&](Ready& ready) {
      for (const int root : roots_) Offer(root, ready);
    });
    // All that is left waits for an exchange.
    while (exchange_ != kNone) {
      tasks_[exchange_].overlaps ? pool_.courier().Await() : Execute(exchange_);
      RunFrom([&](Ready& ready) { Unlock(std::exchange(exchange_, kNone), ready); });
    }
  }

  // Returns when no instruction is ready.
  template <typename Start>
  void RunFrom(const Start& start) {
    pool_.Enter([&] {
      Ready ready;
      try {
        start(ready);
        Drain(ready);
      } catch (const std::exception& error) {
        // Kernels do not throw to here, but TBB does if it cannot start a thread. The task that it
        // was handed is queued all the same, and the team would wait for it for ever.
        if (parallel_) pool_.team().Finish();
        pool_.GiveUp(error.what());
      }
      if (parallel_) pool_.team().Finish();
    });
  }

  void Offer(int i, Ready& ready) {
    if (tasks_[i].round) {
      exchange_ = i;
      if (tasks_[i].overlaps) pool_.courier().Send(&task_);
    } else if (!parallel_) {
      in_line_.push_back(i);
      std::ranges::push_heap(in_line_, std::greater());
    } else if (!tasks_[i].costly) {
      tasks_[i].next_ready = std::exchange(ready.cheap, i);
    } else if (ready.costly == kNone) {
      ready.costly = i;
    } else {
      // Keeps the earlier: the plan's order is the one that reuses caches best.
      if (i < ready.costly) std::swap(i, ready.costly);
      pool_.team().HandOver(take_over_, &tasks_[i]);
    }
  }

  // Cheap tasks go first, because they may unlock work for other threads.
  int Next(Ready& ready) {
    if (has_exchanges_ && pool_.courier().Collect()) Unlock(std::exchange(exchange_, kNone), ready);
    if (ready.cheap != kNone) return std::exchange(ready.cheap, tasks_[ready.cheap].next_ready);
    if (in_line_.empty()) return std::exchange(ready.costly, kNone);
    std::ranges::pop_heap(in_line_, std::greater());
    const int earliest = in_line_.back();
    in_line_.pop_back();
    return earliest;
  }

  void Drain(Ready ready) {
    const StepFloatMode mode;
    for (int i = Next(ready); i != kNone; i = Next(ready)) {
      Execute(i);
      Unlock(i, ready);
    }
  }

  void Unlock(int finished, Ready& ready) {
    for (const int successor : tasks_[finished].successors) {
      Task& task = tasks_[successor];
      if (task.waits_for > 1) {
        if (task.waiting.fetch_sub(1, std::memory_order_acq_rel) > 1) continue;
        task.waiting.store(task.waits_for, std::memory_order_relaxed);  // For the next run.
      }
      Offer(successor, ready);
    }
  }

  void Execute(int i) {
    const bool failed = i > first_failure_.load(std::memory_order_relaxed);
    if (failed && (!tasks_[i].round || i > commit_)) return;
    const KernelArgs& args = tasks_[i].args;
    const auto start =
        observer_ != nullptr ? Activity::Clock::now() : Activity::Clock::time_point();
    try {
      if (tasks_[i].run) {
        tasks_[i].run(args);
      } else if (tasks_[i].round && tasks_[i].round->Run(args.inputs, args.outputs, failed)) {
        throw PeerFailure();
      }
      if (observer_ != nullptr) Report(*observer_, activities_[i], start);
    } catch (...) {
      const std::lock_guard lock(failure_mutex_);
      if (i > first_failure_) return;
      first_failure_ = i;
      error_ = std::current_exception();
    }
  }

  ThreadPool::Impl& pool_;
  Observer* const observer_;
  std::vector<Activity> activities_;
  std::vector<Task> tasks_;
  std::vector<int> roots_;
  int commit_ = INT_MAX;
  bool parallel_ = false;
  bool has_exchanges_ = false;
  // Unless `parallel_`: a heap of the ready tasks, which run in the plan's order where they can.
  std::vector<int> in_line_;
  // The one that is ready or under way. Each exchange waits for the one before.
  int exchange_ = kNone;
  HostRound::Room room_;
  const std::function<void()> task_ = [this] { Execute(exchange_); };
  const std::function<void(void*)> take_over_ = [this](void* task) {
    Drain({.costly = static_cast<int>(static_cast<Task*>(task) - tasks_.data())});
  };
  // What the tasks point into.
  std::vector<int> successors_;
  std::vector<void*> addresses_;
  // One per address, and which of them are feeds.
  std::vector<Operand> operands_;
  std::vector<size_t> feeds_;
  std::vector<std::pair<Buffer, Task*>> scratches_;
  size_t bytes_ = 0;

  std::atomic<int> first_failure_ = INT_MAX;
  std::mutex failure_mutex_;
  std::exception_ptr error_;
};

Executor::Executor(const Plan& plan, ThreadPool& pool, const Surroundings& surroundings)
    : impl_(std::make_unique<Impl>(plan, *pool.impl_, surroundings)) {}
Executor::~Executor() = default;
void Executor::BindAll(const Addresses& address_of) { impl_->BindAll(address_of); }
void Executor::BindFeeds(const Addresses& address_of) { impl_->BindFeeds(address_of); }
std::optional<InstructionFailure> Executor::Run() { return impl_->Run(); }
size_t Executor::bytes() const { return impl_->bytes(); }

}  // namespace gr
