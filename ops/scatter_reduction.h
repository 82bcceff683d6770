// For the kernels of ScatterElements. Not part of the public API.
#pragma once

#include "graphrun/graph/op.h"
#include "graphrun/ops/scalar.h"

namespace gr {

// What joins an element and its update. kIdentity keeps the update.
inline ScalarOp ScatterReductionOf(const OpContext& context) {
  const std::string& reduction = context.attrs().GetString("reduction");
  return reduction == "sum"       ? ScalarOp::kAdd
         : reduction == "product" ? ScalarOp::kMul
         : reduction == "max"     ? ScalarOp::kMaximum
         : reduction == "min"     ? ScalarOp::kMinimum
                                  : ScalarOp::kIdentity;
}

}  // namespace gr
