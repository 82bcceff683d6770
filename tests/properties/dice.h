// Random values that depend on a seed alone.
#pragma once

#include <functional>
#include <random>
#include <string>

#include "graphrun/graph/tensor.h"

namespace gr::testing {

class Dice {
 public:
  explicit Dice(int seed) : engine_(seed) {}

  uint64_t Bits() { return engine_(); }
  int From(int low, int high) { return low + static_cast<int>(Bits() % (high - low + 1)); }
  bool Toss() { return From(0, 1) == 1; }

  // Of any size, and often one that is hard to print.
  double Finite();
  std::string Bytes(int most);
  // UTF-8, rich in what the formats must quote or escape. It is not empty.
  std::string Text();
  Shape AnyShape();
  DType AnyDType() { return static_cast<DType>(From(0, 5)); }
  // Any bits at all, so NaNs of every kind too.
  Tensor Values(const TensorType& type);
  Tensor AnyTensor();

 private:
  std::mt19937_64 engine_;
};

// Stops at the first seed that fails, and names it.
void ForSeeds(int count, const std::function<void(Dice&)>& check);

}  // namespace gr::testing
