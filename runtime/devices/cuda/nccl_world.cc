#include "graphrun/runtime/devices/cuda/nccl_world.h"

#include <dlfcn.h>

#include <algorithm>
#include <chrono>
#include <thread>
#include <utility>

namespace gr::cuda {
namespace {

// The library is hundreds of megabytes, and a run on one GPU has no use for it.
void* Symbol(const char* name) {
  static void* const library = [] {
    void* handle = dlopen("libnccl.so.2", RTLD_NOW | RTLD_LOCAL);
    if (handle == nullptr) {
      Fail("cannot load NCCL: {}; put it on the library path, or use --gpu-links peer or host",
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
  GRAPHRUN_NCCL_FUNCTION(CommAbort);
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

}  // namespace

ncclUniqueId NcclWorld::NewId() {
  ncclUniqueId id;
  Expect(Nccl().GetUniqueId(&id), "starting");
  return id;
}

NcclWorld::NcclWorld(const ncclUniqueId& id, int size, const std::map<int, int>& cards,
                     double timeout_seconds)
    : timeout_seconds_(timeout_seconds) {
  constexpr const char* kDoing = "joining the GPUs";
  for (const auto& [rank, card] : cards) {
    ranks_[rank] = {card, nullptr, NewStream(card), NewEvent(card)};
  }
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

// With no work left, an abort differs from a destroy only in that it waits for no other process.
NcclWorld::~NcclWorld() {
  for (const auto& [number, rank] : ranks_) {
    if (rank.comm != nullptr) Nccl().CommAbort(rank.comm);
  }
}

void NcclWorld::Exchange(cudaStream_t stream, int card, std::span<const Posting> postings) {
  std::vector<int> posting_ranks;
  for (const auto& [number, rank] : ranks_) {
    if (std::ranges::count(postings, number, &Posting::rank) > 0) posting_ranks.push_back(number);
  }
  Group(stream, card, posting_ranks, [&] {
    for (const Posting& posting : postings) {
      if (!ranks_.contains(posting.rank)) continue;
      const Rank& rank = ranks_.at(posting.rank);
      const auto post = [&](auto function) {
        return function(posting.data, posting.bytes, ncclUint8, posting.peer, rank.comm,
                        rank.stream.get());
      };
      Expect(posting.is_send ? post(Nccl().Send) : post(Nccl().Recv), "queuing a transfer");
    }
  });
}

void NcclWorld::Group(cudaStream_t stream, int card, const std::vector<int>& ranks,
                      const std::function<void()>& post) {
  constexpr const char* kDoing = "queuing work between GPUs";
  const OwnedEvent ready = NewEvent(card);
  cuda::Expect(cudaEventRecord(ready.get(), stream), kDoing);
  for (const int number : ranks) {
    cuda::Expect(cudaStreamWaitEvent(ranks_.at(number).stream.get(), ready.get()), kDoing);
  }
  InGroup(kDoing, post);
  // Until then, NCCL's own thread may not have queued the kernels.
  Settle(kDoing);
  for (const int number : ranks) {
    const Rank& rank = ranks_.at(number);
    cuda::Expect(cudaEventRecord(rank.event.get(), rank.stream.get()), kDoing);
    cuda::Expect(cudaStreamWaitEvent(stream, rank.event.get()), kDoing);
  }
}

void NcclWorld::ExpectHealthy() const { IsSettled("moving values between GPUs"); }

// An abort returns only once the graphs that captured the communicator are gone.
void NcclWorld::Abort() noexcept {
  for (auto& [number, rank] : ranks_) {
    if (rank.comm == nullptr) continue;
    try {
      std::thread(Nccl().CommAbort, std::exchange(rank.comm, nullptr)).detach();
    } catch (const std::system_error&) {
      continue;  // The kernels then end with the process.
    }
  }
}

void NcclWorld::Settle(const char* doing) const {
  const auto start = std::chrono::steady_clock::now();
  while (!IsSettled(doing)) {
    const std::chrono::duration<double> waited = std::chrono::steady_clock::now() - start;
    if (waited.count() > timeout_seconds_) {
      Fail<RunError>("NCCL did not finish {} within {} s", doing, timeout_seconds_);
    }
    std::this_thread::sleep_for(std::chrono::microseconds(20));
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
