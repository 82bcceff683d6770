// What the CUDA runtime needs to make and launch kernels, and to learn why one refused its values.
#pragma once

#include <cstdint>
#include <exception>
#include <memory>

#include "graphrun/graph/kernel.h"

struct CUstream_st;

namespace gr::cuda {

// Lies in a GPU's memory, and is all zeros while nothing has failed. Only the runtime clears it.
struct Status {
  // While this is not 0, the kernels that write variables leave them as they are. A kernel that
  // meets a bad value sets it, and so may the runtime, for a failure elsewhere.
  uint32_t halted;
  // Guards the fields below.
  uint32_t lock;
  // 0, or the complement of (instruction << kElementBits | element), so that the largest key is
  // the earliest element of the earliest instruction.
  uint64_t key;
  // Which of its op's checks failed, and the value that failed it.
  int64_t check;
  int64_t integer;
  double real;
};

inline constexpr int kElementBits = 40;

// The earliest instruction that refused its values, or -1.
inline int FailedInstruction(const Status& status) {
  return status.key == 0 ? -1 : static_cast<int>(~status.key >> kElementBits);
}

// The error that the CPU kernel throws for the same values. `context` is that of the failed node.
std::exception_ptr ErrorOf(const Status& status, const OpContext& context);

// What KernelArgs::device points to. It need not outlive the call of Kernel::run.
struct LaunchContext {
  CUstream_st* stream = nullptr;
  Status* status = nullptr;
  // Less than 2^23.
  int instruction = 0;
};

struct KernelOptions {
  // Lets convolutions and matrix products round their operands to 10 bits.
  bool tf32 = false;
  // Which float32 convolutions and matrix products go to cuDNN and cuBLAS. For tests and timing.
  enum class Libraries : uint8_t { kWhereFaster, kAlways, kNever };
  Libraries libraries = Libraries::kWhereFaster;
  // Overrule the cost model of the other products, likewise: which tile computes them (counted
  // around, so that any number will do), and into how many parts their sums are split.
  int tile = -1;
  int splits = 0;
};

// Makes the kernels of one GPU. That GPU must be current whenever the maker or its kernels are
// called, and only one thread may call them at a time. Kernels may outlive their maker.
//
// Kernel::run only queues work on the stream: it neither allocates nor waits, so it can be
// captured in a graph. One kernel must not run on two streams at once; different ones may. A kernel
// that meets a bad value records it in the Status and stays within its buffers, as do later ones.
class KernelMaker {
 public:
  explicit KernelMaker(const KernelOptions& options = {});

  // For a node that HasGpuKernel() in runtime/cuda/gpu_support.h accepts. It may allocate, and
  // compiles, and loads cuBLAS or cuDNN when a node first needs it, so do not call it during a
  // capture. The kernel's inputs must have GpuInputAlignment(), and its outputs as much.
  Kernel Make(const OpContext& context) const;

 private:
  std::shared_ptr<struct Device> device_;
};

}  // namespace gr::cuda
