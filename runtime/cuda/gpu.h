// Finds GPUs, through the CUDA module that is loaded at run time.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <string>
#include <vector>

#pragma GCC visibility push(default)
namespace gr {

class Backend;

struct GpuInfo {
  int id = 0;
  std::string name;
  size_t memory_bytes = 0;
  // 16 bytes, which unlike `id` are the same in every process. Each MIG instance has its own.
  std::string uuid;
};

struct GpuSurvey {
  std::vector<GpuInfo> gpus;
  // If there are none: the cause.
  std::string why_none;
  // The machine has a GPU that cannot be used, so falling back to the CPU should not be silent.
  bool unusable = false;
};

// Quick where there is no driver.
const GpuSurvey& FindGpus();

// How values travel between GPUs. The bits of the results are the same for all.
enum class GpuLinks : uint8_t {
  // NCCL for collectives. Otherwise a peer copy, or the host where there is no peer access.
  kAuto,
  kNccl,
  kPeer,
  kHost,
};

struct GpuOptions {
  // Lets convolutions and matrix products round their operands to 10 bits.
  bool tf32 = false;
  // Replays each plan as a CUDA graph from its second run on.
  bool capture = true;
  // The most kernels that may run side by side on each device.
  int streams = 4;
  GpuLinks links = GpuLinks::kAuto;
  // How long one call may take before its GPUs are given up.
  double timeout_seconds = 300;
};

// Memory k of its plans lies on the GPU ids[k]. Throws, with the cause, if one cannot be used.
std::unique_ptr<Backend> MakeGpuBackend(const std::vector<int>& ids, const GpuOptions& options);

}  // namespace gr
#pragma GCC visibility pop
