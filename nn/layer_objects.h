// Layers as objects, which can be applied several times with one set of weights.
#pragma once

#include <functional>
#include <memory>

#include "graphrun/nn/batch_norm.h"
#include "graphrun/nn/layers.h"

#pragma GCC visibility push(default)
namespace gr::nn {

// A function that makes its variables when it is first applied in a graph, in the name scope of
// that place, and takes the same ones from then on. Copies are the same layer.
class Layer {
 public:
  explicit Layer(std::function<Value(const Value&)> apply);

  Value operator()(const Value& x) const;

 private:
  struct [[gnu::visibility("hidden")]] State;
  std::shared_ptr<State> state_;
};

// Applies them in turn.
Layer Sequential(std::vector<Layer> layers);

// As the functions of layers.h and batch_norm.h. Any other becomes a Layer through a lambda.
Layer DenseLayer(const std::string& name, int64_t units, const DenseOptions& options = {});
Layer Conv2DLayer(const std::string& name, int64_t filters, int64_t size,
                  const Conv2DOptions& options = {});
Layer EmbeddingLayer(const std::string& name, int64_t count, int64_t width,
                     const EmbeddingOptions& options = {});
Layer LayerNormLayer(const std::string& name, const NormOptions& options = {});
Layer BatchNormLayer(const std::string& name, const BatchNormOptions& options = {});

}  // namespace gr::nn
#pragma GCC visibility pop
