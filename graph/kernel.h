// The interface that kernels are written against, for every back end.
#pragma once

#include <functional>
#include <map>
#include <memory>
#include <string>

#include "graphrun/graph/op.h"

#pragma GCC visibility push(default)
namespace gr {

// Runs the pieces of a CPU kernel's work on the executor's threads.
class Workers {
 public:
  using Body = void (*)(const void* closure, int64_t piece, void* scratch);
  virtual void Run(int64_t pieces, Body body, const void* closure) = 0;

 protected:
  ~Workers() = default;
};

// Runs them one after another on the calling thread.
class SerialWorkers final : public Workers {
 public:
  explicit SerialWorkers(size_t piece_scratch_bytes)
      : scratch_(AllocateHost(piece_scratch_bytes)) {}
  void Run(int64_t pieces, Body body, const void* closure) override;

 private:
  std::shared_ptr<void> scratch_;
};

// The addresses for one run of a kernel, in the memory of its device. They are aligned to their
// element and no further, and a result's bits must not depend on them. Outputs hold garbage.
struct KernelArgs {
  void* const* inputs = nullptr;
  void* const* outputs = nullptr;
  // Kernel::scratch_bytes of garbage, aligned to 256 bytes.
  void* scratch = nullptr;
  // On the CPU.
  Workers* workers = nullptr;
  // On an accelerator: the back end's own context, such as the stream to launch on.
  void* device = nullptr;

  template <typename T>
  const T* input(int i) const {
    return static_cast<const T*>(inputs[i]);
  }
  template <typename T>
  T* output(int i = 0) const {
    return static_cast<T*>(outputs[i]);
  }

  // Calls body(piece, scratch) for each piece in [0, pieces), in any order and on any threads.
  // `scratch` is Kernel::piece_scratch_bytes for that call alone. Calls do not nest. Choose
  // `pieces` from the shapes alone, so that the bits do not depend on the number of threads.
  template <typename Body>
  void ParallelFor(int64_t pieces, const Body& body) const {
    const auto call = [](const void* closure, int64_t piece, void* piece_scratch) {
      (*static_cast<const Body*>(closure))(piece, piece_scratch);
    };
    workers->Run(pieces, call, &body);
  }
};

// One node's work, prepared once for static shapes. `run` should not allocate. It throws an
// InputError or a NumericsError for bad values, and the executor adds the node's name. It is not
// made or run for a node that has outputs, all of them empty; its inputs may be empty. Each tower
// has its own, and those may run at once, on any threads, with denormal numbers flushed to zero.
struct Kernel {
  std::function<void(const KernelArgs&)> run;
  size_t scratch_bytes = 0;
  size_t piece_scratch_bytes = 0;
};

// The context does not outlive the call.
using KernelFactory = std::function<Kernel(const OpContext&)>;

// One back end's kernels, by op name.
class KernelTable {
 public:
  void Register(const std::string& op, KernelFactory factory);
  bool Has(const std::string& op) const { return factories_.contains(op); }
  // Throws if the op has no kernel.
  Kernel Make(const OpContext& context) const;

 private:
  std::map<std::string, KernelFactory> factories_;
};

// Register kernels of your own while no other thread makes or runs a session.
KernelTable& CpuKernels();

// Registers kernels when the library loads: `const KernelFamily kFamily(CpuKernels(), {...});`
struct KernelFamily {
  KernelFamily(KernelTable& table,
               std::initializer_list<std::pair<std::string, KernelFactory>> kernels);
};

// Whether a node with static shapes has work for a kernel.
bool NeedsKernel(const OpContext& context);

// Runs one node with static shapes on the calling thread, and returns its outputs. The variables
// that it writes are changed in `inputs`. An input that lends only its type may be any tensor.
std::vector<Tensor> RunKernel(const KernelTable& table, const OpContext& context,
                              std::vector<Tensor>& inputs);

}  // namespace gr
#pragma GCC visibility pop
