// What matrix products and convolutions share. Each such kernel takes (a, b, bias), where the bias
// may be null.
#pragma once

#include <span>

#include "graphrun/runtime/cuda/kernels/indexing.h"
#include "graphrun/runtime/cuda/kernels/kernels.h"

namespace gr::cuda {

struct ProductSize {
  double flops() const { return 2.0 * m * n * k; }

  int64_t m, n, k;
};

// What becomes of a product's sums.
struct Epilogue {
  ScalarOp activation = ScalarOp::kIdentity;
  // The sums are the gradient of the activation's result, and are taken back through it. That
  // result then stands in place of the bias.
  bool backward = false;
  // Keeps the largest of each four rows, and gives which it was as a second output.
  bool pool = false;
};

// What the cost model knows of a Tile.
struct TileFacts {
  int m, n, k;
  // The share of its clock cycles that a busy processor spends on the multiplications.
  double efficiency;
};

struct Tiling {
  // An index into the tiles on offer.
  int tile;
  // Each split is a block of its own, which sums `steps` times the tile's k terms.
  int splits;
  int steps;
};

// The quickest way by a model that knows the sizes alone.
Tiling ChooseTiling(const ProductSize& size, std::span<const TileFacts> tiles, bool may_split,
                    const KernelOptions& options);

// Sums `parts` float32 tensors that lie one after the other, in a fixed order.
struct PartSum {
  int64_t elements;
  int parts = 1;
  int64_t columns = 1;
  // Without a pool.
  Epilogue epilogue;
  // Where each four elements of the sum go.
  IndexMap targets = IndexMap().AddAxis(2, 4);
};
// (parts, bias). A single part may lie where the result goes.
Kernel MakePartSum(const PartSum& sum);

// `first`, which takes (a, b, c) and gives the parts, and then their sum without a bias.
Kernel ThenSum(const Kernel& first, const PartSum& sum);
// `product`, and then in place what it has left of the epilogue.
Kernel ThenFinish(const Kernel& product, const ProductSize& size, const Epilogue& epilogue,
                  bool has_added_bias = false);

// For a node whose inputs are (a, b), or (a, b, bias).
Kernel WithOptionalBias(const OpContext& context, const Kernel& product);

// Whether a library computes a float32 product, given whether it would be the faster.
inline bool UsesLibrary(const KernelOptions& options, bool faster) {
  if (options.libraries == KernelOptions::Libraries::kWhereFaster) return faster;
  return options.libraries == KernelOptions::Libraries::kAlways;
}

}  // namespace gr::cuda
