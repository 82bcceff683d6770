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
//   MaxPoolGradGrad(choice, x)
//       x at each chosen cell, or 0 for a choice outside the window or image.
//   AveragePool(x)
//       Divides by the number of cells that lie inside the image.
//   AveragePoolGrad(gradient, like x)
#pragma once

#include "graphrun/ops/conv.h"

#pragma GCC visibility push(default)
namespace gr {

// One number stands for all axes.
struct PoolOptions {
  Ints window = {2};
  // By default the window.
  Ints strides;
  Padding padding;
  Ints dilations = {1};
  // Whether an average counts the padded cells, as zeros. It never counts an overhang beyond them.
  bool count_padding = false;
};

// Of x [batch, sizes..., channels], over 1 to 3 axes. What the ops above cannot do is composed
// from Gather, which is slower.
Value MaxPool(const Value& x, const PoolOptions& options = {});
Value AveragePool(const Value& x, const PoolOptions& options = {});
// int64 and shaped as MaxPool's result: the row-major place, within `sizes`, of each window's first
// maximum.
Value MaxPoolPlaces(const Value& x, const PoolOptions& options = {});

}  // namespace gr
#pragma GCC visibility pop
