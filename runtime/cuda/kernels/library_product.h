// Matrix products by cuBLAS, and the copies in bfloat16 that it and cuDNN take.
#pragma once

#include "graphrun/runtime/cuda/kernels/libraries.h"
#include "graphrun/runtime/cuda/kernels/product.h"

namespace gr::cuda {

// Of a product or a convolution.
Precision PrecisionOf(const OpContext& context, const KernelOptions& options);

// (a, b, bias) -> the products, after the epilogue. The bias is null unless `has_operand`. Its
// `run` is unset if cuBLAS has no algorithm. No size may be 0.
Kernel MakeLibraryProduct(const ProductBatch& batch, DType dtype, Precision precision,
                          const Epilogue& epilogue, bool has_operand, Device& device);

// The bytes of a copy in bfloat16.
size_t RoundedBytes(int64_t elements);
// `to` is aligned to 16 bytes, and so is `from` in the second.
void RoundToBfloat16(const KernelArgs& args, void* to, const void* from, int64_t elements);
void WidenBfloat16(const KernelArgs& args, void* to, const void* from, int64_t elements);

}  // namespace gr::cuda
