// A classifier's last product with its cross-entropy, its prediction and their gradients, as one op
// that holds the logits of only some rows at a time. Not part of the public API.
//
//   LinearCrossEntropy{transpose_b, biased, bfloat16, gives: ints}(x, w, labels, [bias], [scales])
//       -> (losses, classes, dx, dw, dbias)
//       With the float32 logits = MatMul(x, w) + bias: SoftmaxCrossEntropy's losses and ArgMax's
//       classes, shaped as the labels. The gradients are those of the sum of the losses, each times
//       its scale. Of dx, dw and dbias, those whose numbers are not in `gives` are empty.
#pragma once

#include "graphrun/runtime/compiler/fusion/fusion.h"

namespace gr {

enum LinearCrossEntropyResult : uint8_t { kLosses, kClasses, kOfInput, kOfWeights, kOfBias };

FusionPass LinearCrossEntropyPass();

}  // namespace gr
