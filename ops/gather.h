// Picks elements, of any type, by int32, int64 or uint8 indices. An input called `like` lends only
// its type.
//
// All these ops have the attributes axis: int and from_end = true, which lets a negative index
// count from the end. The first index out of range is an InputError (see kernel_errors.h).
//
//   Gather(x, indices)           The axis of x is replaced by the axes of `indices`.
//   GatherElements(x, indices)   Shaped as `indices`, which has the sizes of x off the axis:
//                                y[i, j, k] = x[i, indices[i, j, k], k] for axis 1.
//   GatherGrad GatherElementsGrad (gradient, indices, like x)
//                                Floats. Zeros, to which each element of `gradient` is added at the
//                                place it was taken from, in the order of the indices.
#pragma once

#include "graphrun/ops/sizes.h"

#pragma GCC visibility push(default)
namespace gr {

Value Gather(const Value& x, const Value& indices, int64_t axis = 0);
// Off the axis, `indices` may also be smaller than x.
Value GatherElements(const Value& x, const Value& indices, int64_t axis);
// x at `count` places of the axis: start, start + step and so on. The step may be negative.
Value Strided(const Value& x, int64_t axis, const Size& start, const Size& count,
              const Size& step = 1);

// What lies beyond the ends of 1 2 3.
enum class PadMode : uint8_t {
  kConstant,  // 0 0 | 1 2 3 | 0 0
  kEdge,      // 1 1 | 1 2 3 | 3 3
  kReflect,   // 3 2 | 1 2 3 | 2 1
  kWrap,      // 2 3 | 1 2 3 | 1 2
};

// Lengthens an axis at both ends; a negative amount shortens it. `fill` is a scalar that stands in
// for kConstant's 0.
Value Pad(const Value& x, int64_t axis, const Size& before, const Size& after,
          PadMode mode = PadMode::kConstant, const Value& fill = {});

}  // namespace gr
#pragma GCC visibility pop
