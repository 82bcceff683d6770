#include "graphrun/base/error.h"
#include "graphrun/runtime/compiler/fusion/fused_products.h"
#include "graphrun/runtime/cuda/kernels/library_product.h"
#include "graphrun/runtime/cuda/kernels/tiled_product.h"

namespace gr::cuda {
namespace {

template <bool kTransposeA, bool kTransposeB>
Kernel MakeOwnMatMul(const ProductSize& size, const Epilogue& epilogue,
                     const KernelOptions& options) {
  const auto [m, n, k] = size;
  return MakeTiledProduct<Tile16x16, Tile32x32, Tile64x64>(
      Matrix<!kTransposeA>(kTransposeA ? k : m, kTransposeA ? m : k),
      Matrix<kTransposeB>(kTransposeB ? n : k, kTransposeB ? k : n), size, epilogue, options);
}

// cuBLAS has the better inner loops, but no tiles small enough to spread a small product over a
// whole GPU.
bool BlasIsFaster(const ProductSize& size, Precision precision) {
  return std::min({size.m, size.n, size.k}) >= 64 &&
         size.flops() > (precision == Precision::kFull ? 1e9 : 2e8);
}

// (a, b, bias).
Kernel MakeProduct(const OpContext& context, const Epilogue& epilogue, Device& device) {
  const MatMulGeometry geometry = MatMulGeometryOf(context);
  const auto [m, k, n, transpose_a, transpose_b] = geometry;
  const ProductSize size = {m, n, k};
  const DType dtype = context.output().dtype;
  if (k == 0) return ThenFinish(MakeZeros(context.output().bytes()), size, epilogue);

  const KernelOptions& options = device.options;
  const Precision precision = PrecisionOf(context, options);
  const bool has_own = dtype == kFloat32 && !(transpose_a && transpose_b);
  if (!has_own || UsesLibrary(options, BlasIsFaster(size, precision))) {
    Kernel blas = MakeLibraryProduct({geometry}, dtype, precision, epilogue,
                                     context.input_count() > 2, device);
    if (blas.run) return blas;
    if (!has_own) throw RunError("cuBLAS has no algorithm for this product");
  }
  if (transpose_a) return MakeOwnMatMul<true, false>(size, epilogue, options);
  if (transpose_b) return MakeOwnMatMul<false, true>(size, epilogue, options);
  return MakeOwnMatMul<false, false>(size, epilogue, options);
}

template <bool kBackward>
Kernel MakeMatMul(const OpContext& context, Device& device) {
  return WithOptionalBias(context,
                          MakeProduct(context, {ActivationOf(context), kBackward}, device));
}

}  // namespace

Factories MatMulFactories() {
  return {{"MatMul", MakeMatMul<false>},
          {"FusedMatMul", MakeMatMul<false>},
          {"MatMulActivationGrad", MakeMatMul<true>}};
}

}  // namespace gr::cuda
