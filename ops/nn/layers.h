// Layers. One with a name makes the variables NAME/kernel and NAME/bias, of the type of its input.
#pragma once

#include <string>

#include "graphrun/ops/conv.h"
#include "graphrun/ops/nn/initializers.h"
#include "graphrun/ops/pool.h"
#include "graphrun/ops/random.h"

namespace gr::nn {

struct DenseOptions {
  bool bias = true;
  LayerInit init;
};

// [..., in] -> [..., units], with a kernel [in, units].
Value Dense(const std::string& name, const Value& x, int64_t units,
            const DenseOptions& options = {});

// One stride or dilation stands for both axes.
struct Conv2DOptions {
  Ints strides = {1};
  Ints dilations = {1};
  Padding padding;
  bool bias = true;
  LayerInit init;
};

// [batch, height, width, in] -> [batch, height', width', filters], with a kernel
// [size, size, in, filters].
Value Conv2D(const std::string& name, const Value& x, int64_t filters, int64_t size,
             const Conv2DOptions& options = {});
// With a window of {height, width}.
Value Conv2D(const std::string& name, const Value& x, int64_t filters, const Ints& window,
             const Conv2DOptions& options = {});

// Joins all axes but the first.
Value Flatten(const Value& x);

// These have no variables, so the op is the layer.
using gr::AveragePool;
using gr::Dropout;
using gr::MaxPool;

}  // namespace gr::nn
