// The fused products and convolutions that every back end may have. Not part of the public API.
//
// The activation is the op Identity, Relu, Sigmoid or Tanh, and bias is [out]. Each has the
// attributes of its product; pool_window, pool_strides, pool_padding and pool_pads are a MaxPool's.
//
//   FusedMatMul{activation = "Identity"}(a, b, bias)
//       activation(MatMul(a, b) + bias)
//   FusedConv{activation = "Identity"}(x, kernel, bias)
//       activation(Conv(x, kernel) + bias)
//   ConvPool{activation = "Identity", pool_...}(x, kernel, [bias]) -> (y, choice)
//       (pooled, choice) = MaxPool(Conv(x, kernel) + bias), and y = activation(pooled).
//       Winograd's rounding may break a tie in favour of any cell.
//   ConvPoolGradInput{pool_...}(gradient, choice, kernel, like x)
//   ConvPoolGradKernel{pool_...}(gradient, choice, x, like kernel)
//       ConvGradInput and ConvGradKernel of MaxPoolGrad(gradient, choice).
#pragma once

#include "graphrun/ops/geometry.h"
#include "graphrun/runtime/compiler/fusion/fusion.h"

namespace gr {

// Whether a fused op can end in the op of this name.
bool IsActivation(std::string_view op);
// kIdentity for a node without that attribute.
GRAPHRUN_MODULE_API ScalarOp ActivationOf(const OpContext& context);

// Of the pool in the ConvPool ops.
GRAPHRUN_MODULE_API WindowGeometry FusedPoolGeometryOf(const OpContext& context);
// Their attributes, but for the activation.
std::vector<AttrDef> ConvPoolAttrDefs();

// The ConvPool ops' kernels write a convolution's padding out, and their gradients keep a table of
// every window's cells. These two limits keep both in proportion to the tensors.
bool IsMostlyPadding(const WindowGeometry& conv);
inline constexpr int64_t kMaxFusedPoolCells = 64;

// Lets convolutions go by Winograd's algorithm or an FFT, which round more coarsely.
FusionPass WinogradPass();

// Completes the record of a fused op, which costs what the op `base` does.
OpDef FusedOp(const std::string& base, OpDef op);

}  // namespace gr
