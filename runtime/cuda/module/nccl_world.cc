#include "graphrun/runtime/cuda/module/nccl_world.h"

#include <dlfcn.h>

#include <algorithm>
#include <exception>
#include <thread>
#include <utility>

#include "graphrun/graph/dtypes.h"
#include "graphrun/runtime/cuda/module/moves.h"

namespace gr::cuda {
namespace {

constexpr const char* kQueuing = "queuing work between GPUs";

ncclDataType_t NcclTypeOf(DType dtype) {
  if (dtype == kFloat32) return ncclFloat32;
  if (dtype == kFloat64) return ncclFloat64;
  FailDType(dtype, "float32 or float64");
}

// The library is hundreds of megabytes, and a run on one GPU has no use for it.
void* Symbol(const char* name) {
  static void* const library = [] {
    void* handle = dlopen("libnccl.so.2", RTLD_NOW | RTLD_LOCAL);
    if (handle == nullptr) {
      Fail(
          "cannot load NCCL: {}; put it on the library path, or use --gpu-links peer or host "
          "without --routing nccl",
          dlerror());
    }
    return handle;
  }();
  void* symbol = dlsym(library, name);
  if (symbol == nullptr) Fail("NCCL is too old: it lacks {}", name);
  return symbol;
}

#define GRAPHRUN_NCCL_FUNCTION(name) \
  decltype(&nccl##name) const name = reinterpret_cast<decltype(&nccl##name)>(Symbol("nccl" #name))

struct Functions {
  GRAPHRUN_NCCL_FUNCTION(AllReduce);
  GRAPHRUN_NCCL_FUNCTION(CommAbort);
  GRAPHRUN_NCCL_FUNCTION(CommDestroy);
  GRAPHRUN_NCCL_FUNCTION(CommFinalize);
  GRAPHRUN_NCCL_FUNCTION(CommGetAsyncError);
  GRAPHRUN_NCCL_FUNCTION(CommInitRankConfig);
  GRAPHRUN_NCCL_FUNCTION(GetErrorString);
  GRAPHRUN_NCCL_FUNCTION(GetLastError);
  GRAPHRUN_NCCL_FUNCTION(GetUniqueId);
  GRAPHRUN_NCCL_FUNCTION(GroupEnd);
  GRAPHRUN_NCCL_FUNCTION(GroupStart);
  GRAPHRUN_NCCL_FUNCTION(Recv);
  GRAPHRUN_NCCL_FUNCTION(Send);
};

const Functions& Nccl() {
  static const Functions functions;
  return functions;
}

void Expect(ncclResult_t result, const char* doing) {
  if (result == ncclSuccess || result == ncclInProgress) return;
  Fail<RunError>("NCCL failed while {}: {}: {}", doing, Nccl().GetErrorString(result),
                 Nccl().GetLastError(nullptr));
}

// A group is open for the whole thread, so it is closed even if `post` throws.
void InGroup(const char* doing, const std::function<void()>& post) {
  Expect(Nccl().GroupStart(), doing);
  try {
    post();
  } catch (...) {
    Nccl().GroupEnd();
    throw;
  }
  Expect(Nccl().GroupEnd(), doing);
}

// Returns where the sum of one card's pieces will be.
template <typename Float>
const void* AddPieces(cudaStream_t stream, const std::vector<Piece>& pieces) {
  const void* sum = pieces[0].from;
  for (const Piece& piece : std::span(pieces).subspan(1)) {
    LaunchAdd(stream, static_cast<Float*>(pieces[0].to), static_cast<const Float*>(sum),
              static_cast<const Float*>(piece.from), piece.bytes / sizeof(Float));
    cuda::Expect(cudaGetLastError(), kQueuing);
    sum = pieces[0].to;
  }
  return sum;
}

}  // namespace

ncclUniqueId NcclWorld::NewId() {
  ncclUniqueId id;
  Expect(Nccl().GetUniqueId(&id), "starting");
  return id;
}

NcclWorld::NcclWorld(const ncclUniqueId& id, int size, const std::map<int, int>& cards,
                     double timeout_seconds, Excuse excuse)
    : timeout_seconds_(timeout_seconds), excuse_(std::move(excuse)) {
  constexpr const char* kDoing = "joining the GPUs";
  for (const auto& [rank, card] : cards) {
    ranks_[rank] = {card, nullptr, NewStream(card), NewEvent(card)};
  }
  // Loaded here, where a failure is not yet one of a communicator that must be aborted.
  Nccl();
  ncclConfig_t config = NCCL_CONFIG_INITIALIZER;
  config.blocking = 0;
  try {
    InGroup(kDoing, [&] {
      for (auto& [number, rank] : ranks_) {
        const OnCard on(rank.card);
        Expect(Nccl().CommInitRankConfig(&rank.comm, size, id, number, &config), kDoing);
      }
    });
    Settle(kDoing);
  } catch (...) {
    Abort();
    throw;
  }
}

// Each way to end may wait for the other processes, which need not come.
NcclWorld::~NcclWorld() {
  constexpr int kMostSecondsToClose = 10;
  constexpr const char* kDoing = "closing";
  if (std::uncaught_exceptions() == 0 && ranks_.begin()->second.comm != nullptr) {
    timeout_seconds_ = std::min<double>(timeout_seconds_, kMostSecondsToClose);
    excuse_ = nullptr;
    try {
      InGroup(kDoing, [&] {
        for (const auto& [number, rank] : ranks_) Expect(Nccl().CommFinalize(rank.comm), kDoing);
      });
      Settle(kDoing);
      StartEnding(Nccl().CommDestroy);
    } catch (const Error&) {  // NOLINT(bugprone-empty-catch): it is aborted below.
    }
  }
  Abort();
  // Or they might use CUDA while the process exits.
  const auto limit = std::chrono::steady_clock::now() + std::chrono::seconds(kMostSecondsToClose);
  for (const std::future<void>& ending : endings_) ending.wait_until(limit);
}

void NcclWorld::Exchange(cudaStream_t stream, int card, std::span<const P2pCall> calls) {
  Fork(stream, card);
  Post([&] {
    for (const P2pCall& call : calls) {
      if (!ranks_.contains(call.rank)) continue;
      const Rank& rank = ranks_.at(call.rank);
      const auto post = [&](auto function) {
        return function(call.data, call.bytes, ncclUint8, call.peer, rank.comm, rank.stream.get());
      };
      Expect(call.is_send ? post(Nccl().Send) : post(Nccl().Recv), kQueuing);
    }
  });
  Join(stream);
}

void NcclWorld::Sum(cudaStream_t stream, int card, const std::map<int, std::vector<Piece>>& pieces,
                    DType dtype) {
  Fork(stream, card);
  std::map<int, const void*> terms;
  for (const auto& [number, rank] : ranks_) {
    const OnCard on(rank.card);
    const auto add = VisitFloat(dtype, []<typename T>(T) { return &AddPieces<T>; });
    terms[number] = add(rank.stream.get(), pieces.at(number));
  }
  Post([&] {
    for (const auto& [number, rank] : ranks_) {
      const Piece& first = pieces.at(number)[0];
      Expect(Nccl().AllReduce(terms[number], first.to, first.bytes / SizeOf(dtype),
                              NcclTypeOf(dtype), ncclSum, rank.comm, rank.stream.get()),
             kQueuing);
    }
  });
  for (const auto& [number, rank] : ranks_) {
    const OnCard on(rank.card);
    const std::vector<Piece>& own = pieces.at(number);
    for (const Piece& piece : std::span(own).subspan(1)) {
      cuda::Expect(
          cudaMemcpyAsync(piece.to, own[0].to, piece.bytes, cudaMemcpyDefault, rank.stream.get()),
          kQueuing);
    }
  }
  Join(stream);
}

void NcclWorld::Fork(cudaStream_t stream, int card) {
  const OwnedEvent ready = NewEvent(card);
  cuda::Expect(cudaEventRecord(ready.get(), stream), kQueuing);
  for (const auto& [number, rank] : ranks_) {
    cuda::Expect(cudaStreamWaitEvent(rank.stream.get(), ready.get()), kQueuing);
  }
}

void NcclWorld::Join(cudaStream_t stream) {
  for (const auto& [number, rank] : ranks_) {
    cuda::Expect(cudaEventRecord(rank.event.get(), rank.stream.get()), kQueuing);
    cuda::Expect(cudaStreamWaitEvent(stream, rank.event.get()), kQueuing);
  }
}

void NcclWorld::Post(const std::function<void()>& post) const {
  InGroup(kQueuing, post);
  // Until then, NCCL's own thread may not have queued the kernels.
  Settle(kQueuing);
}

void NcclWorld::ExpectHealthy() const { IsSettled("moving values between GPUs"); }

// An abort returns only once the graphs that captured the communicator are gone.
void NcclWorld::Abort() noexcept { StartEnding(Nccl().CommAbort); }

void NcclWorld::StartEnding(ncclResult_t (*end)(ncclComm_t)) noexcept {
  for (auto& [number, rank] : ranks_) {
    if (rank.comm == nullptr) continue;
    try {
      std::packaged_task<void()> task([end, card = rank.card, comm = std::exchange(rank.comm, {})] {
        // NCCL returns to the thread's GPU, and would so open GPU 0.
        cudaSetDevice(card);
        end(comm);
      });
      endings_.push_back(task.get_future());
      std::thread(std::move(task)).detach();
    } catch (const std::exception&) {
      continue;  // The kernels then end with the process.
    }
  }
}

void NcclWorld::Settle(const char* doing) const {
  Deadline deadline(timeout_seconds_, excuse_);
  while (!IsSettled(doing)) {
    if (deadline.HasPassed()) {
      Fail<RunError>("NCCL did not finish {} within {} s", doing, timeout_seconds_);
    }
    deadline.Pause();
  }
}

bool NcclWorld::IsSettled(const char* doing) const {
  bool settled = true;
  for (const auto& [number, rank] : ranks_) {
    ncclResult_t state = ncclSuccess;
    Expect(Nccl().CommGetAsyncError(rank.comm, &state), doing);
    Expect(state, doing);
    settled = settled && state == ncclSuccess;
  }
  return settled;
}

}  // namespace gr::cuda
