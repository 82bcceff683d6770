// The QueueDevice of NVIDIA GPUs, and the module's entry point.

#include <bit>
#include <cstddef>
#include <cstring>
#include <new>

#include "graphrun/runtime/cuda/cuda_module.h"
#include "graphrun/runtime/cuda/gpu_support.h"
#include "graphrun/runtime/cuda/kernels/launch.h"
#include "graphrun/runtime/cuda/module/moves.h"
#include "graphrun/runtime/cuda/module/nccl_world.h"

namespace gr::cuda {
namespace {

static_assert(sizeof(Status) <= sizeof(DeviceStatus) && offsetof(Status, halted) == 0 &&
              std::endian::native == std::endian::little);

class CudaDevice final : public QueueDevice {
 public:
  CudaDevice(const std::vector<int>& ids, const GpuOptions& options)
      : timeout_seconds_(options.timeout_seconds), cards_(ids) {
    for (const int card : ids) {
      const OnCard on(card);
      size_t free = 0;
      size_t total = 0;
      Expect(cudaMemGetInfo(&free, &total), fmt::format("opening GPU {}", card).c_str());
      memories_.push_back({card, total});
      makers_.try_emplace(card, KernelOptions{.tf32 = options.tf32});
    }
  }

  int memories() const override { return static_cast<int>(memories_.size()); }
  int CardOf(int memory) const override { return memories_[memory].card; }
  size_t CapacityOf(int memory) const override { return memories_[memory].capacity; }

  bool HasPeerAccess(int to_memory, int from_memory) override {
    const int to = CardOf(to_memory);
    const int from = CardOf(from_memory);
    const auto [known, is_new] = peers_.try_emplace(std::minmax(to, from), false);
    if (is_new) known->second = EnablePeerAccess(to, from) && EnablePeerAccess(from, to);
    return known->second;
  }

  bool HasKernel(const OpContext& context) const override { return HasGpuKernel(context); }

  Kernel MakeKernel(const OpContext& context, int memory) override {
    const OnCard on(CardOf(memory));
    return makers_.at(CardOf(memory)).Make(context);
  }

  std::shared_ptr<void> Allocate(int memory, size_t bytes) override {
    const bool pinned = memory == kHostMemory;
    const int card = CardOf(pinned ? 0 : memory);
    const OnCard on(card);
    void* data = nullptr;
    const cudaError_t result =
        pinned ? cudaHostAlloc(&data, bytes, cudaHostAllocPortable | cudaHostAllocMapped)
               : cudaMalloc(&data, bytes);
    if (result == cudaErrorMemoryAllocation) FailForLackOfMemory(pinned, card, bytes);
    Expect(result, "allocating memory");
    // Freeing waits for the GPU, which may never finish once it has been abandoned.
    return {data, [pinned, abandoned = abandoned_](void* owned) {
              if (!*abandoned) pinned ? cudaFreeHost(owned) : cudaFree(owned);
            }};
  }

  bool IsPinned(const void* data, size_t bytes) const override {
    const auto is_pinned = [](const void* address) {
      cudaPointerAttributes attributes = {};
      Expect(cudaPointerGetAttributes(&attributes, address), "looking at a feed");
      return attributes.type == cudaMemoryTypeHost;
    };
    const OnCard on(CardOf(0));
    return is_pinned(data) && is_pinned(static_cast<const char*>(data) + bytes - 1);
  }

  std::optional<int> CardAt(const void* data) const override {
    const OnCard on(CardOf(0));
    cudaPointerAttributes attributes = {};
    Expect(cudaPointerGetAttributes(&attributes, data), "looking at a feed");
    const bool on_card =
        attributes.type == cudaMemoryTypeDevice || attributes.type == cudaMemoryTypeManaged;
    return on_card ? std::optional(attributes.device) : std::nullopt;
  }

