#include "graphrun/runtime/cpu/backend.h"

#include <sys/mman.h>

#include <cstring>

#include "graphrun/base/cores.h"
#include "graphrun/runtime/compiler/backend.h"
#include "graphrun/runtime/cpu/executor.h"
#include "graphrun/runtime/cpu/fusions.h"
#include "graphrun/runtime/cpu/growth.h"

namespace gr {
namespace {

// Beside its elements.
constexpr size_t kBytesPerTensor = 512;

// Large operands are read across their rows, which takes a page for each. Huge ones are only a
// hint.
std::shared_ptr<void> AllocateInHugePages(size_t bytes) {
  constexpr size_t kHugePage = 2 << 20;
  std::shared_ptr<void> block = AllocateHost(bytes);
  void* start = block.get();
  if (bytes >= 4 * kHugePage && std::align(kHugePage, kHugePage, start, bytes) != nullptr) {
    madvise(start, bytes / kHugePage * kHugePage, MADV_HUGEPAGE);
  }
  return block;
}

// What the runners of one back end share. Only one of them works at a time.
struct Shared {
  explicit Shared(int threads) : pool(threads) {}

  void GrowArena(size_t bytes) {
    if (bytes <= arena_bytes) return;
    bytes = GrownSize(arena_bytes, bytes);
    // The two may not fit side by side. But a run in flight needs the old one if this fails.
    if (in_flight == 0) {
      arena.reset();
      arena_bytes = 0;
    }
    arena = AllocateInHugePages(bytes);
    arena_bytes = bytes;
    ++arena_moves;
  }

  ThreadPool pool;
  Surroundings surroundings;
  // One arena serves all plans, so that each new batch size does not cost more memory.
  std::shared_ptr<void> arena;
  size_t arena_bytes = 0;
  int64_t arena_moves = 0;
  int in_flight = 0;
  // Once a run has failed, those started behind it fail too.
  std::optional<InstructionFailure> failure;
};

// Does a run's work in Finish(): the caller's thread is one of the pool's.
class CpuRunner final : public Runner {
 public:
  CpuRunner(const Plan& plan, std::vector<void*> variables, Shared& shared)
      : shared_(shared),
        variables_(std::move(variables)),
        executor_(plan, shared.pool, shared.surroundings),
        started_(kRunsInFlight, std::vector<const void*>(plan.feeds.size())) {
    for (const Plan::Arena& arena : plan.arenas) {
      arena_starts_.push_back(arena_bytes_);
      arena_bytes_ += arena.bytes;
    }
    constants_.reserve(plan.constants.size());
    for (const Plan::Slot& slot : plan.constants) {
      constants_.push_back(*plan.graph->constant({slot.node}));
    }
    for (const Plan::Fetch& fetch : plan.fetches) fetches_.push_back(fetch.buffer);
    shared.GrowArena(arena_bytes_);
  }

  std::optional<size_t> BytesWithoutPlan() const override {
    // Activities refer to the plan's nodes.
    if (shared_.surroundings.observer != nullptr) return std::nullopt;
    size_t bytes = executor_.bytes() + variables_.size() * sizeof(void*);
    for (const Tensor& constant : constants_) bytes += kBytesPerTensor + constant.bytes();
    return bytes;
  }

  void Start(std::span<const void* const> feeds) override {
    // The arena is gone if a larger one could not be had.
    shared_.GrowArena(arena_bytes_);
    std::copy(feeds.begin(), feeds.end(), started_[starts_++ % kRunsInFlight].begin());
    ++shared_.in_flight;
  }

  std::optional<InstructionFailure> Finish(std::span<void* const> results) override {
    feeds_ = started_[finishes_++ % kRunsInFlight].data();
    std::optional<InstructionFailure> failure = shared_.failure ? shared_.failure : Run(results);
    shared_.failure = --shared_.in_flight > 0 ? failure : std::nullopt;
    return failure;
  }

 private:
  std::optional<InstructionFailure> Run(std::span<void* const> results) {
    const Unbound unbound;
    const auto address = [this](const Buffer& buffer) { return Address(buffer); };
    if (bound_at_move_ != shared_.arena_moves) {
      executor_.BindAll(address);
    } else {
      executor_.BindFeeds(address);
    }
    bound_at_move_ = shared_.arena_moves;

    if (std::optional<InstructionFailure> failure = executor_.Run()) return failure;
    for (size_t i = 0; i < results.size(); ++i) {
      const Buffer& buffer = fetches_[i];
      if (buffer.bytes > 0) std::memcpy(results[i], Address(buffer), buffer.bytes);
    }
    return std::nullopt;
  }

  void* Address(const Buffer& buffer) const {
    const void* base = nullptr;
    switch (buffer.kind) {
      case Buffer::Kind::kNone:
        return nullptr;
      case Buffer::Kind::kArena:
        base = static_cast<char*>(shared_.arena.get()) + arena_starts_[buffer.index];
        break;
      case Buffer::Kind::kVariable:
        base = variables_[buffer.index];
        break;
      case Buffer::Kind::kConstant:
        base = constants_[buffer.index].raw();
        break;
      case Buffer::Kind::kFeed:
        base = feeds_[buffer.index];
        break;
    }
    return const_cast<char*>(static_cast<const char*>(base)) + buffer.offset;
  }

  Shared& shared_;
  const std::vector<void*> variables_;
  std::vector<Tensor> constants_;
  std::vector<Buffer> fetches_;
  std::vector<size_t> arena_starts_;
  size_t arena_bytes_ = 0;
  Executor executor_;
  // The feeds of the runs in flight, as a ring.
  std::vector<std::vector<const void*>> started_;
  uint64_t starts_ = 0;
  uint64_t finishes_ = 0;
  const void* const* feeds_ = nullptr;
  int64_t bound_at_move_ = -1;
};

class CpuBackend final : public Backend {
 public:
  explicit CpuBackend(int threads) : shared_(threads) {}

  void Attach(const Surroundings& surroundings) override { shared_.surroundings = surroundings; }

  bool HasKernel(const OpContext& context) const override {
    return CpuKernels().Has(context.node().op->name);
  }
  Kernel MakeKernel(const OpContext& context, int) override { return CpuKernels().Make(context); }
  std::vector<FusionPass> OwnFusions() const override { return CpuFusions(); }
  size_t ReuseThreshold() const override { return 0; }

  bool SharesHostMemory() const override { return true; }
  std::shared_ptr<void> Allocate(int, size_t bytes) override { return AllocateInHugePages(bytes); }
  void Upload(int, void* to, const void* from, size_t bytes) override {
    std::memcpy(to, from, bytes);
  }
  void Download(int, void* to, const void* from, size_t bytes) override {
    std::memcpy(to, from, bytes);
  }

  std::unique_ptr<Runner> Prepare(const Plan& plan, std::vector<void*> variables) override {
    return std::make_unique<CpuRunner>(plan, std::move(variables), shared_);
  }

 private:
  Shared shared_;
};

}  // namespace

std::unique_ptr<Backend> MakeCpuBackend(int threads) {
  return std::make_unique<CpuBackend>(threads);
}

}  // namespace gr
