// A plan as calls on the streams of a QueueDevice. Not part of the public API.
#pragma once

#include <array>

#include "graphrun/runtime/cuda/queue_buffers.h"

namespace gr {

template <typename T>
using PerSlot = std::array<T, kRunsInFlight>;

// The earliest failure of a kernel that ran on the host.
using HostFailures = PerSlot<std::optional<InstructionFailure>>;

using Enqueue = std::function<void(Stream, int slot)>;

struct QueueStep {
  Stream stream;
  std::vector<Event> waits;
  // Unset if the step only joins streams.
  Enqueue enqueue;
  std::optional<Event> signal;
  // The one that it is a part of, if any.
  int instruction = -1;
};

// All of a run but the upload of its feeds: it starts and ends on QueueBackend::kOrigin, and leaves
// the results and the statuses staged.
struct QueueProgram {
  std::vector<QueueStep> steps;
  // NCCL warns that one thread can deadlock in launching a graph that holds several of its ranks.
  bool can_be_captured = true;
  // Then all workers must capture it together.
  bool has_rounds = false;
};

// The steps refer to all four arguments.
QueueProgram MakeQueueProgram(QueueBackend& backend, const Plan& plan, QueueBuffers& buffers,
                              HostFailures& host_failures);

}  // namespace gr