  // An event is recorded only on the streams of its own card.
  void WaitForHost(Stream stream, void* host_stream, int card) override {
    constexpr const char* kDoing = "waiting for the caller's stream";
    auto* const theirs = static_cast<cudaStream_t>(host_stream);
    const OnCard of_feed(card);
    if (theirs != nullptr) Expect(cudaStreamGetDevice(theirs, &card), kDoing);
    const OnCard of_stream(card);
    OwnedEvent& event = host_events_[card];
    if (!event) event = NewEvent(card);
    Expect(cudaEventRecord(event.get(), theirs), kDoing);
    const OnCard own(CardOf(stream.memory));
    Expect(cudaStreamWaitEvent(Get(stream), event.get()), kDoing);
  }

  void Record(Stream stream, Event event) override {
    const OnCard on(CardOf(stream.memory));
    Expect(cudaEventRecord(Get(event), Get(stream)), "recording an event");
  }

  void Wait(Stream stream, Event event) override {
    const OnCard on(CardOf(stream.memory));
    Expect(cudaStreamWaitEvent(Get(stream), Get(event)), "joining streams");
  }

  bool HasHappened(Event event) override {
    const OnCard on(CardOf(event.memory));
    const cudaError_t state = cudaEventQuery(Get(event));
    if (state != cudaErrorNotReady) {
      Expect(state, "running kernels");
      return true;
    }
    cudaGetLastError();
    for (const auto& [members, world] : worlds_) world.ExpectHealthy();
    if (job_) job_->ExpectHealthy();
    return false;
  }

  void Launch(Stream stream, const Kernel& kernel, KernelArgs args, DeviceStatus* status,
              int instruction) override {
    const OnCard on(CardOf(stream.memory));
    LaunchContext context = {Get(stream), reinterpret_cast<Status*>(status), instruction};
    args.device = &context;
    kernel.run(args);
    Expect(cudaGetLastError(), "launching a kernel");
  }

  std::optional<InstructionFailure> FailureOf(const DeviceStatus& staged,
                                              const Plan& plan) const override {
    Status status;
    std::memcpy(&status, &staged, sizeof(status));
    const int instruction = FailedInstruction(status);
    if (instruction < 0) return std::nullopt;
    const Node& node = plan.graph->nodes.at(plan.instructions.at(instruction).node);
    return InstructionFailure{instruction, ErrorOf(status, OpContext(*plan.graph, node))};
  }

  void HaltIfAny(Stream stream, DeviceStatus* status,
                 std::span<const DeviceStatus> others) override {
    const OnCard on(CardOf(stream.memory));
    LaunchHaltIfAny(Get(stream), reinterpret_cast<uint32_t*>(status),
                    reinterpret_cast<const uint32_t*>(others.data()),
                    static_cast<int>(others.size()), sizeof(DeviceStatus) / sizeof(uint32_t));
    Expect(cudaGetLastError(), "launching a kernel");
  }

  void Call(Stream stream, const std::function<void()>* function) override {
    const OnCard on(CardOf(stream.memory));
    const auto call = [](void* data) { (*static_cast<const std::function<void()>*>(data))(); };
    Expect(cudaLaunchHostFunc(Get(stream), call, const_cast<std::function<void()>*>(function)),
           "queuing an op for the CPU");
  }

  void Copy(Stream stream, Piece piece) override {
    const OnCard on(CardOf(stream.memory));
    Expect(cudaMemcpyAsync(piece.to, piece.from, piece.bytes, cudaMemcpyDefault, Get(stream)),
           "queuing a copy");
  }

  void Move(Stream stream, std::span<const Piece> pieces) override {
    const OnCard on(CardOf(stream.memory));
    while (!pieces.empty()) {
      MoveList moves;
      for (; moves.count < MoveList::kCapacity && !pieces.empty(); ++moves.count) {
        moves.to[moves.count] = static_cast<char*>(pieces.front().to);
        moves.from[moves.count] = static_cast<const char*>(pieces.front().from);
        moves.bytes[moves.count] = pieces.front().bytes;
        pieces = pieces.subspan(1);
      }
      LaunchMoves(Get(stream), moves);
      Expect(cudaGetLastError(), "launching a copy");
    }
  }

