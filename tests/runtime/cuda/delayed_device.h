// A QueueDevice that runs CPU kernels, in a random order that keeps only the dependencies which it
// was told of. It is a test aid, and says nothing about a real GPU.
#pragma once

#include <set>
#include <utility>

#include "graphrun/runtime/cuda/gpu.h"
#include "graphrun/runtime/cuda/queue_device.h"

namespace gr::testing {

// What the device has been asked to do. Work that is captured counts when it is captured.
struct DeviceLog {
  int launches = 0;
  int host_calls = 0;
  int engine_copies = 0;
  std::set<const void*> copied_from;
  int exchanges = 0;
  int transfers = 0;
  int sums = 0;
  int job_exchanges = 0;
  int job_sums = 0;
  int captures = 0;
  int replays = 0;
  bool abandoned = false;
  // Set by the test: from now on no work gets done.
  bool frozen = false;
  // Likewise, by address: the host program's arrays that count as lying on a card. Its stream is a
  // std::function<void()>, which runs when that stream has been waited for.
  std::map<const void*, Tensor> host_arrays;
};

struct DelayedDeviceOptions {
  // The card of each memory. The workers of a job see the same cards.
  std::vector<int> cards = {0};
  uint64_t seed = 0;
  bool peer_access = true;
  // Whatever goes from the first card to the second by peer copy or NCCL arrives as zeros.
  // Between workers, the numbers are ranks.
  std::optional<std::pair<int, int>> broken_link;
  // To show that the tests notice a missing dependency.
  bool ignores_waits = false;
  // If set, it makes the kernels in place of the CPU's. KernelArgs::device is their DeviceStatus.
  std::function<Kernel(const OpContext&)> make_kernel;
  std::shared_ptr<DeviceLog> log = std::make_shared<DeviceLog>();
};

std::unique_ptr<Backend> MakeDelayedBackend(const DelayedDeviceOptions& device,
                                            const GpuOptions& options = {});

}  // namespace gr::testing
