#include <utility>

#include "graphrun/runtime/compiler/fusion/fused_products.h"
#include "graphrun/runtime/cpu/kernels/gemm.h"
#include "graphrun/runtime/cpu/kernels/onednn.h"
#include "graphrun/runtime/cpu/kernels/panel_gemm.h"
#include "graphrun/runtime/cpu/kernels/simd.h"
#include "graphrun/runtime/cpu/kernels/support.h"

namespace gr::cpu {
namespace {

// A tile's columns start at multiples of this, which is a multiple of any PanelGemm::block.
constexpr int64_t kColumnStep = 32;

bool UsesPanels(const MatMulGeometry& g) {
  const int64_t block = ThePanelGemm().block;
  return !g.transpose_b && g.m >= 8 && block > 0 && (g.n % block == 0 || g.n < block);
}

// Of the copies that MultiplyNarrow() makes.
size_t WidenedBytes(const MatMulGeometry& g) {
  const int64_t block = ThePanelGemm().block;
  return g.n < block ? RoundUp((g.k + g.m) * block, 16) * sizeof(float) : 0;
}

// A product with a few columns, such as a classifier's, is several times faster widened to a block.
void MultiplyNarrow(MatMulGeometry g, Matrix<const float> a, Matrix<const float> b, Matrix<float> c,
                    void* scratch) {
  void* rest = At(scratch, WidenedBytes(g));
  const int64_t columns = std::exchange(g.n, ThePanelGemm().block);
  const Matrix<float> wide_b = {static_cast<float*>(scratch), g.n};
  const Matrix<float> wide_c = wide_b.From(g.k, 0);
  std::fill_n(wide_b.data, g.k * g.n, 0.0F);
  for (int64_t k = 0; k < g.k; ++k) std::copy_n(b.From(k, 0).data, columns, wide_b.From(k, 0).data);
  ThePanelGemm().multiply(g, a, {wide_b.data, g.n}, wide_c, rest);
  for (int64_t i = 0; i < g.m; ++i) std::copy_n(wide_c.From(i, 0).data, columns, c.From(i, 0).data);
}

// `scratch` is null unless the product UsesPanels().
void Multiply(const MatMulGeometry& g, Matrix<const float> a, Matrix<const float> b,
              Matrix<float> c, void* scratch) {
  if (scratch == nullptr) {
    Sgemm(g, a, b, c);
  } else if (g.n < ThePanelGemm().block) {
    MultiplyNarrow(g, a, b, c, scratch);
  } else {
    ThePanelGemm().multiply(g, a, b, c, scratch);
  }
}

// The part of the result that one piece computes, over this much of the depth.
struct Tile {
  int64_t rows, columns, depth;
};

// Each piece packs its operands anew, so the number of pieces grows only as the root of the work.
Tile TileFor(const MatMulGeometry& g) {
  constexpr double kWorkOfOnePiece = 4e6;
  const double work = static_cast<double>(g.m * g.n) * static_cast<double>(g.k);
  Tile tile = {g.m, g.n, g.k};
  for (double pieces = 1; work > kWorkOfOnePiece * pieces * pieces; pieces *= 2) {
    // Where the operands dwarf the result, halves of the depth share no operand. Each core then
    // reads only the weights that it has just updated.
    if (pieces == 1 && g.k >= 3 * std::max(g.m, g.n)) {
      tile.depth = RoundUp(CeilDiv(g.k, 2), 8);
      continue;
    }
    // A result that is larger than b is best written in long rows.
    const bool by_rows = tile.rows > tile.columns || (g.m > g.k && tile.rows >= 256);
    int64_t& size = by_rows ? tile.rows : tile.columns;
    if (size < 64) break;
    size = RoundUp(CeilDiv(size, 2), by_rows ? 8 : kColumnStep);
  }
  return tile;
}

// A float32 product that does not repay packing its operands.
class ThinProduct {
 public:
  ThinProduct(const OpContext& context, const MatMulGeometry& geometry, const Tile& tile)
      : g_(geometry),
        tile_(tile),
        across_(CeilDiv(g_.n, tile_.columns)),
        tiles_(CeilDiv(g_.m, tile_.rows) * across_),
        panels_(UsesPanels(g_)),
        biased_(context.input_count() == 3),
        activation_(ActivationOf(context)) {}

