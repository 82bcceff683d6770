// A dense product of any size, cut into pieces by its shape alone.
#pragma once

#include "graphrun/runtime/cpu/kernels/gemm_simd.h"
#include "graphrun/runtime/cpu/kernels/simd.h"
#include "graphrun/runtime/cpu/kernels/support.h"

namespace gr::cpu {

inline bool InBfloat16(const OpContext& context) {
  return context.output().dtype == kFloat32 && context.attrs().GetBool("bfloat16");
}

template <typename T>
class Gemm {
 public:
  struct Operands {
    Operand<T> a;
    Operand<T> b;
    // Dense.
    T* c;
    const T* bias = nullptr;
    ScalarOp activation = ScalarOp::kIdentity;
    // The product is added to what c holds.
    bool adds = false;
  };

  // As one of `count` products that run side by side. No size is 0.
  Gemm(const GemmSizes& sizes, bool in_bfloat16, int64_t count = 1);

  size_t scratch_bytes() const { return sums_bytes() + sizes_.k; }
  size_t piece_scratch_bytes() const;

  // c = activation(a b + bias), with the scratch and the workers of `args`. If `a` skips zeros
  // and is transposed, and `b` is not, that goes for the stored rows of both.
  void Run(const KernelArgs& args, const Operands& operands) const;

  // With a `count` above 1, these share out the same work.
  int64_t tiles() const { return CeilDiv(sizes_.m, tile_.m) * CeilDiv(sizes_.n, tile_.n); }
  void RunTile(const Operands& operands, int64_t tile, void* scratch) const {
    RunPiece(operands, tile, 0, nullptr, scratch);
  }

 private:
  size_t sums_bytes() const { return (parts_ - 1) * sizes_.m * sizes_.n * sizeof(T); }
  // By depth, whether all its terms are 0; or null.
  const bool* FindDeadDepths(const KernelArgs& args, const Operands& operands) const;
  void RunPiece(const Operands& operands, int64_t tile, int64_t start, const bool* dead,
                void* scratch) const;

  const GemmLoops<T>* loops_;
  GemmSizes sizes_;
  GemmSizes tile_;
  // A small result is summed in this many parts of the depth, which are then added in order.
  int64_t parts_ = 1;
};

}  // namespace gr::cpu
