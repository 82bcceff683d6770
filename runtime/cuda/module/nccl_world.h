// This process's part of an NCCL communicator. NCCL is loaded when it is first needed.
#pragma once

#include <nccl.h>

#include <functional>
#include <future>
#include <map>
#include <span>

#include "graphrun/runtime/cuda/deadline.h"
#include "graphrun/runtime/cuda/module/calls.h"
#include "graphrun/runtime/cuda/p2p_calls.h"

namespace gr::cuda {

class NcclWorld {
 public:
  // One process makes the id and hands it to the others.
  static ncclUniqueId NewId();

  // Joins with the ranks in `cards`, each on its card, and waits for all `size` ranks to join.
  NcclWorld(const ncclUniqueId& id, int size, const std::map<int, int>& cards,
            double timeout_seconds, Excuse excuse = {});
  NcclWorld(const NcclWorld&) = delete;
  NcclWorld& operator=(const NcclWorld&) = delete;
  // Its work must have ended, and the graphs that captured it must be gone.
  ~NcclWorld();

  // Queues the calls of this process's ranks as one group, in the order of `stream`, which
  // belongs to `card`.
  void Exchange(cudaStream_t stream, int card, std::span<const P2pCall> calls);

  // The same for NCCL's all-reduce, with at least one piece for each of this process's ranks.
  void Sum(cudaStream_t stream, int card, const std::map<int, std::vector<Piece>>& pieces,
           DType dtype);

  // Throws if a rank has met an error since its work was queued.
  void ExpectHealthy() const;
  // Ends the kernels that are waiting for a peer. Does not wait.
  void Abort() noexcept;

 private:
  struct Rank {
    int card = 0;
    ncclComm_t comm = nullptr;
    OwnedStream stream;
    OwnedEvent event;
  };

  // Each rank works on a stream of its own, which these put after and before the work on `stream`.
  void Fork(cudaStream_t stream, int card);
  void Join(cudaStream_t stream);
  void Post(const std::function<void()>& post) const;
  // The communicators do not block, so that each wait can have a deadline.
  void Settle(const char* doing) const;
  bool IsSettled(const char* doing) const;
  // On a thread for each communicator that is left.
  void StartEnding(ncclResult_t (*end)(ncclComm_t)) noexcept;

  std::map<int, Rank> ranks_;
  std::vector<std::future<void>> endings_;
  double timeout_seconds_;
  Excuse excuse_;
};

}  // namespace gr::cuda