  // The second half of the depth is summed there.
  size_t scratch_bytes() const { return halved() ? g_.m * g_.n * sizeof(float) : 0; }
  size_t piece_scratch_bytes() const {
    if (!panels_) return 0;
    return WidenedBytes({tile_.rows, tile_.depth, g_.n}) + ThePanelGemm().scratch_bytes(tile_.rows);
  }

  void operator()(const KernelArgs& args) const {
    args.ParallelFor(halved() ? 2 * tiles_ : tiles_,
                     [&](int64_t piece, void* scratch) { RunTile(args, piece, scratch); });
    if (!halved()) return;
    const StepLoop add = LoopFor(ScalarOp::kAdd, kFloat32);
    ForRanges(args, g_.m, GrainOf(g_.n), [&](int64_t row, int64_t rows, void*) {
      float* sums = args.output<float>() + row * g_.n;
      const void* operands[] = {sums, static_cast<float*>(args.scratch) + row * g_.n, sums};
      add(operands, sums, rows * g_.n);
      if (biased_) FinishRows(args.input<float>(2), activation_, sums, rows, g_.n, g_.n);
    });
  }

 private:
  void RunTile(const KernelArgs& args, int64_t piece, void* scratch) const {
    const int64_t k = piece / tiles_ * tile_.depth;
    const int64_t row = piece % tiles_ / across_ * tile_.rows;
    const int64_t column = piece % across_ * tile_.columns;
    MatMulGeometry part = g_;
    part.m = std::min(tile_.rows, g_.m - row);
    part.n = std::min(tile_.columns, g_.n - column);
    part.k = std::min(tile_.depth, g_.k - k);
    const Matrix<const float> a = {args.input<float>(0), g_.transpose_a ? g_.m : g_.k};
    const Matrix<const float> b = {args.input<float>(1), g_.transpose_b ? g_.k : g_.n};
    float* result = k == 0 ? args.output<float>() : static_cast<float*>(args.scratch);
    const Matrix<float> c = Matrix<float>{result, g_.n}.From(row, column);
    Multiply(part, g_.transpose_a ? a.From(k, row) : a.From(row, k),
             g_.transpose_b ? b.From(column, k) : b.From(k, column), c,
             panels_ ? scratch : nullptr);
    if (!biased_ || halved()) return;
    FinishRows(args.input<float>(2) + column, activation_, c.data, part.m, part.n, g_.n);
  }

  bool halved() const { return tile_.depth < g_.k; }

