// Random floats that depend on the seed, the step, the op's stream and the element's place in the
// global batch, and so not on the number of towers. philox.h holds the formulas.
//
// All these ops have the attributes stream: int and batch_axis: int = -1. `random` is the reserved
// input of that name. An element's row is the int64 scalar `first_row` plus its place along the
// batch axis, if there is one; its index is its row-major place over the other axes.
//
//   RandomUniform(random, first_row, like)    In [0, 1). `like` lends only its type.
//   RandomNormal(random, first_row, like)     Of mean 0 and standard deviation 1.
//   Dropout{rate: float}(x, random, first_row, training)
//       x if the bool scalar `training` is false. Otherwise 0 where the element's word is below
//       DropThreshold(rate), and x * T(1 / (1 - rate)) elsewhere. It is its own gradient.
#pragma once

#include "graphrun/graph/builder.h"

#pragma GCC visibility push(default)
namespace gr {

struct RandomOptions {
  DType dtype = kFloat32;
  // Each tower draws its own values of a shape without rows, which is to use towers by hand.
  bool per_tower = false;
};

Value RandomUniform(const Graph& graph, const Shape& shape, const RandomOptions& options = {});
Value RandomNormal(const Graph& graph, const Shape& shape, const RandomOptions& options = {});
Value RandomUniformLike(const Value& like);
Value RandomNormalLike(const Value& like);

// In training, zeroes each element with probability `rate`, in [0, 1), and scales up the others.
Value Dropout(const Value& x, double rate);

}  // namespace gr
#pragma GCC visibility pop
