// Runs a plan's instructions on the CPU, on a TBB pool.
#pragma once

#include <functional>
#include <memory>
#include <optional>

#include "graphrun/runtime/compiler/plan.h"

namespace gr {

// Threads, each with scratch memory, and one more for exchanges. One executor at a time may run on
// it.
class ThreadPool {
 public:
  explicit ThreadPool(int threads);
  ~ThreadPool();

 private:
  friend class Executor;
  class Impl;
  std::unique_ptr<Impl> impl_;
};

// A thread goes on with the instructions that it unlocks, and hands one to the pool only if it is
// costly and the thread already has costly work. No thread of the pool ever waits for
// an instruction. An exchange runs on the pool's courier if there is work to overlap it with, and
// else on the caller's thread once all other work has run out.
class Executor {
 public:
  using Addresses = std::function<void*(const Buffer&)>;

  // `pool` must outlive it, and so must `plan` if there is an observer.
  Executor(const Plan& plan, ThreadPool& pool, const Surroundings& surroundings);
  ~Executor();

  // Looks up the address of every buffer, or only those of the feeds.
  void BindAll(const Addresses& address_of);
  void BindFeeds(const Addresses& address_of);

  // After a failure nothing later in the plan starts. Earlier instructions still run, so the
  // failure returned is the one that a serial run would meet. Exchanges before the commit run all
  // the same, and tell the other workers, whose runs then end in a PeerFailure.
  std::optional<InstructionFailure> Run();

  // Roughly what it holds, with its kernels.
  size_t bytes() const;

 private:
  class Impl;
  std::unique_ptr<Impl> impl_;
};

}  // namespace gr