  void Exchange(Stream stream, std::span<const Transfer> transfers) override {
    const OnCard on(CardOf(stream.memory));
    WorldOf(cards_).Exchange(Get(stream), CardOf(stream.memory),
                             P2pCallsOf(transfers, RanksOf(cards_)));
  }

  void Sum(Stream stream, std::span<const Summand> summands, DType dtype) override {
    const OnCard on(CardOf(stream.memory));
    std::vector<int> cards;
    for (const Summand& summand : summands) cards.push_back(CardOf(summand.memory));
    const std::vector<int> ranks = RanksOf(cards);
    std::map<int, std::vector<Piece>> pieces;
    for (size_t i = 0; i < summands.size(); ++i) pieces[ranks[i]].push_back(summands[i].piece);
    WorldOf(cards).Sum(Get(stream), CardOf(stream.memory), pieces, dtype);
  }

  std::string IdentityOf(int memory) const override {
    cudaDeviceProp properties = {};
    Expect(cudaGetDeviceProperties(&properties, CardOf(memory)), "identifying a GPU");
    return {properties.uuid.bytes, sizeof(properties.uuid.bytes)};
  }

  std::string NewJobId() override {
    const OnCard on(CardOf(0));
    const ncclUniqueId id = NcclWorld::NewId();
    return {id.internal, sizeof(id.internal)};
  }

  void JoinJob(const std::string& bytes, int size, const std::vector<int>& ranks,
               const Excuse& excuse) override {
    ncclUniqueId id = {};
    bytes.copy(id.internal, sizeof(id.internal));
    std::map<int, int> members;
    for (int memory = 0; memory < memories(); ++memory) members[ranks[memory]] = CardOf(memory);
    job_ranks_ = ranks;
    job_ = std::make_unique<NcclWorld>(id, size, members, timeout_seconds_, excuse);
  }

  void ExchangeInJob(Stream stream, std::span<const P2pCall> calls) override {
    const OnCard on(CardOf(stream.memory));
    job_->Exchange(Get(stream), CardOf(stream.memory), calls);
  }

  void SumInJob(Stream stream, std::span<const Summand> summands, DType dtype) override {
    const OnCard on(CardOf(stream.memory));
    std::map<int, std::vector<Piece>> pieces;
    for (const auto& [memory, piece] : summands) pieces[job_ranks_[memory]].push_back(piece);
    job_->Sum(Get(stream), CardOf(stream.memory), pieces, dtype);
  }

  std::function<void()> Capture(Stream origin, const std::function<void()>& enqueue) override {
    constexpr const char* kDoing = "capturing a graph, which --no-gpu-capture avoids";
    const int card = CardOf(origin.memory);
    const OnCard on(card);
    cudaStream_t stream = Get(origin);
    // The other modes forbid calls that libraries, and the host program's threads, may make.
    Expect(cudaStreamBeginCapture(stream, cudaStreamCaptureModeRelaxed), kDoing);
    std::exception_ptr error;
    try {
      enqueue();
    } catch (...) {
      error = std::current_exception();
    }
    cudaGraph_t graph = nullptr;
    const cudaError_t ended = cudaStreamEndCapture(stream, &graph);
    const std::unique_ptr<CUgraph_st, Destroyer<cudaGraphDestroy>> owned_graph(graph);
    if (error) {
      cudaGetLastError();
      // As by another thread that synchronized the whole GPU.
      if (ended == cudaErrorStreamCaptureInvalidated) Expect(ended, kDoing);
      std::rethrow_exception(error);
    }
    Expect(ended, kDoing);

    cudaGraphExec_t exec = nullptr;
    Expect(cudaGraphInstantiate(&exec, graph), kDoing);
    return [owned = std::shared_ptr<CUgraphExec_st>(exec, cudaGraphExecDestroy), stream, card] {
      const OnCard on(card);
      Expect(cudaGraphLaunch(owned.get(), stream), "launching a graph");
    };
  }

