// Pooling of float images [batch, height, width, channels]. Padded cells take no part, and each pad
// is smaller than the window. An input called `like` lends only its type.
//
// All these ops have the attributes window: ints, strides: ints, padding = "valid" and pads = []
// (see conv.h).
//
//   MaxPool(x) -> (y, choice)
//       `choice` is int32 and shaped as y: the cell taken, as row * window width + column within
//       the window, padded cells counted. The last NaN wins, or else the first of the tied.
//   MaxPoolGrad(gradient, choice, like x)
//       Adds each gradient to its chosen cell. A choice outside the window or image adds nothing.
//   AveragePool(x)
//       Divides by the number of cells that lie inside the image.
//   AveragePoolGrad(gradient, like x)
#pragma once

#include "graphrun/ops/conv.h"

namespace gr {

// One number stands for both axes.
struct PoolOptions {
  Ints window = {2};
  // By default the window.
  Ints strides;
  Padding padding;
};

Value MaxPool(const Value& x, const PoolOptions& options = {});
Value AveragePool(const Value& x, const PoolOptions& options = {});

}  // namespace gr
