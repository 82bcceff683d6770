// A model and data for the tests of this folder.
#pragma once

#include "graphrun/graphrun.h"

namespace gr::testing {

inline constexpr int64_t kFeatures = 8;

// Has batch norm and dropout. From a `width` of about 200 on, its layers keep several threads busy,
// and its gradients are worth an exchange during the backward pass.
inline Graph Classifier(int64_t width) {
  Graph g;
  Value x = g.Input("x", kFloat32, {kBatch, kFeatures});
  const Value labels = g.Input("labels", kInt64, {kBatch});
  x = Dropout(Relu(nn::BatchNorm("norm", nn::Dense("dense1", x, width))), 0.25);
  for (const char* name : {"dense2", "dense3", "dense4"}) x = Tanh(nn::Dense(name, x, width));
  x = nn::Dense("logits", x, 3);
  g.Metric("accuracy", nn::Accuracy(x, labels));
  nn::Adam({.rate = 0.01}).Minimize(g.Metric("loss", nn::CrossEntropy(x, labels)));
  return g;
}

inline TensorMap ClassifierRows(int64_t rows) {
  Tensor x(kFloat32, {rows, kFeatures});
  Tensor labels(kInt64, {rows});
  for (int64_t i = 0; i < x.elements(); ++i) x.Set(i, static_cast<double>(i * i % 17) / 17);
  for (int64_t row = 0; row < rows; ++row) labels.Set(row, static_cast<double>(row % 3));
  return {{"x", x}, {"labels", labels}};
}

}  // namespace gr::testing
