#include "graphrun/nn/layer_objects.h"

#include <algorithm>

namespace gr::nn {

struct Layer::State {
  struct Home {
    Graph graph;
    std::string prefix;
  };

  std::function<Value(const Value&)> apply;
  std::vector<Home> homes;
};

Layer::Layer(std::function<Value(const Value&)> apply)
    : state_(std::make_shared<State>(State{std::move(apply)})) {}

Value Layer::operator()(const Value& x) const {
  Graph graph = x.graph();
  const ScopeGuard guard(graph);
  const auto home = std::ranges::find(state_->homes, graph, &State::Home::graph);
  if (home != state_->homes.end()) {
    graph.scope().prefix = home->prefix;
    graph.scope().shares_variables = true;
    return state_->apply(x);
  }
  Value y = state_->apply(x);
  state_->homes.push_back({graph, graph.scope().prefix});
  return y;
}

Layer Sequential(std::vector<Layer> layers) {
  return Layer([layers = std::move(layers)](Value x) {
    for (const Layer& layer : layers) x = layer(x);
    return x;
  });
}

Layer DenseLayer(const std::string& name, int64_t units, const DenseOptions& options) {
  return Layer([=](const Value& x) { return Dense(name, x, units, options); });
}

Layer Conv2DLayer(const std::string& name, int64_t filters, int64_t size,
                  const Conv2DOptions& options) {
  return Layer([=](const Value& x) { return Conv2D(name, x, filters, size, options); });
}

Layer EmbeddingLayer(const std::string& name, int64_t count, int64_t width,
                     const EmbeddingOptions& options) {
  return Layer([=](const Value& x) { return Embedding(name, x, count, width, options); });
}

Layer LayerNormLayer(const std::string& name, const NormOptions& options) {
  return Layer([=](const Value& x) { return LayerNorm(name, x, options); });
}

Layer BatchNormLayer(const std::string& name, const BatchNormOptions& options) {
  return Layer([=](const Value& x) { return BatchNorm(name, x, options); });
}

}  // namespace gr::nn
