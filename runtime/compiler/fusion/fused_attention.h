// Attention as one op and its gradient as another, neither of which stores the scores. Not part of
// the public API.
//
//   FusedAttention(q, k, v, operands..., [random, first_row]) -> y
//       s = q kᵀ, which each of the `steps` then changes with its operands. p = Softmax(s), with 0
//       for NaN if `guarded`. y = Dropout(p) v, which has a Dropout's attributes; a rate of 0 takes
//       no random inputs.
//   FusedAttentionGrad(the same..., gradient) -> (dq, dk, dv, [ds])
//       ds, the gradient at the softmax's input, is there if `gives_scores`.
//
// All are float32 with the same leading axes. `orders` has a Transpose's order for each of q, k, v,
// y or its gradient, dq, dk and dv: that Transpose of what is stored gives [..., places, width].
#pragma once

#include "graphrun/base/module_api.h"
#include "graphrun/runtime/compiler/fusion/fusion.h"

namespace gr {

// The operands broadcast to the scores. The last two take a condition and then a scalar.
enum class ScoreStep : uint8_t { kMultiply, kDivide, kAdd, kKeepWhere, kFillWhere };

// From the product of q and k to the softmax. StaysWith() keeps as many in one stage.
inline constexpr int kMostScoreSteps = 4;
// On a GPU, which has kernels only for those that may round to bfloat16.
inline constexpr int kWidestHeads = 128;

constexpr int OperandCount(ScoreStep step) { return step >= ScoreStep::kKeepWhere ? 2 : 1; }

struct AttentionGeometry {
  enum Part : uint8_t { kQ, kK, kV, kY, kDq, kDk, kDv };

  // [..., queries, keys]
  Shape scores;
  int64_t key_width, value_width;
  // By part, and by axis but the last.
  std::vector<Ints> strides;
};

GRAPHRUN_MODULE_API AttentionGeometry AttentionGeometryOf(const OpContext& context);

// Finds the products, masks, softmax and dropout of attention, and their gradients.
FusionPass AttentionPass();

}  // namespace gr