  MatMulGeometry g_;
  Tile tile_;
  int64_t across_;
  int64_t tiles_;
  bool panels_;
  bool biased_;
  ScalarOp activation_;
};

// Panels skip zeros, and oneDNN has loops for a product with a vector.
bool IsThin(const MatMulGeometry& g) {
  constexpr int64_t kFew = 128;
  if (std::min(g.m, g.n) < 8) return true;
  return UsesPanels(g) && (g.n < ThePanelGemm().block || (g.transpose_a ? g.k : g.m) <= kFew);
}

template <typename T>
typename Gemm<T>::Operands OperandsOf(const MatMulGeometry& g, const T* a, const T* b, T* c) {
  return {{{a, g.transpose_a ? g.m : g.k}, g.transpose_a},
          {{b, g.transpose_b ? g.k : g.n}, g.transpose_b},
          c};
}

template <typename T>
Kernel MakeDense(const OpContext& context, const MatMulGeometry& g) {
  const bool biased = context.input_count() == 3;
  const ScalarOp activation = ActivationOf(context);
  if (g.k == 0) {
    return {[=](const KernelArgs& args) {
      std::fill_n(args.output<T>(), g.m * g.n, T{0});
      FinishRows(biased ? args.input<T>(2) : nullptr, activation, args.output<T>(), g.m, g.n, g.n);
    }};
  }
  const Gemm<T> gemm({g.m, g.k, g.n}, InBfloat16(context));
  // Padding, and whatever else the loss does not depend on, has a gradient of exactly 0.
  const bool is_gradient = context.node().role == Role::kBackward;
  const auto run = [=](const KernelArgs& args) {
    auto operands = OperandsOf(g, args.input<T>(0), args.input<T>(1), args.output<T>());
    operands.a.skips_zeros = is_gradient;
    operands.bias = biased ? args.input<T>(2) : nullptr;
    operands.activation = activation;
    gemm.Run(args, operands);
  };
  return {run, gemm.scratch_bytes(), gemm.piece_scratch_bytes()};
}

// One thread's work, on operands that stay in its cache.
bool IsSmallProduct(const MatMulGeometry& g) {
  constexpr int64_t kLongestSide = 256;
  constexpr int64_t kMostWork = int64_t{128} * 128 * 128;
  return g.k > 0 && std::max({g.m, g.k, g.n}) <= kLongestSide && g.m * g.k * g.n <= kMostWork &&
         (g.m >= 8 || !g.transpose_b);
}

template <typename T>
Kernel MakeSmall(const OpContext& context, const MatMulGeometry& g) {
  const auto run = [=, multiply = TheGemmLoops<T>().multiply_in_cache,
                    biased = context.input_count() == 3,
                    activation = ActivationOf(context)](const KernelArgs& args) {
    const auto operands = OperandsOf(g, args.input<T>(0), args.input<T>(1), args.output<T>());
    args.ParallelFor(1, [&](int64_t, void* scratch) {
      multiply({g.m, g.k, g.n}, operands.a, operands.b, {operands.c, g.n}, scratch);
    });
    if (biased) FinishRows(args.input<T>(2), activation, operands.c, g.m, g.n, g.n);
  };
  return {.run = run, .piece_scratch_bytes = static_cast<size_t>(256 * g.k)};
}

Kernel MakeMatMul(const OpContext& context) {
  const MatMulGeometry g = MatMulGeometryOf(context);
  if (IsSmallProduct(g) && !InBfloat16(context)) {
    return VisitFloat(context.output().dtype,
                      [&]<typename T>(T) { return MakeSmall<T>(context, g); });
  }
  if (context.output().dtype == kFloat64) return MakeDense<double>(context, g);
  if (g.k == 0 || InBfloat16(context) || !IsThin(g)) return MakeDense<float>(context, g);
  const ThinProduct product(context, g, TileFor(g));
  return {product, product.scratch_bytes(), product.piece_scratch_bytes()};
}

// Shares out the tiles of all the products.
template <typename T>
Kernel MakeBatchOf(const OpContext& context) {
  constexpr int64_t kWorkPerElement = 32;
  const BatchMatMulGeometry g = BatchMatMulGeometryOf(context);
  const MatMulGeometry& each = g.each;
  if (each.k == 0) return ZerosKernel(context);
  if (g.count == 1) return MakeDense<T>(context, each);
  const Gemm<T> gemm({each.m, each.k, each.n}, InBfloat16(context), g.count);
  const int64_t tiles = gemm.tiles();
  const int64_t grain = GrainOf(each.m * each.n / tiles * each.k / kWorkPerElement);
  const auto run = [=](const KernelArgs& args) {
    ForRanges(args, g.count * tiles, grain, [&](int64_t first, int64_t count, void* scratch) {
      for (int64_t item = first; item < first + count; ++item) {
        const T* a = args.input<T>(0);
        const T* b = args.input<T>(1);
        for (int64_t axis = g.rank - 1, rest = item / tiles; axis >= 0; rest /= g.sizes[axis--]) {
          a += rest % g.sizes[axis] * g.a_strides[axis];
          b += rest % g.sizes[axis] * g.b_strides[axis];
        }
        T* const c = args.output<T>() + item / tiles * g.each.m * g.each.n;
        gemm.RunTile(OperandsOf(g.each, a, b, c), item % tiles, scratch);
      }
    });
  };
  return {.run = run, .piece_scratch_bytes = gemm.piece_scratch_bytes()};
}

Kernel MakeBatchMatMul(const OpContext& context) {
  return VisitFloat(context.output().dtype, [&]<typename T>(T) { return MakeBatchOf<T>(context); });
}

const KernelFamily kMatMulKernels(CpuKernels(), {{"MatMul", MakeMatMul},
                                                 {"FusedMatMul", MakeMatMul},
                                                 {"BatchMatMul", MakeBatchMatMul}});

}  // namespace
}  // namespace gr::cpu
