// What the importer adds to graph/size.h, to do a model's shape arithmetic.
#pragma once

#include "graphrun/graph/size.h"

namespace gr::onnx_import {

// `negative` if `sign` < 0, else `otherwise`.
Size IfNegative(const Size& sign, const Size& negative, const Size& otherwise);
Sizes KnownSizes(const Shape& shape);

// `x` in this shape, by the simplest op that gives it.
Value InShape(const Value& x, const Sizes& sizes);

// Says how to export a model whose batch size is free.
[[noreturn]] void FailOnFixedBatch(std::string_view cause);

}  // namespace gr::onnx_import
