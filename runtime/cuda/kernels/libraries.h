// The calls to cuBLAS, cuDNN and NVRTC: first as plain data, so that they can be tested without a
// GPU.
#pragma once

#include <array>

#include "graphrun/runtime/cuda/kernels/kernels.h"
#include "graphrun/runtime/cuda/kernels/loop.h"

namespace gr::cuda {

// Of the operands of a product of float32. Its sums are float32 in any case.
enum class Precision : uint8_t { kFull, kTf32, kBfloat16 };

// Products whose operands and results follow each other, but for an operand that all share.
struct ProductBatch {
  MatMulGeometry each;
  int64_t count = 1;
  bool shares_a = false;
  bool shares_b = false;
};

// The arguments of column-major GEMMs, C = op(A) op(B). Their A is the node's second operand and
// their B the first, because a row-major matrix read by columns is its transpose.
struct GemmCall {
  // As they are stored, with no gaps between the columns.
  struct Matrices {
    DType dtype;
    int64_t rows, columns;
    int64_t stride;
  };

  bool tf32;
  bool transpose_a, transpose_b;
  // One for each row of C.
  bool adds_bias;
  int count;
  Matrices a, b, c;
};
// No size may be 0.
GemmCall GemmCallOf(const ProductBatch& batch, DType dtype, Precision precision, bool adds_bias);
// (A's and B's operands in the node's order, the bias) -> C. Its `run` is unset if cuBLAS has no
// algorithm.
Kernel MakeBlasProduct(const GemmCall& call, Device& device);

enum class ConvPass : uint8_t { kForward, kGradInput, kGradKernel };

// A convolution as cuDNN describes it. Images have the axes N, C, H, W and the filter
// K, C, R, S, but all lie with their channels innermost, which is all that cuDNN runs well. A
// filter with fewer channels than the image is grouped.
struct DnnCall {
  struct Layout {
    int64_t elements() const { return sizes[0] * strides[0]; }

    std::array<int64_t, 4> sizes, strides;
  };
  using Pair = std::array<int64_t, 2>;

  ConvPass pass;
  // With kBfloat16, all three tensors are of that type.
  Precision precision;
  // Whether Winograd's algorithm and FFTs may be used.
  bool transforms;
  Layout x, w, y;
  Pair pads_before, pads_after, strides, dilations;
};
// No size may be 0.
DnnCall DnnCallOf(const WindowGeometry& geometry, int64_t groups, ConvPass pass,
                  Precision precision, bool transforms);
// (x, w) -> y, (dy, w) -> dx or (x, dy) -> dw. Its `run` is unset if cuDNN has no engine that is
// deterministic and precise enough.
Kernel MakeDnnConv(const DnnCall& call, Device& device);

// The statements that compute four elements of an elementwise node, from `a` and `first`.
std::string LoopSourceOf(const OpContext& context);
Loop CompileLoop(const std::string& body, Device& device);

}  // namespace gr::cuda
