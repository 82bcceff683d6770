#include "graphrun/ops/cpu/onednn.h"
#include "graphrun/ops/cpu/panel_gemm.h"
#include "graphrun/ops/cpu/simd.h"
#include "graphrun/ops/cpu/support.h"

namespace gr::cpu {
namespace {

// A tile's columns start at multiples of this, which is a multiple of any PanelGemm::block.
constexpr int64_t kTileStep = 32;

bool UsesPanels(const MatMulGeometry& g) {
  const int64_t block = ThePanelGemm().block;
  const bool suits = std::min(g.m, g.k) <= 256 || g.n >= 512;
  return suits && !g.transpose_b && g.m >= 8 && block > 0 && g.n % block == 0;
}

// `scratch` is null unless the product UsesPanels().
void Multiply(const MatMulGeometry& g, Matrix<const float> a, Matrix<const float> b,
              Matrix<float> c, void* scratch) {
  if (scratch == nullptr) {
    Sgemm(g, a, b, c);
  } else {
    ThePanelGemm().multiply(g, a, b, c, scratch);
  }
}

void Multiply(const MatMulGeometry& g, Matrix<const double> a, Matrix<const double> b,
              Matrix<double> c, void* /*scratch*/) {
  const int64_t b_step = g.transpose_b ? b.stride : 1;
  for (int64_t i = 0; i < g.m; ++i) {
    double* sums = c.From(i, 0).data;
    std::fill_n(sums, g.n, 0.0);
    for (int64_t k = 0; k < g.k; ++k) {
      const double left = *(g.transpose_a ? a.From(k, i) : a.From(i, k)).data;
      const double* right = (g.transpose_b ? b.From(0, k) : b.From(k, 0)).data;
      for (int64_t j = 0; j < g.n; ++j) sums[j] += left * right[j * b_step];
    }
  }
}

// The part of the result that one piece computes.
struct Tile {
  int64_t rows, columns;
};

// Each piece packs its operands anew, so the number of pieces grows only as the root of the work.
Tile TileFor(const MatMulGeometry& g) {
  constexpr double kWorkOfOnePiece = 4e6;
  const double work = static_cast<double>(g.m * g.n) * static_cast<double>(g.k);
  Tile tile = {g.m, g.n};
  for (double pieces = 1; work > kWorkOfOnePiece * pieces * pieces; pieces *= 2) {
    // A result that is larger than b is best written in long rows.
    const bool by_rows = tile.rows > tile.columns || (g.m > g.k && tile.rows >= 256);
    int64_t& size = by_rows ? tile.rows : tile.columns;
    if (size < 64) break;
    size = RoundUp(CeilDiv(size, 2), by_rows ? 8 : kTileStep);
  }
  return tile;
}

template <typename T>
Kernel MakeMatMulOf(const OpContext& context) {
  const MatMulGeometry g = MatMulGeometryOf(context);
  const Tile tile = TileFor(g);
  const bool panels = std::is_same_v<T, float> && UsesPanels(g);
  const int64_t across = CeilDiv(g.n, tile.columns);
  const bool biased = context.input_count() == 3;
  const ScalarOp activation = ActivationOf(context);
  const auto run_tile = [=](const KernelArgs& args, int64_t piece, void* scratch) {
    const int64_t row = piece / across * tile.rows;
    const int64_t column = piece % across * tile.columns;
    MatMulGeometry part = g;
    part.m = std::min(tile.rows, g.m - row);
    part.n = std::min(tile.columns, g.n - column);
    const Matrix<const T> a = {args.input<T>(0), g.transpose_a ? g.m : g.k};
    const Matrix<const T> b = {args.input<T>(1), g.transpose_b ? g.k : g.n};
    const Matrix<T> c = Matrix<T>{args.output<T>(), g.n}.From(row, column);
    if (g.k == 0) {
      for (int64_t i = 0; i < part.m; ++i) std::fill_n(c.From(i, 0).data, part.n, T{0});
    } else {
      Multiply(part, g.transpose_a ? a.From(0, row) : a.From(row, 0),
               g.transpose_b ? b.From(column, 0) : b.From(0, column), c,
               panels ? scratch : nullptr);
    }
    if (biased) FinishRows(args.input<T>(2) + column, activation, c.data, part.m, part.n, g.n);
  };
  const auto run = [=](const KernelArgs& args) {
    args.ParallelFor(CeilDiv(g.m, tile.rows) * across,
                     [&](int64_t piece, void* scratch) { run_tile(args, piece, scratch); });
  };
  return {run, 0, panels ? ThePanelGemm().scratch_bytes(tile.rows) : 0};
}

Kernel MakeMatMul(const OpContext& context) {
  return VisitFloat(context.output().dtype,
                    [&]<typename T>(T) { return MakeMatMulOf<T>(context); });
}

const KernelFamily kFamily(CpuKernels(), {{"MatMul", MakeMatMul}, {"FusedMatMul", MakeMatMul}});

}  // namespace
}  // namespace gr::cpu
