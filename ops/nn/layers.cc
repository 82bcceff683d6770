#include "graphrun/ops/nn/layers.h"

#include "graphrun/graph/messages.h"
#include "graphrun/ops/elementwise.h"
#include "graphrun/ops/matmul.h"
#include "graphrun/ops/nn/support.h"
#include "graphrun/ops/shape.h"

namespace gr::nn {
namespace {

// Of a kernel [window..., in, out].
Fans FansOf(const Shape& kernel) {
  const int64_t window = kernel.elements(0, kernel.rank() - 2);
  return {kernel.elements(0, kernel.rank() - 1), window * kernel.back()};
}

// Makes a layer's variables in its name scope, and returns product(kernel) + bias.
Value Affine(const std::string& name, const Value& x, const Shape& kernel_shape, bool has_bias,
             const LayerInit& init, const std::function<Value(const Value&)>& product) {
  if (kernel_shape.back() < 1) {
    Fail("layer '{}' needs at least 1 output channel, not {}", name, kernel_shape.back());
  }
  if (!init.kernel || !init.bias) Fail("layer '{}' was given an empty InitRule", name);
  Graph graph = x.graph();
  const NameScope scope(graph, name);
  const Fans fans = FansOf(kernel_shape);
  const VariableOptions options{.dtype = x.dtype()};
  Value y = product(graph.Variable("kernel", kernel_shape, init.kernel(fans), options));
  if (!has_bias) return y;
  return y + graph.Variable("bias", {kernel_shape.back()}, init.bias(fans), options);
}

}  // namespace

Value Dense(const std::string& name, const Value& x, int64_t units, const DenseOptions& options) {
  return Affine(name, x, {ChannelsOf(x, name), units}, options.bias, options.init,
                [&](const Value& kernel) { return MatMul(x, kernel); });
}

Value Conv2D(const std::string& name, const Value& x, int64_t filters, int64_t size,
             const Conv2DOptions& options) {
  return Conv2D(name, x, filters, Ints{size, size}, options);
}

Value Conv2D(const std::string& name, const Value& x, int64_t filters, const Ints& window,
             const Conv2DOptions& options) {
  if (x.rank() != 4) {
    Fail("layer '{}' needs images [batch, height, width, channels], but '{}' is {}", name, x.name(),
         ToString(x.type()));
  }
  if (window.size() != 2 || window[0] < 1 || window[1] < 1) {
    Fail("layer '{}' needs a window with a positive height and width", name);
  }
  const ConvOptions conv{options.strides, options.dilations, options.padding};
  return Affine(name, x, {window[0], window[1], ChannelsOf(x, name), filters}, options.bias,
                options.init, [&](const Value& kernel) { return Conv(x, kernel, conv); });
}

Value Flatten(const Value& x) {
  if (x.rank() == 0) Fail("Flatten needs rows, but '{}' is a scalar", x.name());
  return Reshape(x, {kBatch, x.shape().elements(1, x.rank())});
}

}  // namespace gr::nn
