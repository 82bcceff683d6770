// A plan as calls on the streams of a QueueDevice. Not part of the public API.
#pragma once

#include <array>

#include "graphrun/runtime/devices/queue_buffers.h"

namespace gr {

// The earliest failure of a kernel that ran on the host, for each slot.
using HostFailures = std::array<std::optional<InstructionFailure>, kRunsInFlight>;

struct QueueStep {
  Stream stream;
  std::vector<Event> waits;
  // Unset if the step only joins streams.
  std::function<void(Stream, int slot)> enqueue;
  std::optional<Event> signal;
};

// All of a run but the upload of its feeds: it starts and ends on QueueBackend::kOrigin, and leaves
// the results and the statuses staged.
struct QueueProgram {
  std::vector<QueueStep> steps;
  // NCCL warns that one thread can deadlock in launching a graph that holds several of its ranks.
  bool can_be_captured = true;
};

// The steps refer to all four arguments.
QueueProgram MakeQueueProgram(QueueBackend& backend, const Plan& plan, QueueBuffers& buffers,
                              HostFailures& host_failures);

}  // namespace gr
