#include "graphrun/ops/cpu/onednn.h"
#include "graphrun/ops/cpu/simd.h"
#include "graphrun/ops/cpu/support.h"

namespace gr::cpu {
namespace {

void Multiply(const MatMulGeometry& g, const double* a, int64_t a_stride, const double* b,
              int64_t b_stride, double* c, int64_t c_stride) {
  const int64_t b_step = g.transpose_b ? b_stride : 1;
  for (int64_t i = 0; i < g.m; ++i, c += c_stride) {
    std::fill_n(c, g.n, 0.0);
    for (int64_t k = 0; k < g.k; ++k) {
      const double left = g.transpose_a ? a[k * a_stride + i] : a[i * a_stride + k];
      const double* right = g.transpose_b ? b + k : b + k * b_stride;
      for (int64_t j = 0; j < g.n; ++j) c[j] += left * right[j * b_step];
    }
  }
}

void Multiply(const MatMulGeometry& g, const float* a, int64_t a_stride, const float* b,
              int64_t b_stride, float* c, int64_t c_stride) {
  Sgemm(g, a, a_stride, b, b_stride, c, c_stride);
}

// The part of the result that one piece computes.
struct Tile {
  int64_t rows, columns;
};

// Each piece packs its operands anew, so the number of pieces grows only as the root of the work.
Tile TileFor(const MatMulGeometry& g) {
  constexpr double kWorkOfOnePiece = 4e6;
  constexpr int64_t kCached = 1 << 19;
  const double work = static_cast<double>(g.m * g.n) * static_cast<double>(g.k);
  Tile tile = {g.m, g.n};
  for (double pieces = 1; work > kWorkOfOnePiece * pieces * pieces; pieces *= 2) {
    // Short stretches of a large matrix's rows defeat the prefetcher.
    const int64_t narrowest = g.k * g.n > kCached && !g.transpose_b ? 256 : 32;
    const bool by_columns = tile.columns > tile.rows && tile.columns >= 2 * narrowest &&
                            (g.m * g.n <= kCached || tile.rows < 128);
    int64_t& halved = by_columns ? tile.columns : tile.rows;
    if (!by_columns && halved < 128) break;
    halved = RoundUp(CeilDiv(halved, 2), 16);
  }
  return tile;
}

template <typename T>
void RunTile(const KernelArgs& args, const MatMulGeometry& g, Tile tile, int64_t piece, bool biased,
             ScalarOp activation) {
  const int64_t across = CeilDiv(g.n, tile.columns);
  const int64_t row = piece / across * tile.rows;
  const int64_t column = piece % across * tile.columns;
  MatMulGeometry part = g;
  part.m = std::min(tile.rows, g.m - row);
  part.n = std::min(tile.columns, g.n - column);
  T* c = args.output<T>() + row * g.n + column;
  if (g.k == 0) {
    for (int64_t i = 0; i < part.m; ++i) std::fill_n(c + i * g.n, part.n, T{0});
  } else {
    const T* a = args.input<T>(0) + (g.transpose_a ? row : row * g.k);
    const T* b = args.input<T>(1) + (g.transpose_b ? column * g.k : column);
    Multiply(part, a, g.transpose_a ? g.m : g.k, b, g.transpose_b ? g.k : g.n, c, g.n);
  }
  if (biased) FinishRows(args.input<T>(2) + column, activation, c, part.m, part.n, g.n);
}

Kernel MakeMatMul(const OpContext& context) {
  const MatMulGeometry g = MatMulGeometryOf(context);
  const Tile tile = TileFor(g);
  const bool biased = context.input_count() == 3;
  const ScalarOp activation = ActivationOf(context);
  const auto run_tile = context.output().dtype == kFloat32 ? RunTile<float> : RunTile<double>;
  return {[=](const KernelArgs& args) {
    args.ParallelFor(
        CeilDiv(g.m, tile.rows) * CeilDiv(g.n, tile.columns),
        [&](int64_t piece, void*) { run_tile(args, g, tile, piece, biased, activation); });
  }};
}

const KernelFamily kFamily(CpuKernels(), {{"MatMul", MakeMatMul}, {"FusedMatMul", MakeMatMul}});

}  // namespace
}  // namespace gr::cpu
