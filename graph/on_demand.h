// Tensors that are fetched one at a time, so that nobody holds them all. Not part of the public
// API.
#pragma once

#include <functional>

#include "graphrun/graph/tensor.h"

namespace gr {

struct TensorOnDemand {
  TensorType type;
  std::function<Tensor()> get;
};
using TensorsOnDemand = std::map<std::string, TensorOnDemand>;

inline TensorsOnDemand OnDemand(const TensorMap& tensors) {
  TensorsOnDemand all;
  for (const auto& named : tensors) {
    all[named.first] = {named.second.type(), [tensor = named.second] { return tensor; }};
  }
  return all;
}

inline TensorMap GetAll(const TensorsOnDemand& tensors) {
  TensorMap all;
  for (const auto& [name, tensor] : tensors) all.emplace(name, tensor.get());
  return all;
}

}  // namespace gr
