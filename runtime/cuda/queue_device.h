// Devices that take their work through asynchronous queues, as GPUs do. The order of the work is
// decided above this interface, so that it can be tested without a GPU. Not part of the public API.
#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "graphrun/runtime/compiler/backend.h"
#include "graphrun/runtime/cuda/deadline.h"

namespace gr {

// Work on one stream runs in order. Streams and events are made on first use.
struct Stream {
  int memory = 0;
  int index = 0;
};

// Is recorded only on streams of its own memory.
struct Event {
  int memory = 0;
  int index = 0;
};

// Where the kernels of one memory report bad values. All zeros while nothing has failed.
struct DeviceStatus {
  // While this is not 0, kernels leave variables as they are.
  uint64_t halted = 0;
  // The device's own record of the earliest failure.
  uint64_t details[7] = {};
};

struct Piece {
  void* to = nullptr;
  const void* from = nullptr;
  size_t bytes = 0;
};

struct Transfer {
  int to_memory = 0;
  int from_memory = 0;
  Piece piece;
};

struct Summand {
  int memory = 0;
  Piece piece;
};

// One end of a transfer by the communication library, whose ranks are cards.
struct P2pCall {
  bool is_send = false;
  int rank = 0;
  int peer = 0;
  void* data = nullptr;
  size_t bytes = 0;
};

// All the memories of a session. Methods that take a stream queue their work and return at once.
// One thread at a time calls them. They throw a RunError if the device fails.
class QueueDevice {
 public:
  virtual ~QueueDevice() = default;

  virtual int memories() const = 0;
  // The number of the GPU that holds a memory. Several memories may share one.
  virtual int CardOf(int memory) const = 0;
  virtual size_t CapacityOf(int memory) const = 0;
  virtual bool HasPeerAccess(int to_memory, int from_memory) = 0;

  virtual bool HasKernel(const OpContext& context) const = 0;
  virtual Kernel MakeKernel(const OpContext& context, int memory) = 0;
  // As Backend::Allocate(). kHostMemory is pinned, and every card can reach it.
  virtual std::shared_ptr<void> Allocate(int memory, size_t bytes) = 0;

  // Whether a copy engine can read this host memory where it lies, whoever allocated it.
  virtual bool IsPinned(const void* data, size_t bytes) const = 0;
  // The card whose memory this is, whoever allocated it; none for the host's.
  virtual std::optional<int> CardAt(const void* data) const = 0;
  // Waits for what is on a stream of the host program's now. Null is the default stream of `card`.
  virtual void WaitForHost(Stream stream, void* host_stream, int card) = 0;

  virtual void Record(Stream stream, Event event) = 0;
  // Waits for what the event stands for now, however it is recorded later.
  virtual void Wait(Stream stream, Event event) = 0;
  virtual bool HasHappened(Event event) = 0;

  // Sets `args.device`. The arrays in `args` must stay valid.
  virtual void Launch(Stream stream, const Kernel& kernel, KernelArgs args, DeviceStatus* status,
                      int instruction) = 0;
  // Of a status that was copied to the host.
  virtual std::optional<InstructionFailure> FailureOf(const DeviceStatus& status,
                                                      const Plan& plan) const = 0;
  // Halts `status` if any of `others`, on its card or in pinned memory, is halted.
  virtual void HaltIfAny(Stream stream, DeviceStatus* status,
                         std::span<const DeviceStatus> others) = 0;
  // The function must stay valid, must not throw, and must not call the device.
  virtual void Call(Stream stream, const std::function<void()>* function) = 0;

  // By a copy engine, between any two memories.
  virtual void Copy(Stream stream, Piece piece) = 0;
  // By one kernel, within the stream's card and pinned memory. That starts sooner than a copy
  // engine.
  virtual void Move(Stream stream, std::span<const Piece> pieces) = 0;
  // By the communication library, as one group. The caller puts all groups in one order.
  virtual void Exchange(Stream stream, std::span<const Transfer> transfers) = 0;
  // Likewise: gives every `to` the sum of all `from`, which are floats, in the library's own order.
  virtual void Sum(Stream stream, std::span<const Summand> summands, DType dtype) = 0;

  // The same library between processes. Differs between any two cards, on any machines.
  virtual std::string IdentityOf(int memory) const = 0;
  // One worker makes the id, and then all join with it together. `ranks` has that of each memory.
  // `excuse` applies to this call's wait for the others, and to those of the two below.
  virtual std::string NewJobId() = 0;
  virtual void JoinJob(const std::string& id, int size, const std::vector<int>& ranks,
                       const Excuse& excuse) = 0;
  // As Exchange() and Sum(), with this worker's part alone. All workers keep one order.
  virtual void ExchangeInJob(Stream stream, std::span<const P2pCall> calls) = 0;
  virtual void SumInJob(Stream stream, std::span<const Summand> summands, DType dtype) = 0;

  // Runs nothing of what `enqueue` queues, but returns a function that queues it all on `origin`.
  // Other streams join in by waiting for an event of `origin`, which must wait for them in the end.
  virtual std::function<void()> Capture(Stream origin, const std::function<void()>& enqueue) = 0;

  // After a missed deadline or an error: ends all communication. Work may still be running, so
  // memory is no longer given back.
  virtual void Abandon() noexcept = 0;
};

}  // namespace gr