  void Abandon() noexcept override {
    *abandoned_ = true;
    // To destroy a cuBLAS or cuDNN handle waits for the GPU, so they stay until the process ends.
    [[maybe_unused]] const auto* kept = new (std::nothrow) auto(std::move(makers_));
    for (auto& [members, world] : worlds_) world.Abort();
    if (job_) job_->Abort();
  }

 private:
  struct Memory {
    int card = 0;
    size_t capacity = 0;
    std::vector<OwnedStream> streams;
    std::vector<OwnedEvent> events;
  };

  cudaStream_t Get(Stream stream) {
    Memory& memory = memories_[stream.memory];
    while (memory.streams.size() <= stream.index) memory.streams.push_back(NewStream(memory.card));
    return memory.streams[stream.index].get();
  }

  cudaEvent_t Get(Event event) {
    Memory& memory = memories_[event.memory];
    while (memory.events.size() <= event.index) memory.events.push_back(NewEvent(memory.card));
    return memory.events[event.index].get();
  }

  // Each stage of a split model sums over cards of its own.
  NcclWorld& WorldOf(const std::vector<int>& cards) {
    const std::vector<int> ranks = RanksOf(cards);
    std::map<int, int> members;
    for (size_t i = 0; i < cards.size(); ++i) members[ranks[i]] = cards[i];
    if (const auto known = worlds_.find(members); known != worlds_.end()) return known->second;
    const int size = static_cast<int>(members.size());
    return worlds_.try_emplace(members, NcclWorld::NewId(), size, members, timeout_seconds_)
        .first->second;
  }

  static bool EnablePeerAccess(int card, int peer) {
    int possible = 0;
    Expect(cudaDeviceCanAccessPeer(&possible, card, peer), "asking for peer access");
    if (possible == 0) return false;
    const OnCard on(card);
    const cudaError_t result = cudaDeviceEnablePeerAccess(peer, 0);
    cudaGetLastError();
    return result == cudaSuccess || result == cudaErrorPeerAccessAlreadyEnabled;
  }

  [[noreturn]] static void FailForLackOfMemory(bool pinned, int card, size_t bytes) {
    cudaGetLastError();
    if (pinned) {
      Fail<RunError>("cannot pin {} ({} bytes) of host memory", HumanBytes(bytes), bytes);
    }
    size_t free = 0;
    size_t total = 0;
    cudaMemGetInfo(&free, &total);
    Fail(
        "GPU {} is out of memory: {} ({} bytes) are needed, and {} of its {} are free; try a "
        "smaller batch, micro-batches or more GPUs",
        card, HumanBytes(bytes), bytes, HumanBytes(free), HumanBytes(total));
  }

  double timeout_seconds_;
  std::vector<int> cards_;
  std::vector<Memory> memories_;
  std::map<int, KernelMaker> makers_;
  std::map<std::pair<int, int>, bool> peers_;
  // By card.
  std::map<int, OwnedEvent> host_events_;
  // By the card of each rank.
  std::map<std::map<int, int>, NcclWorld> worlds_;
  // All cards of all workers, and the rank of each memory among them.
  std::unique_ptr<NcclWorld> job_;
  std::vector<int> job_ranks_;
  std::shared_ptr<bool> abandoned_ = std::make_shared<bool>(false);
};

std::unique_ptr<QueueDevice> Open(const std::vector<int>& ids, const GpuOptions& options) {
  return std::make_unique<CudaDevice>(ids, options);
}

}  // namespace
}  // namespace gr::cuda

extern "C" [[gnu::visibility("default")]] const gr::CudaModule graphrun_cuda_module = {
    GRAPHRUN_VERSION, gr::cuda::Open};
