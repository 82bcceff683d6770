// Convolution (without flipping the kernel) of floats. Images are [batch, height, width, channels]
// and kernels [height, width, in, out]. An input called `like` lends only its type.
//
// All these ops have the attributes strides = [1, 1], dilations = [1, 1], padding = "valid" (or
// "same", or "explicit") and pads = [] ([top, left, bottom, right] if the padding is explicit).
//
//   Conv(x, kernel)
//   ConvGradInput(gradient, kernel, like x)
//   ConvGradKernel(gradient, x, like kernel)         Zeros if the batch is empty.
//
// Fusion makes the rest, for the back ends that have them. The activation is the op Identity, Relu,
// Sigmoid or Tanh; bias is [out]; pool_window, pool_strides, pool_padding and pool_pads are the
// attributes of a MaxPool (see pool.h).
//
//   FusedConv{activation = "Identity"}(x, kernel, bias)
//       activation(Conv(x, kernel) + bias)
//   ConvPool{activation = "Identity", winograd = false, pool_...}(x, kernel, [bias]) -> (y, choice)
//       (pooled, choice) = MaxPool(Conv(x, kernel) + bias), and y = activation(pooled).
//       `winograd` allows that algorithm, whose rounding may break a tie in favour of any cell.
//   ConvPoolGradInput{pool_...}(gradient, choice, kernel, like x)
//   ConvPoolGradKernel{pool_...}(gradient, choice, x, like kernel)
//       ConvGradInput and ConvGradKernel of MaxPoolGrad(gradient, choice).
#pragma once

#include "graphrun/graph/builder.h"

namespace gr {

struct Padding {
  // "valid", "same" or "explicit".
  std::string kind = "valid";
  Ints pads;

  // No padding: windows lie wholly inside the image.
  static Padding Valid() { return {}; }
  // Enough to give ceil(size / stride) windows; an odd cell goes after.
  static Padding Same() { return {"same"}; }
  // {top, left, bottom, right}.
  static Padding Explicit(Ints pads) { return {"explicit", std::move(pads)}; }
};

// One number stands for both axes.
struct ConvOptions {
  Ints strides = {1};
  Ints dilations = {1};
  Padding padding;
};

Value Conv(const Value& x, const Value& kernel, const ConvOptions& options = {});

}  // namespace gr
