// The kernel factories, and the means to build one kernel from others.
#pragma once

#include <initializer_list>
#include <map>
#include <memory>
#include <string>

#include "graphrun/graph/dtypes.h"
#include "graphrun/ops/geometry.h"
#include "graphrun/runtime/cuda/kernels/launch.h"

struct cublasLtContext;
struct cudnnContext;

namespace gr::cuda {

struct LoopArguments;
// Launches a generated loop; see loop.h.
using Loop = std::function<void(const KernelArgs&, const LoopArguments&)>;

// What the kernels of one GPU share. The handles are made when a kernel first needs them.
struct Device {
  KernelOptions options;
  std::shared_ptr<cublasLtContext> blas;
  std::shared_ptr<cudnnContext> dnn;
  // By their source.
  std::map<std::string, Loop> loops;
};

using Factory = Kernel (*)(const OpContext&, Device&);
using Factories = std::map<std::string, Factory>;

// By op name.
const Factories& AllFactories();

Factories AnalogFactories();
Factories AttentionFactories();
Factories BatchMatMulFactories();
Factories CheckFactories();
Factories ConvFactories();
Factories ElementwiseFactories();
Factories GatherFactories();
Factories MatMulFactories();
Factories MoveFactories();
Factories NormFactories();
Factories PoolFactories();
Factories RandomFactories();
Factories ReduceFactories();
Factories ScatterFactories();
Factories SoftmaxFactories();
Factories SortFactories();
Factories TreeReduceFactories();
Factories UpdateFactories();

// Lays buffers out in a kernel's scratch memory.
class ScratchLayout {
 public:
  static constexpr size_t kAlignment = 256;

  // Returns the buffer's offset.
  size_t Add(size_t bytes) {
    const size_t offset = bytes_;
    bytes_ += (bytes + kAlignment - 1) / kAlignment * kAlignment;
    return offset;
  }
  size_t bytes() const { return bytes_; }

 private:
  size_t bytes_ = 0;
};

inline void* ScratchAt(const KernelArgs& args, size_t offset) {
  return static_cast<char*>(args.scratch) + offset;
}

// Runs `part` as a step of the kernel that was given `args`, with its scratch at that offset.
inline void RunPart(const Kernel& part, const KernelArgs& args, std::initializer_list<void*> inputs,
                    std::initializer_list<void*> outputs, size_t scratch = 0) {
  part.run({inputs.begin(), outputs.begin(), ScratchAt(args, scratch), nullptr, args.device});
}

// These are kernels too, as a graph's own copy nodes take longer to start.
void CopyBytes(const KernelArgs& args, void* to, const void* from, size_t bytes);
void FillBytes(const KernelArgs& args, void* to, uint8_t value, size_t bytes);
// () -> zeros.
Kernel MakeZeros(size_t bytes);
// `first`, which needs no scratch and gives `parts` float tensors of type `each`, and then their
// sum.
Kernel ThenAddParts(const Kernel& first, int parts, const TensorType& each);
// (x) -> x transposed.
Kernel MakeTranspose(const TransposeGeometry& geometry, DType dtype);

// A Conv, or one of its gradients, with several groups.
Kernel MakeGroupedConv(const OpContext& context, Device& device);

// (x) -> (activation(y), choice), and (gradient, choice) -> the gradient of x.
Kernel MakeMaxPool(const WindowGeometry& geometry, DType dtype, ScalarOp activation);
Kernel MakeMaxPoolGrad(const WindowGeometry& geometry, DType dtype);

}  // namespace gr::cuda
