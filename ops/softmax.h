// Softmax and its kin, over the last axis of floats. Each subtracts the row's maximum first. A row
// with NaN or +inf, or of -inf alone, gives NaN.
//
//   Softmax(x), LogSoftmax(x)
//   SoftmaxCrossEntropy(logits [..., classes], labels [...]) -> (loss [...], slope [..., classes])
//       Labels are uint8, int32 or int64. loss = -LogSoftmax(logits)[label], and its derivative is
//       slope = Softmax(logits) - OneHot(label). The first label outside [0, classes) is an
//       InputError (see kernel_errors.h).
#pragma once

#include "graphrun/graph/builder.h"

#pragma GCC visibility push(default)
namespace gr {

Value Softmax(const Value& x, int64_t axis = -1);
Value LogSoftmax(const Value& x, int64_t axis = -1);
// One loss per row.
Value SoftmaxCrossEntropy(const Value& logits, const Value& labels);

}  // namespace gr
#pragma GCC visibility pop
